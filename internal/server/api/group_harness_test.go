package api_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// groupNode is a node with the topics x and y, of two partitions each, and a connection to its coordinator.
type groupNode struct {
	*nodetest.Machine
	t    *testing.T
	conn *nodetest.Conn
}

func onGroupNode(t *testing.T, settings map[string]string, test func(n *groupNode)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		n := &groupNode{Machine: nodetest.New(t, settings), t: t}
		n.boot()
		n.CreateTopic("x", 2, nil)
		n.CreateTopic("y", 2, nil)
		n.wantCode("FindCoordinator", n.findCoordinator(&kmsg.FindCoordinatorRequest{CoordinatorKey: "g"}).ErrorCode, nil)
		test(n)
	})
}

func (n *groupNode) boot() {
	n.MustBoot()
	n.conn = n.Dial()
}

func (n *groupNode) wantCode(what string, code int16, want error) {
	n.t.Helper()
	if got := kerr.ErrorForCode(code); got != want { //nolint:errorlint // Both are bare.
		n.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (n *groupNode) wantLines(what string, got []string, want ...string) {
	n.t.Helper()
	if !slices.Equal(got, want) {
		n.t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func (n *groupNode) findCoordinator(req *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	return nodetest.Ask[*kmsg.FindCoordinatorResponse](n.conn, req)
}

func (n *groupNode) topicID(name string) [16]byte {
	req := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}
	return nodetest.Ask[*kmsg.MetadataResponse](n.conn, req).Topics[0].TopicID
}

func (n *groupNode) deleteTopic(name string) {
	req := &kmsg.DeleteTopicsRequest{TopicNames: []string{name}}
	n.wantCode("DeleteTopics", nodetest.Ask[*kmsg.DeleteTopicsResponse](n.conn, req).Topics[0].ErrorCode, nil)
}

// offsetCommitOf commits an offset, with leader epoch 0 and metadata "m", to partition 0 of each topic.
func offsetCommitOf(version int16, group string, offset int64, topics ...string) *kmsg.OffsetCommitRequest {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Version, req.Group = version, group
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{
			Topic:      topic,
			Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, Timestamp: -1, Metadata: new("m")}},
		})
	}
	return req
}

// commit checks the outcome for every partition of each topic. A topic past the end of want must succeed.
func (n *groupNode) commit(req *kmsg.OffsetCommitRequest, want ...error) {
	n.t.Helper()
	want = append(want, make([]error, len(req.Topics))...)
	resp := nodetest.Ask[*kmsg.OffsetCommitResponse](n.conn, req)
	for i, topic := range req.Topics {
		for j := range topic.Partitions {
			n.wantCode(fmt.Sprintf("OffsetCommit v%d to %s", req.Version, topic.Topic), resp.Topics[i].Partitions[j].ErrorCode, want[i])
		}
	}
}

// offsets fetches partition 0 of each topic, or all offsets if topics is nil, as lines of text.
func (n *groupNode) offsets(version int16, group string, topics []string) (lines []string) {
	req := &kmsg.OffsetFetchRequest{Version: version, Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group}}}
	if topics != nil {
		req.Topics, req.Groups[0].Topics = []kmsg.OffsetFetchRequestTopic{}, []kmsg.OffsetFetchRequestGroupTopic{}
	}
	names := map[[16]byte]string{}
	if version >= 10 {
		names[n.topicID("x")], names[n.topicID("y")] = "x", "y"
	}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic, Partitions: []int32{0}})
		req.Groups[0].Topics = append(req.Groups[0].Topics,
			kmsg.OffsetFetchRequestGroupTopic{Topic: topic, TopicID: n.topicID(topic), Partitions: []int32{0}})
	}
	add := func(topic string, p kmsg.OffsetFetchResponseTopicPartition) {
		line := fmt.Sprintf("%s/%d=%d epoch=%d %s", topic, p.Partition, p.Offset, p.LeaderEpoch, *p.Metadata)
		if p.ErrorCode != 0 {
			line = topic + " " + kerr.TypedErrorForCode(p.ErrorCode).Message
		}
		lines = append(lines, line)
	}
	resp := nodetest.Ask[*kmsg.OffsetFetchResponse](n.conn, req)
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			add(t.Topic, p)
		}
	}
	for _, g := range resp.Groups {
		resp.ErrorCode = g.ErrorCode
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				add(t.Topic+names[t.TopicID], kmsg.OffsetFetchResponseTopicPartition(p))
			}
		}
	}
	if resp.ErrorCode != 0 {
		lines = append(lines, kerr.TypedErrorForCode(resp.ErrorCode).Message)
	}
	return lines
}

func (n *groupNode) describe(version int16, group string) kmsg.DescribeGroupsResponseGroup {
	req := &kmsg.DescribeGroupsRequest{Version: version, Groups: []string{group}}
	return nodetest.Ask[*kmsg.DescribeGroupsResponse](n.conn, req).Groups[0]
}

func (n *groupNode) deleteGroup(group string) int16 {
	return nodetest.Ask[*kmsg.DeleteGroupsResponse](n.conn, &kmsg.DeleteGroupsRequest{Groups: []string{group}}).Groups[0].ErrorCode
}

func (n *groupNode) list(states, types []string) (groups []string) {
	n.t.Helper()
	req := &kmsg.ListGroupsRequest{Version: 5, StatesFilter: states, TypesFilter: types}
	resp := nodetest.Ask[*kmsg.ListGroupsResponse](n.conn, req)
	n.wantCode("ListGroups", resp.ErrorCode, nil)
	for _, g := range resp.Groups {
		groups = append(groups, g.Group)
	}
	slices.Sort(groups)
	return groups
}

// groupMember is a consumer of topic x that speaks the protocol step by step, on a connection of its own.
type groupMember struct {
	n          *groupNode
	conn       *nodetest.Conn
	join       kmsg.JoinGroupRequest // It has the member's ids, and its version caps the other requests'.
	generation int32
}

func (n *groupNode) member(joinVersion int16, instanceID *string) *groupMember {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{"x"}}
	return &groupMember{n: n, conn: n.Dial(), join: kmsg.JoinGroupRequest{
		Version: joinVersion, Group: "g", InstanceID: instanceID, SessionTimeoutMillis: 30_000, RebalanceTimeoutMillis: 5000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}}
}

// startJoin returns once the coordinator has seen the request.
func (m *groupMember) startJoin() {
	m.conn.Send(&m.join)
	synctest.Wait()
}

func (m *groupMember) endJoin(want error) *kmsg.JoinGroupResponse {
	m.n.t.Helper()
	resp := nodetest.Reply[*kmsg.JoinGroupResponse](m.conn, &m.join)
	m.n.wantCode("JoinGroup", resp.ErrorCode, want)
	m.join.MemberID, m.generation = resp.MemberID, resp.Generation
	return resp
}

func (m *groupMember) joinNow(want error) *kmsg.JoinGroupResponse {
	m.n.t.Helper()
	m.startJoin()
	return m.endJoin(want)
}

// startSync assigns "p0", "p1" and so on to the given members. The result awaits the reply.
func (m *groupMember) startSync(members ...*groupMember) func(want error) string {
	req := &kmsg.SyncGroupRequest{
		Version: min(m.join.Version, 5), Group: m.join.Group, MemberID: m.join.MemberID, InstanceID: m.join.InstanceID,
		Generation: m.generation, ProtocolType: new("consumer"), Protocol: new("range"),
	}
	for i, to := range members {
		req.GroupAssignment = append(req.GroupAssignment,
			kmsg.SyncGroupRequestGroupAssignment{MemberID: to.join.MemberID, MemberAssignment: fmt.Append(nil, "p", i)})
	}
	m.conn.Send(req)
	synctest.Wait()
	return func(want error) string {
		m.n.t.Helper()
		resp := nodetest.Reply[*kmsg.SyncGroupResponse](m.conn, req)
		m.n.wantCode("SyncGroup", resp.ErrorCode, want)
		return string(resp.MemberAssignment)
	}
}

func (m *groupMember) heartbeat(want error) {
	m.n.t.Helper()
	req := &kmsg.HeartbeatRequest{
		Version: min(m.join.Version, 4), Group: m.join.Group, MemberID: m.join.MemberID, InstanceID: m.join.InstanceID,
		Generation: m.generation,
	}
	m.n.wantCode("Heartbeat", nodetest.Ask[*kmsg.HeartbeatResponse](m.n.conn, req).ErrorCode, want)
}

func (m *groupMember) leave(want error) {
	m.n.t.Helper()
	req := &kmsg.LeaveGroupRequest{
		Version: min(m.join.Version, 5), Group: m.join.Group, MemberID: m.join.MemberID,
		Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.join.MemberID}},
	}
	resp := nodetest.Ask[*kmsg.LeaveGroupResponse](m.n.conn, req)
	if req.Version >= 3 && resp.ErrorCode == 0 {
		resp.ErrorCode = resp.Members[0].ErrorCode
	}
	m.n.wantCode("LeaveGroup", resp.ErrorCode, want)
}

func (m *groupMember) commitOf(offset int64) *kmsg.OffsetCommitRequest {
	req := offsetCommitOf(7, m.join.Group, offset, "x")
	req.MemberID, req.InstanceID, req.Generation = m.join.MemberID, m.join.InstanceID, m.generation
	return req
}

// joinTogether brings two newcomers into a generation that the first leads, and that has yet to sync.
func joinTogether(leader, follower *groupMember) {
	leader.joinNow(nil)
	follower.startJoin()
	leader.joinNow(nil)
	follower.endJoin(nil)
}

func (n *groupNode) wantElapsed(since time.Time, want time.Duration) {
	n.t.Helper()
	if got := time.Since(since); got != want {
		n.t.Errorf("took %v, want %v", got, want)
	}
}
