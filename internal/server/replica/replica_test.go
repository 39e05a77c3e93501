package replica_test

import (
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

const self = 1

var ordersID = [16]byte{1}

// fixture is a manager over a store, with metadata that the test writes.
type fixture struct {
	*replica.Manager
	t       *testing.T
	disk    *memfs.FS
	options replica.Options
	image   *metadata.Image
}

// withOrders runs a test in a bubble, with one partition whose only in-sync replica is this node.
func withOrders(t *testing.T, replicas []int32, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, disk: memfs.New(), image: metadata.Empty()}
		cfg, logger := config.Default(), slog.New(slog.NewTextHandler(t.Output(), nil))
		f.must(vfs.MkdirAll(f.disk, "/data"))
		store, err := storage.Open(storage.Options{
			FS: f.disk, Dir: "/data", Config: cfg, Coder: record.NewCoder(), Logger: logger, OnFatal: func(err error) { t.Error(err) },
		})
		f.must(err)
		defer store.Close()
		f.options = replica.Options{Config: cfg, Store: store, Logger: logger}
		f.Manager, err = replica.NewManager(f.options)
		f.must(err)
		f.apply(&metadata.TopicRecord{Topic: metadata.Topic{Name: "orders", ID: ordersID, Partitions: []metadata.Partition{
			{Leader: self, Replicas: replicas, ISR: []int32{self}},
		}}})
		test(f)
	})
}

func (f *fixture) must(err error) {
	f.t.Helper()
	f.want(err, nil)
}

func (f *fixture) want(err, want error) {
	f.t.Helper()
	if !errors.Is(err, want) {
		f.t.Fatalf("got error %v, want %v", err, want)
	}
}

func (f *fixture) apply(r metadata.Record) {
	f.t.Helper()
	image, delta, err := f.image.Apply(f.image.Index+1, r)
	f.must(err)
	f.image = image
	f.Apply(image, delta)
}

func (f *fixture) change(edit func(*metadata.Partition)) {
	f.t.Helper()
	state := f.image.Topic("orders").Partitions[0]
	state.PartitionEpoch++
	edit(&state)
	f.apply(&metadata.PartitionsRecord{TopicID: ordersID, Changes: []metadata.PartitionChange{{State: state}}})
}

func (f *fixture) setClusterDefault(key, value string) {
	f.apply(&metadata.BrokerConfigsRecord{BrokerID: metadata.AllBrokers, Configs: map[string]string{key: value}})
}

func (f *fixture) leader() *replica.Partition {
	f.t.Helper()
	p, err := f.Partition("orders", 0)
	f.must(err)
	return p
}

// holdSyncs stops every sync until release is called.
func (f *fixture) holdSyncs() (release func()) {
	held := make(chan struct{})
	f.disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync {
			<-held
		}
		return nil
	})
	return func() {
		close(held)
		synctest.Wait()
	}
}

func newBatch() record.Batch {
	var b record.Builder
	b.Add(0, nil, []byte("a"))
	return b.Build()
}

// produce appends a record, and returns once nothing more can happen to it.
func (f *fixture) produce(acks replica.Acks) *replica.Ack {
	f.t.Helper()
	_, ack, err := f.leader().Produce(newBatch(), acks)
	f.must(err)
	synctest.Wait()
	return &ack
}

// await checks that ack is pending, and that action ends it with a wake-up and the given outcome.
func (f *fixture) await(ack *replica.Ack, action func(), want error) {
	f.t.Helper()
	wake := make(chan struct{}, 1)
	if ack.Ready(wake) {
		f.t.Fatalf("the wait was over too soon, with %v", ack.Finish())
	}
	action()
	if len(wake) == 0 || !ack.Ready(wake) {
		f.t.Fatalf("after %d wake-ups, the wait is not over", len(wake))
	}
	f.want(ack.Finish(), want)
}

func (f *fixture) wantOffsets(end, synced, highWatermark int64) {
	f.t.Helper()
	want := replica.Offsets{End: end, Synced: synced, HighWatermark: highWatermark, LastStable: highWatermark}
	if got := f.leader().Offsets(); got != want {
		f.t.Fatalf("the offsets are %+v, want %+v", got, want)
	}
}

func TestAcksLeaderWaitsForTheSyncAndAcksAllForTheHighWatermark(t *testing.T) {
	withOrders(t, []int32{self, 2}, func(f *fixture) {
		f.change(func(p *metadata.Partition) { p.ISR = []int32{self, 2} })
		release := f.holdSyncs()
		one, all := f.produce(replica.AcksLeader), f.produce(replica.AcksAll)
		f.wantOffsets(2, 0, 0)
		f.await(one, release, nil)
		f.wantOffsets(2, 2, 0)
		f.await(all, func() { f.change(func(p *metadata.Partition) { p.ISR = []int32{self} }) }, nil)
		f.wantOffsets(2, 2, 2)
	})
}

func TestHighWatermarkStandsStillBelowMinInSyncReplicas(t *testing.T) {
	withOrders(t, []int32{self, 2}, func(f *fixture) {
		release := f.holdSyncs()
		f.await(f.produce(replica.AcksAll), func() { f.setClusterDefault("min.insync.replicas", "2") }, kerr.NotEnoughReplicasAfterAppend)
		release()
		_, _, err := f.leader().Produce(newBatch(), replica.AcksAll)
		f.want(err, kerr.NotEnoughReplicas)
		f.must(f.produce(replica.AcksLeader).Finish())
		f.wantOffsets(2, 2, 0)

		f.setClusterDefault("min.insync.replicas", "1")
		f.wantOffsets(2, 2, 2)
	})
}

func TestMinInSyncReplicasAsksForNoMoreThanThereAre(t *testing.T) {
	withOrders(t, []int32{self}, func(f *fixture) {
		f.setClusterDefault("min.insync.replicas", "2")
		f.must(f.produce(replica.AcksAll).Finish())
	})
}

func TestEndOfAnEpochFailsItsWaitersAndFencesItsAppends(t *testing.T) {
	withOrders(t, []int32{self, 2}, func(f *fixture) {
		old, safe, watched := f.leader(), f.produce(replica.AcksAll), make(chan struct{}, 1)
		defer old.Watch(watched)()
		release := f.holdSyncs()
		unsafe := f.produce(replica.AcksAll)
		f.await(unsafe, func() { f.change(func(p *metadata.Partition) { p.LeaderEpoch++ }) }, kerr.NotLeaderForPartition)
		f.wantOffsets(2, 1, 1)
		release()
		f.wantOffsets(2, 2, 2)
		f.must(safe.Finish())
		f.want(unsafe.Finish(), kerr.NotLeaderForPartition)
		if len(watched) == 0 || old.LeaderEpoch() != -1 {
			f.t.Errorf("the old epoch is %d, and woke %d watchers", old.LeaderEpoch(), len(watched))
		}
		for _, p := range []*replica.Partition{old, f.leader()} {
			_, err := p.Append(newBatch(), 0)
			f.want(err, kerr.NotLeaderForPartition)
		}

		f.change(func(p *metadata.Partition) { p.Leader, p.ISR, p.LeaderEpoch = 2, []int32{2}, 2 })
		_, err := f.Partition("orders", 0)
		f.want(err, kerr.NotLeaderForPartition)
	})
}

func TestAbandonedWaitIsForgotten(t *testing.T) {
	withOrders(t, []int32{self}, func(f *fixture) {
		release, wake := f.holdSyncs(), make(chan struct{}, 1)
		ack := f.produce(replica.AcksAll)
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
	withOrders(t, []int32{self}, func(f *fixture) {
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
		f.produce(replica.AcksAll)
		f.produce(replica.AcksAll)
		if counts != [3]changeCounter{0, 1, 1} {
			f.t.Errorf("the watches fired %v times, want once each but for the first", counts)
		}
		if watches[1].Arm(p, seen) {
			f.t.Error("a watch was armed as if nothing had changed")
		}
	})
}

func TestFirstImageDeletesOnlyLogsThatItIsNewerThan(t *testing.T) {
	withOrders(t, []int32{self}, func(f *fixture) {
		f.produce(replica.AcksAll)
		f.Close()
		_, err := replica.NewManager(f.options)
		f.want(err, replica.ErrMetadataLost)

		f.options.ReplayedIndex = f.image.Index
		restart := func(image *metadata.Image) (logs int) {
			m, err := replica.NewManager(f.options)
			f.must(err)
			m.Apply(image, metadata.Whole(image))
			return len(f.options.Store.Logs())
		}
		without, _, err := f.image.Apply(f.image.Index+1, &metadata.RemoveTopicRecord{ID: ordersID})
		f.must(err)
		if kept, left := restart(f.image), restart(without); kept != 1 || left != 0 {
			f.t.Errorf("%d logs are kept with their topic and %d without, want 1 and 0", kept, left)
		}
	})
}
