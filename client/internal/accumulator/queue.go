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

// mustWait reports whether b must let the requests in flight end before it goes to the given broker.
func (q *queue) mustWait(b *ProducerBatch, to *Broker, maxInFlight int) bool {
	return q.inFlight > 0 && (q.inFlight >= maxInFlight || q.flyingTo != to || q.alone || q.gap || b.stamp != noStamp)
}

// closeFull closes the open batch, which then does not linger.
func (q *queue) closeFull() {
	b := q.open
	q.closeOpen()
	q.expectedBytes = 2 * b.builder.Size() // It may have been short of memory, and not at its limit.
	q.topic.acc.hurry(&b.result)
}

// closeOpen lowers the expected size only by steps, since a buffer that is too small costs a copy.
func (q *queue) closeOpen() {
	q.expectedBytes = max(q.open.builder.Size(), q.expectedBytes-q.expectedBytes/8)
	q.open = nil
}

// anyRoom is room for a batch of any size.
const anyRoom = math.MaxInt

// closeIfFits makes sure that b takes no more records, and hands all of it to the Sender's
// goroutine, if it is likely to take no more than room bytes in a request.
func (q *queue) closeIfFits(b *ProducerBatch, room int) (bytes int, fits bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if b.count == 0 {
		b.rawBytes = b.builder.Size()
	}
	if bytes = q.topic.expectedBytes(b.rawBytes); bytes > room {
		return bytes, false
	}
	if q.open == b {
		q.closeOpen()
	}
	if b.count == 0 {
		b.count = b.builder.Count()
	}
	return bytes, true
}
