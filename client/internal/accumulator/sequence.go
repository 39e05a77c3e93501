package accumulator

import (
	"math"
	"time"
)

// stamp is what an idempotent producer writes on a batch. An epoch of -1 means none.
type stamp struct {
	id       int64
	sequence int32
	epoch    int16
}

var noStamp = stamp{id: -1, sequence: -1, epoch: -1}

func (s stamp) sameEpoch(other stamp) bool { return s.id == other.id && s.epoch == other.epoch }

// advanced returns the stamp for the record that comes so many later. Sequences wrap to 0.
func (s stamp) advanced(records int) stamp {
	if s != noStamp {
		s.sequence = (s.sequence + int32(records)) & math.MaxInt32
	}
	return s
}

// producerMemory is how long after its last acknowledgement a broker is trusted to know a producer.
const producerMemory = 10 * time.Second

// assignSequence readies b for an attempt. It returns false if that takes a new producer id.
func (l *Backlog) assignSequence(q *queue, b *ProducerBatch, now time.Duration) bool {
	// Retries go one at a time, or later batches could push them out of the five that a broker remembers.
	if q.alone = true; b.stamp != noStamp {
		return true
	}
	if t := b.transaction; t != nil { // A gap fails it, and the next has a new epoch.
		if l.transactor = t.producer; !q.next.sameEpoch(t.producer) {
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
	if l.leaveEpochOf(q); l.producer == noStamp {
		return false
	}
	q.next, q.gap, q.knownUntil = l.producer, false, 0
	for _, b := range q.batches {
		b.stamp, b.keepsStamp = noStamp, false // They follow a batch that the broker refused, so it has none of them.
	}
	return true
}

// leaveEpochOf moves the producer on if the queue has used its epoch. After the last epoch, it needs a new id.
func (l *Backlog) leaveEpochOf(q *queue) {
	switch {
	case l.producer == noStamp || !q.next.sameEpoch(l.producer):
	case l.producer.epoch == math.MaxInt16:
		l.producer = noStamp
	default:
		l.producer.epoch++
	}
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
