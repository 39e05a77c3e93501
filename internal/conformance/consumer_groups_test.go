package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestConsumerHeartbeatRefusesBadArguments(t *testing.T) {
	c := parallel(t)
	topic, id := c.newTopicOf(1)
	type request = kmsg.ConsumerGroupHeartbeatRequest
	for what, test := range map[string]struct {
		change func(*request)
		wanted *kerr.Error
	}{
		"no group":             {func(r *request) { r.Group = "" }, kerr.InvalidRequest},
		"no member id":         {func(r *request) { r.MemberID = "" }, kerr.InvalidRequest},
		"an empty instance id": {func(r *request) { r.InstanceID = new("") }, kerr.InvalidRequest},
		"an empty rack":        {func(r *request) { r.RackID = new("") }, kerr.InvalidRequest},
		"no rebalance timeout": {func(r *request) { r.RebalanceTimeoutMillis = -1 }, kerr.InvalidRequest},
		"no subscription":      {func(r *request) { r.SubscribedTopicNames = nil }, kerr.InvalidRequest},
		"null partitions":      {func(r *request) { r.Topics = nil }, kerr.InvalidRequest},
		"owned partitions": {func(r *request) {
			r.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{{TopicID: id, Partitions: []int32{0}}}
		}, kerr.InvalidRequest},
		"epoch -3":                  {func(r *request) { r.MemberEpoch = -3 }, kerr.InvalidRequest},
		"epoch -2 with no instance": {func(r *request) { r.MemberEpoch = staticLeaveEpoch }, kerr.InvalidRequest},
		"leaving an unknown group":  {func(r *request) { r.MemberEpoch = leaveEpoch }, kerr.GroupIDNotFound},
		"staying in one":            {func(r *request) { r.MemberEpoch = 5 }, kerr.GroupIDNotFound},
		"an unknown assignor":       {func(r *request) { r.ServerAssignor = new("other") }, kerr.UnsupportedAssignor},
		"a bad pattern":             {func(r *request) { r.SubscribedTopicRegex = new("(") }, kerr.InvalidRegularExpression},
		"no topics":                 {func(r *request) { r.SubscribedTopicNames = []string{} }, none},
		"an unknown topic":          {func(r *request) { r.SubscribedTopicNames = []string{newName()} }, none},
		"names and a pattern":       {func(r *request) { r.SubscribedTopicRegex = new("other") }, none},
	} {
		group := c.newGroup()
		m := c.newConsumer(group, topic)
		test.change(&m.join)
		c.wantCode(what, m.try(&m.join), test.wanted)
		want(c, "a group after "+what, c.describeConsumers(group).ErrorCode == 0, test.wanted == none)
	}
}

func TestOnlyVersion0IsGivenAMemberId(t *testing.T) {
	c := parallel(t)
	m := c.newConsumer(c.newGroup(), c.newTopic())
	m.join.MemberID = ""
	reply := call(c, 0, &m.join)
	c.ok("ConsumerGroupHeartbeat", reply.ErrorCode)
	m.join.MemberID = orEmpty(reply.MemberID)
	c.wantCode("a heartbeat with that id", m.try(m.request(reply.MemberEpoch)), none)
}

func TestAssignmentIsSentWhenItChangesOrIsAskedFor(t *testing.T) {
	c := parallel(t)
	topic, id := c.newTopicOf(2)
	m := c.newConsumer(c.newGroup(), topic).enter()
	converge(2, m)
	epoch := m.epoch
	quiet := m.beatWith(m.request(epoch))
	want(c, "an assignment in a plain heartbeat", quiet.Assignment != nil, false)
	if quiet.HeartbeatIntervalMillis <= 0 || quiet.HeartbeatIntervalMillis > 5000 {
		t.Errorf("the heartbeat interval is %d ms, want up to 5000", quiet.HeartbeatIntervalMillis)
	}

	full := m.owning(epoch, m.owned)
	full.RebalanceTimeoutMillis, full.SubscribedTopicNames = foreverMillis, []string{topic}
	for what, req := range map[string]*kmsg.ConsumerGroupHeartbeatRequest{"a full heartbeat": full, "a second join": &m.join} {
		m.owned = nil
		m.beatWith(req)
		want(c, "the assignment in "+what, m.owned, assignment{id: {0, 1}})
		want(c, "the epoch after "+what, m.epoch, epoch)
	}
}

// splitTopic has a second member take two of four partitions from the first. It returns the first one's earlier epoch.
func splitTopic(c *client, topic string) (first, second *consumer, before int32) {
	c.Helper()
	first = c.newConsumer(c.newGroup(), topic).enter().awaitOwning(4)
	before = first.epoch
	second = c.newConsumer(first.join.Group, topic).enter()
	converge(4, first.awaitOwning(2), second)
	return first, second, before
}

func TestPartitionMovesOnlyOnceItIsGivenUp(t *testing.T) {
	c := parallel(t)
	topic, _ := c.newTopicOf(4)
	group := c.newGroup()
	a := c.newConsumer(group, topic).enter().awaitOwning(4)
	epoch, all := a.epoch, a.owned
	b := c.newConsumer(group, topic).enter()
	a.awaitOwning(2)
	a.beatWith(a.request(epoch))
	a.beatWith(a.owning(epoch, all))
	want(c, "the epoch of a member that still owns too much", a.epoch, epoch)
	b.beat()
	want(c, "the newcomer's partitions", b.owned.count(), 0)
	c.wantCode("a last commit", c.commitWith(9, a.commitRequest(topic, epoch)), none)

	g := c.describeConsumers(group)
	want(c, "state", g.State, "Reconciling")
	i := slices.IndexFunc(g.Members, func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool { return m.MemberID == a.id() })
	want(c, "assignment", described(g.Members[i].Assignment), all)
	want(c, "target", described(g.Members[i].TargetAssignment), a.owned)

	converge(4, a, b)
	want(c, "the newcomer's partitions", b.owned.count(), 2)
	left := b.beatWith(b.request(leaveEpoch))
	want(c, "the reply to a leave", fmt.Sprint(orEmpty(left.MemberID), left.MemberEpoch), fmt.Sprint(b.id(), leaveEpoch))
	c.wantCode("a second leave", b.try(b.request(leaveEpoch)), kerr.UnknownMemberID)
	converge(4, a)
}

func TestMemberEpochFencesAllButALostReply(t *testing.T) {
	c := parallel(t)
	topic, id := c.newTopicOf(4)
	m, _, before := splitTopic(c, topic)
	c.wantCode("an unknown member", m.try(c.newConsumer(m.join.Group).request(m.epoch)), kerr.UnknownMemberID)
	c.wantCode("a later epoch", m.try(m.owning(m.epoch+1, m.owned)), kerr.FencedMemberEpoch)
	c.wantCode("the last epoch, with too much", m.try(m.owning(before, assignment{id: {0, 1, 2, 3}})), kerr.FencedMemberEpoch)
	c.wantCode("the last epoch, with no report", m.try(m.request(before)), kerr.FencedMemberEpoch, none) // klamm takes it for a retry.
	epoch := m.epoch
	want(c, "the last epoch, with what it kept", m.beatWith(m.owning(before, m.owned)).MemberEpoch, epoch)
}

func TestMemberThatKeepsAPartitionTooLongIsRemoved(t *testing.T) {
	c := parallel(t)
	topic, _ := c.newTopicOf(2)
	slow := c.newConsumer(c.newGroup(), topic)
	slow.join.RebalanceTimeoutMillis = 200
	slow.enter().awaitOwning(2)
	other := c.newConsumer(slow.join.Group, topic).enter()
	slow.awaitOwning(1)
	other.awaitOwning(2)
	c.wantCode("its heartbeat", slow.try(slow.request(slow.epoch)), kerr.UnknownMemberID)
}

func TestSilentMembersAreRemoved(t *testing.T) {
	c := parallel(t)
	topic, consumers, sharers := c.newTopic(), c.newGroup(), c.newGroup()
	for kind, group := range map[string]string{"consumer": consumers, "share": sharers} {
		c.setOnGroup(group, kind+".heartbeat.interval.ms", "100")
		c.setOnGroup(group, kind+".session.timeout.ms", "500")
	}
	m, s := c.newConsumer(consumers, topic).enter(), c.newSharer(sharers, topic).enter()
	c.await("empty groups", func() bool {
		return c.describeConsumers(consumers).State == "Empty" && c.describeSharers(sharers).GroupState == "Empty"
	})
	c.wantCode("the consumer", m.try(m.request(m.epoch)), kerr.UnknownMemberID)
	c.wantCode("the member of a share group", s.try(s.request(s.epoch)), kerr.UnknownMemberID)
}

func TestStaticConsumerIsReplacedWithoutARebalance(t *testing.T) {
	c := parallel(t)
	topic, group := c.newTopic(), c.newGroup()
	old, next := c.newConsumer(group, topic), c.newConsumer(group, topic)
	old.join.InstanceID, next.join.InstanceID = new("instance"), new("instance")
	converge(1, old.enter())
	epoch := old.epoch
	c.wantCode("a join while the instance runs", next.try(&next.join), kerr.UnreleasedInstanceID)
	c.wantCode("a heartbeat as that instance", next.try(next.request(epoch)), kerr.FencedInstanceID)
	c.wantCode("a leave as that instance", next.try(next.request(staticLeaveEpoch)), kerr.FencedInstanceID)
	unknown := old.request(epoch)
	unknown.InstanceID = new("other")
	c.wantCode("an unknown instance", old.try(unknown), kerr.UnknownMemberID)

	want(c, "the reply to a leave", old.beatWith(old.request(staticLeaveEpoch)).MemberEpoch, staticLeaveEpoch)
	away := only(c, c.describeConsumers(group).Members)
	want(c, "its epoch while away", away.MemberEpoch, staticLeaveEpoch)
	want(c, "its partitions while away", described(away.Assignment), old.owned)
	c.wantCode("a heartbeat while away", old.try(old.request(epoch)), kerr.FencedMemberEpoch)

	next.enter()
	want(c, "the partitions of the next", next.owned, old.owned)
	want(c, "its epoch and the group's", []int32{next.epoch, c.describeConsumers(group).Epoch}, []int32{epoch, epoch})
	c.wantCode("the old member's heartbeat", old.try(old.request(epoch)), kerr.FencedInstanceID)
	c.wantCode("its commit", c.commitWith(9, old.commitRequest(topic, epoch)), kerr.UnknownMemberID, kerr.FencedInstanceID)
	next.beatWith(next.request(leaveEpoch))
	want(c, "state", c.describeConsumers(group).State, "Empty")
}

func TestLeaveGroupRemovesConsumers(t *testing.T) {
	c := parallel(t)
	topic, group := c.newTopic(), c.newGroup()
	dynamic, static := c.newConsumer(group, topic).enter(), c.newConsumer(group, topic)
	static.join.InstanceID = new("instance")
	static.enter()
	c.wantCode("Heartbeat", call(c, 3, &kmsg.HeartbeatRequest{Group: group, MemberID: dynamic.id(), Generation: dynamic.epoch}).ErrorCode, kerr.UnknownMemberID)
	var codes []string
	for _, m := range call(c, 5, &kmsg.LeaveGroupRequest{Group: group, Members: []kmsg.LeaveGroupRequestMember{
		{MemberID: dynamic.id()}, {InstanceID: new("instance")}, {InstanceID: new("other")},
	}}).Members {
		codes = append(codes, codeName(m.ErrorCode))
	}
	want(c, "codes", codes, []string{"NONE", "NONE", "UNKNOWN_MEMBER_ID"})
	want(c, "state", c.describeConsumers(group).State, "Empty")
}

func TestAssignmentFollowsTopicsAndSubscriptions(t *testing.T) {
	c := parallel(t)
	topic := newName()
	m := c.newConsumer(c.newGroup(), topic).enter()
	c.create(topicSpec(topic, 1))
	m.awaitOwning(1)
	c.ok("CreatePartitions", only(c, call(c, 3, createPartitionsRequest(topic, 3)).Topics).ErrorCode)
	m.awaitOwning(3)
	c.deleteTopic(topic)
	m.awaitOwning(0).beat()

	other, id := c.newTopicOf(1)
	req := m.request(m.epoch)
	req.SubscribedTopicNames = []string{other}
	m.beatWith(req)
	want(c, "partitions", m.awaitOwning(1).owned, assignment{id: {0}})
}

func TestPatternMatchesWholeNames(t *testing.T) {
	c := parallel(t)
	topic, id := c.newTopicOf(2)
	c.create(topicSpec(topic+"-longer", 1))
	m := c.newConsumer(c.newGroup())
	m.join.SubscribedTopicRegex = new(topic + "(-other)?")
	converge(2, m.enter())
	want(c, "partitions", m.owned, assignment{id: {0, 1}})
	want(c, "pattern", only(c, c.describeConsumers(m.join.Group).Members).SubscribedTopicRegex, m.join.SubscribedTopicRegex)
	c.wantCode("OffsetDelete", only(c, only(c, call(c, 0, offsetDeleteRequest(m.join.Group, topic)).Topics).Partitions).ErrorCode, kerr.GroupSubscribedToTopic)

	req := m.request(m.epoch)
	req.SubscribedTopicRegex = new("")
	m.beatWith(req)
	converge(0, m)
}

func TestRangeAssignorKeepsPartitionNumbersTogether(t *testing.T) {
	c := parallel(t)
	left, leftID := c.newTopicOf(3)
	right, rightID := c.newTopicOf(3)
	group := c.newGroup()
	a, b := c.newConsumer(group, left, right), c.newConsumer(group, left, right)
	a.join.ServerAssignor = new("range")
	converge(6, a.enter(), b.enter())
	want(c, "assignor", c.describeConsumers(group).AssignorName, "range")
	want(c, "the same partitions of each topic", a.owned[leftID], a.owned[rightID])
	want(c, "the smaller share", min(a.owned.count(), b.owned.count()), 2)
}

func TestUniformAssignorIsEvenAndSticky(t *testing.T) {
	c := parallel(t)
	left, _ := c.newTopicOf(3)
	right, _ := c.newTopicOf(3)
	group := c.newGroup()
	a, b := c.newConsumer(group, left, right).enter(), c.newConsumer(group, left, right).enter()
	converge(6, a, b)
	want(c, "shares", []int{a.owned.count(), b.owned.count()}, []int{3, 3})

	before, newcomer := a.owned, c.newConsumer(group, left, right).enter()
	converge(6, a, b, newcomer)
	want(c, "shares", []int{a.owned.count(), b.owned.count(), newcomer.owned.count()}, []int{2, 2, 2})
	for id, partitions := range a.owned {
		if slices.ContainsFunc(partitions, func(p int32) bool { return !slices.Contains(before[id], p) }) {
			t.Errorf("a member that had %v now has %v", before[id], partitions)
		}
	}
	picky := c.newConsumer(group, left).enter()
	converge(6, a, b, newcomer, picky)
	want(c, "the topics of a member with one", len(picky.owned), 1)
}

func TestConsumerGroupIsDescribedListedAndDeleted(t *testing.T) {
	c := parallel(t)
	topic, id := c.newTopicOf(2)
	group := c.newGroup()
	m := c.newConsumer(group, topic)
	m.join.RackID = new("rack")
	converge(2, m.enter())
	g := c.describeConsumers(group)
	got := only(c, g.Members)
	want(c, "group", fmt.Sprintln(g.Group, g.Epoch, g.AssignmentEpoch, g.AssignorName), fmt.Sprintln(group, m.epoch, m.epoch, "uniform"))
	want(c, "member",
		fmt.Sprintln(got.MemberID, got.InstanceID, orEmpty(got.RackID), got.MemberEpoch, got.ClientID, got.ClientHost, got.SubscribedTopics, got.MemberType),
		fmt.Sprintln(m.id(), nil, "rack", m.epoch, clientID, "/127.0.0.1", []string{topic}, 1))
	want(c, "assignment", described(got.Assignment), assignment{id: {0, 1}})
	want(c, "its topic's name", only(c, got.Assignment.TopicPartitions).Topic, topic)

	c.wantType(group, "consumer")
	want(c, "listed as stable", c.isListed(group, kmsg.ListGroupsRequest{StatesFilter: []string{"Stable"}}), true)
	c.wantCode("DeleteGroups", c.deleteGroup(group), kerr.NonEmptyGroup)
	c.ok("OffsetCommit", c.commitWith(9, m.commitRequest(topic, m.epoch)))
	m.beatWith(m.request(leaveEpoch))
	want(c, "state", c.describeConsumers(group).State, "Empty")
	c.ok("DeleteGroups", c.deleteGroup(group))
	want(c, "its offset", c.committed(group, topic), -1)
	c.wantCode("a deleted group", c.describeConsumers(group).ErrorCode, kerr.GroupIDNotFound)
	c.wantCode("an empty id", c.describeConsumers("").ErrorCode, kerr.InvalidGroupID)
}

func TestOffsetsAreFencedByMemberEpoch(t *testing.T) {
	c := parallel(t)
	topic, id := c.newTopicOf(4)
	m, other, before := splitTopic(c, topic)
	group, p, kept, lost := m.join.Group, c.newProducer(version2), m.owned[id][0], other.owned[id][0]
	stale, unknown := kerr.StaleMemberEpoch, kerr.UnknownMemberID
	for what, test := range map[string]struct {
		member           string
		epoch, partition int32
		commit, fetch    *kerr.Error
	}{
		"the current epoch":            {m.id(), m.epoch, kept, none, none},
		"an old epoch, kept since":     {m.id(), before, kept, none, stale}, // KIP-1251
		"an old epoch, lost since":     {m.id(), before, lost, stale, stale},
		"an old epoch, received since": {other.id(), before, lost, stale, stale},
		"a later epoch":                {m.id(), m.epoch + 1, kept, stale, stale},
		"no epoch":                     {m.id(), -1, kept, stale, stale},
		"an unknown member":            {"other", m.epoch, kept, unknown, unknown},
	} {
		plain, inTransaction, fetch := commitRequest(group, 1, topic), p.offsetsRequest(group, topic, 1), offsetFetchRequest(group, topic)
		plain.MemberID, plain.Generation, plain.Topics[0].Partitions[0].Partition = test.member, test.epoch, test.partition
		inTransaction.MemberID, inTransaction.Generation, inTransaction.Topics[0].Partitions[0].Partition = test.member, test.epoch, test.partition
		fetch.Groups[0].MemberID, fetch.Groups[0].MemberEpoch = &test.member, test.epoch
		c.wantCode("OffsetFetch with "+what, only(c, call(c, 9, fetch).Groups).ErrorCode, test.fetch)
		c.wantCode("OffsetCommit with "+what, c.commitWith(9, plain), test.commit)
		c.wantCode("TxnOffsetCommit v6 with "+what, p.offerOffsets(6, inTransaction), test.commit)
		if test.commit == stale {
			c.wantCode("TxnOffsetCommit v5 with "+what, p.offerOffsets(5, inTransaction), kerr.IllegalGeneration)
		}
	}
	c.wantCode("OffsetCommit v8", c.commitWith(8, m.commitRequest(topic, m.epoch)), kerr.UnsupportedVersion)
	c.wantCode("OffsetCommit from outside", c.commitWith(9, commitRequest(group, 1, topic)), unknown)
	c.wantCode("TxnOffsetCommit from outside", p.sendOffsets(p.offsetsRequest(group, topic, 1)), none)
	c.wantCode("OffsetFetch from outside", only(c, call(c, 9, offsetFetchRequest(group, topic)).Groups).ErrorCode, none)
}

func TestMembersAndPendingOffsetsOutliveARestart(t *testing.T) {
	c := dial(t)
	topic := c.newTopic()
	m, s, p := c.newConsumer(c.newGroup(), topic).enter(), c.newSharer(c.newGroup(), topic).enter(), c.newProducer(version2)
	converge(1, m)
	s.awaitAssigned(1)
	epoch, group := m.epoch, m.join.Group
	c.ok("TxnOffsetCommit", p.sendOffsets(p.offsetsRequest(group, topic, 7)))

	c = restart(t)
	m.client, s.client, p.client = c, c, c
	c.awaitCoordinator(group)
	c.awaitCoordinator(s.join.GroupID)
	converge(1, m)
	want(c, "epoch", m.epoch, epoch)
	s.awaitAssigned(1)
	_, code := c.stableOffset(group, topic)
	c.wantCode("a stable offset", code, kerr.UnstableOffsetCommit)
	p.end(commitIt)
	want(c, "offset", c.committed(group, topic), 7)
}
