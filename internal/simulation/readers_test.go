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
	cfg.Topics, cfg.FetchPartitionBytes, cfg.FetchMaxWait = []string{plain, trimmed, keyed}, 2000, time.Second
	cfg.OnDataLoss = func(_ context.Context, loss *client.DataLossError) error {
		if loss.Topic == trimmed && !loss.Truncated && loss.Resume > loss.Offset {
			return nil
		}
		return loss
	}
	return must(client.NewConsumer(cfg))
}

func (w *workload) closeConsumer(consumer *client.Consumer) {
	ctx, cancel := context.WithTimeout(w.waiting, patience)
	defer cancel()
	_ = consumer.Close(ctx) // It has nothing left to commit.
}

func (w *workload) noteRead(reader int, m client.RawMessage) {
	w.history.Add(checker.Event{Kind: checker.Read, Partition: nameOf(m.TopicPartition()), Record: recordOf(m), Offset: m.Offset, Reader: reader})
}

// follow reads every partition from its start. With a rack, it reads from followers.
func (w *workload) follow(reader int, rack string) error {
	consumer := w.newConsumer(client.ConsumerConfig{Rack: rack})
	defer w.closeConsumer(consumer)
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
	consumer := w.newConsumer(client.ConsumerConfig{
		Group: group, CommitInterval: client.Off, SessionTimeout: 6 * time.Second, HeartbeatInterval: time.Second, RebalanceTimeout: 6 * time.Second,
	})
	defer w.closeConsumer(consumer)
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
	w.history.Add(e)
	switch err := consumer.Commit(w.waiting, m); {
	case err == nil:
		e.Kind = checker.Committed
		w.history.Add(e)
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
		w.history.Add(checker.Event{Kind: checker.FetchCommit, Group: group, Partition: nameOf(p), Offset: offset})
	}
	return nil
}

// audit writes a last record to each partition, and reads everything back up to those.
func (w *workload) audit() {
	ctx, cancel := context.WithTimeout(w.waiting, patience)
	defer cancel()
	defer context.AfterFunc(ctx, w.stopWaiting)()
	const auditor = producers
	producer := w.newProducer(0)
	for number, p := range partitions {
		key := ""
		if p.Topic == keyed {
			key = "last"
		}
		w.send(producer, p, checker.Record{Producer: auditor, Number: number}, key, false)
	}
	w.check(w.closeProducer(producer))
	w.check(w.fetchCommits(ctx))

	consumer := w.newConsumer(client.ConsumerConfig{})
	defer w.closeConsumer(consumer)
	entries, left := map[string][]checker.Entry{}, len(partitions)
	for m, err := range consumer.Records(ctx) {
		if err != nil {
			w.note(checker.Unhealthy, "%d partitions could not be written and read to their end: %v", left, err)
			return
		}
		name, record := nameOf(m.TopicPartition()), recordOf(m)
		entries[name] = append(entries[name], checker.Entry{Offset: m.Offset, Record: record})
		if record.Producer == auditor {
			w.history.Add(checker.Event{Kind: checker.Scan, Partition: name, Entries: entries[name]})
			if left--; left == 0 {
				return
			}
		}
	}
}
