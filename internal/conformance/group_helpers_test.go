package conformance

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c *client) newGroup() string {
	c.Helper()
	group := newName()
	c.awaitCoordinator(group)
	return group
}

// awaitCoordinator waits until a group is served.
func (c *client) awaitCoordinator(group string) {
	c.Helper()
	c.settle("FindCoordinator", func() int16 {
		return call(c, 3, &kmsg.FindCoordinatorRequest{CoordinatorKey: group}).ErrorCode
	})
	c.settle("the group to load", func() int16 { return call(c, 5, &kmsg.OffsetFetchRequest{Group: group}).ErrorCode })
}

// commitRequest commits partition 0 of each topic, from outside any generation.
func commitRequest(group string, offset int64, topics ...string) *kmsg.OffsetCommitRequest {
	req := &kmsg.OffsetCommitRequest{Group: group, Generation: -1, RetentionTimeMillis: -1}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{
			Topic:      topic,
			Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, Timestamp: -1, Metadata: new("m")}},
		})
	}
	return req
}

func (c *client) commitWith(version int16, req *kmsg.OffsetCommitRequest) (code int16) {
	c.Helper()
	return only(c, only(c, call(c, version, req).Topics).Partitions).ErrorCode
}

func (c *client) commit(group, topic string, offset int64) {
	c.Helper()
	c.ok("OffsetCommit", c.commitWith(6, commitRequest(group, offset, topic)))
}

// offsetFetchRequest asks for partition 0 of each topic, in the layout of every version.
func offsetFetchRequest(group string, topics ...string) *kmsg.OffsetFetchRequest {
	req := &kmsg.OffsetFetchRequest{Group: group, Topics: []kmsg.OffsetFetchRequestTopic{}}
	g := kmsg.OffsetFetchRequestGroup{Group: group, MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{}}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic, Partitions: []int32{0}})
		g.Topics = append(g.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic, Partitions: []int32{0}})
	}
	req.Groups = append(req.Groups, g)
	return req
}

type commit struct {
	Offset      int64
	LeaderEpoch int32
	Metadata    string
}

// commits returns the commit of each topic's one partition.
func (c *client) commits(version int16, req *kmsg.OffsetFetchRequest) map[string]commit {
	c.Helper()
	reply, all := call(c, version, req), map[string]commit{}
	c.ok("OffsetFetch", reply.ErrorCode)
	for _, topic := range reply.Topics {
		p := only(c, topic.Partitions)
		c.ok("OffsetFetch", p.ErrorCode)
		all[topic.Topic] = commit{p.Offset, p.LeaderEpoch, orEmpty(p.Metadata)}
	}
	for _, group := range reply.Groups {
		c.ok("OffsetFetch", group.ErrorCode)
		for _, topic := range group.Topics {
			p := only(c, topic.Partitions)
			c.ok("OffsetFetch", p.ErrorCode)
			all[topic.Topic] = commit{p.Offset, p.LeaderEpoch, orEmpty(p.Metadata)}
		}
	}
	return all
}

func (c *client) committed(group, topic string) int64 {
	c.Helper()
	return c.commits(5, offsetFetchRequest(group, topic))[topic].Offset
}

func offsetDeleteRequest(group, topic string) *kmsg.OffsetDeleteRequest {
	return &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{{
		Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}},
	}}}
}

func (c *client) describeGroup(version int16, group string) kmsg.DescribeGroupsResponseGroup {
	c.Helper()
	return only(c, call(c, version, &kmsg.DescribeGroupsRequest{Groups: []string{group}}).Groups)
}

func (c *client) awaitState(group, state string) {
	c.Helper()
	c.await("the group to be "+state, func() bool { return c.describeGroup(5, group).State == state })
}

func (c *client) deleteGroup(group string) (code int16) {
	c.Helper()
	return only(c, call(c, 2, &kmsg.DeleteGroupsRequest{Groups: []string{group}}).Groups).ErrorCode
}

func (c *client) isListed(group string, filter kmsg.ListGroupsRequest) bool {
	c.Helper()
	var reply *kmsg.ListGroupsResponse
	c.settle("ListGroups", func() int16 {
		reply = call(c, 5, &filter)
		return reply.ErrorCode
	})
	return slices.ContainsFunc(reply.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group == group })
}

// member is a member of a group, on a connection of its own.
type member struct {
	*client
	join       kmsg.JoinGroupRequest // Holds the group, the member id and the instance id.
	generation int32
}

// newMember returns a consumer of the topics that has not joined yet, and never times out.
func (c *client) newMember(group string, topics ...string) *member {
	c.Helper()
	subscription := (&kmsg.ConsumerMemberMetadata{Topics: topics}).AppendTo(nil)
	return &member{client: dialAddr(c.T, c.conn.RemoteAddr().String()), join: kmsg.JoinGroupRequest{
		Group: group, SessionTimeoutMillis: foreverMillis, RebalanceTimeoutMillis: foreverMillis,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription}},
	}}
}

func (c *client) newStaticMember(group, instanceID string) *member {
	c.Helper()
	m := c.newMember(group)
	m.join.InstanceID = &instanceID
	return m
}

func (m *member) id() string { return m.join.MemberID }

// startJoin sends a join, and returns the function that waits for it to succeed.
func (m *member) startJoin() func() *kmsg.JoinGroupResponse {
	m.Helper()
	if m.id() == "" && m.join.InstanceID == nil {
		reply := call(m.client, 5, &m.join)
		m.wantCode("a first join", reply.ErrorCode, kerr.MemberIDRequired)
		m.join.MemberID = reply.MemberID
	}
	receive := send(m.client, 5, &m.join)
	return func() *kmsg.JoinGroupResponse {
		m.Helper()
		reply := receive()
		m.ok("JoinGroup", reply.ErrorCode)
		m.join.MemberID, m.generation = reply.MemberID, reply.Generation
		return reply
	}
}

// syncRequest assigns each of the members its own member id.
func (m *member) syncRequest(members ...*member) *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{
		Group: m.join.Group, Generation: m.generation, MemberID: m.id(), InstanceID: m.join.InstanceID,
		ProtocolType: &m.join.ProtocolType, Protocol: &m.join.Protocols[0].Name,
	}
	for _, other := range members {
		req.GroupAssignment = append(req.GroupAssignment,
			kmsg.SyncGroupRequestGroupAssignment{MemberID: other.id(), MemberAssignment: []byte(other.id())})
	}
	return req
}

// sync returns m's assignment. A leader names the members.
func (m *member) sync(members ...*member) string {
	m.Helper()
	reply := call(m.client, 3, m.syncRequest(members...))
	m.ok("SyncGroup", reply.ErrorCode)
	return string(reply.MemberAssignment)
}

func (m *member) heartbeatRequest() *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Group: m.join.Group, Generation: m.generation, MemberID: m.id(), InstanceID: m.join.InstanceID}
}

func (m *member) heartbeat() (code int16) {
	m.Helper()
	return call(m.client, 3, m.heartbeatRequest()).ErrorCode
}

func (m *member) commitRequest(topic string) *kmsg.OffsetCommitRequest {
	req := commitRequest(m.join.Group, 1, topic)
	req.Generation, req.MemberID, req.InstanceID = m.generation, m.id(), m.join.InstanceID
	return req
}

// leaveRequest has the layout of every version.
func (m *member) leaveRequest() *kmsg.LeaveGroupRequest {
	return &kmsg.LeaveGroupRequest{Group: m.join.Group, MemberID: m.id(), Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id()}}}
}

func (m *member) leave() {
	m.Helper()
	m.ok("LeaveGroup", call(m.client, 1, m.leaveRequest()).ErrorCode)
}

// found makes m the only member of a stable group.
func (m *member) found() *member {
	m.Helper()
	m.startJoin()()
	m.sync(m)
	return m
}

// rebalance has the first member start a rebalance and the other rejoin. It stops before the syncs.
func rebalance(first, other *member) {
	first.Helper()
	finish := first.startJoin()
	other.awaitState(other.join.Group, "PreparingRebalance")
	other.startJoin()()
	finish()
}

// foundPair makes a stable group of two.
func foundPair(leader, follower *member) {
	leader.Helper()
	rebalance(follower, leader.found())
	leader.sync(leader, follower)
	follower.sync()
}
