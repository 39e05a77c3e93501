package accumulator

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/record"
)

// ProducerBatch is the records that go to one partition together, from its first record to its outcome.
type ProducerBatch struct {
	// While the batch is open, its queue's mutex guards these. A request that holds it may encode it.
	// They come first, so that an append touches as few cache lines as it can.
	builder  record.Builder
	buf      []byte
	limit    int
	watchers watchers
	pooled   bool
	encoded  record.Batch

	result      Result
	created     time.Duration
	transaction *Transaction // Nil if there is none.
	holds       atomic.Int32 // On buf: one until the outcome is delivered, and one while in a request.

	// The rest belongs to the Sender's goroutine.
	older, newer    *ProducerBatch
	number          uint64 // In order of opening. Pieces keep that of the whole.
	count, rawBytes int    // Zero until it is closed.
	inFlight        bool
	settled         bool // Its outcome is decided.
	maybeStored     bool // An attempt ended without a clear refusal.
	keepsStamp      bool // A refusal of its sequence does not prove that no copy is, or will be, stored.
	attempts        int
	failures        int // Of the attempts in leaderEpoch.
	retryAt         time.Duration
	leaderEpoch     int32 // At the last attempt.
	stamp           stamp
}

// compressed holds scratch space for compression, which is outside the budget.
var compressed = sync.Pool{New: func() any { return new(record.Batch) }}

func newBatch(q *queue, buf []byte, pooled bool, created time.Duration) *ProducerBatch {
	b := &ProducerBatch{created: created, buf: buf, pooled: pooled, stamp: noStamp}
	b.result.acc, b.result.queue, b.result.Topic, b.result.Partition = q.topic.acc, q, q.topic.name, q.partition
	b.builder.MoveTo(buf)
	b.holds.Store(1)
	return b
}

// Topic is where the batch goes.
func (b *ProducerBatch) Topic() string { return b.result.Topic }

// Partition is where the batch goes.
func (b *ProducerBatch) Partition() int32 { return b.result.Partition }

// RawBytes is the size of a drained batch before compression.
func (b *ProducerBatch) RawBytes() int { return b.rawBytes }

// grow moves an open batch to a larger buffer, if it is below its limit and memory is at hand.
func (b *ProducerBatch) grow(recordBytes int) bool {
	if cap(b.buf) >= b.limit {
		return false
	}
	size := min(max(2*cap(b.buf), b.builder.Size()+recordBytes), b.limit)
	pool := b.result.acc.pool
	buf := pool.TryGet(size)
	if buf == nil {
		return false
	}
	b.builder.MoveTo(buf)
	if b.pooled {
		pool.Put(b.buf)
	}
	b.buf, b.pooled = buf, true
	return true
}

// release gives up one hold on the buffer.
func (b *ProducerBatch) release() {
	if b.holds.Add(-1) > 0 {
		return
	}
	if b.pooled {
		b.result.acc.pool.Put(b.buf)
	}
	b.builder, b.buf, b.encoded = record.Builder{}, nil, nil // A future may keep the batch for long.
}

// Encode returns a drained batch as it is sent. Any one goroutine may call it before the batch is given back.
func (b *ProducerBatch) Encode() (record.Batch, error) {
	s := b.stamp
	if b.encoded != nil {
		if b.encoded.ProducerID() != s.id || b.encoded.ProducerEpoch() != s.epoch || b.encoded.BaseSequence() != s.sequence {
			b.encoded.SetProducer(s.id, s.epoch, s.sequence)
		}
		return b.encoded, nil
	}

	a := b.result.acc
	var batch record.Batch
	if b.transaction == nil {
		batch = b.builder.BuildFor(s.id, s.epoch, s.sequence)
	} else {
		batch = b.builder.BuildInTransaction(s.id, s.epoch, s.sequence)
	}
	if a.config.Compression.Codec != record.None {
		scratch := compressed.Get().(*record.Batch)
		defer compressed.Put(scratch)
		var err error
		if *scratch, err = a.coder.Compress(*scratch, batch, a.config.Compression); err != nil {
			return nil, err
		}
		batch = append(batch[:0], *scratch...)
		b.result.queue.topic.observeCompression(b.rawBytes, len(batch))
	}
	b.encoded = batch
	a.counters.batches.Add(1)
	a.counters.rawBytes.Add(int64(b.rawBytes))
	a.counters.batchBytes.Add(int64(len(batch)))
	return batch, nil
}

// halves returns two closed batches that take over the records, sequences and watchers of an
// encoded one. Their memory is outside the budget, so that a split never waits.
func (b *ProducerBatch) halves() (halves [2]*ProducerBatch, err error) {
	for i := range halves {
		halves[i] = newBatch(b.result.queue, nil, false, b.created)
	}
	middle := b.count / 2
	for r, err := range b.result.acc.coder.Records(b.encoded) {
		if err != nil {
			return halves, fmt.Errorf("split a batch: %w", err)
		}
		half := halves[0]
		if int(r.Offset) >= middle {
			half = halves[1]
		}
		half.builder.Add(r.Timestamp, r.Key, r.Value, slices.Collect(r.Headers.All())...)
	}
	for _, half := range halves {
		half.count, half.rawBytes = half.builder.Count(), half.builder.Size()
		half.number, half.attempts, half.maybeStored, half.stamp = b.number, b.attempts, b.maybeStored, b.stamp
		half.keepsStamp = b.maybeStored // The broker would not recognize a piece of what it has.
		half.transaction = b.transaction
		half.result.hurried.Store(true)
	}
	halves[1].stamp = b.stamp.advanced(middle)
	b.result.halves, b.result.middle = [2]*Result{&halves[0].result, &halves[1].result}, int32(middle)

	b.watchers.split(middle, &halves[0].watchers, &halves[1].watchers)
	return halves, nil
}
