package accumulator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// ErrTransactionEnded is the outcome of a record that came too late for its transaction, or was dropped with it.
var ErrTransactionEnded = errors.New("the transaction has ended or failed")

var errLateRecord = fmt.Errorf("%w: it was added to after the commit began", ErrTransactionEnded)

// Enlist adds partitions to a transaction at its coordinator.
type Enlist func(ctx context.Context, partitions []cluster.TopicPartition) error

// Transaction is a run of records that stand or fall together: the first failure fails all that have no outcome yet.
// An accumulator takes the next transaction's records only after this one's Flush, and under a new epoch if it failed.
// It is safe for concurrent use.
type Transaction struct {
	acc      *RecordAccumulator
	producer stamp
	enlist   Enlist          // Nil if a Produce request does that itself (KIP-890).
	ctx      context.Context // Ends with the first failure.
	cancel   context.CancelFunc

	appends, requests sync.WaitGroup

	mu      sync.Mutex
	closed  bool // It takes no more records.
	sealed  bool // It takes no more failures.
	failure error
	began   time.Time // When its first request was made.
}

// Begin returns a transaction for the Transaction field of records.
func (a *RecordAccumulator) Begin(producerID int64, epoch int16, enlist Enlist) *Transaction {
	t := &Transaction{acc: a, producer: stamp{id: producerID, epoch: epoch}, enlist: enlist}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// Enlists reports whether partitions must be added to the transaction before they get its records.
func (t *Transaction) Enlists() bool { return t.enlist != nil }

// Append is [Layout.Append] for a record of the transaction.
func (t *Transaction) Append(ctx context.Context, l *Layout, r *Record) (Ticket, error) {
	if err := t.admit(); err != nil {
		return Ticket{}, err
	}
	defer t.appends.Done()
	return l.Append(ctx, r)
}

// Include makes a request stand or fall with the transaction, as a record does: Seal waits for it.
func (t *Transaction) Include(ctx context.Context, call func(context.Context) error) error {
	err := t.admit()
	if err == nil {
		defer t.appends.Done()
		err = t.Request(ctx, call)
	}
	if err != nil {
		t.Fail(err)
	}
	return err
}

func (t *Transaction) admit() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.failure != nil:
		return t.dropped()
	case t.sealed:
		return ErrTransactionEnded
	case t.closed:
		return errLateRecord
	}
	t.appends.Add(1)
	return nil
}

// dropped is the outcome of the other records of a transaction that has failed.
func (t *Transaction) dropped() error { return fmt.Errorf("%w: %w", ErrTransactionEnded, t.failure) }

// Fail dooms the transaction, and keeps the first cause. It returns false if it is too late for that.
func (t *Transaction) Fail(cause error) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.sealed && t.failure == nil {
		t.failure = cause
		t.cancel()
		t.acc.Wake()
	}
	return !t.sealed
}

// Err returns the cause of the transaction's failure, or nil.
func (t *Transaction) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failure
}

// Close refuses further records.
func (t *Transaction) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
}

// Seal follows Close. It waits until each record has had its outcome, and returns what Err will return from then on.
func (t *Transaction) Seal() error {
	t.appends.Wait()
	flushed := t.acc.Flush()
	if flushed == nil {
		t.Fail(transport.ErrClosed)
	} else {
		<-flushed
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sealed = true
	t.cancel()
	return t.failure
}

// Request runs a call to a coordinator as part of the transaction. The call's context also ends if that fails.
func (t *Transaction) Request(ctx context.Context, call func(context.Context) error) error {
	if !t.depart() {
		return ErrTransactionEnded
	}
	defer t.requests.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	return call(ctx)
}

// depart counts a request that is about to be made, unless the transaction has no use for it any more.
func (t *Transaction) depart() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failure != nil || t.sealed {
		return false
	}
	if t.began.IsZero() {
		t.began = time.Now()
	}
	t.requests.Add(1)
	return true
}

// Began returns when the first request was made. It is zero if no broker can have heard of the transaction.
func (t *Transaction) Began() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.began
}

// AwaitRequests follows Seal, and waits until each of the transaction's requests has been answered or lost.
func (t *Transaction) AwaitRequests() { t.requests.Wait() }

// Transaction returns that of the batches which have no outcome yet, or nil.
func (l *Backlog) Transaction() *Transaction {
	if l.oldest == nil {
		return nil
	}
	return l.oldest.transaction
}

// Doomed reports whether the batches belong to a transaction that has failed. The next Update fails them.
func (l *Backlog) Doomed() bool {
	t := l.Transaction()
	return t != nil && t.Err() != nil
}
