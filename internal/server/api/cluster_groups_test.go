package api_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/brokertest"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// at returns the group requests of one broker.
func (c trio) at(node int32) *groupNode { return &groupNode{t: c.t, conn: c.dial(node)} }

// withGroup runs a test once broker 1 coordinates the group "g", whose one member has committed offset 5 of the topic x.
func withGroup(t *testing.T, test func(c trio, m *groupMember)) {
	t.Helper()
	onTrio(t, func(c trio) {
		c.CreateTopic("x", brokertest.TopicConfig{})
		c.at(1).findCoordinator(&kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
		if c.reassign(metadata.OffsetsTopic, 1, 2, 3); c.Coordinator("g") != 1 {
			c.wantCode("the election", c.elect(0), nil)
		}
		c.settle()
		m := &groupMember{n: c.at(1), conn: c.dial(1), join: kmsg.JoinGroupRequest{
			Version: 3, Group: "g", SessionTimeoutMillis: 30_000, RebalanceTimeoutMillis: 5000,
			ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
		}}
		m.joinNow(nil)
		m.startSync(m)(nil)
		m.n.commit(m.commitOf(5))
		test(c, m)
	})
}

// wantServedBy checks that the member goes on in its generation at a broker, which has its offset.
func (c trio) wantServedBy(node int32, m *groupMember) {
	c.t.Helper()
	m.n = c.at(node)
	m.n.wantLines("offsets", m.n.offsets(7, "g", nil), "x/0=5 epoch=0 m")
	m.heartbeat(nil)
	m.n.commit(m.commitOf(5))
	m.n.wantLines("groups", m.n.list(nil, nil), "g")
}

func TestMemberKeepsItsGenerationThroughAFailover(t *testing.T) {
	withGroup(t, func(c trio, m *groupMember) {
		c.Kill(1)
		c.settle()
		c.want("the coordinator", c.at(3).findCoordinator(&kmsg.FindCoordinatorRequest{CoordinatorKey: "g"}).NodeID, 2)
		c.wantServedBy(2, m)
	})
}

func TestMemberKeepsItsGenerationWhenOnlyTheEpochRises(t *testing.T) {
	withGroup(t, func(c trio, m *groupMember) {
		before := c.partition(1, metadata.OffsetsTopic).LeaderEpoch
		c.reassign(metadata.OffsetsTopic, 1, 2)
		c.settle()
		c.want("a later epoch", c.partition(1, metadata.OffsetsTopic).LeaderEpoch > before, true)
		c.wantServedBy(1, m)
	})
}

func TestDeposedCoordinatorFailsItsWaiters(t *testing.T) {
	withGroup(t, func(c trio, m *groupMember) {
		c.Cut(1, 3)
		req := m.commitOf(5)
		m.conn.Send(req)
		synctest.Wait()
		c.moveLeader(metadata.OffsetsTopic, 2, 1, 3)
		c.wantCode("OffsetCommit", nodetest.Reply[*kmsg.OffsetCommitResponse](m.conn, req).Topics[0].Partitions[0].ErrorCode, kerr.NotCoordinator)
		c.settle()
		m.n.wantLines("groups", m.n.list(nil, nil))
		c.wantServedBy(2, m)
	})
}

func TestCutOffCoordinatorGivesNoStaleOffset(t *testing.T) {
	withGroup(t, func(c trio, m *groupMember) {
		stale := m.n
		c.Isolate(1)
		time.Sleep(pastFencing)
		c.wantServedBy(2, m)
		m.n.commit(m.commitOf(6))
		stale.wantLines("offsets", stale.offsets(7, "g", nil), "NOT_COORDINATOR")
		c.wantCode("ListGroups", nodetest.Ask[*kmsg.ListGroupsResponse](stale.conn, &kmsg.ListGroupsRequest{}).ErrorCode, kerr.CoordinatorNotAvailable)
	})
}

func TestGroupOutlastsAnOutageOfTheController(t *testing.T) {
	withGroup(t, func(c trio, m *groupMember) {
		controller := c.Controller()
		c.Kill(controller)
		time.Sleep(pastFencing)
		m.heartbeat(kerr.NotCoordinator)
		time.Sleep(time.Minute)
		c.Restart(controller)
		c.WaitHealthy()
		c.settle()
		c.wantServedBy(1, m)
	})
}

func TestCoordinatorWithTooFewReplicasRecoversByItself(t *testing.T) {
	withGroup(t, func(c trio, m *groupMember) {
		c.Kill(2, 3)
		c.settle()
		m.n.commit(m.commitOf(6), kerr.CoordinatorNotAvailable)
		m.n.wantLines("offsets", m.n.offsets(7, "g", nil), "x/0=5 epoch=0 m")
		time.Sleep(time.Minute)
		c.Restart(2, 3)
		c.WaitHealthy()
		c.wantServedBy(1, m)
	})
}

func TestOffsetsGoWithATopicThatWasDeletedWhileThereWasNoCoordinator(t *testing.T) {
	withGroup(t, func(c trio, _ *groupMember) {
		c.reassign(metadata.OffsetsTopic, 1)
		c.settle()
		c.Kill(1)
		c.settle()
		n := c.at(2)
		c.wantCode("FindCoordinator", n.findCoordinator(&kmsg.FindCoordinatorRequest{CoordinatorKey: "g"}).ErrorCode, kerr.CoordinatorNotAvailable)
		n.deleteTopic("x")
		c.CreateTopic("x", brokertest.TopicConfig{ReplicationFactor: 2})
		c.Restart(1)
		c.WaitHealthy()
		n.wantLines("offsets", c.at(1).offsets(7, "g", nil))
	})
}

func TestBrokersThatRaceToCreateTheOffsetsTopicAgree(t *testing.T) {
	onTrio(t, func(c trio) {
		req := &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"}
		conns := []*nodetest.Conn{c.dial(1), c.dial(2), c.dial(3)}
		for _, conn := range conns {
			conn.Send(req)
		}
		var found []int32
		for _, conn := range conns {
			found = append(found, nodetest.Reply[*kmsg.FindCoordinatorResponse](conn, req).NodeID)
		}
		c.want("the coordinators", found, slices.Repeat([]int32{c.Coordinator("g")}, 3))
		c.want("replicas", len(c.partition(1, metadata.OffsetsTopic).Replicas), 3)
	})
}
