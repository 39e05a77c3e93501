package delivery

import (
	"container/list"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/share"
)

// recheckAfter is how long a partition that delivers nothing trusts its state, which may have been altered.
const recheckAfter = 5 * time.Second

// seat is a member's standing in one partition. It lasts while the member fetches from there or holds a lock there.
// Its methods need the group's mutex.
type seat struct {
	member    *Member
	fetching  bool
	partition *partition    // Nil until a fetch finds that this node leads.
	place     *list.Element // In the partition's queue, during a fetch.
	watch     replica.Watch // Armed while the seat is first in the queue and has nothing to take.

	// The rest describes the present request.
	outcome                 Outcome
	named                   bool
	acknowledgements        []share.Acknowledgement
	acknowledged, confirmed ticket
	readTo                  int64 // The offset after the outcome's last batch.
}

// Changed implements [replica.Watcher].
func (s *seat) Changed() { notify.Send(s.member.wake) }

// enter puts the seat in the queue of the partition for source's epoch, unless it is there.
func (s *seat) enter(source *replica.Partition) error {
	if p := s.partition; p != nil && (p.dropped != nil || p.source != source) {
		s.vacate()
		if p.source == source && p.dropped != share.ErrNotHeld { //nolint:errorlint // It is never wrapped.
			return p.dropped
		}
	}
	isNew := s.partition == nil
	if isNew {
		p, err := s.member.group.partitionOf(s.outcome.ID, source)
		if err != nil {
			return err
		}
		s.partition = p
		if p.seats++; p.records == nil {
			// The reply waits for the load, so that the group skips nothing that is written after it.
			s.confirmed = ticket{p, p.asked}
		}
	}
	if p := s.partition; s.place == nil {
		s.place = p.queue.PushBack(s.member.wake)
		// The group's offsets are altered while it has no member, so a new one must not wait on the strength of the old.
		if p.records != nil && (isNew || time.Since(p.confirmedAt) > recheckAfter) {
			p.ask()
		}
	}
	return nil
}

func (s *seat) isFirst() bool { return s.partition.queue.Front() == s.place }

// leaveQueue hands the turn on.
func (s *seat) leaveQueue() {
	if s.place == nil {
		return
	}
	wasFirst := s.isFirst()
	s.partition.queue.Remove(s.place)
	if s.place = nil; wasFirst {
		s.partition.wakeFirst()
	}
}

// records returns nil unless the seat has a partition that is loaded.
func (s *seat) records() *share.Partition {
	if s.partition == nil {
		return nil
	}
	return s.partition.records
}

// vacate leaves the partition, and releases what the member holds there.
func (s *seat) vacate() {
	p := s.partition
	if p == nil {
		return
	}
	s.leaveQueue()
	if p.records != nil {
		p.records.ReleaseAll(s.member.owner)
		p.changed()
	}
	s.partition = nil
	p.seats--
	p.evictIfUnused()
}

// acknowledge applies the request's acknowledgements in memory.
func (s *seat) acknowledge(now time.Time) error {
	if s.records() == nil {
		return share.ErrNotHeld
	}
	p := s.partition
	if err := p.records.Acknowledge(s.member.owner, now, s.acknowledgements); err != nil {
		return err
	}
	p.changed()
	s.acknowledged = p.ask()
	return nil
}

func (s *seat) decided() bool {
	acknowledged, _ := s.acknowledged.outcome()
	confirmed, _ := s.confirmed.outcome()
	return acknowledged && confirmed
}

// conclude brings the outcome into line with the tickets, whether or not they are decided.
func (s *seat) conclude(now time.Time, wanted bool) {
	if decided, err := s.acknowledged.outcome(); !decided {
		s.outcome.AcknowledgeErr = errNotSaved
	} else if err != nil {
		s.outcome.AcknowledgeErr = err
	}
	if len(s.outcome.Acquired) == 0 {
		return
	}
	switch p := s.confirmed.partition; {
	case p.dropped != nil:
	case wanted && p.confirmed >= s.confirmed.number:
		p.records.Deliver(s.member.owner, now, s.outcome.Acquired)
		p.locked(now)
		return
	default:
		p.records.GiveBack(s.outcome.Acquired)
		p.changed()
	}
	for _, records := range s.outcome.Records {
		records.Release()
	}
	s.outcome.Records, s.outcome.Acquired = nil, nil
}

// takeOutcome ends the request, and reports whether there is anything to say.
func (s *seat) takeOutcome() (_ Outcome, news bool) {
	o := s.outcome
	news = s.named || o.Err != nil || len(o.Acquired) > 0
	s.outcome, s.named, s.acknowledgements = Outcome{ID: o.ID}, false, nil
	s.acknowledged, s.confirmed, s.readTo = ticket{}, ticket{}, 0
	return o, news
}
