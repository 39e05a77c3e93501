package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// wantType checks that a group is listed and described as one type, and as no other.
func (c *client) wantType(group, wanted string) {
	c.Helper()
	for kind, code := range map[string]int16{
		"classic":  c.describeGroup(6, group).ErrorCode,
		"consumer": c.describeConsumers(group).ErrorCode,
		"share":    c.describeSharers(group).ErrorCode,
	} {
		want(c, "listed as "+kind, c.isListed(group, kmsg.ListGroupsRequest{TypesFilter: []string{kind}}), kind == wanted)
		if kind == wanted {
			c.wantCode("described as "+kind, code, none)
		} else {
			c.wantCode("described as "+kind, code, kerr.GroupIDNotFound)
		}
	}
	want(c, "dead to DescribeGroups v5", c.describeGroup(5, group).State == "Dead", wanted != "classic")
}

// foundOwning makes m the only member of a stable group, with an assignment that the coordinator can read.
func (m *member) foundOwning(topic string, userData []byte, partitions ...int32) *member {
	m.Helper()
	m.startJoin()()
	req := m.syncRequest(m)
	req.GroupAssignment[0].MemberAssignment = (&kmsg.ConsumerMemberAssignment{
		Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: topic, Partitions: partitions}}, UserData: userData,
	}).AppendTo(nil)
	m.ok("SyncGroup", call(m.client, 3, req).ErrorCode)
	return m
}

// rejoinOwning has a classic member of a consumer group join and sync, and returns its partitions.
func (m *member) rejoinOwning(topic string, owned ...int32) (partitions []int32) {
	m.Helper()
	m.join.Protocols[0].Metadata = (&kmsg.ConsumerMemberMetadata{
		Version: 1, Topics: []string{topic}, OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: topic, Partitions: owned}},
	}).AppendTo(nil)
	reply := m.startJoin()()
	want(m.client, "protocol, leader and members", fmt.Sprintln(orEmpty(reply.Protocol), reply.LeaderID, len(reply.Members)), "range  0\n")
	var a kmsg.ConsumerMemberAssignment
	m.check(a.ReadFrom([]byte(m.sync())))
	for _, t := range a.Topics {
		partitions = append(partitions, t.Partitions...)
	}
	return slices.Sorted(slices.Values(partitions))
}

func (m *member) awaitRebalance() {
	m.Helper()
	m.await("a rebalance", func() bool { return m.heartbeat() == kerr.RebalanceInProgress.Code })
}

func TestEmptyGroupTakesTheTypeOfItsNextMember(t *testing.T) {
	c := parallel(t)
	topic, group := c.newTopic(), c.newGroup()
	c.commit(group, topic, 7)
	m := c.newConsumer(group, topic)
	c.wantCode("a heartbeat with no join", m.try(m.request(1)), kerr.GroupIDNotFound)
	m.enter().beatWith(m.request(leaveEpoch))
	c.wantType(group, "consumer")
	want(c, "offset", c.committed(group, topic), 7)
	c.newMember(group, topic).found()
	c.wantType(group, "classic")
	want(c, "offset", c.committed(group, topic), 7)
}

func TestLiveGroupIsUpgradedAndDowngraded(t *testing.T) {
	c := parallel(t)
	topic, id := c.newTopicOf(4)
	group := c.newGroup()
	classic := c.newMember(group, topic).foundOwning(topic, nil, 0, 1, 2, 3)
	generation, m := classic.generation, c.newConsumer(group, topic).enter()
	c.wantType(group, "consumer")
	types := map[string]int8{}
	for _, member := range c.describeConsumers(group).Members {
		types[member.MemberID] = member.MemberType
	}
	want(c, "member types", types, map[string]int8{classic.id(): 0, m.id(): 1})

	classic.awaitRebalance()
	c.wantCode("a last commit", c.commitWith(7, classic.commitRequest(topic)), none)
	kept := classic.rejoinOwning(topic, 0, 1, 2, 3)
	want(c, "partitions kept and generation", []int32{int32(len(kept)), classic.generation}, []int32{2, generation})
	m.beat()
	want(c, "the newcomer's partitions before they are given up", m.owned.count(), 0)
	classic.awaitRebalance()
	want(c, "partitions", classic.rejoinOwning(topic, kept...), kept)
	c.wantCode("Heartbeat", classic.heartbeat(), none)
	want(c, "everyone's partitions", slices.Sorted(slices.Values(append(kept, m.awaitOwning(2).owned[id]...))), []int32{0, 1, 2, 3})

	old := *classic
	old.generation = generation
	c.wantCode("Heartbeat in the old generation", old.heartbeat(), kerr.IllegalGeneration)
	c.wantCode("SyncGroup in the old generation", call(c, 3, old.syncRequest()).ErrorCode, kerr.IllegalGeneration)

	m.beatWith(m.request(leaveEpoch))
	c.wantType(group, "classic")
	classic.awaitRebalance()
	want(c, "leader", classic.startJoin()().LeaderID, classic.id())
}

func TestClassicMemberJoinsAConsumerGroup(t *testing.T) {
	c := parallel(t)
	topic, _ := c.newTopicOf(4)
	group := c.newGroup()
	m, classic := c.newConsumer(group, topic).enter().awaitOwning(4), c.newMember(group, topic)
	want(c, "its partitions at first", classic.rejoinOwning(topic), nil)
	m.awaitOwning(2).beat()
	c.await("its partitions", func() bool { classic.awaitRebalance(); return len(classic.rejoinOwning(topic)) == 2 })

	otherName, otherType := c.newMember(group, topic), c.newMember(group, topic)
	otherName.join.Protocols[0].Name, otherType.join.ProtocolType = "other", "connect"
	c.wantCode("another protocol", call(c, 3, &otherName.join).ErrorCode, kerr.InconsistentGroupProtocol)
	c.wantCode("another protocol type", call(c, 3, &otherType.join).ErrorCode, kerr.InconsistentGroupProtocol)
	classic.leave()
	converge(4, m)
}

func TestStaticMemberChangesProtocolAndKeepsItsPartitions(t *testing.T) {
	c := parallel(t)
	topic, id := c.newTopicOf(2)
	group := c.newGroup()
	classic, m := c.newMember(group, topic), c.newConsumer(group, topic)
	classic.join.InstanceID, m.join.InstanceID = new("instance"), new("instance")
	classic.foundOwning(topic, nil, 0, 1)
	want(c, "partitions", m.enter().owned, assignment{id: {0, 1}})
	c.wantCode("the member that it replaced", classic.heartbeat(), kerr.FencedInstanceID)

	m.beatWith(m.request(staticLeaveEpoch))
	classic.join.MemberID = ""
	classic.startJoin()()
	c.wantType(group, "classic")
}

func TestGroupThatTheCoordinatorCannotReadIsNotUpgraded(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	for what, found := range map[string]func(*member){
		"another protocol type":  func(m *member) { m.join.ProtocolType = "connect"; m.foundOwning(topic, nil, 0) },
		"a malformed assignment": func(m *member) { m.found() },
		"an assignor's own data": func(m *member) { m.foundOwning(topic, []byte("data"), 0) },
	} {
		classic := c.newMember(c.newGroup(), topic)
		found(classic)
		m := c.newConsumer(classic.join.Group, topic)
		c.wantCode(what, m.try(&m.join), kerr.GroupIDNotFound)
		c.wantCode("Heartbeat with "+what, classic.heartbeat(), none)
	}
}

func TestShareGroupNeverChangesType(t *testing.T) {
	c := parallel(t)
	topic, group := c.newTopic(), c.newGroup()
	s := c.newSharer(group, topic).enter()
	for _, epoch := range []int32{s.epoch, leaveEpoch} {
		s.beatWith(s.request(epoch))
		m, classic := c.newConsumer(group, topic), c.newMember(group, topic)
		c.wantCode("ConsumerGroupHeartbeat", m.try(&m.join), kerr.GroupIDNotFound)
		c.wantCode("JoinGroup", call(c, 3, &classic.join).ErrorCode, kerr.InconsistentGroupProtocol)
		c.wantCode("Heartbeat", classic.heartbeat(), kerr.UnknownMemberID)
		c.wantCode("OffsetCommit", c.commitWith(9, commitRequest(group, 1, topic)), kerr.GroupIDNotFound)
		c.wantCode("OffsetDelete", call(c, 0, offsetDeleteRequest(group, topic)).ErrorCode, kerr.GroupIDNotFound)
		want(c, "offset", c.committed(group, topic), -1)
		c.wantType(group, "share")
	}

	for what, fill := range map[string]func(group string){
		"offsets":          func(group string) { c.commit(group, topic, 1) },
		"a classic member": func(group string) { c.newMember(group, topic).found() },
		"a consumer":       func(group string) { c.newConsumer(group, topic).enter() },
	} {
		s := c.newSharer(c.newGroup(), topic)
		fill(s.join.GroupID)
		c.wantCode("joining a group with "+what, s.try(&s.join), kerr.GroupIDNotFound)
	}
}
