package group

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/explain"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/group/pattern"
	"github.com/klamm-io/klamm/internal/wire"
)

// modernGroup is the membership of a group whose partitions the coordinator assigns: a consumer group (KIP-848)
// or a share group (KIP-932). A change raises the group's epoch, a target assignment is then made for that epoch,
// and each member moves to its target at its own pace.
type modernGroup struct {
	group *group
	shard *Shard
	kind  Type

	// The durable state.
	stored       recordKinds
	epoch        int32
	topicsHash   int64 // Of the subscribed topics, as they were at that epoch.
	targetEpoch  int32
	assignedAtMs int64
	members      map[string]*modernMember

	// What follows from the members.
	static      map[string]*modernMember      // By instance id.
	owners      map[partitionID]*modernMember // In a consumer group, of all that is assigned or being revoked.
	names       map[string]int                // How many subscribe to each topic by name.
	patterns    map[string]*sharedPattern
	classic     int            // How many speak the classic protocol.
	support     map[string]int // How many of those offer each protocol.
	memberBytes int
	weight      int // The sum of what they have weighed.
	// vacated counts the partitions that the target gave to members who have gone. Their memory stays claimed, so that
	// the others can take them over whatever the budget.
	vacated int

	imageIndex uint64 // That of the image from which timing and topicsHash come.
	timing     timing
	behind     bool      // A pattern had names left to try then.
	changedAt  time.Time // When the epoch last rose.
	nextTarget time.Time // No target is made before this.
	noTarget   error     // Why the last attempt made none.

	closedUntil time.Time // Before this, a share group's delivery state may be being deleted.
	closedBy    *Delete   // The last deletion to begin, unless the group has been used since.
}

type sharedPattern struct {
	*pattern.Pattern
	subscribers int
}

type modernMember struct {
	Identity
	modernProfile
	stored recordKinds
	target partitionSet

	epoch         int32
	previousEpoch int32 // The one that it had shown when it was given epoch.
	assigned      partitionSet
	revoking      partitionSet          // Taken away, but not yet given up.
	since         map[partitionID]int32 // The epoch at which it got each of those (KIP-1251).

	shownEpoch  int32    // The highest that it has sent since it joined.
	repeats     int      // How many more replies carry its assignment, even if that does not change.
	hidden      []string // The topics that match its pattern and that it may not see, in order.
	screened    uint64   // The version of the pattern's topics from which hidden comes.
	aclRevision uint64   // That of its last heartbeat.
	weighed     int

	connection uint64 // The newest that it has used since it joined.
	doubts     int    // How many heartbeats have been refused for coming on an older one.

	session  machine.Timer
	deadline machine.Timer // Runs while the group waits for it: to revoke or, if it is classic, to join or sync.
}

// modernProfile is what a member says of itself.
type modernProfile struct {
	profile  // Only a member that speaks the classic protocol has protocols and a session timeout.
	rackID   *string
	topics   []string // In order.
	pattern  string   // Empty for none, as is assignor.
	assignor string
}

func (p *modernProfile) isClassic() bool { return len(p.protocols) > 0 }

// asksSame reports whether an assignor would see no difference.
func (p *modernProfile) asksSame(other *modernProfile) bool {
	return p.pattern == other.pattern && p.assignor == other.assignor && sameStrings(p.topics, other.topics)
}

func (p *modernProfile) equal(other *modernProfile) bool {
	return p.asksSame(other) && p.sameProtocols(&other.profile) && orEmpty(p.rackID) == orEmpty(other.rackID) &&
		p.clientID == other.clientID && p.clientHost == other.clientHost &&
		p.sessionTimeout == other.sessionTimeout && p.rebalanceTimeout == other.rebalanceTimeout
}

// sameStrings spares most heartbeats, which leave the subscription as it is, from reading it.
func sameStrings(a, b []string) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0] || slices.Equal(a, b))
}

// bytes bounds the member's record, apart from its ids, and estimates its memory.
func (p *modernProfile) bytes() int {
	const memberOverhead, nameOverhead = 512, 16
	size := memberOverhead + len(p.clientID) + len(orEmpty(p.rackID)) + len(p.pattern)
	for _, name := range p.topics {
		size += nameOverhead + len(name)
	}
	for _, protocol := range p.protocols {
		size += nameOverhead + len(protocol.Name) + len(protocol.Metadata)
	}
	return size
}

func sortedNames(names []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func newModernGroup(g *group, kind Type) *modernGroup {
	return &modernGroup{group: g, shard: g.shard, kind: kind}
}

// modernGroup returns the group with the id, if it is of that kind.
func (s *Shard) modernGroup(id string, kind Type) (*modernGroup, error) {
	g, err := s.existingGroup(id)
	if err != nil {
		return nil, err
	}
	return g.modern, g.checkType(kind)
}

func (c *modernGroup) sortedMembers() []*modernMember {
	members := make([]*modernMember, 0, len(c.members))
	for _, id := range slices.Sorted(maps.Keys(c.members)) {
		members = append(members, c.members[id])
	}
	return members
}

func (c *modernGroup) find(who Identity) (*modernMember, error) {
	return findMember(c.members, c.static, who)
}

func (c *modernGroup) instance(id *string) *modernMember {
	if id == nil {
		return nil
	}
	return c.static[*id]
}

// admit checks that the group can take m, which is nil for a newcomer, with a new profile.
func (c *modernGroup) admit(m *modernMember, who Identity, p *modernProfile) error {
	id, batchBytes := c.group.id, c.shard.turn.MaxBatchBytes
	size, limit := p.bytes(), c.shard.config.Consumer.MaxSize
	total := c.memberBytes + size
	if m != nil {
		total -= m.bytes()
	}
	if c.kind == Share {
		limit = c.shard.config.MaxShareSize
	}
	switch {
	case m == nil && len(c.members) >= limit:
		return wire.Errorf(kerr.GroupMaxSizeReached, "group %q is full; raise group.%s.max.size from %d", id, c.kind, limit)
	case size+len(id)+len(who.MemberID)+len(orEmpty(who.InstanceID)) > batchBytes:
		return wire.Errorf(kerr.InvalidRequest,
			"the member's subscription takes %d bytes, and a batch holds %d; subscribe to fewer topics, or %s", size, batchBytes, raiseBatchLimit)
	case total > maxModernBatches*batchBytes:
		return wire.Errorf(kerr.GroupMaxSizeReached,
			"the subscriptions of group %q would take %d bytes, and the limit is %d; %s", id, total, maxModernBatches*batchBytes, raiseBatchLimit)
	}
	growth := p.weight(who)
	if m != nil {
		growth -= m.modernProfile.weight(m.Identity)
	}
	if err := c.shard.claimPassing(growth); err != nil {
		return err
	}
	return c.admitPattern(p.pattern)
}

func (c *modernGroup) admitPattern(text string) error {
	switch {
	case text == "" || c.patterns[text] != nil:
		return nil
	case len(c.patterns) >= maxPatterns:
		return wire.Errorf(kerr.InvalidRequest, "the members of group %q have %d different patterns, which is the limit", c.group.id, maxPatterns)
	}
	if err := c.shard.claimPassing(patternBytes); err != nil {
		return err
	}
	return c.addPattern(text)
}

// addPattern compiles a pattern for a member that is about to subscribe to it.
func (c *modernGroup) addPattern(text string) error {
	compiled, err := c.shard.catalog.Compile(text)
	if err == nil {
		put(&c.patterns, text, &sharedPattern{Pattern: compiled})
	}
	return err
}

// add puts a member into the group, in memory alone.
func (c *modernGroup) add(m *modernMember) {
	m.session.Fire = func() { c.timeOut(m, explain.SessionTimeout, c.sessionTimeout(m)) }
	m.deadline.Fire = func() { c.timeOut(m, explain.RebalanceTimeout, m.rebalanceTimeout) }
	put(&c.members, m.MemberID, m)
	if m.InstanceID != nil {
		put(&c.static, *m.InstanceID, m)
	}
	c.count(&m.modernProfile, +1)
}

// count adds a profile to the group's totals, or takes it out of them.
func (c *modernGroup) count(p *modernProfile, delta int) {
	c.memberBytes += delta * p.bytes()
	for _, name := range p.topics {
		tally(&c.names, name, delta)
	}
	for _, protocol := range p.protocols {
		tally(&c.support, protocol.Name, delta)
	}
	if p.isClassic() {
		c.classic += delta
	}
	if shared := c.patterns[p.pattern]; shared != nil {
		if shared.subscribers += delta; shared.subscribers == 0 {
			delete(c.patterns, p.pattern)
		}
	}
}

// enrol gives an admitted profile to a member that joins. That takes the place of m, unless m is nil.
func (c *modernGroup) enrol(m *modernMember, who Identity, p modernProfile, maySee func(string) bool, reason string) *modernMember {
	switch {
	case m == nil:
		m = &modernMember{Identity: who}
		c.add(m)
	case m.MemberID != who.MemberID:
		// A static member has restarted. Its partitions wait for it, and the rest of the group notices nothing.
		oldID, oldStored := m.MemberID, m.stored
		delete(c.members, oldID)
		m.MemberID = who.MemberID
		c.members[m.MemberID] = m
		c.writeTarget(m) // First, so that a crash leaves a broken member, which is noticed, and not just a gap.
		c.erase(&oldStored, oldID, currentRecord, targetRecord, memberRecord)
		c.writeMember(m)
		c.writeCurrent(m)
	}
	c.shard.timers.Stop(&m.deadline) // Whatever it was for, a join ends it.
	m.shownEpoch, m.screened = 0, 0
	c.update(m, p, maySee, reason)
	return m
}

// update takes in a member's admitted profile, and any change of the cluster's topics. The reason is the member's.
func (c *modernGroup) update(m *modernMember, p modernProfile, maySee func(string) bool, reason string) {
	isNew := !m.stored.has(memberRecord)
	changed, resubscribed := isNew || !m.equal(&p), !m.asksSame(&p)
	if changed {
		c.count(&p, +1)
		c.count(&m.modernProfile, -1)
		m.modernProfile, m.screened = p, 0
	}
	var cause explain.Cause
	switch rescreened := c.screen(m, maySee); {
	case isNew:
		cause = explain.Joined
	case resubscribed:
		cause = explain.SubscriptionChanged
	case rescreened:
		cause = explain.HiddenTopicsChanged
	}
	if cause != "" {
		c.group.note(explain.Change{Cause: cause, Member: m.name(), Reason: reason})
	}
	c.follow(cause != "")
	if changed {
		c.writeMember(m)
	}
	c.keepAlive(m)
}

func (c *modernGroup) keepAlive(m *modernMember) { c.shard.startTimer(&m.session, c.sessionTimeout(m)) }

func (c *modernGroup) sessionTimeout(m *modernMember) time.Duration {
	if m.isClassic() {
		return m.sessionTimeout
	}
	return c.timing.session
}

// remove takes a member out, and frees its partitions. The caller sees to a downgrade.
func (c *modernGroup) remove(m *modernMember, why explain.Change) {
	c.group.note(why)
	c.vacated += len(m.target)
	c.forget(m)
	c.follow(true)
	c.eraseMember(m)
	if len(c.members) == 0 {
		c.nextTarget, c.noTarget = time.Time{}, nil
		c.writeTargetEpoch()
		c.group.endRebalance()
	}
}

func (c *modernGroup) forget(m *modernMember) {
	c.shard.timers.Stop(&m.session)
	c.shard.timers.Stop(&m.deadline)
	c.count(&m.modernProfile, -1)
	c.hold(m, nil, nil)
	c.weight -= m.weighed
	delete(c.members, m.MemberID)
	if m.InstanceID != nil {
		delete(c.static, *m.InstanceID)
	}
}

func (c *modernGroup) timeOut(m *modernMember, cause explain.Cause, timeout time.Duration) {
	c.group.waitedFor(m.name())
	c.evict(m, explain.Change{Cause: cause, Member: m.name(), Timeout: timeout})
}

func (c *modernGroup) evict(m *modernMember, why explain.Change) {
	c.remove(m, why)
	c.downgradeIfAllClassic(nil)
	c.shard.flush()
}

// dissolve removes the group's members and their records, and leaves its offsets.
func (c *modernGroup) dissolve() {
	for _, m := range c.sortedMembers() {
		c.forget(m)
		c.eraseMember(m)
	}
	c.erase(&c.stored, "", targetEpochRecord, epochRecord)
	c.group.modern = nil
}

// restore takes up the replayed members, who get a whole session in which to find the coordinator.
func (c *modernGroup) restore() {
	var broken []*modernMember // A crash kept only some of their records.
	for _, m := range c.sortedMembers() {
		if m.pattern != "" && c.patterns[m.pattern] == nil && c.addPattern(m.pattern) != nil {
			m.pattern = "" // It is refused when it next states its subscription.
		}
		c.add(m)
		c.hold(m, m.assigned, m.revoking)
		if !m.stored.has(memberRecord) || !m.stored.has(currentRecord) {
			broken = append(broken, m)
		}
	}
	c.follow(!c.stored.has(epochRecord))
	for _, m := range c.sortedMembers() {
		m.repeats = assignmentRepeats
		c.keepAlive(m)
		if len(m.revoking) > 0 && !m.isClassic() {
			c.shard.startTimer(&m.deadline, m.rebalanceTimeout)
		}
	}
	for _, m := range broken {
		c.remove(m, explain.Change{Cause: explain.CoordinatorChanged})
	}
	if !c.settled() && c.group.history.current() == nil {
		c.group.note(explain.Change{Cause: explain.CoordinatorChanged})
	}
	if c.state() != Stable {
		c.changedAt = c.shard.turn.Now
	}
}

// tally keeps no zeros.
func tally(counts *map[string]int, key string, delta int) {
	if n := (*counts)[key] + delta; n == 0 {
		delete(*counts, key)
	} else {
		put(counts, key, n)
	}
}
