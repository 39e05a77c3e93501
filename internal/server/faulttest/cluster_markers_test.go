package faulttest

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	klamm "github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/coordinator"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/txn"
)

const (
	payments = "payments"
	// unverified lets a producer of the older protocol write where its coordinator knows of no transaction.
	unverified = "transaction.partition.verification.enable=false"
)

// askUntilTaken sends a request to a node that may change, until the code in its reply is not one to retry.
func askUntilTaken[R kmsg.Response](c *trial, to func() int32, req kmsg.Request, code func(R) int16) (resp R, err error) {
	c.t.Helper()
	c.Await(kmsg.NameForKey(req.Key()), func() error {
		conn := c.dial(to())
		defer conn.Close()
		resp = nodetest.Ask[R](conn, req)
		if err = kerr.ErrorForCode(code(resp)); kerr.IsRetriable(err) && !errors.Is(err, kerr.UnstableOffsetCommit) {
			return err
		}
		return nil
	})
	return resp, err
}

func (c *trial) transactionCoordinator() int32 { return c.Leader(metadata.TransactionsTopic, 0) }
func (c *trial) groupCoordinator() int32       { return c.Coordinator(shippers) }

// initProducer starts a producer whose requests the test makes itself.
func (c *trial) initProducer() txn.Producer {
	c.t.Helper()
	for keyType, key := range []string{shippers, payments} {
		nodetest.Ask[*kmsg.FindCoordinatorResponse](c.dial(1), &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: key, CoordinatorType: int8(keyType)})
	}
	c.WaitHealthy()
	req := &kmsg.InitProducerIDRequest{TransactionalID: new(payments), TransactionTimeoutMillis: 600_000}
	resp, err := askUntilTaken(c, c.transactionCoordinator, req, func(r *kmsg.InitProducerIDResponse) int16 { return r.ErrorCode })
	c.must(err)
	return txn.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
}

// The versions of Produce and TxnOffsetCommit that do, and do not, add a partition to the transaction.
const (
	produceThatAdds, olderProduce = 12, 9
	commitThatAdds, olderCommit   = 5, 3
)

// putFirst writes the first batch of a producer's epoch, in a transaction.
func (c *trial) putFirst(p txn.Producer, version int16, value string) {
	c.t.Helper()
	batch := batchOf([]byte(value))
	batch.SetTransactional()
	batch.SetProducer(p.ID, p.Epoch, 0)
	req := produceTo(orders, batch)
	req.Version, req.TransactionID = version, new(payments)
	c.put(req)
}

func (c *trial) commitPending(p txn.Producer, version int16, offset int64) error {
	c.t.Helper()
	req := &kmsg.TxnOffsetCommitRequest{
		Version: version, TransactionalID: payments, Group: shippers, ProducerID: p.ID, ProducerEpoch: p.Epoch, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: orders, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
	}
	_, err := askUntilTaken(c, c.groupCoordinator, req, func(r *kmsg.TxnOffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	return err
}

// endTransaction returns the producer's next name.
func (c *trial) endTransaction(p txn.Producer, commit bool) txn.Producer {
	c.t.Helper()
	req := &kmsg.EndTxnRequest{Version: 5, TransactionalID: payments, ProducerID: p.ID, ProducerEpoch: p.Epoch, Commit: commit}
	resp, err := askUntilTaken(c, c.transactionCoordinator, req, func(r *kmsg.EndTxnResponse) int16 { return r.ErrorCode })
	c.must(err)
	return txn.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
}

func (c *trial) awaitMarkers() {
	c.t.Helper()
	admin := c.Admin()
	c.within(time.Minute, "the markers to be written", func() bool {
		described, err := admin.DescribeTransactions(c.t.Context(), payments)
		return err == nil && len(described[0].Partitions) == 0
	})
}

// stableCommit is what a consumer that joins the group would start from, unless it has to wait.
func (c *trial) stableCommit() (offset int64, pending bool) {
	c.t.Helper()
	req := &kmsg.OffsetFetchRequest{
		Version: 7, Group: shippers, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: orders, Partitions: []int32{0}}},
	}
	resp, err := askUntilTaken(c, c.groupCoordinator, req, func(r *kmsg.OffsetFetchResponse) int16 {
		if r.ErrorCode != 0 {
			return r.ErrorCode
		}
		return r.Topics[0].Partitions[0].ErrorCode
	})
	if pending = errors.Is(err, kerr.UnstableOffsetCommit); !pending {
		c.must(err)
	}
	return resp.Topics[0].Partitions[0].Offset, pending
}

func (c *trial) checkStableCommit(want int64) {
	c.t.Helper()
	offset, pending := c.stableCommit()
	c.require(!pending && offset == want, "the group has offset %d, want %d; one is pending: %v", offset, want, pending)
}

func (c *trial) checkCommitPending() {
	c.t.Helper()
	offset, pending := c.stableCommit()
	c.require(pending, "the group has the stable offset %d while its transaction is open", offset)
}

func (c *trial) checkOffsets(wantStable, wantEnd int64) {
	c.t.Helper()
	stable, stableErr := c.Admin().StableOffsets(c.t.Context(), orders)
	ends, endsErr := c.Admin().EndOffsets(c.t.Context(), orders)
	c.must(errors.Join(stableErr, endsErr))
	c.require(stable[ordersPartition] == wantStable && ends[ordersPartition] == wantEnd,
		"the partition is stable below %v and ends at %v, want %d and %d", stable, ends, wantStable, wantEnd)
}

// abortHung does what an operator would about the transaction that holds a partition back.
func (c *trial) abortHung(tp klamm.TopicPartition, want txn.Producer) {
	c.t.Helper()
	producers, err := c.Admin().DescribeProducers(c.t.Context(), tp)
	c.must(err)
	i := slices.IndexFunc(producers[tp], func(p klamm.ProducerInfo) bool { return p.TransactionStart >= 0 })
	c.require(i >= 0 && producers[tp][i].ID == want.ID, "%v has the producers %+v, want a transaction of %v", tp, producers[tp], want)
	c.must(c.Admin().AbortTransaction(c.t.Context(), tp, producers[tp][i].TransactionStart))
}

func (c *trial) replace(id int32) {
	c.t.Helper()
	c.CutPower(id)
	time.Sleep(10 * time.Second) // For the controller to notice.
	c.Restart(id)
	c.WaitHealthy()
}

func TestHungTransactionIsFoundAndAbortedForGood(t *testing.T) {
	try(t, with(transacting, unverified), func(c *trial) {
		c.create([]int32{1, 2, 3})
		p := c.initProducer()
		c.write("before")
		c.putFirst(p, olderProduce, "hung")
		c.write("after")
		c.endTransaction(p, false) // The coordinator knows of no partition to send a marker to.
		c.replace(c.leader())
		c.checkOffsets(1, 3)

		c.abortHung(ordersPartition, p)
		c.checkOffsets(4, 4)
		c.replace(c.leader())
		c.checkOffsets(4, 4)
		got := c.readCommitted(1)[0]
		c.require(slices.Equal(got, []string{"before", "after"}), "a committed read gives %q", got)
	})
}

func TestTransactionWhoseCoordinatorIsDownIsNotTakenForHung(t *testing.T) {
	try(t, with(transacting, "transaction.state.log.replication.factor=1"), func(c *trial) {
		p := c.initProducer()
		down := c.transactionCoordinator()
		c.create(c.others(down))
		c.putFirst(p, produceThatAdds, "open")
		c.Stop(down)
		c.within(time.Minute, "the coordinator to be gone", func() bool { return c.Partition(metadata.TransactionsTopic, 0).Leader == metadata.NoLeader })
		time.Sleep(time.Second) // For every node to know.
		err := c.Admin().AbortTransaction(c.t.Context(), ordersPartition, 0)
		c.require(err != nil && strings.Contains(err.Error(), "has no leader"), "the abort gave %v", err)
		c.checkOffsets(0, 1)
	})
}

func TestHungOffsetsAreFoundAndAbortedForGood(t *testing.T) {
	try(t, with(transacting, unverified), func(c *trial) {
		c.create([]int32{1, 2, 3})
		p := c.initProducer()
		c.commit(3)
		err := c.commitPending(txn.NoProducer, olderCommit, 8) // No marker could ever end that.
		c.require(errors.Is(err, kerr.InvalidProducerIDMapping), "a commit by no producer gave %v", err)
		c.must(c.commitPending(p, olderCommit, 8))
		c.checkCommitPending()

		partitions := len(c.Newest().Topic(metadata.OffsetsTopic).Partitions)
		c.abortHung(klamm.TopicPartition{Topic: metadata.OffsetsTopic, Partition: int32(coordinator.PartitionFor(shippers, partitions))}, p)
		c.checkStableCommit(3)
		c.replace(c.groupCoordinator())
		c.checkStableCommit(3)
	})
}

func TestPendingOffsetsFollowTheirTransactionWheneverTheGroupMoves(t *testing.T) {
	const syncTime = 10 * time.Millisecond
	tryEach(t, transacting, map[string]bool{"commit": true, "abort": false}, func(c *trial, commit bool) {
		c.create([]int32{1, 2, 3})
		p, want := c.initProducer(), int64(3)
		c.commit(want)
		for _, id := range c.Nodes() {
			c.SlowDisk(id, syncTime)
		}
		// Step 0 is before the decision. The others are before, and after, the marker is synced.
		for step := range 3 {
			offset := int64(10 + step)
			c.must(c.commitPending(p, commitThatAdds, offset))
			if step == 0 {
				c.replace(c.groupCoordinator())
			}
			c.checkCommitPending()
			c.checkCommit(want)
			victim := c.groupCoordinator()
			if p = c.endTransaction(p, commit); commit {
				want = offset
			}
			if step > 0 {
				time.Sleep(time.Duration(step)*syncTime - syncTime/2)
				c.replace(victim)
			}
			c.awaitMarkers()
			c.checkStableCommit(want)
		}
	})
}

func TestPowerCutTakesNoMarkerFromACachingTopic(t *testing.T) {
	try(t, transacting, func(c *trial) {
		c.create([]int32{1}, "write.caching=true")
		p := c.initProducer()
		for round := range int64(4) { // A cut keeps any part of what was not synced.
			c.putFirst(p, produceThatAdds, "paid")
			time.Sleep(time.Minute) // A checkpoint syncs the record.
			p = c.endTransaction(p, true)
			c.awaitMarkers()
			c.replace(1)
			c.checkOffsets(2*round+2, 2*round+2)
		}
	})
}

func TestLateMarkerDoesNotReachANewTopicOfTheSameName(t *testing.T) {
	const delay = 20 * time.Second
	try(t, with(threeBrokers, "transaction.state.log.num.partitions=1", "transaction.state.log.replication.factor=1"), func(c *trial) {
		p, from := c.initProducer(), c.transactionCoordinator()
		to := from%3 + 1
		c.create([]int32{to})
		c.putFirst(p, produceThatAdds, "opens the link")
		p = c.endTransaction(p, true)
		c.putFirst(p, produceThatAdds, "deleted")

		c.Delay(from, to, delay)
		c.endTransaction(p, false)
		time.Sleep(time.Millisecond)
		c.must(c.Admin().DeleteTopics(c.t.Context(), orders))
		c.awaitMarkers()
		c.create([]int32{to})
		time.Sleep(delay)
		c.checkOffsets(0, 0) // A marker here could have ended the producer's next transaction.
	})
}
