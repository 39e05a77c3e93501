package client

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/fetcher"
	"github.com/klamm-io/klamm/internal/transport"
)

// Transformer reads records, and writes what a function makes of them, exactly once: each transaction holds the
// results of some records together with the offsets that follow those records. That holds through crashes, rebalances
// and timeouts. The function itself may see a record again after an abort, so what it does outside its transaction,
// such as a write to a database or a count in memory, happens at least once.
//
// It owns its consumer and its producer. To share the work, run more of them with the same group.
type Transformer struct {
	config   TransformerConfig
	consumer *Consumer
	producer *TransactionalProducer

	running atomic.Bool
	last    *transformRound // Until its outcome has been taken in. It belongs to Run.
}

var errZeroTransformer = errors.New("this Transformer is not set up; make it with NewTransformer")

// NewTransformer checks cfg and returns a Transformer, which must be closed. It does not wait for a broker.
func NewTransformer(cfg TransformerConfig) (*Transformer, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	consumer, err := NewConsumer(cfg.Consumer)
	if err != nil {
		return nil, err
	}
	producer, err := NewTransactionalProducer(cfg.Producer)
	if err != nil {
		return nil, errors.Join(err, consumer.Close(context.Background())) // It has not joined, so this does not wait.
	}
	return &Transformer{config: cfg, consumer: consumer, producer: producer}, nil
}

// Run calls transform with each record, one at a time and in the order of each partition, and with the transaction to
// send its results in. It goes on until ctx ends, or until an error that it cannot get past, and returns that.
//
// If transform returns an error or panics, the transaction is aborted and Run passes that on. To have the transaction
// tried again instead, return an error that matches [ErrTransactionAborted]. One that times out, or is aborted for any
// other cause but a refused login or the lack of a right, is tried again too, up to [TransformerConfig.Retries] times.
//
// After any abort the consumer is back at its committed offsets, so Run may be called again, unless the error is
// [ErrProducerFenced] or a final [*InDoubtError]. A new Transformer goes on from the right place even then.
// This one keeps its partitions until Close.
func (t *Transformer) Run(ctx context.Context, transform func(ctx context.Context, tx *Transaction, m RawMessage) error) error {
	switch {
	case t == nil || t.consumer == nil:
		return errZeroTransformer
	case transform == nil:
		return errors.New("transform: the function is nil")
	case t.running.Swap(true):
		return fetcher.ErrLoopRunning
	}
	defer t.running.Store(false)
	for failures := 0; ; {
		advanced, err := t.runLoop(ctx, transform)
		if advanced {
			failures = 0
		}
		switch {
		case errors.Is(err, ErrProducerFenced) || errors.Is(err, ErrClosed) || cluster.Denied(err) || !errors.Is(err, ErrTransactionAborted):
			return err
		case ctx.Err() != nil:
			return cluster.Expired(ctx, err)
		case errors.Is(err, ErrPartitionLost):
		case failures == t.config.Retries:
			return fmt.Errorf("transform: gave up after %d retries: %w", failures, err)
		default:
			failures++
		}
		t.consumer.logger.Warn("a transaction was aborted; transforming its records again", "group", t.config.Consumer.Group, "error", err)
		if transport.Sleep(ctx, t.producer.producer.limits.RetryBackoff.Delay(failures)) != nil {
			return cluster.Expired(ctx, err)
		}
	}
}

// Transform is [Transformer.Run] with keys and values decoded. A record that cannot be decoded ends it with a
// [*RecordError]: to skip such records, or to read several topics, use Run and [Topic.Decode].
func (t Topic[K, V]) Transform(ctx context.Context, transformer *Transformer, transform func(ctx context.Context, tx *Transaction, m Message[K, V]) error) error {
	if transform == nil {
		return transformer.Run(ctx, nil)
	}
	return transformer.Run(ctx, func(ctx context.Context, tx *Transaction, raw RawMessage) error {
		if err := t.owns(&raw); err != nil {
			return err
		}
		m, err := t.decode(&raw)
		if err != nil {
			return err
		}
		return transform(ctx, tx, m)
	})
}

type transformFunc = func(ctx context.Context, tx *Transaction, m RawMessage) error

// runLoop commits one transaction after another until one fails, and reports whether any did commit. Only a commit
// finishes records, and a new loop begins at the first that is unfinished: that is how an abort rewinds.
func (t *Transformer) runLoop(ctx context.Context, transform transformFunc) (advanced bool, _ error) {
	if err := t.settle(ctx); t.last != nil {
		return false, err
	}
	// This comes before the group is joined, to abort what an earlier process has left open, which the group waits for.
	tx, err := t.begin(ctx)
	if err != nil {
		return false, err
	}
	l, err := t.consumer.openLoop()
	if err != nil {
		tx.abandon(err)
		return false, err
	}
	defer l.reader.Close()
	for ; ; advanced = true {
		round := &transformRound{transformer: t, loop: l, tx: tx, streams: map[*fetcher.Stream]bool{}}
		err := tx.run(ctx, func(*Transaction) error { return round.fill(ctx, transform) })
		if round.filled {
			t.last = round
			err = t.settle(ctx)
		}
		if err != nil {
			return advanced, err
		}
		if tx, err = t.begin(ctx); err != nil {
			return true, err
		}
	}
}

// begin outlasts an outage of any length, as a consumer does.
func (t *Transformer) begin(ctx context.Context) (*Transaction, error) {
	for {
		tx, err := t.producer.Begin(ctx)
		if !errors.Is(err, errDeliveryTimeout) || ctx.Err() != nil {
			return tx, err
		}
		t.consumer.logger.Warn("cannot begin a transaction yet; still trying", "group", t.config.Consumer.Group, "error", err)
	}
}

// settle waits for the outcome of the last transaction, and finishes its records if it has committed. Until that is
// known, there is no telling where to read on.
func (t *Transformer) settle(ctx context.Context) error {
	for round := t.last; round != nil; {
		err := round.tx.commit(ctx)
		if doubt, ok := errors.AsType[*InDoubtError](err); ok && doubt.tx == round.tx {
			if doubt.Final || ctx.Err() != nil {
				return err
			}
			t.consumer.logger.Warn("a commit has had no answer; still asking", "group", t.config.Consumer.Group, "error", doubt.Err)
			continue
		}
		t.last = nil
		round.report(err)
		return err
	}
	return nil
}

// Stats returns the state of the consumer and of the producer. The consumer's Commits count transactions.
func (t *Transformer) Stats() (ConsumerStats, ProducerStats) {
	if t.consumer == nil {
		return ConsumerStats{}, ProducerStats{}
	}
	return t.consumer.Stats(), t.producer.Stats()
}

// Close ends Run with [ErrClosed], aborts a transaction that is open, leaves the group and closes all connections.
// It returns when ctx ends at the latest, so do not pass the one that stopped Run.
func (t *Transformer) Close(ctx context.Context) error {
	if t.consumer == nil {
		return errZeroTransformer
	}
	return errors.Join(t.producer.Close(ctx), t.consumer.Close(ctx))
}
