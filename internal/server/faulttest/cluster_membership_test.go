package faulttest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	klamm "github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/quorum"
	"github.com/klamm-io/klamm/internal/testcluster"
)

// awaitThreeCopies waits until every partition of every topic has three, and needs two.
func (c *trial) awaitThreeCopies() {
	c.t.Helper()
	c.Await("three copies of everything", func() error {
		for topic := range c.Newest().Topics() {
			for n, p := range topic.Partitions {
				if len(p.Replicas) != 3 || p.MinISR != 2 {
					return fmt.Errorf("partition %d of %q is %+v", n, topic.Name, p)
				}
			}
		}
		return c.Health()
	})
}

func TestLoneNodeGrowsToThreeCopiesOfEverything(t *testing.T) {
	try(t, testcluster.Options{Join: true}, func(c *trial) {
		c.CreateTopics(klamm.TopicSpec{Name: orders, Partitions: 4})
		c.write(numbered("alone", 5)...)
		c.commit(3)
		c.checkMinISR("1")
		stop := c.keepWriting(100 * time.Millisecond)
		c.AddNode()
		c.WaitHealthy()
		c.awaitAcks(3)
		c.checkMinISR("1")
		c.AddNode()
		c.awaitThreeCopies()
		c.checkMinISR("2")
		c.awaitAcks(3)
		stop()
		c.checkCopies()

		c.Wipe(1)
		c.within(atOnce, "a new leader", func() bool { return c.state().Leader != 1 })
		c.checkLog()
		c.checkCommit(3)
		c.write("without the founder")
	})
}

func (c *trial) checkMinISR(want string) {
	c.t.Helper()
	configs, err := c.Admin().TopicConfigs(c.t.Context(), orders)
	c.must(err)
	i := slices.IndexFunc(configs[orders], func(cfg klamm.Config) bool { return cfg.Name == "min.insync.replicas" })
	got := configs[orders][i].Value
	c.require(got == want && fmt.Sprint(c.state().MinISR) == want, "min.insync.replicas is %s, and the partition is %+v; want %s", got, c.state(), want)
}

func TestTopicMadeWhileTheClusterFormsEndsWithThreeCopies(t *testing.T) {
	for name, opts := range map[string]testcluster.Options{"configured": threeNodes, "joined": {Nodes: 3, Join: true}} {
		for _, syncTime := range []time.Duration{time.Millisecond, 5 * time.Millisecond, 20 * time.Millisecond} {
			t.Run(fmt.Sprint(name, "/", syncTime), func(t *testing.T) {
				tryUnstarted(t, opts, func(c *trial) {
					c.SlowDisk(2, syncTime)
					c.distance(3, 10*syncTime)
					c.Restart(c.Nodes()...)
					c.awaitServing(1)
					c.createThrough(1)
					c.require(c.Image(3) == nil, "the cluster has formed already")
					stop := c.keepWriting(100 * time.Millisecond)
					c.commit(1)
					c.awaitThreeCopies()
					stop()
					c.SlowDisk(2, 0)
					c.distance(3, 0)
					time.Sleep(time.Second)
					c.checkCopies()
					c.checkCommit(1)
				})
			})
		}
	}
}

// createThrough has one node create the topic, with the default number of copies.
func (c *trial) createThrough(id int32) {
	c.t.Helper()
	reply := nodetest.Ask[*kmsg.CreateTopicsResponse](c.dial(id), &kmsg.CreateTopicsRequest{
		Version: 5, TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: orders, NumPartitions: -1, ReplicationFactor: -1}},
	})
	c.must(kerr.ErrorForCode(reply.Topics[0].ErrorCode))
}

func TestEveryNodeIsReplacedUnderLoad(t *testing.T) {
	try(t, testcluster.Options{Nodes: 3, Join: true}, func(c *trial) {
		c.CreateTopics(klamm.TopicSpec{Name: orders, Partitions: 3})
		c.commit(0)
		stop := c.keepWriting(100 * time.Millisecond)
		for i, end := range []func(...int32){c.Stop, c.Kill, c.CutPower} {
			id := int32(i + 1)
			c.AddNode()
			c.WaitHealthy()
			c.awaitAcks(3)
			end(id)
			c.Discard(id)
			c.Await("it to be unregistered", func() error { return c.Admin().UnregisterBroker(c.t.Context(), id) })
			c.awaitThreeCopies()
			c.awaitAcks(3)
		}
		stop()
		c.checkCopies()
		c.checkCommit(0)
		c.awaitISR(4, 5, 6)
	})
}

func TestCopiesSpreadOverRacksAndOutliveOne(t *testing.T) {
	racks := []string{"a", "a", "b", "a", "c", "b"} // Uneven, so that dealing brokers in turn would not do.
	try(t, testcluster.Options{Nodes: 6, Controllers: 1, Racks: racks}, func(c *trial) {
		c.CreateTopics(klamm.TopicSpec{Name: orders, Partitions: 12})
		c.write("before")
		c.commit(1)
		for topic := range c.Newest().Topics() {
			for n, p := range topic.Partitions {
				var used []string
				for _, id := range p.Replicas {
					used = append(used, racks[id-1])
				}
				slices.Sort(used)
				c.require(strings.Join(used, "") == "abc", "partition %d of %q is in the racks %q", n, topic.Name, used)
			}
		}
		c.Kill(1, 2, 4)
		c.write("after")
		c.checkLog()
		c.checkCommit(1)
	})
}

func TestThrottledMoveKeepsItsPaceAndCanBeCancelled(t *testing.T) {
	const rate, batchBytes, batches = 100_000, 20_000, 100
	opts := with(threeBrokers, "replica.fetch.max.bytes=50000")
	tryEach(t, opts, map[string]string{"at the leader": "leader", "at the follower": "follower"}, func(c *trial, side string) {
		ctx := c.t.Context()
		c.create([]int32{1, 2}, side+".replication.throttled.replicas=*")
		c.must(c.Admin().AlterBrokerConfigs(ctx, klamm.AllBrokers, klamm.SetConfig(side+".replication.throttled.rate", fmt.Sprint(rate))))
		began := time.Now()
		c.write(slices.Repeat([]string{strings.Repeat(".", batchBytes)}, batches)...)
		c.require(time.Since(began) < atOnce, "the throttle held up a replica that is in sync")

		c.reassign(3, 2)
		time.Sleep(10 * time.Second)
		copied := c.onDisk(3).End * batchBytes
		c.require(copied > 8*rate && copied < 12*rate, "%d bytes were copied in ten seconds", copied)
		moves, err := c.Admin().ListReassignments(ctx)
		c.must(err)
		move := moves[ordersPartition]
		c.require(slices.Equal(move.Adding, []int32{3}) && slices.Equal(move.Removing, []int32{1}), "the moves are %+v", moves)
		c.write("during")

		c.must(c.Admin().CancelReassignments(ctx, ordersPartition))
		c.checkCopies()
		c.require(slices.Equal(c.state().Replicas, []int32{1, 2}) && c.leader() == 1, "the partition is %+v", c.state())
		c.within(time.Second, "node 3 to drop its copy", func() bool { return c.onDisk(3).End == 0 })

		c.reassign(3, 2)
		time.Sleep(time.Second)
		c.must(c.Admin().AlterBrokerConfigs(ctx, klamm.AllBrokers, klamm.ResetConfig(side+".replication.throttled.rate")))
		c.within(time.Second, "the move to end", func() bool { return c.state().Reassignment == nil })
		c.checkCopies()
		c.within(time.Second, "node 1 to drop its copy", func() bool { return c.onDisk(1).End == 0 })
	})
}

func TestOneSurvivorBecomesTheClusterAgain(t *testing.T) {
	for name, opts := range map[string]testcluster.Options{"configured": threeNodes, "joined": {Nodes: 3, Join: true}} {
		t.Run(name, func(t *testing.T) {
			tryEach(t, opts, victims, func(c *trial, choose func(*trial) int32) {
				survivor := choose(c)
				lost := c.others(survivor)
				c.create(append(lost[:2:2], survivor))
				c.commit(2)
				stop := c.keepWriting(200 * time.Millisecond) // One producer goes on through all of it.
				c.CutPower(lost...)
				time.Sleep(5 * time.Second)
				c.Stop(survivor)
				c.recoverFrom(survivor)
				c.Restart(survivor)
				c.awaitAcks(3)
				c.checkCommit(2)

				for _, id := range lost {
					c.Harm(id) // So that it may stop by itself.
					c.Restart(id)
				}
				for _, id := range lost {
					c.within(2*time.Minute, "an old folder to be refused", func() bool { return c.Err(id) != nil })
					c.require(strings.Contains(c.Err(id).Error(), "cluster recover"), "node %d stopped with: %v", id, c.Err(id))
				}
				for _, id := range lost {
					c.Wipe(id)
				}
				c.Restart(lost...)
				c.awaitThreeCopies()
				c.Kill(survivor)
				c.awaitAcks(3)
				stop()
				c.Restart(survivor)
				c.checkCopies()
				c.checkCommit(2)
			})
		})
	}
}

// recoverFrom does what "klamm cluster recover" does, to a node that has every record.
func (c *trial) recoverFrom(id int32) {
	c.t.Helper()
	dir, err := datadir.OpenExisting(c.Disk(id), testcluster.DataDir)
	c.must(err)
	defer dir.Close()
	c.must(quorum.Recover(c.Disk(id), dir, func(image *metadata.Image) []metadata.Record {
		losses, records := controller.Survive(image, id)
		c.require(len(losses.Empty)+len(losses.Behind) == 0, "it expects to lose %+v", losses)
		return records
	}))
}
