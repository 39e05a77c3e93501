package delivery

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/share"
	"github.com/klamm-io/klamm/internal/wire"
)

// maxSeats bounds the partitions of all a node's members together.
const maxSeats = 250_000

var (
	errTooManySeats = wire.Errorf(kerr.ShareSessionLimitReached,
		"this broker's share sessions would have over %d partitions together; use fewer members or more brokers", maxSeats)
	errNotSaved = wire.Errorf(kerr.CoordinatorNotAvailable,
		"the acknowledgements were not stored within share.coordinator.write.timeout.ms; they may or may not take effect")
)

// Request is one step of a member: it acknowledges, and may then fetch.
type Request struct {
	// Topic finds a topic, if the member may read it.
	Topic func(id [16]byte) (*replica.Topic, error)
	// Named are the partitions that must have an outcome.
	Named []Named
	// Renews permits acknowledgements of the type share.Renew.
	Renews bool
	// Fetch is nil if the request only acknowledges.
	Fetch *Fetch
}

// Named is a partition that a request names, with its acknowledgements if it has any.
type Named struct {
	ID               share.PartitionID
	Acknowledgements []share.Acknowledgement
}

// Fetch changes the set of partitions that a member fetches from, and asks for records from all of them.
// The named partitions join the set.
type Fetch struct {
	Afresh             bool // The set is emptied first.
	Forget             []share.PartitionID
	MaxWait            time.Duration
	MinBytes, MaxBytes int
	Demand             share.Demand
}

// Reply has the outcomes of the partitions that were named or have news, in order of id.
type Reply struct {
	Outcomes     []Outcome
	LockDuration time.Duration
}

// Outcome is what a request came to in one partition.
type Outcome struct {
	ID                  share.PartitionID
	Err, AcknowledgeErr error
	// Records hold at least the acquired offsets. The caller must release them.
	Records  []wire.Records
	Acquired []wire.AcquiredRecords
}

// Member is a share consumer as this node knows it. It is for one goroutine at a time.
type Member struct {
	group     *group
	principal auth.Principal
	owner     share.Owner
	wake      chan struct{} // Holds one token: a partition may have something for it.
	timer     *time.Timer   // Stopped but during a wait.
	seats     map[share.PartitionID]*seat
	order     []*seat
	first     int // The index in order at which the next fetch begins, so that no partition starves.
}

// Join returns a new member of a group. It must be closed. There is one for each share session.
func (m *Manager) Join(group string, principal auth.Principal) (*Member, error) {
	if !m.sessions.take(principal, 1) {
		return nil, wire.Errorf(kerr.ShareSessionLimitReached,
			"this broker has %d share sessions; close some consumers or raise group.share.max.share.sessions", m.sessions.limit)
	}
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	return &Member{
		group: m.join(group), principal: principal, owner: share.Owner(m.owners.Add(1)),
		wake: make(chan struct{}, 1), timer: timer, seats: make(map[share.PartitionID]*seat),
	}, nil
}

// Close releases the records that the member holds. It does not wait for that to be saved.
func (m *Member) Close() {
	g := m.group
	g.mu.Lock()
	defer g.unlock()
	g.configure()
	m.removeSeats(func(*seat) bool { return true })
	g.members--
	g.manager.sessions.giveBack(m.principal, 1)
}

// Serve handles a request, or if it returns an error does nothing. It acquires while the acknowledgements
// are on their way to the coordinator. If ctx ends, it returns at once and with no records.
func (m *Member) Serve(ctx context.Context, req *Request) (Reply, error) {
	if err := m.seatNamed(req.Named); err != nil {
		return Reply{}, err
	}
	settings := m.acknowledge(req)
	if req.Fetch != nil {
		m.chooseSeats(req.Fetch)
		f := fetch{Fetch: *req.Fetch, member: m, topic: req.Topic, settings: settings}
		f.gather(ctx)
	}
	return Reply{Outcomes: m.conclude(ctx), LockDuration: settings.ShareRecordLockDuration}, nil
}

// seatNamed gives each named partition a seat, and the seat its acknowledgements.
func (m *Member) seatNamed(named []Named) error {
	var added int
	for _, n := range named {
		if m.seats[n.ID] == nil {
			added++
		}
	}
	seats := &m.group.manager.seats
	if !seats.take(m.principal, added) {
		return errTooManySeats
	}
	for _, n := range named {
		s := m.seats[n.ID]
		if s == nil {
			s = &seat{member: m, outcome: Outcome{ID: n.ID}}
			s.watch.Watcher = s
			m.seats[n.ID], m.order = s, append(m.order, s)
			added--
		}
		s.named, s.acknowledgements = true, append(s.acknowledgements, n.Acknowledgements...)
	}
	seats.giveBack(m.principal, added) // Those that were named twice.
	return nil
}

func (m *Member) chooseSeats(f *Fetch) {
	for _, s := range m.order {
		s.fetching = s.named || s.fetching && !f.Afresh
	}
	for _, id := range f.Forget {
		if s := m.seats[id]; s != nil {
			s.fetching = false
		}
	}
}

func (m *Member) removeSeats(doomed func(*seat) bool) {
	m.order = slices.DeleteFunc(m.order, func(s *seat) bool {
		if !doomed(s) {
			return false
		}
		s.vacate()
		delete(m.seats, s.outcome.ID)
		m.group.manager.seats.giveBack(m.principal, 1)
		return true
	})
}

// acknowledge applies the acknowledgements in memory, and returns the group's settings.
func (m *Member) acknowledge(req *Request) config.Group {
	for _, s := range m.order {
		if len(s.acknowledgements) == 0 {
			continue
		}
		if _, s.outcome.AcknowledgeErr = leaderOf(req.Topic, s.outcome.ID); s.outcome.AcknowledgeErr == nil {
			s.outcome.AcknowledgeErr = share.CheckAcknowledgements(s.acknowledgements, req.Renews)
		}
	}
	g, now := m.group, time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.configure()
	for _, s := range m.order {
		if len(s.acknowledgements) == 0 || s.outcome.AcknowledgeErr != nil {
			continue
		}
		if s.outcome.AcknowledgeErr = s.acknowledge(now); s.outcome.AcknowledgeErr == nil && req.Renews {
			s.partition.locked(now)
		}
	}
	return g.settings
}

func leaderOf(find func([16]byte) (*replica.Topic, error), id share.PartitionID) (*replica.Partition, error) {
	topic, err := find(id.Topic)
	if err != nil {
		return nil, err
	}
	return topic.Partition(id.Partition)
}

// conclude waits for the coordinator, and returns the outcomes.
func (m *Member) conclude(ctx context.Context) (outcomes []Outcome) {
	m.awaitTickets(ctx)
	g, now, wanted := m.group, time.Now(), ctx.Err() == nil
	g.mu.Lock()
	for _, s := range m.order {
		s.conclude(now, wanted)
		if outcome, news := s.takeOutcome(); news {
			outcomes = append(outcomes, outcome)
		}
	}
	m.removeSeats(func(s *seat) bool { return !s.fetching && (s.records() == nil || !s.records().Holds(m.owner)) })
	g.unlock()
	slices.SortFunc(outcomes, func(a, b Outcome) int { return a.ID.Compare(b.ID) })
	return outcomes
}

func (m *Member) awaitTickets(ctx context.Context) {
	m.timer.Reset(m.group.manager.opts.Config.ShareGroups.WriteTimeout)
	defer m.timer.Stop()
	for progress := m.pending(); progress != nil; progress = m.pending() {
		select {
		case <-progress:
		case <-m.timer.C:
			return
		case <-ctx.Done():
			return
		}
	}
}

// pending returns what to wait for, or nil if all the member's tickets are decided.
func (m *Member) pending() <-chan struct{} {
	g := m.group
	g.mu.Lock()
	defer g.unlock()
	if !slices.ContainsFunc(m.order, func(s *seat) bool { return !s.decided() }) {
		return nil
	}
	if g.progress == nil {
		g.progress = make(chan struct{})
	}
	return g.progress
}
