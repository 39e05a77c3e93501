package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/checker"
)

// newConsumer's fetches are small, so that brokers check what they send, and a reader that lags takes many steps.
func (w *workload) newConsumer(cfg client.ConsumerConfig) *client.Consumer {
	cfg.Brokers, cfg.Connection, cfg.Logger = w.Addrs(), w.connection(), w.Logger()
	cfg.FetchPartitionBytes, cfg.FetchMaxWait = 2000, time.Second
	if cfg.Topics == nil {
		cfg.Topics = topics
	}
	cfg.OnDataLoss = func(_ context.Context, loss *client.DataLossError) error {
		if loss.Topic == trimmed && !loss.Truncated && loss.Resume > loss.Offset {
			return nil
		}
		return loss
	}
	return must(client.NewConsumer(cfg))
}

func (w *workload) closeClient(c closer) {
	ctx, cancel := context.WithTimeout(w.waiting, patience)
	defer cancel()
	_ = c.Close(ctx) // What it cannot finish, the brokers must.
}

func (w *workload) noteRead(reader int, m client.RawMessage) {
	w.add(checker.Event{Kind: checker.Read, Partition: nameOf(m.TopicPartition()), Record: recordOf(m), Offset: m.Offset, Reader: reader})
}

// follow reads every partition from its start. With a rack, it reads from followers.
func (w *workload) follow(random *rand.Rand) error {
	reader, consumer := w.nextNumber(), w.newConsumer(client.ConsumerConfig{Rack: choose(random, "", choose(random, racks...))})
	defer w.closeClient(consumer)
	for m, err := range consumer.Records(w.working) {
		if err != nil {
			return fmt.Errorf("reader %d: %w", reader, err)
		}
		w.noteRead(reader, m)
	}
	return nil
}

// consumeInGroup commits what it reads. It first asks what is committed, since a commit would hide a lost one.
func (w *workload) consumeInGroup(random *rand.Rand) error {
	consumer := w.newConsumer(w.newProcess(random).memberConfig())
	defer w.closeClient(consumer)
	tried := client.Offsets{}
	for batch, err := range consumer.Batches(w.working) {
		if err != nil {
			return fmt.Errorf("read in the group: %w", err)
		}
		for _, m := range batch {
			w.noteRead(0, m)
		}
		if last := batch[len(batch)-1]; last.Offset >= tried[last.TopicPartition()] {
			tried[last.TopicPartition()] = last.Offset + 1
			if err := w.commit(consumer, last); err != nil {
				return err
			}
		}
		w.pause(random, pace/2)
	}
	return nil
}

func (w *workload) commit(consumer *client.Consumer, m client.RawMessage) error {
	if err := w.fetchCommits(w.waiting); err != nil {
		return err
	}
	e := checker.Event{Kind: checker.Commit, Group: group, Partition: nameOf(m.TopicPartition()), Offset: m.Offset + 1}
	w.add(e)
	switch err := consumer.Commit(w.waiting, m); {
	case err == nil:
		e.Kind = checker.Committed
		w.add(e)
	case !errors.Is(err, client.ErrPartitionLost):
		return fmt.Errorf("commit: %w", err)
	}
	return nil
}

func (w *workload) fetchCommits(ctx context.Context) error {
	committed, err := w.admin.CommittedOffsets(ctx, group)
	if err != nil && !errors.Is(err, client.ErrUnknownGroup) {
		return fmt.Errorf("fetch the group's offsets: %w", err)
	}
	for _, p := range partitions {
		offset, ok := committed[p]
		if !ok {
			offset = -1
		}
		w.add(checker.Event{Kind: checker.FetchCommit, Group: group, Partition: nameOf(p), Offset: offset})
	}
	return nil
}

// audit writes a last record to each partition, and reads everything back up to those.
func (w *workload) audit() {
	ctx, cancel := context.WithTimeout(w.waiting, patience)
	defer cancel()
	defer context.AfterFunc(ctx, w.stopWaiting)()
	if !w.noteStableOffsets() {
		return
	}
	producer := w.newProducer(0)
	for number, p := range partitions {
		out := outgoing{to: p, record: checker.Record{Producer: auditor, Number: number}}
		if p.Topic == keyed {
			out.key = "last"
		}
		w.deliver(producer, out)
	}
	w.check(w.closeProducer(producer))
	err := w.scan(ctx, topics, len(partitions), func(p client.TopicPartition, entries []checker.Entry) {
		w.add(checker.Event{Kind: checker.Scan, Partition: nameOf(p), Entries: entries})
	})
	for _, audit := range w.theme.audit {
		if err == nil {
			err = audit(w, ctx)
		}
	}
	if err != nil {
		w.note(checker.Unhealthy, "%v", err)
	}
}

// scan reads so many partitions up to their last records.
func (w *workload) scan(ctx context.Context, topics []string, left int, scanned func(client.TopicPartition, []checker.Entry)) error {
	consumer := w.newConsumer(client.ConsumerConfig{Topics: topics})
	defer w.closeClient(consumer)
	entries := map[client.TopicPartition][]checker.Entry{}
	for m, err := range consumer.Records(ctx) {
		if err != nil {
			return fmt.Errorf("%d partitions of %q could not be written and read to their end: %w", left, topics, err)
		}
		p, record := m.TopicPartition(), recordOf(m)
		if entries[p] = append(entries[p], checker.Entry{Offset: m.Offset, Record: record}); record.Producer == auditor {
			scanned(p, entries[p])
			if left--; left == 0 {
				break
			}
		}
	}
	return nil
}
