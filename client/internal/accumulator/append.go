package accumulator

import (
	"context"
	"errors"
	"math/bits"
	"time"

	"github.com/klamm-io/klamm/client/internal/bufferpool"
	"github.com/klamm-io/klamm/internal/record"
)

// AnyPartition asks Append for the sticky choice.
const AnyPartition = -1

// maxStickyBytes keeps keyless records spread out when batches may be large.
const maxStickyBytes = 64 << 10

// errMoveOn means that the sticky partition has had its share.
var errMoveOn = errors.New("the sticky partition is spent")

// Record is a serialized record on its way into a batch.
type Record struct {
	record.Entry
	Partition int32         // Append replaces AnyPartition with its choice.
	MaxBytes  int           // The entry's MaxBatchSize.
	Start     time.Duration // When its send began.
	Stamped   bool          // The timestamp is Start, and not the user's.
	Callback  any           // It may be nil.
	// Intercepted is the context of the send if interceptors have seen the record, or else nil.
	Intercepted context.Context
	Transaction *Transaction // Nil if there is none.

	sticky bool
}

func (r *Record) watched() bool { return r.Callback != nil || r.Intercepted != nil }

// Append copies a record into a batch. It may wait for memory, until MaxBlock after the record's
// Start. Its errors are the context's and those of package bufferpool.
func (l *Layout) Append(ctx context.Context, r *Record) (Ticket, error) {
	if r.Partition != AnyPartition {
		return l.queues[r.Partition].append(ctx, r)
	}
	r.sticky = true
	for q := l.stickyQueue(nil, r.Start); ; q = l.stickyQueue(q, r.Start) {
		r.Partition = q.partition
		if ticket, err := q.append(ctx, r); err == nil || !errors.Is(err, errMoveOn) {
			return ticket, err
		}
	}
}

// Ticket returns the ticket of a record that has the given place in a result.
func (r *Record) Ticket(result *Result, index int) Ticket {
	return Ticket{Result: result, Timestamp: r.Timestamp, index: int32(index), Sizes: Sizes{sizeOf(r.Key), sizeOf(r.Value)}}
}

func sizeOf(field []byte) int32 {
	if field == nil {
		return -1
	}
	return int32(len(field))
}

func (q *queue) append(ctx context.Context, r *Record) (Ticket, error) {
	q.mu.Lock()
	if (!r.sticky || !q.spent(r, 2)) && q.join(r) {
		ticket := q.enrol(r)
		q.mu.Unlock()
		return ticket, nil
	}
	if r.sticky && q.spent(r, 1) {
		q.stickyBytes = 0
		q.mu.Unlock()
		return Ticket{}, errMoveOn
	}
	expected := q.expectedBytes
	q.mu.Unlock()
	return q.appendToNew(ctx, r, expected)
}

// spent reports whether r would take the sticky partition past so many shares. It moves on after
// one share if that leaves no batch part-filled, and after two in any case.
func (q *queue) spent(r *Record, shares int) bool {
	return q.stickyBytes > 0 && q.stickyBytes+r.MaxBytes > shares*min(q.topic.acc.config.BatchBytes, maxStickyBytes)
}

// join adds r to the open batch. A batch that refuses a record is closed.
func (q *queue) join(r *Record) bool {
	b := q.open
	if b == nil {
		return false
	}
	before := b.builder.Size()
	for !b.builder.AddWithin(&r.Entry, min(cap(b.buf), b.limit)) {
		if !b.grow(r.MaxBytes) {
			q.closeFull()
			return false
		}
	}
	if r.sticky {
		q.stickyBytes += b.builder.Size() - before
	}
	return true
}

// enrol follows the joining of r to the open batch.
func (q *queue) enrol(r *Record) Ticket {
	b := q.open
	ticket := r.Ticket(&b.result, b.builder.Count()-1)
	if r.watched() {
		b.watchers.add(ticket, r)
	}
	if b.builder.Size() >= b.limit {
		q.closeFull()
	}
	return ticket
}

func (q *queue) appendToNew(ctx context.Context, r *Record, expectedBytes int) (Ticket, error) {
	a := q.topic.acc
	limit := int(q.topic.rawLimit.Load())
	buf, pooled, err := a.reserve(ctx, r, max(r.MaxBytes, min(expectedBytes, limit, a.fairShare())))
	if err != nil {
		return Ticket{}, err
	}
	warm(buf, min(expectedBytes, maxWarmBytes))
	b := newBatch(q, buf, pooled, a.syncClock())
	b.limit, b.transaction = limit, r.Transaction
	if r.Stamped {
		r.Timestamp = a.UnixMilli(r.Start)
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	if q.join(r) { // Another goroutine opened a batch meanwhile.
		b.release()
		return q.enrol(r), nil
	}
	if !a.announce(b) {
		b.release()
		return Ticket{}, bufferpool.ErrClosed
	}
	if q.expectedBytes == 0 {
		a.usedQueues.Add(1)
	}
	q.depth.Add(1)
	q.open = b
	q.join(r)
	return q.enrol(r), nil
}

// maxWarmBytes is about where the processor begins to fetch ahead by itself.
const maxWarmBytes = 4 << 10

// warm takes the start of a reused list into this core's cache. That fetches many lines side by
// side, while each append would wait for its own.
func warm[T any](empty []T, length int) { clear(empty[:min(length, cap(empty))]) }

// fairShare is the most that a new batch reserves ahead of need, so that an open batch in every
// partition in use leaves half of the memory free.
func (a *RecordAccumulator) fairShare() int {
	share := a.config.BufferBytes / (2 * max(int(a.usedQueues.Load()), 1))
	return 1 << bits.Len(uint(share)) >> 1
}

// reserve gets a buffer for a batch that begins with r.
func (a *RecordAccumulator) reserve(ctx context.Context, r *Record, size int) (buf []byte, pooled bool, err error) {
	if buf := a.pool.TryGet(size); buf != nil {
		return buf, true, nil
	}
	if a.InCallback() { // Memory comes free only as callbacks return.
		return make([]byte, 0, r.MaxBytes), false, nil
	}
	maxWait := After(r.Start, a.config.MaxBlock) - a.Now()
	if maxWait <= 0 {
		size = r.MaxBytes
	}
	buf, err = a.pool.Get(ctx, size, maxWait)
	return buf, true, err
}
