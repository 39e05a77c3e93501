package delivery_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/share"
)

func TestSessionThatOutlivesItsGroupLeavesNoStateBehind(t *testing.T) {
	try(t, func(c *trial) {
		c.fill(0, 1, nil)
		m := c.join(leader).want([]taken{{0, 0, 1}}).want(nil, ack(0, 0, share.Accept))
		c.leaveGroup()
		deleted := nodetest.Ask[*kmsg.DeleteGroupsResponse](c.dial(c.Coordinator(workers)), &kmsg.DeleteGroupsRequest{Groups: []string{workers}})
		c.must(kerr.ErrorForCode(deleted.Groups[0].ErrorCode))

		c.configure("share.auto.offset.reset=latest")
		c.fill(0, 1, nil)
		m.want(nil).want(nil).want(nil)
		c.equal("lag", c.lag(), int64(-1))
		c.equal("the log explains", strings.Contains(c.Log(), "has no members"), true)

		// The next group of that name starts where the log ends by then.
		c.fill(0, 1, nil)
		time.Sleep(2 * time.Second)
		next := c.join(leader).want(nil)
		c.fill(0, 1, nil)
		next.want([]taken{{3, 3, 1}})
	})
}

func TestPartitionThatIsAddedLaterIsDeliveredFromItsFirstRecord(t *testing.T) {
	try(t, func(c *trial) {
		c.configure("share.auto.offset.reset=latest")
		c.join(leader).want(nil)
		grown := nodetest.Ask[*kmsg.CreatePartitionsResponse](c.dial(leader), &kmsg.CreatePartitionsRequest{
			TimeoutMillis: 60_000,
			Topics: []kmsg.CreatePartitionsRequestTopic{{
				Topic: jobs, Count: 3, Assignment: []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: []int32{leader, follower}}},
			}},
		})
		c.must(kerr.ErrorForCode(grown.Topics[0].ErrorCode))
		c.fill(1, 2, nil)
		c.fill(2, 2, nil)
		m := c.join(leader)
		m.partitions = []int32{1, 2}
		c.equal("the added one", m.fetch(), outcome{partition: 2, taken: []taken{{0, 1, 1}}})
		c.equal("one that was there all along", m.fetch(), outcome{partition: 1})
	})
}

// State epochs start again with the process, so a restart must bring a new leader epoch even to a lone node.
func TestLoneNodeCarriesOnAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := nodetest.Start(t, nil)
		node.CreateTopic(jobs, 1, nil)
		conn := node.Dial()
		nodetest.Ask[*kmsg.FindCoordinatorResponse](conn, &kmsg.FindCoordinatorRequest{CoordinatorKey: workers})
		nodetest.Ask[*kmsg.ShareGroupHeartbeatResponse](conn, &kmsg.ShareGroupHeartbeatRequest{
			Version: 1, GroupID: workers, MemberID: "member", SubscribedTopicNames: []string{jobs},
		})
		c := &trial{t: t, topicID: node.Node.Image().Topic(jobs).ID}
		session := func(id string) *member {
			return &member{trial: c, conn: node.Dial(), id: id, partitions: []int32{0}, maxRecords: 1}
		}
		for i := range 30 { // Each loads the state.
			c.must(session(fmt.Sprint(i)).want(nil).conn.Close())
			time.Sleep(time.Second)
		}
		node.Produce(jobs, 0, "a", "b")
		session("before").want([]taken{{0, 0, 1}}).want([]taken{{1, 1, 1}}, ack(0, 0, share.Accept))
		node.Kill()
		node.MustBoot()
		session("after").want([]taken{{1, 1, 1}})
	})
}

func TestStartIsStoredBeforeTheFirstFetchIsAnswered(t *testing.T) {
	try(t, func(c *trial) {
		c.configure("share.auto.offset.reset=latest")
		m := c.join(leader)
		c.SlowDisk(coordinator, 100*time.Millisecond)
		c.Delay(leader, coordinator, 300*time.Millisecond)
		c.equal("first fetch", m.start(0)(), outcome{})
		c.leaveGroup()
		c.CutPower(leader)
		c.awaitFailover()
		c.fill(0, 1, nil)
		c.join(follower).want([]taken{{0, 0, 1}})
	})
}
