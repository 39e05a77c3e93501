package faulttest

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/testcluster"
)

const refused = "refused"

// produceFailure is one way for a Produce to fail. Node 1 leads, nodes 2 and 3 follow, and node 4 has no copy.
type produceFailure struct {
	want *kerr.Error
	fail func(*trial) produced
	// appended says that the batch did reach a log, so its error must leave the outcome open.
	appended bool
}

// openOutcomes are the errors that do not mean "not stored".
var openOutcomes = []*kerr.Error{kerr.NotLeaderForPartition, kerr.RequestTimedOut, kerr.NotEnoughReplicasAfterAppend, kerr.KafkaStorageError}

func sentTo(id int32) func(*trial) produced {
	return func(c *trial) produced { return c.send(id, writeOf(refused))() }
}

func spoiled(spoil func(*kmsg.ProduceRequest)) func(*trial) produced {
	return func(c *trial) produced {
		req := writeOf(refused)
		spoil(req)
		return c.send(1, req)()
	}
}

// whileItWaits does something while the leader has the batch, and waits for node 3.
func whileItWaits(do func(*trial)) func(*trial) produced {
	return func(c *trial) produced {
		c.CutOneWay(1, 3)
		reply := c.send(1, writeOf(refused))
		c.require(c.holds(1, refused), "the leader has not appended the batch")
		do(c)
		return reply()
	}
}

var produceFailures = map[string]produceFailure{
	"to a follower":          {want: kerr.NotLeaderForPartition, fail: sentTo(2)},
	"to a node with no copy": {want: kerr.NotLeaderForPartition, fail: sentTo(4)},
	"to no such topic":       {want: kerr.UnknownTopicOrPartition, fail: spoiled(func(r *kmsg.ProduceRequest) { r.Topics[0].Topic = "other" })},
	"to no such partition": {want: kerr.UnknownTopicOrPartition, fail: spoiled(func(r *kmsg.ProduceRequest) {
		r.Topics[0].Partitions[0].Partition = 1
	})},
	"to no such topic id": {want: kerr.UnknownTopicID, fail: spoiled(func(r *kmsg.ProduceRequest) {
		r.Version, r.Topics[0].TopicID = 13, [16]byte{1}
	})},
	"to an internal topic": {want: kerr.InvalidTopicException, fail: func(c *trial) produced {
		return c.send(c.Coordinator(shippers), produceTo(metadata.OffsetsTopic, batchOf([]byte(refused))))()
	}},
	"with acks=2": {want: kerr.InvalidRequiredAcks, fail: spoiled(func(r *kmsg.ProduceRequest) { r.Acks = 2 })},
	"with a wrong checksum": {want: kerr.CorruptMessage, fail: spoiled(func(r *kmsg.ProduceRequest) {
		r.Topics[0].Partitions[0].Records[17]++
	})},
	"with two batches": {want: kerr.InvalidRecord, fail: spoiled(func(r *kmsg.ProduceRequest) {
		r.Topics[0].Partitions[0].Records = slices.Repeat(r.Topics[0].Partitions[0].Records, 2)
	})},
	"too large": {want: kerr.MessageTooLarge, fail: func(c *trial) produced { return c.send(1, writeOf(strings.Repeat(refused, 200_000)))() }},
	"out of sequence, to a new leader": {want: kerr.OutOfOrderSequenceNumber, fail: func(c *trial) produced {
		c.Stop(1)
		return c.send(c.leader(), sequenced(refused, 1, 2))()
	}},
	"from a fenced producer, to a new leader": {want: kerr.InvalidProducerEpoch, fail: func(c *trial) produced {
		c.Stop(1)
		return c.send(c.leader(), sequenced(refused, 0, 1))()
	}},
	"with too few in sync": {want: kerr.NotEnoughReplicas, fail: func(c *trial) produced {
		c.Kill(2, 3)
		c.awaitISR(1)
		return sentTo(1)(c)
	}},
	"with acks=1, to a leader that is out of contact": {want: kerr.NotLeaderForPartition, fail: func(c *trial) produced {
		c.Isolate(1)
		time.Sleep(3 * time.Second)
		return c.send(1, leaderOnly(writeOf(refused)))()
	}},
	"with no leader": {want: kerr.NotLeaderForPartition, fail: func(c *trial) produced {
		c.Kill(1, 2, 3)
		c.within(atOnce, "no leader", c.leaderless)
		return sentTo(4)(c)
	}},
	"to a full disk": {want: kerr.KafkaStorageError, fail: func(c *trial) produced {
		c.FillDisk(1)
		time.Sleep(2 * time.Second)
		return c.send(1, writeOf(strings.Repeat(refused, 100_000)))()
	}},
	"that times out": {want: kerr.RequestTimedOut, appended: true, fail: func(c *trial) produced {
		c.CutOneWay(1, 3)
		return spoiled(func(r *kmsg.ProduceRequest) { r.TimeoutMillis = 1000 })(c)
	}},
	"with acks=1, that times out on a slow disk": {want: kerr.RequestTimedOut, appended: true, fail: func(c *trial) produced {
		c.SlowDisk(1, 2*time.Second)
		defer c.SlowDisk(1, 0)
		return spoiled(func(r *kmsg.ProduceRequest) { r.Acks, r.TimeoutMillis = 1, 1000 })(c)
	}},
	"whose followers die": {want: kerr.NotEnoughReplicasAfterAppend, appended: true, fail: whileItWaits(func(c *trial) {
		c.Kill(2)
		c.awaitISR(1, 3)
		c.Kill(3)
	})},
	"whose leader is deposed": {want: kerr.NotLeaderForPartition, appended: true, fail: whileItWaits(func(c *trial) {
		c.strike(outages["paused"], 1)
		c.Resume(1)
	})},
	"whose partition moves away": {want: kerr.NotLeaderForPartition, appended: true, fail: whileItWaits(func(c *trial) { c.reassign(2, 3) })},
}

func TestFailedProduceHasNoOffsetAndIsNotStoredIfItSaysSo(t *testing.T) {
	tryEach(t, testcluster.Options{Nodes: 4, Controllers: 1}, produceFailures, func(c *trial, way produceFailure) {
		c.create([]int32{1, 2, 3})
		c.noteAck(c.put(sequenced("before", 1, 0)), "before")
		reply := way.fail(c)
		c.require(reply.ErrorCode == way.want.Code && reply.BaseOffset == -1 && reply.LogAppendTime == -1,
			"got %v with offset %d, want %v with -1", kerr.ErrorForCode(reply.ErrorCode), reply.BaseOffset, way.want)

		c.Heal()
		for _, id := range c.Nodes() {
			if c.FreeDisk(id); !c.Running(id) {
				c.Restart(id)
			}
		}
		c.WaitHealthy()
		time.Sleep(2 * time.Second)
		if way.appended { // Each of these is kept in the end, which shows that its error must not say otherwise.
			c.require(slices.Contains(openOutcomes, way.want), "%v means that the batch was not stored", way.want)
			c.noteAck(1, refused)
		}
		c.write("after")
		c.checkCopies()
	})
}

func TestProduceWhoseTopicIsDeletedIsNotStoredInItsSuccessor(t *testing.T) {
	try(t, threeBrokers, func(c *trial) {
		c.create([]int32{1, 2, 3})
		reply := whileItWaits(func(c *trial) {
			c.must(c.Admin().DeleteTopics(c.t.Context(), orders))
			c.create([]int32{1, 2, 3})
		})(c)
		c.require(reply.ErrorCode == kerr.UnknownTopicOrPartition.Code && reply.BaseOffset == -1, "got %+v", reply)
		c.Heal()
		c.write("new")
		c.checkCopies()
	})
}

func TestFollowerWithAFullDiskHoldsWritesUpOnlyUntilItIsDropped(t *testing.T) {
	try(t, with(threeBrokers, "replica.lag.time.max.ms=5000"), func(c *trial) {
		c.create([]int32{1, 2, 3})
		c.write("before")
		c.FillDisk(3)
		c.write(strings.Repeat("large", 100_000), strings.Repeat("large", 100_000))
		c.require(!slices.Contains(c.state().ISR, 3), "node 3 is in sync without room for the records")
		c.FreeDisk(3)
		c.checkCopies()
	})
}

func TestFollowersConnectAndFetchWhileTheRequestBudgetIsFull(t *testing.T) {
	const budgetBytes = 1 << 20
	opts := with(threeNodes, "queued.max.request.bytes=1048576", "socket.request.max.bytes=1048576", "queued.max.requests=1", "num.io.threads=1")
	try(t, opts, func(c *trial) {
		c.create([]int32{1, 2, 3})
		c.write("before")
		c.CutOneWay(1, 2)
		c.CutOneWay(1, 3)
		padding := strings.Repeat(".", budgetBytes*3/4)
		var finish []func()
		for _, name := range numbered("waiting", 3) { // Together, more than the budget.
			reply := c.send(1, writeOf(name+padding))
			finish = append(finish, func() { c.noteReply(reply(), name+padding) })
		}
		c.require(c.onDisk(1).End == 4, "the leader has not appended the writes")

		// A write that waits has given its memory back, so it takes those that are still arriving to use it all up.
		var arriving []func()
		for _, name := range numbered("arriving", 2) {
			arriving = append(arriving, c.sendAllButOneByte(1, name+padding))
		}
		shutOut := "shut out" + padding[:8<<10]
		last := c.send(1, writeOf(shutOut))
		c.Disconnect(1, 2)
		c.Disconnect(1, 3)
		c.Heal()
		for _, f := range finish {
			f()
		}
		c.require(c.onDisk(1).End == 4, "the budget was not full until the followers had fetched")

		for _, f := range arriving {
			f()
		}
		c.noteReply(last(), shutOut)
		c.checkCopies()
	})
}

func (c *trial) noteReply(reply produced, value string) {
	c.t.Helper()
	c.must(kerr.ErrorForCode(reply.ErrorCode))
	c.noteAck(reply.BaseOffset, value)
}

// sendAllButOneByte begins a write, and returns what completes it and waits for it.
func (c *trial) sendAllButOneByte(id int32, value string) (finish func()) {
	req, conn := writeOf(value), c.dial(id)
	frame := frameOf(req)
	_, err := conn.Write(frame[:len(frame)-1])
	c.must(err)
	synctest.Wait()
	return func() {
		_, err := conn.Write(frame[len(frame)-1:])
		c.must(err)
		c.noteReply(nodetest.Reply[*kmsg.ProduceResponse](conn, req).Topics[0].Partitions[0], value)
	}
}
