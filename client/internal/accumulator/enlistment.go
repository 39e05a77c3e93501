package accumulator

import (
	"context"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

// Enlistment is partitions whose batches wait until they have been added to their transaction.
type Enlistment struct {
	transaction *Transaction
	queues      []*queue
}

// TakeEnlistment returns the partitions that have begun to wait since the last call, or nil.
// The caller must run it, and then pass it to [Backlog.Enlisted].
func (l *Backlog) TakeEnlistment() *Enlistment {
	if len(l.unenlisted) == 0 {
		return nil
	}
	e := &Enlistment{transaction: l.Transaction()}
	for _, q := range l.unenlisted {
		if q.listed = q.firstUnsent() != nil; q.listed { // Those of an aborted transaction are gone.
			e.queues = append(e.queues, q)
		}
	}
	if l.unenlisted = l.unenlisted[:0]; len(e.queues) == 0 {
		return nil
	}
	return e
}

// Run adds the partitions, or fails the transaction. Any goroutine may call it.
func (e *Enlistment) Run(ctx context.Context) {
	partitions := make([]cluster.TopicPartition, len(e.queues))
	for i, q := range e.queues {
		partitions[i] = cluster.TopicPartition{Topic: q.topic.name, Partition: q.partition}
	}
	t := e.transaction
	if err := t.Request(ctx, func(ctx context.Context) error { return t.enlist(ctx, partitions) }); err != nil {
		t.Fail(err)
	}
}

// Enlisted lets the batches go. Had it failed, their transaction would make no request.
func (l *Backlog) Enlisted(e *Enlistment, now time.Duration) {
	for _, q := range e.queues {
		q.enlistedIn = e.transaction
	}
	l.relist(e.queues, now)
}
