package group

import (
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/explain"
	"github.com/klamm-io/klamm/internal/wire"
)

// The epochs with which a member joins and leaves.
const (
	joinEpoch        = 0
	leaveEpoch       = -1
	staticLeaveEpoch = -2 // It will be back, and keeps its partitions for the rest of its session.
)

// MemberHeartbeat is all that a member of a consumer or share group sends: with it the member joins, states
// what it wants and owns, and leaves. A field that is nil or negative has not changed. The reply is a [Beat].
type MemberHeartbeat struct {
	Type  Type
	Group string
	Identity
	Epoch                int32
	ClientID, ClientHost string
	RackID               *string
	Topics               []string

	// These are for consumer groups.
	RebalanceTimeout time.Duration
	Pattern          *string // Empty for none.
	Assignor         *string
	Owned            []TopicPartitions
	MaySee           func(topic string) bool // Whether the member may be given a topic that matches its pattern.
	ACLRevision      uint64                  // Changes whenever the answers of MaySee may.
	Connection       uint64                  // On which it came. One that this node accepted later has a higher number.
}

// Beat is the reply to a [MemberHeartbeat].
type Beat struct {
	Epoch      int32
	Interval   time.Duration
	Assignment []TopicPartitions // Nil if the member knows it already.
}

func (s *Shard) memberHeartbeat(in *MemberHeartbeat) (Beat, error) {
	if err := s.checkHeartbeat(in); err != nil {
		return Beat{}, err
	}
	if err := s.checkConnection(in); err != nil {
		return Beat{}, err
	}
	if in.Epoch == joinEpoch {
		return s.joinModern(in)
	}
	c, err := s.modernGroup(in.Group, in.Type)
	if err != nil {
		return Beat{}, err
	}
	m, err := c.find(in.Identity)
	switch {
	case err != nil:
		return Beat{}, err
	case m.isClassic():
		return Beat{}, kerr.UnknownMemberID
	case in.Epoch < joinEpoch:
		c.leave(m, in.Epoch)
		return Beat{Epoch: in.Epoch}, nil
	}
	owned := setOf(in.Owned)
	if err := m.checkEpoch(in.Epoch, owned); err != nil {
		return Beat{}, err
	}
	if in.Epoch < m.shownEpoch { // It was overtaken on its way, so what it says is out of date.
		return Beat{Epoch: m.epoch, Interval: c.heartbeatInterval(m), Assignment: m.assigned.list()}, nil
	}
	p := in.profile(m.modernProfile)
	if !p.equal(&m.modernProfile) {
		if err := c.admit(m, m.Identity, &p); err != nil {
			return Beat{}, err
		}
	}
	if m.aclRevision != in.ACLRevision {
		m.aclRevision, m.screened = in.ACLRevision, 0
	}
	c.update(m, p, in.MaySee, "")
	return c.answer(m, in, owned)
}

// checkHeartbeat refuses a request that is wrong whatever the state of its group.
func (s *Shard) checkHeartbeat(in *MemberHeartbeat) error {
	empty := func(s *string) bool { return s != nil && *s == "" }
	joins, consumer := in.Epoch == joinEpoch, in.Type == Consumer
	var problem string
	switch {
	case strings.TrimSpace(in.Group) == "" || in.MemberID == "" || empty(in.InstanceID) || empty(in.RackID):
		problem = "the ids of a group, a member, an instance and a rack must not be empty"
	case in.Epoch < staticLeaveEpoch || in.Epoch == staticLeaveEpoch && in.InstanceID == nil:
		problem = "a member leaves with epoch -1, or with -2 and its instance id"
	case joins && (in.Topics == nil && in.Pattern == nil || !consumer && len(in.Topics) == 0):
		problem = "a member that joins must give its subscription"
	case joins && consumer && (in.RebalanceTimeout < 0 || in.Owned == nil || len(in.Owned) > 0):
		problem = "a member that joins must give its rebalance timeout, and an empty list of partitions"
	case max(len(in.MemberID), len(orEmpty(in.InstanceID)), len(orEmpty(in.RackID))) > maxNameBytes:
		return wire.Errorf(kerr.InvalidRequest, "the id of a member, an instance or a rack may have at most %d bytes", maxNameBytes)
	case in.Assignor != nil && !slices.Contains(s.config.Consumer.Assignors, *in.Assignor):
		return wire.Errorf(kerr.UnsupportedAssignor,
			"assignor %.255q is not in group.consumer.assignors; use one of %q", *in.Assignor, s.config.Consumer.Assignors)
	default:
		return nil
	}
	return wire.Errorf(kerr.InvalidRequest, "%s", problem)
}

// checkConnection refuses a heartbeat that may have been on its way since before the member's last. Its epoch need not
// give it away, and it would free partitions that the member has been given since. Only a connection that the member
// has given up on can bring one. So if they keep coming, it is using those after all, as through a proxy with a pool.
func (s *Shard) checkConnection(in *MemberHeartbeat) error {
	const maxDoubts = 3
	g := s.groups[in.Group]
	if g == nil || g.kind() != Consumer {
		return nil
	}
	m := g.modern.members[in.MemberID]
	if m == nil || in.Connection >= m.connection || m.doubts == maxDoubts {
		return nil
	}
	m.doubts++
	return wire.Errorf(kerr.CoordinatorLoadInProgress, "the member has used a newer connection, so this heartbeat may be late; send it again")
}

// profile returns p with the request's changes.
func (in *MemberHeartbeat) profile(p modernProfile) modernProfile {
	p.profile = profile{clientID: in.ClientID, clientHost: in.ClientHost, rebalanceTimeout: p.rebalanceTimeout}
	if in.RebalanceTimeout >= 0 {
		p.rebalanceTimeout = in.RebalanceTimeout
	}
	if in.RackID != nil {
		p.rackID = in.RackID
	}
	if in.Topics != nil {
		p.topics = sortedNames(in.Topics)
	}
	if in.Pattern != nil {
		p.pattern = *in.Pattern
	}
	if in.Assignor != nil {
		p.assignor = *in.Assignor
	}
	return p
}

// joinModern changes nothing, not even the group's type, unless the member is let in.
func (s *Shard) joinModern(in *MemberHeartbeat) (Beat, error) {
	c, err := s.modernGroupOrDraft(in.Group, in.Type)
	if err != nil {
		return Beat{}, err
	}
	m, err := c.predecessor(in.Identity)
	if err != nil {
		return Beat{}, err
	}
	p := in.profile(modernProfile{})
	if err := c.admit(m, in.Identity, &p); err != nil {
		return Beat{}, err
	}
	waiting := c.install()
	m = c.enrol(m, in.Identity, p, in.MaySee, "")
	for _, join := range waiting {
		joined, err := c.resumeJoin(join.memberID)
		s.turn.Reply(join.call, joined, err)
	}
	return c.answer(m, in, nil)
}

// predecessor returns the member whose place one that joins would take, or nil.
func (c *modernGroup) predecessor(who Identity) (*modernMember, error) {
	m, holder := c.members[who.MemberID], c.instance(who.InstanceID)
	switch {
	case who.InstanceID == nil || m == holder:
		return m, nil
	case m != nil:
		return nil, wire.Errorf(kerr.FencedInstanceID, "member %q has joined before, and not as instance %q", who.MemberID, *who.InstanceID)
	case holder.epoch != staticLeaveEpoch && !holder.isClassic(): // A classic one does not say when it stops.
		return nil, wire.Errorf(kerr.UnreleasedInstanceID,
			"instance id %q belongs to member %q; stop that, or wait for its session to end", *who.InstanceID, holder.MemberID)
	}
	return holder, nil
}

// checkEpoch lets in a member that has missed replies, so long as it uses nothing that is not its own.
func (m *modernMember) checkEpoch(epoch int32, owned partitionSet) error {
	strays := func(p partitionID) bool { return !m.holds(p) }
	if epoch == m.epoch || epoch == m.previousEpoch && epoch < m.epoch && !slices.ContainsFunc(owned, strays) {
		return nil
	}
	return wire.Errorf(kerr.FencedMemberEpoch,
		"the member has epoch %d, and the coordinator knows it at %d; it must give up its partitions and join again", epoch, m.epoch)
}

func (c *modernGroup) answer(m *modernMember, in *MemberHeartbeat, owned partitionSet) (Beat, error) {
	if err := c.retarget(); err != nil {
		return Beat{}, err
	}
	owns := owned.has
	if in.Owned == nil {
		owns = func(partitionID) bool { return true }
	} else if slices.Equal(owned, m.assigned) {
		m.repeats = 0
	}
	m.shownEpoch = in.Epoch
	if in.Connection > m.connection || in.Epoch == joinEpoch {
		m.connection, m.doubts = in.Connection, 0
	}
	// A member that seems to have missed a reply is only told it again. This request may instead have been slow,
	// and the member be using partitions that it does not mention.
	missedReply := in.Epoch != joinEpoch && in.Epoch != m.epoch
	changed := !missedReply && c.reconcile(m, in.Epoch, owns)

	beat := Beat{Epoch: m.epoch, Interval: c.heartbeatInterval(m)}
	if changed || missedReply || in.isFull() || m.repeats > 0 || len(m.revoking) > 0 {
		beat.Assignment, m.repeats = m.assigned.list(), max(m.repeats-1, 0)
	}
	return beat, nil
}

// isFull reports whether the member states everything, as it does when it joins and after an error.
func (in *MemberHeartbeat) isFull() bool {
	return (in.Topics != nil || in.Pattern != nil) && (in.Type == Share || in.RebalanceTimeout >= 0 && in.Owned != nil)
}

func (c *modernGroup) leave(m *modernMember, epoch int32) {
	if epoch == leaveEpoch {
		c.evict(m, explain.Change{Cause: explain.Left, Member: m.name()})
		return
	}
	c.shard.timers.Stop(&m.deadline)
	m.epoch, m.previousEpoch = staticLeaveEpoch, m.epoch
	c.hold(m, m.assigned, nil)
	c.writeCurrent(m)
}

// checkCommit lets a member commit at an old epoch for the partitions that have been its own since then (KIP-1251).
func (c *modernGroup) checkCommit(in *CommitOffsets, errs Errors) error {
	m := c.members[in.MemberID]
	switch {
	case m == nil:
		return kerr.UnknownMemberID
	case in.ClassicOnly && !m.isClassic():
		return wire.Errorf(kerr.UnsupportedVersion, "a member of a consumer group must use version 9 of OffsetCommit or a later one")
	case in.Generation > m.epoch || in.Generation < 0:
		return m.errStaleEpoch()
	case in.Generation == m.epoch:
		return nil
	}
	for i := range in.Commits {
		if commit := &in.Commits[i]; errs.At(i) == nil {
			since, holds := m.since[partitionID{topic: c.shard.turn.Topics.Topic(commit.Topic).ID, number: commit.Partition}]
			if !holds || in.Generation < since {
				return m.errStaleEpoch()
			}
		}
	}
	return nil
}

func (c *modernGroup) checkFetch(in *FetchOffsets) error {
	switch m := c.members[*in.MemberID]; {
	case m == nil:
		return kerr.UnknownMemberID
	case m.epoch != in.MemberEpoch:
		return m.errStaleEpoch()
	}
	return nil
}

func (m *modernMember) errStaleEpoch() error {
	if m.isClassic() {
		return kerr.IllegalGeneration
	}
	return kerr.StaleMemberEpoch
}
