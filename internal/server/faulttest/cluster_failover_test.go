package faulttest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	klamm "github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/testcluster"
)

// outage is a way to lose a node, and how soon another must have taken over.
type outage struct {
	begin, end func(*trial, int32)
	limit      time.Duration
}

func restart(c *trial, id int32) { c.Restart(id) }
func heal(c *trial, _ int32)     { c.Heal() }

var outages = map[string]outage{
	"stopped":      {func(c *trial, id int32) { c.Stop(id) }, restart, atOnce},
	"killed":       {func(c *trial, id int32) { c.Kill(id) }, restart, atOnce},
	"switched off": {func(c *trial, id int32) { c.CutPower(id) }, restart, 8 * time.Second},
	"paused":       {(*trial).Pause, (*trial).Resume, 8 * time.Second},
	"cut off":      {(*trial).Isolate, heal, 8 * time.Second},
	"unheard": {func(c *trial, id int32) {
		for _, other := range c.others(id) {
			c.CutOneWay(id, other)
		}
	}, heal, 8 * time.Second},
	"deaf": {func(c *trial, id int32) {
		for _, other := range c.others(id) {
			c.CutOneWay(other, id)
		}
	}, heal, 8 * time.Second},
}

// strike begins an outage of the leader, and waits for another, which it returns.
func (c *trial) strike(o outage, leader int32) int32 {
	c.t.Helper()
	began := time.Now()
	o.begin(c, leader)
	c.within(o.limit-time.Since(began), "a new leader", func() bool { return c.state().Leader != leader && !c.leaderless() })
	return c.leader()
}

func TestLeadershipLeavesANodeWhoseDiskHangs(t *testing.T) {
	for name, value := range map[string]string{"in the journal": "small", "in a segment": strings.Repeat("large", 100_000)} {
		t.Run(name, func(t *testing.T) {
			tryEach(t, threeNodes, victims, func(c *trial, choose func(*trial) int32) {
				victim := choose(c)
				c.create(c.ledBy(victim))
				c.write("before")
				c.SlowDisk(victim, time.Minute)
				began := time.Now()
				reply := c.send(victim, sequenced(value, 0, 0))()
				c.require(reply.ErrorCode == kerr.NotLeaderForPartition.Code, "the write got error %d", reply.ErrorCode)
				c.within(atOnce, "a new leader", func() bool { return c.state().Leader != victim })
				c.noteAck(c.put(sequenced(value, 0, 0)), value)
				c.require(time.Since(began) < 20*time.Second, "writes stood still for %v", time.Since(began))
				c.SlowDisk(victim, 0)
				c.WaitHealthy()
				c.checkCopies()
			})
		})
	}
}

func TestLeadershipLeavesALostNodeInTimeAndReturnsByItself(t *testing.T) {
	for name, o := range outages {
		t.Run(name, func(t *testing.T) {
			tryEach(t, threeNodes, victims, func(c *trial, choose func(*trial) int32) {
				victim := choose(c)
				c.create(c.ledBy(victim))
				c.write("before")
				began := time.Now()
				c.strike(o, victim)
				c.write("during")
				c.require(time.Since(began) <= o.limit, "writes stood still for %v", time.Since(began))

				o.end(c, victim)
				c.WaitHealthy()
				c.within(11*time.Second, "the preferred leader", func() bool { return c.state().Leader == victim })
				c.write("after")
				c.checkCopies()
			})
		})
	}
}

func TestCutOffLeaderAcknowledgesNothingThatItLoses(t *testing.T) {
	tryEach(t, threeNodes, victims, func(c *trial, choose func(*trial) int32) {
		old := choose(c)
		c.create(c.ledBy(old))
		c.write("before")
		c.Isolate(old)
		var replies []func() produced
		offer := func() {
			req := writeOf("doomed")
			req.TimeoutMillis = 10_000
			replies = append(replies, c.send(old, req))
		}
		c.within(8*time.Second, "a new leader", func() bool {
			offer()
			return c.state().Leader != old
		})
		c.require(c.send(old, leaderOnly(writeOf("late")))().ErrorCode != 0, "the old leader took acks=1 after the election")
		c.write(numbered("new", len(replies)+1)...) // At each offset that the old leader has used.
		offer()
		c.require(c.holds(old, "doomed"), "the old leader appended nothing")
		for _, reply := range replies {
			c.require(reply().ErrorCode != 0, "the old leader acknowledged a write")
		}
		served, _ := c.read(old)
		c.require(len(served) <= 1, "the old leader serves %v", served)

		c.Kill(old)
		c.Heal()
		c.Restart(old)
		c.prefer()
		c.checkCopies()
	})
}

func TestBatchThatIsRetriedOnANewLeaderIsStoredOnce(t *testing.T) {
	// Node 1 leads, and node 2 follows it in office.
	tryEach(t, threeBrokers, map[string][]int32{
		"it reached no follower": {}, "it reached the next leader": {2}, "it reached the other follower": {3}, "it was committed": {2, 3},
	}, func(c *trial, reached []int32) {
		c.create([]int32{1, 2, 3})
		c.noteAck(c.put(sequenced("first", 0, 0)), "first")
		for _, id := range []int32{2, 3} {
			if !slices.Contains(reached, id) {
				c.CutOneWay(1, id)
			}
		}
		c.send(1, sequenced("retried", 0, 1))
		for _, id := range []int32{2, 3} {
			c.require(c.holds(id, "retried") == slices.Contains(reached, id), "node %d has %v", id, c.onDisk(id))
		}
		c.killUnheard(1)
		c.require(c.leader() == 2, "node 2 does not lead")

		c.write("between")
		want := int64(2)
		if slices.Contains(reached, 2) {
			want = 1
		}
		c.noteAck(want, "retried")
		retry := func() {
			got := c.put(sequenced("retried", 0, 1))
			c.require(got == want, "node %d gave the batch offset %d, want %d", c.leader(), got, want)
		}
		retry()
		c.Restart(1)
		c.prefer()
		retry()
		c.CutPower(1, 2, 3)
		c.Restart(1, 2, 3)
		c.WaitHealthy()
		retry()
		c.checkCopies()
	})
}

// killUnheard kills a node, drops what cuts have held back of its traffic, and heals them.
func (c *trial) killUnheard(id int32) {
	for _, other := range c.others(id) {
		c.Disconnect(id, other)
	}
	c.Kill(id)
	c.Heal()
}

func TestNodeThatWakesFromALongPauseActsOnNoOldEpoch(t *testing.T) {
	opts := with(threeNodes, "offsets.topic.num.partitions=1", "auto.leader.rebalance.enable=false")
	tryEach(t, opts, victims, func(c *trial, choose func(*trial) int32) {
		sleeper := choose(c)
		c.create(c.ledBy(sleeper))
		c.write("before")
		c.commit(1)
		c.coordinateOn(sleeper)
		committer := c.dial(sleeper)
		c.Pause(sleeper)

		// These wait in its sockets, so they are the first that it sees.
		writes := []func() produced{c.send(sleeper, writeOf("stale")), c.send(sleeper, leaderOnly(writeOf("stale")))}
		commit := &kmsg.OffsetCommitRequest{Version: 6, Group: shippers, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
			{Topic: orders, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 99, LeaderEpoch: -1}}},
		}}
		committer.Send(commit)
		time.Sleep(70 * time.Second)
		c.write("during")
		c.commit(2)

		c.Resume(sleeper)
		for _, reply := range writes {
			code := reply().ErrorCode
			c.require(code == kerr.NotLeaderForPartition.Code, "a write got %v", kerr.ErrorForCode(code))
		}
		code := nodetest.Reply[*kmsg.OffsetCommitResponse](committer, commit).Topics[0].Partitions[0].ErrorCode
		c.require(code != 0, "it took a commit")
		c.within(5*time.Second, "it to rejoin", func() bool { return c.Health() == nil })
		c.prefer()
		c.checkCopies()
		c.coordinateOn(sleeper)
		c.checkCommit(2)
	})
}

// coordinateOn makes a node the coordinator, in a cluster whose topic of offsets has one partition.
func (c *trial) coordinateOn(id int32) {
	c.t.Helper()
	shard := klamm.TopicPartition{Topic: metadata.OffsetsTopic}
	c.WaitHealthy()
	c.must(c.Admin().Reassign(c.t.Context(), map[klamm.TopicPartition][]int32{shard: c.ledBy(id)}))
	_, err := c.Admin().ElectLeaders(c.t.Context(), klamm.PreferredElection, shard)
	c.must(err)
	c.require(c.Coordinator(shippers) == id, "node %d is not the coordinator", id)
}

func TestCoordinatorMovesWithItsOffsets(t *testing.T) {
	tryEach(t, threeNodes, outages, func(c *trial, o outage) {
		c.create(c.Nodes())
		for offset := range int64(2) {
			c.commit(offset)
			old := c.Coordinator(shippers)
			o.begin(c, old)
			c.within(o.limit, "a new coordinator", func() bool { return c.Coordinator(shippers) != old })
			c.checkCommit(offset)
			c.commit(offset + 10)
			o.end(c, old)
			c.WaitHealthy()
			c.within(11*time.Second, "the old coordinator", func() bool { return c.Coordinator(shippers) == old })
			c.checkCommit(offset + 10)
		}
	})
}

func TestLaggingReaderWithTinyFetchesMissesNothingThroughLeaderChanges(t *testing.T) {
	try(t, with(threeNodes, "auto.leader.rebalance.enable=false"), func(c *trial) {
		c.create(c.Nodes())
		reader, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...), kgo.Dialer(c.Dial), kgo.ConsumeTopics(orders),
			kgo.FetchMaxBytes(1), kgo.FetchMaxPartitionBytes(1), kgo.MetadataMinAge(100*time.Millisecond))
		c.must(err)
		defer reader.Close()
		next := int64(0)
		take := func(count int) {
			for range count {
				fetches := pollWithin(c.t, reader, time.Minute)
				c.must(fetches.Err())
				got := fetches.Records()
				c.require(len(got) == 1 && got[0].Offset == next && string(got[0].Value) == c.promised()[next], "at offset %d it read %+v", next, got)
				next++
			}
		}
		for _, name := range []string{"stopped", "killed", "cut off", "paused", "switched off"} {
			c.write(numbered(name, 6)...)
			take(2)
			old := c.leader()
			if name == "cut off" { // Its log gets a tail that no other has.
				c.Isolate(old)
				c.send(old, writeOf("doomed"))
			}
			c.strike(outages[name], old)
			c.write(fmt.Sprint("after ", name))
			take(2)
			outages[name].end(c, old)
			c.WaitHealthy()
		}
		take(len(c.promised()) - int(next))
	})
}

func TestPowerCutsLoseNothingAcknowledged(t *testing.T) {
	scenes := map[string]func(c *trial, leader, a, b int32){
		"of all nodes, and the leader returns last": func(c *trial, leader, a, b int32) {
			c.CutPower(leader, a, b)
			c.checkDurable(leader, a, b)
			c.Restart(a, b)
			c.awaitAcks(3)
			c.Restart(leader)
		},
		"of the leader while a follower is paused": func(c *trial, leader, a, _ int32) { c.cutWhilePaused(leader, a) },
		"of a follower while the leader is paused": func(c *trial, leader, a, _ int32) { c.cutWhilePaused(a, leader) },
		"of a follower while the other is paused":  func(c *trial, _, a, b int32) { c.cutWhilePaused(a, b) },
	}
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			tryEach(t, testcluster.Options{Nodes: 3, Seed: seed}, scenes, func(c *trial, scene func(*trial, int32, int32, int32)) {
				c.create([]int32{1, 2, 3})
				// The slowest disk is never idle, so there is always something to lose, and each node has it in turn.
				for i, syncTime := range []time.Duration{time.Millisecond, 30 * time.Millisecond, 110 * time.Millisecond} {
					c.SlowDisk(int32((uint64(i)+seed)%3+1), syncTime)
				}
				stop := c.keepWriting(40 * time.Millisecond)
				c.awaitAcks(5)
				scene(c, 1, 2, 3)
				c.awaitAcks(3)
				stop()
				for _, id := range c.Nodes() {
					c.SlowDisk(id, 0)
				}
				c.checkCopies()
			})
		})
	}
}

func (c *trial) cutWhilePaused(dark, paused int32) {
	c.Pause(paused)
	c.CutPower(dark)
	c.checkDurable(dark)
	c.Restart(dark)
	c.awaitAcks(3)
	c.Resume(paused)
}

func pollWithin(t *testing.T, reader *kgo.Client, limit time.Duration) kgo.Fetches {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	return reader.PollFetches(ctx)
}
