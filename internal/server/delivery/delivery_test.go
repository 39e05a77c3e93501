package delivery_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	klamm "github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/share"
)

func TestAnsweredAcknowledgementsSurviveTheLossOfLeaderAndCoordinator(t *testing.T) {
	try(t, func(c *trial) {
		c.fill(0, 4, nil)
		m := c.join(leader).want([]taken{{0, 3, 1}})
		m.maxRecords = 0
		m.want(nil, ack(0, 0, share.Release), ack(1, 2, share.Accept))
		c.CutPower(leader, coordinator)
		c.Restart(coordinator)
		c.awaitLag(2)
		c.join(follower).want([]taken{{0, 0, 2}, {3, 3, 1}})
	})
}

func TestLocksAndAcknowledgementsOutlastTheCoordinatorsAbsence(t *testing.T) {
	try(t, func(c *trial) {
		c.configure("share.record.lock.duration.ms=60000")
		c.fill(0, 2, nil)
		m := c.join(leader).want([]taken{{0, 1, 1}})
		c.Kill(coordinator)
		c.fill(0, 1, nil)
		c.equal("while it is down", m.fetch(ack(0, 0, share.Accept)), outcome{ackErr: kerr.CoordinatorNotAvailable})

		c.Restart(coordinator)
		c.awaitLag(2)
		c.join(leader).want([]taken{{2, 2, 1}})
		m.want(nil, ack(1, 1, share.Accept))
	})
}

func TestRecordsThatCannotBeSentKeepTheirDeliveries(t *testing.T) {
	try(t, func(c *trial) {
		c.configure("share.record.lock.duration.ms=1000", "share.delivery.count.limit=2")
		m := c.join(leader).want(nil)
		c.Kill(coordinator)
		c.fill(0, 1, nil)
		m.want(nil).want(nil).want(nil)
		c.Restart(coordinator)
		c.awaitLag(1)
		m.want([]taken{{0, 0, 1}})
	}, "group.share.min.record.lock.duration.ms=1000")
}

func TestFetchWaitsForMinBytes(t *testing.T) {
	try(t, func(c *trial) {
		m := c.join(leader)
		m.minBytes = 1000
		reply := m.start(time.Hour)
		for range 2 {
			c.fill(0, 1, make([]byte, 600))
			time.Sleep(time.Second)
		}
		c.equal("enough", reply(), outcome{taken: []taken{{0, 1, 1}}})

		c.fill(0, 1, nil)
		began := time.Now()
		c.equal("too little", m.start(time.Hour)(), outcome{taken: []taken{{2, 2, 1}}})
		c.equal("held for half a lock's time", time.Since(began).Truncate(time.Second), 15*time.Second)
	})
}

func TestDeposedLeaderThatHasNotHeardDeliversNothing(t *testing.T) {
	try(t, func(c *trial) {
		c.fill(0, 2, nil)
		stale := c.join(leader)
		stale.maxRecords = 1
		stale.want([]taken{{0, 0, 1}})
		c.Cut(leader, c.Controller())
		c.awaitFailover()
		c.join(follower).want([]taken{{0, 1, 1}}).want(nil, ack(0, 1, share.Accept))

		c.equal("from the old leader", stale.fetch().taken, []taken(nil))
		c.equal("it refuses an acknowledgement", stale.fetch(ack(0, 0, share.Release)).ackErr != nil, true)
	})
}

func TestWaitingMemberIsSentToTheNewLeader(t *testing.T) {
	try(t, func(c *trial) {
		reply, began := c.join(leader).start(time.Hour), time.Now()
		synctest.Wait()
		partition := klamm.TopicPartition{Topic: jobs}
		c.must(c.Admin().Reassign(c.t.Context(), map[klamm.TopicPartition][]int32{partition: {follower}}))
		c.equal("reply", reply(), outcome{err: kerr.NotLeaderForPartition, leader: follower})
		c.equal("soon", time.Since(began) < time.Minute, true)
	})
}

func TestOpenSessionDeliversNothingFromAnAlteredState(t *testing.T) {
	try(t, func(c *trial) {
		c.fill(0, 6, nil)
		m := c.join(leader)
		m.maxRecords = 2
		m.want([]taken{{0, 1, 1}})
		c.alter(5)
		c.equal("from the old state", m.fetch(ack(0, 1, share.Accept)), outcome{ackErr: kerr.InvalidRecordState})
		m.want([]taken{{5, 5, 1}}).want(nil, ack(5, 5, share.Accept))

		// Now the old state has nothing to deliver, so only a check can tell that it is old.
		c.alter(3)
		c.join(leader).want([]taken{{3, 5, 1}}).want(nil, ack(3, 5, share.Accept))
		c.alter(4)
		time.Sleep(10 * time.Second)
		m.want([]taken{{4, 5, 1}})
	})
}

func (c *trial) alter(offset int64) {
	c.t.Helper()
	c.leaveGroup()
	c.Await("the alter", func() error {
		return kerr.ErrorForCode(nodetest.Ask[*kmsg.AlterShareGroupOffsetsResponse](c.dial(c.Coordinator(workers)), &kmsg.AlterShareGroupOffsetsRequest{
			GroupID: workers,
			Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{
				Topic: jobs, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{StartOffset: offset}},
			}},
		}).ErrorCode)
	})
}

func TestRoomGoesToTheMemberThatHasWaitedLongest(t *testing.T) {
	try(t, func(c *trial) {
		c.configure("share.partition.max.record.locks=100")
		c.fill(0, 300, nil)
		holder, first, second := c.join(leader).want([]taken{{0, 99, 1}}), c.join(leader), c.join(leader)
		firstReply := first.start(time.Hour)
		time.Sleep(time.Second)
		secondReply := second.start(time.Hour)
		time.Sleep(time.Second)

		holder.want(nil, ack(0, 99, share.Accept))
		c.equal("first", firstReply(), outcome{taken: []taken{{100, 199, 1}}})
		c.equal("second, once the first's locks have run out", secondReply(), outcome{taken: []taken{{100, 199, 2}}})
	})
}

func TestPartitionsTakeTurns(t *testing.T) {
	try(t, func(c *trial) {
		c.fill(0, 10, nil)
		c.fill(1, 10, nil)
		m := c.join(leader)
		m.partitions, m.maxRecords = []int32{0, 1}, 1
		m.fetch()
		synctest.Wait() // Until both are loaded.
		m.fetch()
		c.equal("one from each", m.fetch().partition+m.fetch().partition, int32(1))
	})
}

func TestMembersShareTheSyncsOfTheirAcknowledgements(t *testing.T) {
	try(t, func(c *trial) {
		const members, syncTime = 20, 100 * time.Millisecond
		c.fill(0, 100*members, nil)
		var all []*member
		for i := range int64(members) {
			all = append(all, c.join(leader).want([]taken{{100 * i, 100*i + 99, 1}}))
		}
		c.fill(0, 100*members, nil)
		c.SlowDisk(coordinator, syncTime)
		began := time.Now()
		var replies []func() outcome
		for i, m := range all {
			replies = append(replies, m.start(time.Second, ack(100*int64(i), 100*int64(i)+99, share.Accept)))
		}
		for _, reply := range replies {
			got := reply()
			c.equal("acknowledged and acquired", got.ackErr == nil && got.taken != nil, true)
		}
		if took := time.Since(began); took < syncTime || took > 6*syncTime {
			c.t.Errorf("took %v, want a few syncs of %v", took, syncTime)
		}
	})
}

func TestSessionMovesToItsMembersNewConnection(t *testing.T) {
	try(t, func(c *trial) {
		c.fill(0, 1, nil)
		m := c.join(leader).want([]taken{{0, 0, 1}})
		old, oldReply := m.conn, m.start(time.Hour)
		synctest.Wait()
		m.conn, m.epoch = c.dial(leader), 0
		m.want(nil)
		c.equal("the wait on the old one", oldReply(), outcome{})
		c.must(old.Close())
		c.equal("another session", c.join(leader).fetch(), outcome{err: kerr.ShareSessionLimitReached})
		m.want(nil, ack(0, 0, share.Accept))
		c.awaitLag(0)

		m.start(time.Hour)
		synctest.Wait()
		c.must(m.conn.Close())
		time.Sleep(10 * time.Second)
		c.join(leader).want(nil)
	}, "group.share.max.share.sessions=1", "group.share.max.size=1")
}
