package group

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/explain"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/wire"
)

// A group that changes type writes its new records before it erases the old ones. Should a crash leave both,
// the classic record, which is a single one, is whole, and so that is the one that counts.

// modernGroupOrDraft returns the group of that kind, or else what it would be: new, or made from a classic group.
// A draft is no part of the shard until it is installed.
func (s *Shard) modernGroupOrDraft(id string, kind Type) (*modernGroup, error) {
	g, err := s.groupOrNew(id)
	switch {
	case err != nil:
		return nil, err
	case g.modern != nil && s.turn.Now.Before(g.modern.closedUntil):
		return nil, wire.Errorf(kerr.CoordinatorLoadInProgress, "share group %q is being deleted; try again", id)
	case g.modern != nil:
		g.modern.closedBy = nil
		return g.modern, g.checkType(kind)
	case kind == Share && s.groups[id] != nil:
		return nil, g.checkType(kind)
	}
	c := newModernGroup(g, kind)
	c.epoch = max(g.generation, 1) // Zero is the epoch with which members join.
	if err := c.adopt(g.sortedMembers()); err != nil {
		return nil, wire.Errorf(kerr.GroupIDNotFound,
			"classic group %q cannot become a consumer group while it has members, because %v; stop them first", id, err)
	}
	return c, nil
}

// adopt gives a draft the members of its classic group, with what they own.
func (c *modernGroup) adopt(members []*member) error {
	switch {
	case len(members) == 0:
		return nil
	case !c.shard.config.Consumer.Upgrade:
		return errors.New("group.consumer.migration.policy forbids it")
	case c.group.protocolType != consumerProtocolType:
		return fmt.Errorf("its protocol type is %q", c.group.protocolType)
	}
	unowned := func(p partitionID) bool { return c.owners[p] == nil }
	claims := make([]partitionSet, len(members))
	for i, old := range members {
		p, claimed, err := c.readSubscription(old.profile)
		if err != nil {
			return err
		}
		assignment, err := assign.DecodeAssignment(old.assignment)
		if err := cmp.Or(err, c.admit(nil, old.Identity, &p)); err != nil {
			return err
		}
		if assign.HasUserData(old.assignment) {
			return errors.New("its assignor's user data would be lost")
		}
		m := &modernMember{Identity: old.Identity, modernProfile: p, epoch: cmp.Or(old.formerEpoch, c.group.generation)}
		m.target, _ = setOfNamed(c.shard.turn.Topics, assignment).split(unowned)
		c.add(m)
		c.hold(m, m.target, nil)
		claims[i] = claimed
	}
	// A cooperative member may not yet have given up what the last generation took from it.
	for i, old := range members {
		m := c.members[old.MemberID]
		revoking, _ := claims[i].split(unowned)
		c.hold(m, m.assigned, revoking)
		if err := c.checkFits(m, m.held()); err != nil {
			return err
		}
	}
	return nil
}

// waitingJoin is a Join that was under way when its group was upgraded.
type waitingJoin struct {
	call     machine.Call
	memberID string
}

// install makes a draft the group's membership, and returns the calls that the caller must answer.
func (c *modernGroup) install() (waiting []waitingJoin) {
	g := c.group
	if g.modern == c {
		return nil
	}
	g.modern, c.shard.groups[g.id] = c, g
	topics, unassigned := c.subscribedTopics(), -len(c.owners)
	for _, topic := range topics {
		unassigned += len(topic.Partitions)
	}
	c.topicsHash = hashTopics(topics)
	c.writeEpoch()
	c.writeTargetEpoch()
	unsettled := g.state != Empty && (g.state != Stable || unassigned != 0 || c.state() != Stable)
	if unsettled {
		g.note(explain.Change{Cause: explain.ProtocolChanged})
	}
	c.follow(unsettled)
	for _, old := range g.sortedMembers() {
		if old.joinCall != machine.NoCall {
			waiting = append(waiting, waitingJoin{call: old.joinCall, memberID: old.MemberID})
			old.joinCall = machine.NoCall
		}
		g.answerSync(old, nil, kerr.RebalanceInProgress)
		g.remove(old)
		c.writeWholeMember(c.members[old.MemberID])
		c.keepAlive(c.members[old.MemberID])
	}
	c.shard.timers.Stop(&g.phase)
	g.state, g.generation, g.joined, g.protocolType, g.protocol, g.initial = Empty, 0, 0, "", "", initialDelay{}
	if g.stored != nil {
		g.stageGroup(nil)
	}
	return waiting
}

func (c *modernGroup) resumeJoin(memberID string) (*Joined, error) {
	m := c.members[memberID]
	if m == nil || !m.isClassic() {
		return nil, kerr.FencedInstanceID // The member that brought the upgrade has taken its place.
	}
	_, owned, err := c.readSubscription(m.profile)
	if err != nil {
		return nil, err
	}
	return c.stepClassic(m, owned)
}

// downgradeIfAllClassic makes a classic group of the members, if it may and they fit in one, and reports whether
// it did. Unless it is given a leader, who must then be told, the group starts with a rebalance.
func (c *modernGroup) downgradeIfAllClassic(leaderID *string) bool {
	g, config := c.group, &c.shard.config
	if c.classic == 0 || c.classic < len(c.members) || !config.Consumer.Downgrade || c.classic > config.MaxSize {
		return false
	}
	members := c.sortedMembers()
	v := c.classicSnapshot(members, leaderID)
	if v == nil || !c.shard.turn.Reserve(groupRecordBytes(g.id, v)) {
		return false
	}
	g.stageGroup(v)
	c.dissolve()
	g.restore(explain.ProtocolChanged)
	for _, m := range members {
		classic := g.members[m.MemberID]
		classic.formerEpoch = m.epoch
		g.setProfile(classic, m.profile)
	}
	return true
}

// classicSnapshot returns nil if the members have no protocol in common.
func (c *modernGroup) classicSnapshot(members []*modernMember, leaderID *string) *kmsg.GroupMetadataValue {
	offered := members[0].protocols
	i := slices.IndexFunc(offered, func(p Protocol) bool { return c.support[p.Name] == len(members) })
	if i < 0 {
		return nil
	}
	v := &kmsg.GroupMetadataValue{
		Version: groupValueVersion, ProtocolType: consumerProtocolType, Protocol: new(offered[i].Name),
		Leader: leaderID, Generation: c.epoch, CurrentStateTimestamp: c.shard.turn.Now.UnixMilli(),
	}
	for _, m := range members {
		held := m.held().named(c.shard.turn.Topics)
		v.Members = append(v.Members, m.storedForm(m.Identity, *v.Protocol, assign.EncodeAssignment(held)))
	}
	return v
}
