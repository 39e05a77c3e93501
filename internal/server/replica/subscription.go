package replica

import (
	"errors"
	"sync/atomic"

	"github.com/klamm-io/klamm/internal/server/storage"
)

// subscription is a follower's standing fetch of one partition, as its leader sees it.
type subscription struct {
	feed  *feed
	fetch request

	partition atomic.Pointer[Partition] // Nil until the fetch has been accepted.
	allowance atomic.Int64
	ended     atomic.Bool

	prompted, promptedSoon atomic.Bool

	// These belong to the feed's writer.
	next                int64
	told                bounds
	inBacklog, isParked bool
}

func (s *subscription) prompt()     { s.feed.prompted.push(s, &s.prompted) }
func (s *subscription) promptSoon() { s.feed.promptedSoon.push(s, &s.promptedSoon) }

// accept makes s the way to its follower, if the follower's log is a prefix of the leader's.
// Otherwise it returns what the follower must do first.
func (p *Partition) accept(s *subscription) (refusal *reply, known bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.leading.follower(s.feed.broker.Broker)
	if f == nil || p.Err() != nil { // After the epoch, the log may have been rewritten.
		return nil, false
	}
	if refusal := p.compareLogs(&s.fetch, f); refusal != nil {
		return refusal, true
	}
	// What an earlier fetch reported may have been of another disk.
	f.subscription, f.progress = s, progress{synced: unknown}
	s.next, s.told = s.fetch.offset, bounds{start: unknown}
	s.partition.Store(p)
	p.settle()
	return nil, true
}

// compareLogs relies on this: two logs that have the same epoch at an offset are the same up to there (KIP-101).
func (p *Partition) compareLogs(fetch *request, f *follower) *reply {
	log := p.log.Offsets()
	restart := &reply{kind: kindRestart, slot: fetch.slot, offset: log.Start}
	if fetch.offset < log.Start {
		return restart
	}
	if fetch.lastEpoch < 0 {
		// The follower's log is empty. If it starts later than ours, only its place in the partition vouches for that.
		trusted := f.counted() || holdsAllCommitted(&p.state, f.id)
		if fetch.offset > log.End || fetch.offset > log.Start && !trusted {
			return restart
		}
		return nil
	}
	switch epoch, end := p.log.EndOfEpoch(fetch.lastEpoch); {
	case epoch < 0:
		return restart
	case epoch < fetch.lastEpoch || end < fetch.offset:
		return &reply{kind: kindDiverged, slot: fetch.slot, epoch: epoch, offset: end}
	}
	return nil
}

// standing is what a feed needs to know to serve a follower.
type standing struct {
	bounds
	// counted says that acknowledgements wait for the follower.
	counted, throttled bool
}

func (p *Partition) standingOf(broker int32) standing {
	p.mu.Lock()
	defer p.mu.Unlock()
	l, offsets := p.leading, p.Offsets()
	counted := l.follower(broker).counted()
	return standing{
		bounds:  bounds{start: offsets.Start, end: offsets.End, highWatermark: offsets.HighWatermark, replicated: l.replicated},
		counted: counted, throttled: l.throttled && !counted,
	}
}

// appendNews appends a message with the next records, synced here or not, or else with bounds that have moved.
func (s *subscription) appendNews(dst []byte, p *Partition, now standing) []byte {
	maxBytes := s.budget(now)
	if maxBytes == 0 && now.bounds == s.told {
		return dst
	}
	out := (&reply{kind: kindRecords, slot: s.fetch.slot, bounds: now.bounds}).appendTo(dst)
	from := len(out)
	var err error
	if maxBytes > 0 {
		out, err = s.appendRecords(out, p, maxBytes)
	}
	if now.throttled {
		p.manager.leaderThrottle.correct(maxBytes, len(out)-from)
	}
	switch {
	case p.Err() != nil: // What was read may be of the log as a later leader has rewritten it.
		return dst
	case errors.Is(err, storage.ErrOutOfRange) || s.next < now.start: // Retention has overtaken the follower.
		s.ended.Store(true)
		return (&reply{kind: kindRestart, slot: s.fetch.slot, offset: p.log.Offsets().Start}).appendTo(dst)
	case err != nil:
		p.manager.warn("cannot read records for a follower", p.log, err)
		s.feed.park(s)
		return dst
	}
	if s.told = now.bounds; maxBytes > 0 && s.next < now.end {
		s.prompt()
	}
	setLength(out, from)
	return out
}

// budget returns how many bytes of records may go now.
func (s *subscription) budget(now standing) int {
	maxBytes, allowance := s.feed.maxBytes, s.allowance.Load()
	if s.next >= now.end {
		return 0
	}
	if allowance != unlimited {
		maxBytes = int(min(int64(maxBytes), allowance))
	}
	if now.throttled && maxBytes > 0 {
		if maxBytes = s.feed.manager.leaderThrottle.take(maxBytes); maxBytes == 0 {
			s.promptSoon()
		}
	}
	return maxBytes
}

func (s *subscription) appendRecords(dst []byte, p *Partition, maxBytes int) ([]byte, error) {
	out, next, err := p.log.ReadInto(dst, s.next, maxBytes)
	if err != nil {
		return dst, err
	}
	if allowance := s.allowance.Load(); allowance != unlimited {
		s.allowance.CompareAndSwap(allowance, 0)
	}
	s.next = next
	return out, nil
}
