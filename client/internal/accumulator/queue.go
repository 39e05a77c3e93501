package accumulator

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// queue is one partition's batches.
type queue struct {
	mu            sync.Mutex
	open          *ProducerBatch // The newest batch, while it takes records.
	expectedBytes int            // The likely size of the next batch, from the last.
	stickyBytes   int            // Of keyless records, since the partition was last drawn.

	topic     *Topic
	partition int32
	depth     atomic.Int32 // Batches that have no outcome yet.

	// The rest belongs to the Sender's goroutine.
	batches     []*ProducerBatch // Oldest first. One in flight or to be retried keeps its place.
	listed      bool             // With its leader, or as waiting.
	leader      *Broker          // Nil unless listed there.
	leaderEpoch int32
	readyAt     time.Duration
	inFlight    int     // Requests, including those whose batch has expired.
	flyingTo    *Broker // Where they all went.
	alone       bool    // Nothing may follow the one in flight.
	lastErr     error   // What caused the latest retry, until a success.

	next       stamp         // For the next batch that needs one.
	gap        bool          // The broker may have missed a sequence, so next is of no use.
	knownUntil time.Duration // Until when the broker can be trusted to remember next's epoch.
	enlistedIn *Transaction  // The last that it was added to.
}

// firstUnsent returns the oldest batch that needs a request, or nil.
func (q *queue) firstUnsent() *ProducerBatch {
	for _, b := range q.batches {
		if !b.inFlight && !b.settled {
			return b
		}
	}
	return nil
}

// stamp is what an idempotent producer writes on a batch. An epoch of -1 means none.
type stamp struct {
	id       int64
	sequence int32
	epoch    int16
}

var noStamp = stamp{id: -1, sequence: -1, epoch: -1}

// advanced returns the stamp for the record that comes so many later. Sequences wrap to 0.
func (s stamp) advanced(records int) stamp {
	if s != noStamp {
		s.sequence = (s.sequence + int32(records)) & math.MaxInt32
	}
	return s
}

// producerMemory is how long after its last acknowledgement a broker is trusted to know a producer.
const producerMemory = 10 * time.Second

// mustWait reports whether b must let the requests in flight end before it goes to the given broker.
func (q *queue) mustWait(b *ProducerBatch, to *Broker, maxInFlight int) bool {
	return q.inFlight > 0 && (q.inFlight >= maxInFlight || q.flyingTo != to || q.alone || q.gap || b.stamp != noStamp)
}

// assignSequence readies b for an attempt. It returns false if that takes a new producer id.
func (l *Backlog) assignSequence(q *queue, b *ProducerBatch, now time.Duration) bool {
	// Retries go one at a time, or later batches could push them out of the five that a broker remembers.
	if q.alone = true; b.stamp != noStamp {
		return true
	}
	if t := b.transaction; t != nil { // A gap fails it, and the next has a new epoch.
		if q.next.id != t.producer.id || q.next.epoch != t.producer.epoch {
			q.next, q.gap, q.knownUntil = t.producer, false, 0
		}
	} else if (q.gap || q.next == noStamp) && !l.restartSequences(q) {
		return false
	}
	b.stamp, q.next = q.next, q.next.advanced(b.count)
	// A broker that does not know the producer accepts any sequence, so a later batch could overtake this one.
	q.alone = now >= q.knownUntil
	return true
}

// restartSequences moves a queue with nothing in flight to an epoch that it has not used (KIP-360).
// The epoch counts for each partition alone, so the others keep theirs.
func (l *Backlog) restartSequences(q *queue) bool {
	if l.producer == noStamp {
		return false
	}
	if q.next.id == l.producer.id && q.next.epoch == l.producer.epoch {
		if l.producer.epoch == math.MaxInt16 {
			l.producer = noStamp
			return false
		}
		l.producer.epoch++
	}
	q.next, q.gap, q.knownUntil = l.producer, false, 0
	for _, b := range q.batches {
		b.stamp, b.keepsStamp = noStamp, false // They follow a batch that the broker refused, so it has none of them.
	}
	return true
}

// NeedsProducerID reports whether nothing can be drained until [Backlog.SetProducerID].
func (l *Backlog) NeedsProducerID() bool {
	return l.config.Idempotent && l.producer == noStamp && l.oldest != nil && l.oldest.transaction == nil
}

// SetProducerID takes the answer to InitProducerId.
func (l *Backlog) SetProducerID(id int64, epoch int16) {
	l.producer, l.producerErr = stamp{id: id, epoch: epoch}, nil
}

// LackProducerID notes why there is no producer id, for the errors of batches that expire meanwhile.
func (l *Backlog) LackProducerID(err error) { l.producerErr = err }
