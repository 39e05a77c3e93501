package replica_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

func TestFollowerTruncatesThroughSeveralEpochsThatItsLeaderLacks(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.commit("a")
		heal := f.cut(1, 2)
		for _, leader := range ids(1, 2, 1, 2) {
			f.elect(leader)
			f.produce(replica.AcksLeader, "from "+f.nodes[leader].name())
		}
		heal()
		f.wantValues(1, "0:a", "1:from 2", "2:from 2")
		f.wantProposal(ids(1), nil)
		f.nodes[1].crash()
		f.nodes[1].start()
		f.wantValues(1, "0:a", "1:from 2", "2:from 2")
	})
}

func TestWipedFollowerCommitsNothingOnItsOldProgress(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		releaseLeader := f.nodes[1].holdSyncs()
		ack, follower := f.produce(replica.AcksAll, "a"), f.nodes[2]
		follower.stop()
		heal := f.cut(1, 2)
		follower.disk = memfs.New()
		follower.start()
		releaseFollower := follower.holdSyncs()
		heal()
		releaseLeader()
		f.await(ack, releaseFollower, nil)
	})
}

func TestFollowerWaitsForALeaderThatHearsOfItsElectionLate(t *testing.T) {
	withOrders(t, ids(1, 2, 3), ids(1, 2, 3), func(f *fixture) {
		f.nodes[2].deaf = true
		f.elect(2, 3)
		f.nodes[2].hear()
		f.commit("a")
	})
}

func TestBatchLargerThanAFrameIsReplicated(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		large := strings.Repeat("x", 5<<20)
		f.commit("a", large, "b")
		f.wantValues(2, "0:a", "1:"+large, "2:b")
	})
}

func trim(f *fixture, offset int64) replica.Trimmed {
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Second)
	defer cancel()
	return f.nodes[f.state().Leader].DeleteBefore(ctx, []replica.Trim{{Partition: f.leader(), Offset: offset}})[0]
}

func TestDeletedRecordsAreGoneFromEveryInSyncReplicaBeforeTheAnswer(t *testing.T) {
	withOrders(t, ids(1, 2, 3), ids(1, 2, 3), func(f *fixture) {
		f.commit("a", "b", "c")
		heal := f.cut(1, 3)
		f.want(trim(f, 2).Err, kerr.RequestTimedOut)
		heal()
		if got := trim(f, 2); got != (replica.Trimmed{Start: 2}) {
			f.t.Fatalf("got %+v", got)
		}
		f.nodes[3].crash()
		f.nodes[1].stop()
		f.nodes[3].start()
		f.wantValues(3, "2:c")
		f.elect(2, 3)
		f.want(trim(f, 4).Err, kerr.OffsetOutOfRange)
	})
}

func TestDeletionDoesNotWaitForAFollowerThatCannotBeElected(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.commit("a", "b")
		defer f.nodes[2].holdSyncs()()
		f.want(trim(f, 1).Err, kerr.RequestTimedOut)
		f.setISR(1)
		f.wantProposal(nil, nil)
		f.must(trim(f, 2).Err)
	})
}

func TestFollowerThatIsBehindTheLeadersStartBeginsAgainThere(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.commit("a")
		f.nodes[2].stop()
		f.setISR(1)
		f.commit("b", "c", "d")
		f.must(trim(f, 3).Err)
		f.nodes[2].start()
		f.wantValues(2, "3:d")
		f.wantProposal(ids(2), nil)
	})
}

func TestDamagedReplicaIsRebuiltOnlyOnceNobodyCountsOnIt(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.commit("a", "b")
		n := f.nodes[2]
		n.stop()
		n.disk.FlipBit("/data/orders-0/00000000000000000000.log", 65)
		n.start()
		for _, err := range n.log().Batches(0, 2) { // Reading is what finds the damage.
			f.want(err, storage.ErrDamaged)
		}
		settle()
		if damaged := f.reported().Damaged; len(damaged) == 0 || n.log().Err() == nil {
			f.t.Fatalf("reported %v, and the log's error is %v", damaged, n.log().Err())
		}
		f.elect(1)
		f.wantValues(2, "0:a", "1:b")
		if !n.log().HasOldCopy() {
			f.t.Error("the old copy went before the new one was in sync")
		}
		f.wantProposal(ids(2), nil)
		if f.setISR(1, 2); n.log().HasOldCopy() {
			f.t.Error("the old copy stays")
		}
	})
}

func TestFollowerGoesOnOnceItsDiskHasRoomAgain(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.nodes[2].disk.SetCapacity(1 << 10)
		f.await(f.produce(replica.AcksAll, strings.Repeat("x", 1<<20)), func() {
			f.nodes[2].disk.SetCapacity(1 << 40)
			time.Sleep(3 * time.Second)
		}, nil)
	})
}

func TestConsumersReadFromAFollowerOnlyWhatIsCommittedAndOnlyWhileItIsInSync(t *testing.T) {
	withOrders(t, ids(1, 2, 3), ids(1, 2, 3), func(f *fixture) {
		f.commit("a")
		f.cut(1, 3)
		f.produce(replica.AcksAll, "b")
		p, err := f.nodes[2].Topic("orders").Replica(0)
		f.must(err)
		if got := p.Offsets(); got.End != 2 || got.HighWatermark != 1 || !f.leader().Holds(2, 1) || f.leader().Holds(3, 2) {
			f.t.Errorf("the follower has %+v, or the leader misjudges who holds what", got)
		}
		_, err = p.Fetch(3, replica.ReadUncommitted, 1<<20, true)
		f.want(err, kerr.NotLeaderForPartition)
		f.setISR(1, 3)
		_, err = f.nodes[2].Topic("orders").Replica(0)
		f.want(err, kerr.NotLeaderForPartition)
	})
}

func TestThrottlesPaceOnlyReplicasThatAreCatchingUp(t *testing.T) {
	for _, side := range []string{"leader", "follower"} {
		t.Run(side, func(t *testing.T) {
			withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
				f.apply(&metadata.BrokerConfigsRecord{BrokerID: metadata.AllBrokers, Configs: map[string]string{
					side + ".replication.throttled.rate": "100000",
				}})
				f.apply(&metadata.TopicConfigsRecord{TopicID: ordersID, Configs: map[string]string{
					side + ".replication.throttled.replicas": "*",
				}})
				for range 100 {
					f.commit(strings.Repeat("x", 20_000))
				}
				f.change(func(p *metadata.Partition) { p.Replicas = ids(1, 2, 3) })
				time.Sleep(10 * time.Second)
				if end := f.nodes[3].log().Offsets().End; end < 48 || end > 53 {
					f.t.Errorf("after 10 s the new replica has %d batches, want 50", end)
				}
				time.Sleep(11 * time.Second)
				f.wantProposal(ids(3), nil)
			})
		})
	}
}

func TestLeaderOutOfContactCallsNoOffsetOutOfRange(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.commit("a")
		for outOfContact, want := range map[bool]error{false: kerr.OffsetOutOfRange, true: kerr.NotLeaderForPartition} {
			f.nodes[1].outOfContact.Store(outOfContact)
			_, err := f.leader().Fetch(2, replica.ReadUncommitted, 1<<20, true)
			f.want(err, want)
			f.want(trim(f, 2).Err, want)
		}
	})
}
