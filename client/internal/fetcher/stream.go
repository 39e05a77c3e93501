package fetcher

import (
	"slices"
	"sync/atomic"
)

// none stands for an unknown offset or epoch, as in the protocol.
const none = -1

// Stream is one unbroken reading of a partition. A seek, or anything else that breaks it, gives the partition a new
// Stream, so that work on the old one's records cannot move the new one's offsets.
type Stream struct {
	TopicPartition
	fetcher  *Fetcher
	finished atomic.Int64 // Every record below it is finished.

	// The Fetcher's mutex guards the rest.
	from    Position
	topicID [16]byte
	located bool // from has become an offset, and those below have meaning.

	start         int64 // Where the stream began.
	delivered     int64 // After the last record that was given out, as of the reader's last visit.
	position      int64 // Where the next visit begins. There is no record between delivered and here.
	next          int64 // Where the next Fetch begins.
	reached       int64 // The highest that next has been.
	committed     int64
	highWatermark int64
	end           int64 // How far the partition can be read: the last stable offset, or else the high watermark.
	epochs        epochs

	chunks      []chunk
	served      int64 // Orders streams by when a broker last sent records of them.
	flight      int64 // The number of the latest Fetch that asked for it, unless it has gone back since.
	retry       retry
	leaderEpoch int32 // When it was last planned for.
	referral    referral
	outOfRange  bool  // The broker refused next, and the start of the log is being looked up.
	fault       error // Stops fetching. The reader gets it after the chunks.
	reported    bool  // The reader has had the fault.

	paused, held, retired bool
	queued                bool // It is in the Fetcher's ready list.
}

// chunk is whole batches of one partition, inside a reply.
type chunk struct {
	batches []byte
	aborted []int64 // The base offsets of the batches to pass over, in order.
	reply   *reply
}

// reply accounts for the memory of one Fetch reply, which is in use until the last of its chunks is dropped.
type reply struct {
	source *source
	bytes  int
	chunks int
}

// Finish marks every record below next as finished. It takes no lock.
func (s *Stream) Finish(next int64) {
	for old := s.finished.Load(); old < next && !s.finished.CompareAndSwap(old, next); {
		old = s.finished.Load()
	}
}

// Hold stops or restarts the stream for a reader that has enough of it for now.
// It is apart from pausing, and ends when the next loop opens.
func (s *Stream) Hold(held bool) {
	s.fetcher.mu.Lock()
	defer s.fetcher.mu.Unlock()
	if s.held != held {
		s.held = held
		s.fetcher.reconsider(s)
	}
}

// Retired reports whether the stream has ended for good, because its partition was given up or moved.
func (s *Stream) Retired() bool {
	s.fetcher.mu.Lock()
	defer s.fetcher.mu.Unlock()
	return s.retired
}

func (s *Stream) active() bool { return !s.paused && !s.held && !s.retired }

func (s *Stream) readable() bool {
	return s.active() && (len(s.chunks) > 0 || s.fault != nil && !s.reported)
}

func (s *Stream) locate(offset int64) {
	s.located = true
	s.start, s.delivered, s.position, s.next, s.reached = offset, offset, offset, offset, offset
	s.finished.Store(offset)
}

// resumeAt is where another reader should go on: at the first unfinished record, or past any markers and gaps that
// follow the last record.
func (s *Stream) resumeAt() int64 {
	finished := s.finished.Load()
	if finished >= s.delivered {
		return max(finished, s.position)
	}
	return finished
}

// refetch drops what is buffered, to fetch it again from an offset that is not above position.
func (s *Stream) refetch(offset int64) {
	s.dropChunks()
	if offset != s.next {
		s.flight = 0
	}
	s.delivered, s.position, s.next = min(s.delivered, offset), offset, offset
	s.fault, s.reported, s.outOfRange = nil, false, false
}

func (s *Stream) dropChunks() {
	for len(s.chunks) > 0 {
		s.dropChunk()
	}
}

func (s *Stream) dropChunk() {
	r := s.chunks[0].reply
	s.chunks = slices.Delete(s.chunks, 0, 1)
	if r.chunks--; r.chunks == 0 {
		r.source.heldBytes -= r.bytes
		s.fetcher.replan()
	}
}
