package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/share"
	"github.com/klamm-io/klamm/internal/server/storage"
)

// maxReads bounds one visit to a partition, which may have any number of batches with nothing to deliver.
const maxReads = 1000

// fetch is a Fetch being served.
type fetch struct {
	Fetch
	member   *Member
	topic    func(id [16]byte) (*replica.Topic, error)
	settings config.Group

	bytes   int
	urgent  bool          // Waiting would gain nothing: there is an error to tell of, or more than this reply can carry.
	batches []share.Batch // Those of the last read.
}

// gather acquires records until there are enough or the time is up.
func (f *fetch) gather(ctx context.Context) {
	m := f.member
	if f.Demand.MaxRecords <= 0 {
		return
	}
	defer f.leaveQueues()
	if f.visitAll(); f.MaxWait <= 0 || f.satisfied() {
		return
	}
	deadline := time.Now().Add(f.MaxWait)
	defer m.timer.Stop()
	for expired := false; !expired && !f.satisfied(); {
		// Others cannot have what it holds while it waits for more.
		if soon := time.Now().Add(f.settings.ShareRecordLockDuration / 2); f.bytes > 0 && soon.Before(deadline) {
			deadline = soon
		}
		m.timer.Reset(time.Until(deadline))
		m.group.flush()
		select {
		case <-m.wake:
			f.visitAll()
			expired = !time.Now().Before(deadline)
		case <-m.timer.C:
			expired = true
		case <-ctx.Done():
			return
		}
	}
	if f.bytes == 0 && !m.group.manager.opts.InContact() {
		f.disown()
	}
}

func (f *fetch) satisfied() bool {
	return f.urgent || f.Demand.MaxRecords <= 0 || f.bytes > 0 && f.bytes >= f.MinBytes
}

// disown sends the member to look for leaders. That a node which is out of contact has nothing for it
// may only mean that others lead by now.
func (f *fetch) disown() {
	for _, s := range f.member.order {
		if s.fetching && s.outcome.Err == nil {
			s.outcome.Err = kerr.NotLeaderForPartition
		}
	}
}

func (f *fetch) leaveQueues() {
	m := f.member
	for _, s := range m.order {
		s.watch.Disarm()
	}
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	for _, s := range m.order {
		s.leaveQueue()
	}
}

// visitAll takes what it can from each partition.
func (f *fetch) visitAll() {
	m := f.member
	first, anyFetching := m.first, false
	for i := 0; i < len(m.order) && f.Demand.MaxRecords > 0; i++ {
		index := (first + i) % len(m.order)
		s := m.order[index]
		anyFetching = anyFetching || s.fetching
		if !s.fetching || s.outcome.Err != nil {
			continue
		}
		before := f.bytes
		err := f.visit(s)
		if before == 0 && f.bytes > 0 {
			m.first = index + 1
		}
		if err != nil && len(s.outcome.Acquired) == 0 { // A client ignores records that come with an error.
			s.outcome.Err = err
		}
		// Damage lasts, and the member would ask again at once, for ever.
		f.urgent = f.urgent || err != nil && !errors.Is(err, storage.ErrDamaged)
	}
	f.urgent = f.urgent || !anyFetching
}

// visit takes what it can from one partition. If that is not enough, the member will be woken when there may be more.
func (f *fetch) visit(s *seat) error {
	source, err := leaderOf(f.topic, s.outcome.ID)
	if err != nil {
		return err
	}
	for range maxReads {
		seen, offsets := source.Version(), source.Offsets()
		next, err := f.look(s, source, offsets.Start)
		if err != nil || next == (offer{}) {
			return err
		}
		advanced := false
		if next.first < offsets.Limit(isolationOf(&f.settings)) {
			advanced, err = f.take(s, source, next)
		}
		switch {
		case errors.Is(err, kerr.OffsetOutOfRange) || errors.Is(err, storage.ErrOutOfRange): // The log's start has moved.
		case err != nil:
			return err
		case f.Demand.MaxRecords <= 0, !advanced && (f.urgent || s.watch.Arm(source, seen)):
			return nil
		}
	}
	notify.Send(f.member.wake)
	return nil
}

// offer is offsets that a seat could acquire, from first up to end.
type offer struct{ first, end int64 }

// look returns what the seat could acquire next, or nothing if it has to wait for its turn, for the load or for room.
func (f *fetch) look(s *seat, source *replica.Partition, logStart int64) (offer, error) {
	g := f.member.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(s.outcome.Acquired) > 0 && (s.partition.dropped != nil || s.partition.source != source) {
		f.urgent = true
		return offer{}, nil
	}
	if err := s.enter(source); err != nil || s.records() == nil || !s.isFirst() {
		return offer{}, err
	}
	p := s.partition
	p.records.SkipTo(logStart)
	p.note()
	first, end, ok := p.records.Next()
	if ok && first < s.readTo { // A reply's batches must be in order.
		f.urgent, ok = true, false
	}
	if !ok {
		return offer{}, nil
	}
	return offer{first, end}, nil
}
