package accumulator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

var (
	// ErrOutcomeUnknown marks an error after which a record may yet be in the log.
	ErrOutcomeUnknown = errors.New("outcome unknown")
	// ErrInCallback means that a callback asked to wait for outcomes, which cannot come until it returns.
	ErrInCallback = errors.New("cannot wait for the producer inside one of its callbacks; wait on another goroutine")
)

// Result is the outcome of a batch, or of one record that reached none. It is never reused, so a
// ticket stays valid for good.
type Result struct {
	Topic     string
	Partition int32

	acc     *RecordAccumulator
	queue   *queue
	hurried atomic.Bool

	// These are set before the outcome is delivered.
	baseOffset int64      // -1 if unknown.
	appendTime int64      // -1 unless the topic uses it.
	failure    *failure   // Nil for a success.
	halves     [2]*Result // If set, the batch was split, and these have the outcomes.
	middle     int32      // The first record of the second half.

	resolved atomic.Bool
	mu       sync.Mutex
	done     chan struct{} // Made by the first who waits.
}

// Ticket is one record's claim on a result. With a fifth field the compiler would keep it in
// memory rather than in registers, which slows every send.
type Ticket struct {
	Result    *Result
	Timestamp int64
	index     int32
	Sizes
}

// Sizes are those of a record's serialized fields, or -1 for null.
type Sizes struct{ KeySize, ValueSize int32 }

// Outcome is the offset and timestamp of a record whose outcome is decided, or why it failed.
func (t Ticket) Outcome() (offset, timestamp int64, err error) {
	r := t.Result
	if r.failure != nil {
		return -1, t.Timestamp, r.failure.of(t.index)
	}
	offset, timestamp = -1, t.Timestamp
	if r.baseOffset >= 0 {
		offset = r.baseOffset + int64(t.index)
	}
	if r.appendTime >= 0 {
		timestamp = r.appendTime
	}
	return offset, timestamp, nil
}

// Wait ends the linger of the record's batch. When the outcome has been delivered, it returns
// the ticket that has it, and counts a failure as seen. An error means that it gave up waiting.
func (t Ticket) Wait(ctx context.Context) (Ticket, error) {
	for ; ; t = t.inHalf() {
		if err := t.Result.wait(ctx); err != nil {
			return t, err
		}
		if t.Result.halves[0] == nil {
			break
		}
	}
	if f := t.Result.failure; f != nil && t.Result.acc != nil {
		t.Result.acc.unseen.see(f, t.index)
	}
	return t, nil
}

func (t Ticket) inHalf() Ticket {
	if whole := t.Result; t.index < whole.middle {
		t.Result = whole.halves[0]
	} else {
		t.Result, t.index = whole.halves[1], t.index-whole.middle
	}
	return t
}

func (r *Result) wait(ctx context.Context) error {
	if r.resolved.Load() {
		return nil
	}
	if r.acc.InCallback() {
		return ErrInCallback
	}
	r.mu.Lock()
	if r.resolved.Load() {
		r.mu.Unlock()
		return nil
	}
	if r.done == nil {
		r.done = make(chan struct{})
	}
	r.mu.Unlock()

	r.acc.hurry(r)
	select {
	case <-r.done:
	case <-ctx.Done():
		if !r.resolved.Load() {
			return fmt.Errorf("%w: stopped waiting for a record to topic %q, which may still be delivered: %w",
				ErrOutcomeUnknown, r.Topic, ctx.Err())
		}
	}
	return nil
}

func (r *Result) resolve() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.resolved.Store(true)
	if r.done != nil {
		close(r.done)
	}
}

// Refused returns the ticket of a record that reached no accumulator.
func Refused(topic string, err error) Ticket {
	result := &Result{Topic: topic, Partition: AnyPartition, failure: &failure{topic: topic, err: err}}
	result.resolve()
	return Ticket{Result: result}
}

// Reject delivers, on the caller's goroutine, the failure of a record that reached no batch.
func (a *RecordAccumulator) Reject(topic string, r *Record, err error) Ticket {
	result := &Result{Topic: topic, Partition: r.Partition, acc: a}
	result.failure = &failure{topic: topic, err: err}
	ticket := r.Ticket(result, 0)
	a.counters.failed.Add(1)
	if reported := r.Transaction != nil && r.Transaction.Fail(err); !reported && r.Callback == nil {
		a.unseen.add(result.failure, 1)
	}
	if r.watched() {
		a.config.Notify(r.Intercepted, ticket, r.Callback)
	}
	result.resolve()
	return ticket
}
