package replica_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/link/linktest"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

var ordersID = [16]byte{1}

// fixture is three brokers with one partition. The test is their controller: it writes the metadata, chooses who
// hears of it, and sees what they report.
type fixture struct {
	t     *testing.T
	net   *memnet.Network
	nodes map[int32]*node
	image *metadata.Image

	mu      sync.Mutex
	updates []controller.ReplicaUpdates
}

type node struct {
	*replica.Manager
	f            *fixture
	id           int32
	disk         *memfs.FS
	store        *storage.Store
	applied      *metadata.Image
	deaf         bool // It is given no metadata.
	outOfContact atomic.Bool
	stop         func()
}

// withOrders runs a test in a bubble. Broker 1 leads, and all of isr are in sync.
func withOrders(t *testing.T, replicas, isr []int32, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, net: memnet.New(), nodes: map[int32]*node{}, image: metadata.Empty()}
		for id := int32(1); id <= 3; id++ {
			n := &node{f: f, id: id, disk: memfs.New()}
			f.nodes[id] = n
			n.start()
			defer func() { n.stop() }()
		}
		f.apply(&metadata.TopicRecord{Topic: metadata.Topic{Name: "orders", ID: ordersID, Partitions: []metadata.Partition{
			{Leader: 1, MinISR: 1, Replicas: replicas, ISR: isr},
		}}})
		test(f)
	})
}

func ids(brokers ...int32) []int32 { return brokers }

func (n *node) name() string { return strconv.Itoa(int(n.id)) }

// start opens the node's disk, and registers it anew.
func (n *node) start() {
	f, address := n.f, fmt.Sprintf("127.0.0.1:%d", 9000+n.id)
	cfg, logger := config.Default().WithNodeID(n.id), slog.New(slog.NewTextHandler(f.t.Output(), nil)).With("node", n.id)
	f.must(vfs.MkdirAll(n.disk, "/data"))
	var manager atomic.Pointer[replica.Manager]
	store, err := storage.Open(storage.Options{
		FS: n.disk, Dir: "/data", Config: cfg, Coder: record.NewCoder(), Logger: logger, OnFatal: func(error) {},
		OnDamage: func(log *storage.Log) { manager.Load().NoteDamage(log) },
	})
	f.must(err)
	host := f.net.Boot(n.name())
	listener, err := host.Listen("tcp", address)
	f.must(err)
	links := link.New(link.Options{Dial: host.Dial, Logger: logger, Self: func() link.Identity {
		return link.Identity{ClusterID: "test", NodeID: n.id}
	}})
	n.store, n.applied = store, nil
	n.Manager = replica.NewManager(replica.Options{
		Config: cfg, Store: store, Links: links, Controller: f, Logger: logger,
		InContact: func() bool { return !n.outOfContact.Load() },
	})
	manager.Store(n.Manager)
	stopServing := linktest.Serve(links, listener)
	n.stop = func() {
		stopServing()
		n.Close()
		links.Close()
		_ = store.Close()
		n.applied, n.Manager, n.stop = nil, nil, func() {}
	}
	f.apply(&metadata.BrokerRecord{Broker: metadata.Broker{ID: n.id, ReplicationAddress: address}})
}

// crash cuts the node's power, and leaves it off.
func (n *node) crash() {
	survivor := n.disk.Crash(1)
	n.stop()
	n.disk = survivor
}

// hear gives the node the latest metadata.
func (n *node) hear() {
	delta := metadata.Whole(n.f.image)
	if n.applied != nil {
		delta = metadata.Between(n.applied, n.f.image)
	}
	n.applied, n.deaf = n.f.image, false
	n.Apply(n.f.image, delta)
}

func (n *node) log() *storage.Log {
	n.f.t.Helper()
	logs := n.store.Logs()
	if len(logs) != 1 {
		n.f.t.Fatalf("broker %d has %d logs", n.id, len(logs))
	}
	return logs[0]
}

// values returns all that the node's log holds, each as offset:value.
func (n *node) values() (values []string) {
	log, coder := n.log(), record.NewCoder()
	for b, err := range log.Batches(0, log.Offsets().End) {
		n.f.must(err)
		for r, err := range coder.Records(b) {
			n.f.must(err)
			values = append(values, fmt.Sprintf("%d:%s", r.Offset, r.Value))
		}
	}
	return values
}

// holdSyncs stops every sync until release is called.
func (n *node) holdSyncs() (release func()) {
	held := make(chan struct{})
	n.disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync {
			<-held
		}
		return nil
	})
	return func() {
		close(held)
		settle()
	}
}

// settle lets everything happen that needs no timeout.
func settle() {
	time.Sleep(50 * time.Millisecond)
	synctest.Wait()
}

func (f *fixture) UpdateReplicas(_ context.Context, updates controller.ReplicaUpdates) (controller.None, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.updates = append(f.updates, updates)
	return controller.None{}, nil
}

// reported returns all that the brokers have said since the last call.
func (f *fixture) reported() (all controller.ReplicaUpdates) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, u := range f.updates {
		all.ISRs, all.Damaged, all.Tips = append(all.ISRs, u.ISRs...), append(all.Damaged, u.Damaged...), append(all.Tips, u.Tips...)
	}
	f.updates = nil
	return all
}

// wantProposal checks the latest proposal since the last call.
func (f *fixture) wantProposal(add, remove []int32) {
	f.t.Helper()
	var added, removed []int32
	if changes := f.reported().ISRs; len(changes) > 0 {
		last := changes[len(changes)-1]
		for _, run := range last.Add {
			added = append(added, run.Broker)
		}
		removed = last.Remove
	}
	if !slices.Equal(added, add) || !slices.Equal(removed, remove) {
		f.t.Fatalf("the leader proposes to add %v and remove %v, want %v and %v", added, removed, add, remove)
	}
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
	image, _, err := f.image.Apply(f.image.Index+1, r)
	f.must(err)
	f.image = image
	for _, n := range f.nodes {
		if n.Manager != nil && !n.deaf {
			n.hear()
		}
	}
	settle()
}

func (f *fixture) state() metadata.Partition { return f.image.Topic("orders").Partitions[0] }

func (f *fixture) change(edit func(*metadata.Partition)) {
	f.t.Helper()
	state := f.state()
	state.PartitionEpoch++
	edit(&state)
	f.apply(&metadata.PartitionsRecord{TopicID: ordersID, Changes: []metadata.PartitionChange{{State: state}}})
}

func (f *fixture) setISR(isr ...int32) { f.change(func(p *metadata.Partition) { p.ISR = isr }) }

// elect begins an epoch, whose leader is the first of isr.
func (f *fixture) elect(isr ...int32) {
	f.change(func(p *metadata.Partition) {
		p.Leader, p.LeaderEpoch, p.ISR, p.Vacancy = isr[0], p.LeaderEpoch+1, isr, nil
	})
}

// cut loses all that two brokers send each other, until heal is called.
func (f *fixture) cut(a, b int32) (heal func()) {
	from, to := f.nodes[a].name(), f.nodes[b].name()
	f.net.Cut(from, to)
	f.net.Cut(to, from)
	return func() {
		f.net.Reset(from, to)
		f.net.Heal(from, to)
		f.net.Heal(to, from)
		time.Sleep(time.Second)
		settle()
	}
}

func (f *fixture) leader() *replica.Partition {
	f.t.Helper()
	p, err := f.nodes[f.state().Leader].Partition("orders", 0)
	f.must(err)
	return p
}

func newBatch(value string) record.Batch {
	var b record.Builder
	b.Add(time.Now().UnixMilli(), []byte("key"), []byte(value))
	return b.Build()
}

// produce appends each value, and returns the wait for the last once nothing more can happen to it.
func (f *fixture) produce(acks replica.Acks, values ...string) *replica.Ack {
	f.t.Helper()
	var ack replica.Ack
	for _, value := range values {
		var err error
		_, ack, err = f.leader().Produce(newBatch(value), acks)
		f.must(err)
	}
	settle()
	return &ack
}

// commit writes values that must be acknowledged.
func (f *fixture) commit(values ...string) {
	f.t.Helper()
	f.must(f.produce(replica.AcksAll, values...).Finish())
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

func (f *fixture) wantValues(broker int32, want ...string) {
	f.t.Helper()
	if got := f.nodes[broker].values(); !slices.Equal(got, want) {
		f.t.Fatalf("broker %d has %q, want %q", broker, got, want)
	}
}
