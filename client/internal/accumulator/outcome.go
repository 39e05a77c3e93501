package accumulator

import (
	"fmt"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// This file has the ways in which a drained batch is given back, once no socket refers to it.
// One that has expired meanwhile keeps that outcome.

// land ends the flight of b, and runs decide if it still needs an outcome.
func (l *Backlog) land(b *ProducerBatch, now time.Duration, decide func(q *queue)) {
	q := b.result.queue
	b.inFlight = false
	q.inFlight--
	b.release()
	if !b.settled {
		decide(q)
	}
	l.list(q, now)
	if b.transaction != nil {
		b.transaction.requests.Done()
	}
}

// Succeed gives back a batch that was stored. Either number may be -1.
func (l *Backlog) Succeed(b *ProducerBatch, baseOffset, appendTime int64, now time.Duration) {
	l.land(b, now, func(q *queue) {
		b.result.baseOffset, b.result.appendTime = baseOffset, appendTime
		q.knownUntil, q.lastErr = now+producerMemory, nil
		l.acc.counters.sent.Add(int64(b.count))
		l.settle(b)
	})
}

// Fail gives back a batch that cannot be delivered. Records in faults have errors of their own.
func (l *Backlog) Fail(b *ProducerBatch, err error, faults map[int32]error, now time.Duration) {
	l.land(b, now, func(*queue) { l.fail(b, err, faults) })
}

// FailInDoubt is Fail for an error that may have come after the batch was stored.
func (l *Backlog) FailInDoubt(b *ProducerBatch, err error, now time.Duration) {
	b.maybeStored = true
	l.Fail(b, err, nil, now)
}

// Unsent gives back a batch whose request was never made. That spends no retry.
func (l *Backlog) Unsent(b *ProducerBatch, now time.Duration) { l.land(b, now, func(*queue) {}) }

// Retry gives back a batch to be sent again after a backoff, if it has attempts left.
func (l *Backlog) Retry(b *ProducerBatch, err error, maybeStored bool, now time.Duration) {
	l.land(b, now, func(q *queue) {
		b.maybeStored = b.maybeStored || maybeStored
		l.retry(q, b, err, now)
	})
}

// Lost is Retry for a request that got no answer. If it was sent, the broker may still act on it
// after it has answered the retry.
func (l *Backlog) Lost(b *ProducerBatch, err error, now time.Duration) {
	sent := transport.MaybeSent(err)
	b.keepsStamp = b.keepsStamp || sent
	l.Retry(b, err, sent, now)
}

// OutOfSequence gives back a batch that the broker refused for its sequence, or for its unknown producer.
func (l *Backlog) OutOfSequence(b *ProducerBatch, err error, now time.Duration) {
	l.land(b, now, func(q *queue) {
		if b == q.batches[0] && b.stamp != noStamp { // No earlier batch is left to close the gap.
			// To send it under a new sequence could store its records twice, and a transaction cannot change its epoch.
			if b.keepsStamp || b.transaction != nil {
				l.fail(b, err, nil)
				return
			}
			b.stamp, q.gap = noStamp, true
		}
		l.retry(q, b, err, now)
	})
}

// TooLarge gives back a batch that the broker refused for its size. Unless it is a single record,
// its halves take its place.
func (l *Backlog) TooLarge(b *ProducerBatch, err error, now time.Duration) {
	l.land(b, now, func(q *queue) {
		if b.count == 1 {
			l.fail(b, err, nil)
			return
		}
		halves, err := b.halves()
		if err != nil {
			l.fail(b, err, nil)
			return
		}
		q.topic.observeTooLarge(len(b.encoded))
		l.acc.counters.splits.Add(1)
		i := slices.Index(q.batches, b)
		q.batches = slices.Replace(q.batches, i, i+1, halves[:]...)
		q.depth.Add(1)
		l.link(halves[1], b)
		l.link(halves[0], b)
		l.unlink(b)
		b.release()
		b.result.resolve()
	})
}

func (l *Backlog) retry(q *queue, b *ProducerBatch, err error, now time.Duration) {
	q.knownUntil = 0
	if b.attempts >= l.config.Retries {
		l.fail(b, err, nil)
		return
	}
	b.attempts++
	b.failures++
	q.lastErr, b.retryAt = err, After(now, cluster.RetryDelay(l.config.RetryBackoff, err, b.failures))
	l.acc.counters.retried.Add(int64(b.count))
}

func (l *Backlog) fail(b *ProducerBatch, err error, faults map[int32]error) {
	q := b.result.queue
	q.closeIfFits(b, anyRoom)
	q.gap = q.gap || b.stamp != noStamp
	describe := func(err error) error {
		if (b.inFlight || b.maybeStored) && b.transaction == nil { // An abort will hide it.
			err = fmt.Errorf("%w (%w: it was sent, and may be in the log)", err, ErrOutcomeUnknown)
		}
		return fmt.Errorf("send to topic %q partition %d: %w", b.Topic(), b.Partition(), err)
	}
	for i, fault := range faults {
		faults[i] = describe(fault)
	}
	b.result.failure = &failure{topic: b.Topic(), err: describe(err), faults: faults}
	if b.transaction != nil {
		b.transaction.Fail(b.result.failure.cause())
	}
	l.acc.counters.failed.Add(int64(b.count))
	l.settle(b)
}

// settle delivers the outcome of b as soon as all older batches of its partition have had theirs.
func (l *Backlog) settle(b *ProducerBatch) {
	b.settled = true
	q := b.result.queue
	q.depth.Add(-1)
	done := 0
	for ; done < len(q.batches) && q.batches[done].settled; done++ {
		b := q.batches[done]
		l.unlink(b)
		if b.watchers.empty() {
			l.acc.dispatcher.deliver(b)
		} else {
			l.acc.dispatcher.push(task{batch: b})
		}
	}
	if len(q.batches) <= maxShifted {
		q.batches = slices.Delete(q.batches, 0, done)
	} else {
		clear(q.batches[:done])
		q.batches = q.batches[done:]
	}
}

// maxShifted is the length up to which a queue moves its batches up, to keep its memory.
const maxShifted = 64
