package faulttest

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	klamm "github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/testcluster"
)

// leaveStaleCopies leaves running only node 2 and node 3, which has more. Node 1 alone has the last record.
func (c *trial) leaveStaleCopies() {
	c.create([]int32{1, 2, 3}, "min.insync.replicas=1")
	c.write("on all")
	c.Kill(2)
	c.write("on two")
	c.Kill(3)
	c.write("on one")
	c.Kill(1)
	c.Restart(2, 3)
	c.awaitServing(2, 3)
	c.throughout(15*time.Second, "no copy leads", c.leaderless)
}

func TestStaleCopyDoesNotLeadByDefault(t *testing.T) {
	try(t, threeBrokers, func(c *trial) {
		c.leaveStaleCopies()
		_, err := c.Admin().ElectLeaders(c.t.Context(), klamm.PreferredElection, ordersPartition)
		c.require(err != nil && c.leaderless(), "a preferred election gave %v", err)
		c.Restart(1)
		c.checkCopies()
	})
}

func TestUncleanElectionPicksTheLongestLog(t *testing.T) {
	tryEach(t, threeBrokers, map[string]func(*trial){
		"on request": func(c *trial) {
			_, err := c.Admin().ElectLeaders(c.t.Context(), klamm.UncleanElection, ordersPartition)
			c.must(err)
		},
		"by the topic's setting": func(c *trial) {
			c.must(c.Admin().AlterTopicConfigs(c.t.Context(), orders, klamm.SetConfig("unclean.leader.election.enable", "true")))
		},
	}, func(c *trial, elect func(*trial)) {
		c.leaveStaleCopies()
		elect(c)
		c.require(c.leader() == 3, "node %d leads", c.leader())
		delete(c.acked, 2) // That is what was agreed to.
		c.write("in its place")
		c.Restart(1)
		c.prefer()
		c.checkCopies()
	})
}

func TestCachedTopicElectsTheLongestLogAfterAPowerCut(t *testing.T) {
	tryEach(t, threeBrokers, map[string]int32{"the leader's": 1, "a follower's": 2, "the last follower's": 3}, func(c *trial, longest int32) {
		c.create([]int32{1, 2, 3}, "write.caching=true", "min.insync.replicas=3")
		c.write(numbered("cached", 200)...)
		// A kill leaves the page cache, as if the machine had written it out just in time.
		controller := c.Controller()
		c.Pause(controller) // So that all three are in sync to the last.
		c.Kill(longest)
		shorter := c.others(longest)[:2]
		c.CutPower(shorter...)
		c.Resume(controller)
		for _, id := range shorter {
			c.require(c.onDisk(id).End < 200, "node %d has lost nothing", id)
		}
		c.Restart(shorter...)
		c.awaitServing(shorter...)
		c.within(5*time.Second, "no leader", c.leaderless)
		c.throughout(5*time.Second, "no copy leads", c.leaderless)
		c.Restart(longest)
		c.require(c.leader() == longest, "node %d leads", c.leader())
		c.checkCopies()
	})
}

func TestRestartedClusterServesAllItHadWithNoNewWrite(t *testing.T) {
	for _, back := range [][]int32{{1, 2, 3}, {2, 3}} {
		t.Run(fmt.Sprint("nodes ", back), func(t *testing.T) {
			tryEach(t, threeNodes, endings, func(c *trial, end func(*trial, ...int32)) {
				c.create([]int32{1, 2, 3})
				c.write(numbered("old", 5)...)
				c.commit(4)
				end(c, c.Nodes()...)
				c.Restart(back...)
				limit := time.Second
				if len(back) < 3 {
					limit = 8 * time.Second // The missing node may be given its time.
				}
				c.within(limit, "the end and the commit", func() bool { return c.tellsEndAndCommit(back, 5, 4) })
				c.checkLog()
			})
		})
	}
}

// tellsEndAndCommit reports whether the nodes know both. Until they do they may give errors, but no wrong offset.
func (c *trial) tellsEndAndCommit(ids []int32, end, commit int64) bool {
	synctest.Wait()
	var toldEnd, toldCommit bool
	for _, id := range ids {
		if c.Image(id) == nil {
			continue
		}
		conn := c.dial(id)
		latest := nodetest.Ask[*kmsg.ListOffsetsResponse](conn, &kmsg.ListOffsetsRequest{Version: 5, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: orders, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: -1}}},
		}}).Topics[0].Partitions[0]
		if toldEnd = toldEnd || latest.ErrorCode == 0; latest.ErrorCode == 0 {
			c.require(latest.Offset == end, "node %d says that the log ends at %d", id, latest.Offset)
		}
		fetched := nodetest.Ask[*kmsg.OffsetFetchResponse](conn, &kmsg.OffsetFetchRequest{Version: 5, Group: shippers})
		if toldCommit = toldCommit || fetched.ErrorCode == 0; fetched.ErrorCode == 0 {
			c.require(len(fetched.Topics) == 1 && fetched.Topics[0].Partitions[0].Offset == commit, "node %d has the commits %+v", id, fetched.Topics)
		}
		c.must(conn.Close())
	}
	return toldEnd && toldCommit
}

func TestSeparateControllersComeAndGoWhileBrokersServe(t *testing.T) {
	try(t, testcluster.Options{Nodes: 3, Controllers: 3}, func(c *trial) {
		c.CreateTopics(klamm.TopicSpec{Name: orders})
		brokers, controllers := c.Nodes()[:3], c.Nodes()[3:]
		listed, err := c.Admin().ListBrokers(c.t.Context())
		c.must(err)
		c.require(len(listed) == 3 && len(c.state().Replicas) == 3, "the brokers are %+v, and the partition is %+v", listed, c.state())
		c.write("before")

		epoch, first := c.state().LeaderEpoch, c.Controller()
		c.Kill(first)
		c.throughout(5*time.Second, "the leader stays", func() bool { return c.state().LeaderEpoch == epoch })
		old := c.leader()
		c.strike(outages["killed"], old)
		c.write("with two controllers")
		c.Restart(first, old)
		c.prefer()

		epoch = c.state().LeaderEpoch
		c.CutPower(controllers...)
		time.Sleep(10 * time.Second)
		c.write("with none")
		code := c.send(c.leader(), leaderOnly(writeOf("unsafe")))().ErrorCode
		c.require(code == kerr.NotLeaderForPartition.Code, "acks=1 with no controller got %v", kerr.ErrorForCode(code))
		c.Restart(controllers...)
		c.checkCopies()
		c.require(c.state().LeaderEpoch == epoch, "the controllers' return moved the leader")
		for member := range c.Newest().Members() {
			c.require(member.Voter == (member.NodeID > brokers[2]), "the quorum has %+v", member)
		}
	})
}
