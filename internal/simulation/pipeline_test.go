package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/checker"
)

// copies gets each record of the topic plain, in the partition of the same number.
const copies = "copies"

func (s *simulation) preparePipeline() {
	s.CreateTopics(client.TopicSpec{Name: copies, Partitions: plainPartitions})
}

func (p *process) newTransformer(id string) *client.Transformer {
	consumer := p.memberConfig()
	consumer.Topics = []string{plain}
	return must(client.NewTransformer(client.TransformerConfig{
		Consumer: consumer, Producer: p.producerConfig(id), MaxRecords: choose(p.random, 3, 100), Retries: 1000,
	}))
}

func copyRecord(ctx context.Context, tx *client.Transaction, m client.RawMessage) error {
	tx.Send(ctx, client.Record{Topic: copies, Partition: client.InPartition(m.Partition), Headers: slices.Clone(m.Headers)})
	return nil
}

// copyClumsily aborts or stalls in a few transactions.
func (p *process) copyClumsily() func(context.Context, *client.Transaction, client.RawMessage) error {
	var latest *client.Transaction
	return func(ctx context.Context, tx *client.Transaction, m client.RawMessage) error {
		err := copyRecord(ctx, tx, m)
		if tx == latest {
			return err
		}
		switch latest = tx; p.random.IntN(20) {
		case 0:
			sleep(ctx, p.random, stirTime)
			return client.ErrTransactionAborted
		case 1:
			sleep(ctx, p.random, 2*sessionTimeout)
		}
		return err
	}
}

// copyRecords runs transformers that abort, stall, go offline and crash. Some take their predecessor's transactional id.
func (w *workload) copyRecords(random *rand.Rand) error {
	lasting := fmt.Sprint("copier-", w.nextNumber())
	return w.succession(random, func(p *process) error {
		transformer := p.newTransformer(choose(random, lasting, fmt.Sprint("copier-", p.number)))
		err := p.live(transformer, []kmsg.Key{kmsg.EndTxn, kmsg.EndTxn, kmsg.TxnOffsetCommit}, func(ctx context.Context) error {
			return transformer.Run(ctx, p.copyClumsily())
		})
		if errors.Is(err, client.ErrProducerFenced) || isInDoubt(err, true) {
			return nil
		}
		return err
	})
}

func (w *workload) followCopies(*rand.Rand) error {
	consumer := w.newConsumer(client.ConsumerConfig{Topics: []string{copies}})
	defer w.closeClient(consumer)
	for m, err := range consumer.Records(w.working) {
		if err != nil {
			return fmt.Errorf("read the copies: %w", err)
		}
		w.add(checker.Event{Kind: checker.Copied, Partition: partitionName(plain, m.Partition), Record: recordOf(m), Offset: m.Offset})
	}
	return nil
}

// auditPipeline has a last transformer go on from the offsets that are stored.
func (w *workload) auditPipeline(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	transformer := w.newProcess(w.random).newTransformer("last")
	defer w.closeClient(transformer)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { w.check(transformer.Run(ctx, copyRecord)) })
	return w.scan(ctx, []string{copies}, plainPartitions, func(p client.TopicPartition, entries []checker.Entry) {
		w.add(checker.Event{Kind: checker.Copy, Partition: partitionName(plain, p.Partition), Entries: entries})
	})
}
