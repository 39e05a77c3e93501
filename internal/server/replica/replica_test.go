package replica_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
)

func TestAcksLeaderWaitsForTheLeadersSyncAndAcksAllForEveryInSyncReplicas(t *testing.T) {
	withOrders(t, ids(1, 2, 3), ids(1, 2, 3), func(f *fixture) {
		release1, release3 := f.nodes[1].holdSyncs(), f.nodes[3].holdSyncs()
		one, all := f.produce(replica.AcksLeader, "a"), f.produce(replica.AcksAll, "b")
		f.wantValues(2, "0:a", "1:b") // A follower need not wait for the leader's sync.
		f.wantOffsets(2, 0, 0)
		f.await(one, release1, nil)
		f.wantOffsets(2, 2, 0)
		f.await(all, release3, nil)
		f.wantOffsets(2, 2, 2)
	})
}

func TestFollowersAloneCommitNothing(t *testing.T) {
	withOrders(t, ids(1, 2, 3), ids(1, 2, 3), func(f *fixture) {
		release := f.nodes[1].holdSyncs()
		f.await(f.produce(replica.AcksAll, "a"), release, nil)
	})
}

func TestHighWatermarkStandsStillBelowMinInSyncReplicas(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.nodes[2].stop()
		f.await(f.produce(replica.AcksAll, "a"), func() {
			f.change(func(p *metadata.Partition) { p.MinISR, p.ISR, p.Eligible = 2, ids(1), ids(2) })
		}, kerr.NotEnoughReplicasAfterAppend)
		_, _, err := f.leader().Produce(newBatch("b"), replica.AcksAll)
		f.want(err, kerr.NotEnoughReplicas)
		f.must(f.produce(replica.AcksLeader, "c").Finish())
		f.wantOffsets(2, 2, 0)

		f.change(func(p *metadata.Partition) { p.MinISR, p.Eligible = 1, nil })
		f.wantOffsets(2, 2, 2)
	})
}

func TestLeaderOutOfContactTakesOnlyWritesThatFollowersMustConfirm(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.nodes[1].outOfContact.Store(true)
		_, _, err := f.leader().Produce(newBatch("a"), replica.AcksLeader)
		f.want(err, kerr.NotLeaderForPartition)
		f.commit("b")
		f.wantValues(1, "0:b")
	})
}

func TestEndOfAnEpochFailsItsWaitersAndFencesItsAppends(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1), func(f *fixture) {
		f.nodes[2].stop()
		f.elect(1)
		old, safe, watched := f.leader(), f.produce(replica.AcksAll, "a"), make(chan struct{}, 1)
		defer old.Watch(watched)()
		release := f.nodes[1].holdSyncs()
		unsafe := f.produce(replica.AcksAll, "b")
		f.await(unsafe, func() { f.elect(1) }, kerr.NotLeaderForPartition)
		f.wantOffsets(2, 1, 1)
		release()
		f.wantOffsets(2, 2, 2)
		f.must(safe.Finish())
		f.want(unsafe.Finish(), kerr.NotLeaderForPartition)
		if len(watched) == 0 || old.LeaderEpoch() != -1 {
			f.t.Errorf("the old epoch is %d, and woke %d watchers", old.LeaderEpoch(), len(watched))
		}
		for _, p := range []*replica.Partition{old, f.leader()} {
			_, err := p.Append(newBatch("c"), 1)
			f.want(err, kerr.NotLeaderForPartition)
		}

		f.elect(2)
		_, err := f.nodes[1].Partition("orders", 0)
		f.want(err, kerr.NotLeaderForPartition)
	})
}

func TestNewLeaderGivesNoEndThatIsLowerThanTheLastLeaders(t *testing.T) {
	withOrders(t, ids(1, 2, 3), ids(1, 2, 3), func(f *fixture) {
		f.net.Cut("3", "1")
		f.produce(replica.AcksAll, "a")
		heal := f.cut(2, 3)
		f.elect(2, 3)
		_, err := f.leader().Latest(replica.ReadUncommitted)
		f.want(err, kerr.OffsetNotAvailable)
		heal()
		if latest, err := f.leader().Latest(replica.ReadUncommitted); latest.Offset != 1 || err != nil {
			f.t.Errorf("the latest offset is %d, with error %v", latest.Offset, err)
		}
	})
}

func TestAbandonedWaitIsForgotten(t *testing.T) {
	withOrders(t, ids(1), ids(1), func(f *fixture) {
		release, wake := f.nodes[1].holdSyncs(), make(chan struct{}, 1)
		ack := f.produce(replica.AcksAll, "a")
		ack.Ready(wake)
		f.want(ack.Finish(), kerr.RequestTimedOut)
		if release(); len(wake) > 0 {
			f.t.Error("the partition kept the waiter")
		}
	})
}

type changeCounter int

func (c *changeCounter) Changed() { *c++ }

func TestWatchFiresOnceAndMissesNoChange(t *testing.T) {
	withOrders(t, ids(1), ids(1), func(f *fixture) {
		p := f.leader()
		var counts [3]changeCounter
		var watches [3]replica.Watch
		seen := p.Version()
		for i := range watches {
			watches[i].Watcher = &counts[i]
			watches[i].Arm(p, seen)
			watches[i].Arm(p, seen)
		}
		watches[0].Disarm()
		f.commit("a")
		f.commit("b")
		if counts != [3]changeCounter{0, 1, 1} {
			f.t.Errorf("the watches fired %v times, want once each but for the first", counts)
		}
		if watches[1].Arm(p, seen) {
			f.t.Error("a watch was armed as if nothing had changed")
		}
	})
}

func TestStartDeletesOnlyLogsThatTheMetadataHasSentElsewhere(t *testing.T) {
	withOrders(t, ids(1, 2, 3), ids(1, 2, 3), func(f *fixture) {
		f.commit("a")
		f.want(replica.CheckMetadata(f.nodes[1].store, f.image.Index-1, "/data"), replica.ErrMetadataLost)
		f.must(replica.CheckMetadata(f.nodes[1].store, f.image.Index, "/data"))
		logsAfter := func(n *node, meanwhile func()) int {
			n.stop()
			meanwhile()
			n.start()
			return len(n.store.Logs())
		}
		kept := logsAfter(f.nodes[2], func() {})
		moved := logsAfter(f.nodes[3], func() {
			f.change(func(p *metadata.Partition) { p.Replicas, p.ISR, p.LeaderEpoch = ids(1, 2), ids(1), 1 })
		})
		deleted := logsAfter(f.nodes[2], func() { f.apply(&metadata.RemoveTopicRecord{ID: ordersID}) })
		if kept != 1 || moved != 0 || deleted != 0 {
			f.t.Errorf("%d logs are kept, %d after a move and %d after a deletion; want 1, 0 and 0", kept, moved, deleted)
		}
	})
}
