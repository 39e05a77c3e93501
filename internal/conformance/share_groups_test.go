package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestShareHeartbeatRefusesBadArguments(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	type request = kmsg.ShareGroupHeartbeatRequest
	for what, test := range map[string]struct {
		change func(*request)
		wanted *kerr.Error
	}{
		"no group":                 {func(r *request) { r.GroupID = "" }, kerr.InvalidRequest},
		"no member id":             {func(r *request) { r.MemberID = "" }, kerr.InvalidRequest},
		"an empty rack":            {func(r *request) { r.RackID = new("") }, kerr.InvalidRequest},
		"no subscription":          {func(r *request) { r.SubscribedTopicNames = nil }, kerr.InvalidRequest},
		"no topics":                {func(r *request) { r.SubscribedTopicNames = []string{} }, kerr.InvalidRequest},
		"epoch -2":                 {func(r *request) { r.MemberEpoch = staticLeaveEpoch }, kerr.InvalidRequest},
		"leaving an unknown group": {func(r *request) { r.MemberEpoch = leaveEpoch }, kerr.GroupIDNotFound},
		"staying in one":           {func(r *request) { r.MemberEpoch = 5 }, kerr.GroupIDNotFound},
	} {
		m := c.newSharer(c.newGroup(), topic)
		test.change(&m.join)
		c.wantCode(what, m.try(&m.join), test.wanted)
	}
}

func TestShareMemberIsFencedByItsEpoch(t *testing.T) {
	c := parallel(t)
	topic, _ := c.newTopicOf(4)
	group := c.newGroup()
	m := c.newSharer(group, topic).enter().awaitAssigned(4)
	before := m.epoch
	c.newSharer(group, topic).enter().awaitAssigned(2) // Nobody has to give anything up first.
	epoch := m.awaitAssigned(2).epoch
	want(c, "an assignment in a plain heartbeat", m.beatWith(m.request(epoch)).Assignment != nil, false)
	want(c, "the epoch after a lost reply", m.beatWith(m.request(before)).MemberEpoch, epoch)
	c.wantCode("a later epoch", m.try(m.request(epoch+1)), kerr.FencedMemberEpoch)
	c.wantCode("an unknown member", m.try(c.newSharer(group).request(epoch)), kerr.UnknownMemberID)

	assigned := m.assigned
	m.assigned = nil
	want(c, "the assignment in a second join", m.enter().assigned, assigned)
}

func TestShareGroupMayHaveMoreMembersThanPartitions(t *testing.T) {
	c := parallel(t)
	topic, id := c.newTopicOf(2)
	group := c.newGroup()
	var members []*sharer
	for range 5 {
		members = append(members, c.newSharer(group, topic).enter())
	}
	c.await("work for every member, and a member for every partition", func() bool {
		var served []int32
		for _, m := range members {
			m.beat()
			served = append(served, m.assigned[id]...)
		}
		return slices.Contains(served, 0) && slices.Contains(served, 1) &&
			!slices.ContainsFunc(members, func(m *sharer) bool { return m.assigned.count() == 0 })
	})
}

func TestShareGroupIsDescribedAndDeleted(t *testing.T) {
	c := parallel(t)
	topic, group := c.newTopic(), c.newGroup()
	m := c.newSharer(group, topic).enter().awaitAssigned(1)
	g := c.describeSharers(group)
	got := only(c, g.Members)
	assigned := only(c, got.Assignment.TopicPartitions)
	want(c, "group", fmt.Sprintln(g.GroupState, g.GroupEpoch, g.AssignmentEpoch, g.Assignor), fmt.Sprintln("Stable", m.epoch, m.epoch, "simple"))
	want(c, "member",
		fmt.Sprintln(got.MemberID, got.MemberEpoch, got.ClientID, got.ClientHost, got.SubscribedTopicNames, assigned.Topic, assigned.Partitions),
		fmt.Sprintln(m.join.MemberID, m.epoch, clientID, "/127.0.0.1", []string{topic}, topic, []int32{0}))

	c.wantCode("DeleteGroups", c.deleteGroup(group), kerr.NonEmptyGroup)
	want(c, "the reply to a leave", m.beatWith(m.request(leaveEpoch)).MemberEpoch, leaveEpoch)
	want(c, "state", c.describeSharers(group).GroupState, "Empty")
	c.settle("DeleteGroups", func() int16 { return c.deleteGroup(group) })
	c.wantCode("a deleted group", c.describeSharers(group).ErrorCode, kerr.GroupIDNotFound)
	c.wantCode("an empty id", c.describeSharers("").ErrorCode, kerr.InvalidGroupID)
}
