package controller

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

// node is a controller and what it has told the rest of a node.
type node struct {
	*Controller
	stop func()

	mu     sync.Mutex
	images []*metadata.Image
	deltas []metadata.Delta
	fatals []error
}

func open(disk *memfs.FS, adjust ...func(*Options)) (*node, error) {
	n := new(node)
	opts := Options{
		FS:     disk,
		Dir:    &datadir.Dir{Path: "/data", UUID: [16]byte{1}},
		Config: config.Default(),
		Logger: slog.New(slog.DiscardHandler),
		OnFatal: func(err error) {
			n.mu.Lock()
			defer n.mu.Unlock()
			n.fatals = append(n.fatals, err)
		},
		Publish: func(image *metadata.Image, delta metadata.Delta) {
			n.mu.Lock()
			defer n.mu.Unlock()
			n.images, n.deltas = append(n.images, image), append(n.deltas, delta)
		},
	}
	for _, f := range adjust {
		f(&opts)
	}
	var err error
	if n.Controller, err = Open(opts); err != nil {
		return nil, err
	}
	n.stop = sync.OnceFunc(func() { _ = n.Close() }) // The disk may have crashed.
	return n, nil
}

func (n *node) register() error { return n.Register(context.Background(), metadata.Broker{ID: 1}) }

func mustOpen(t *testing.T, disk *memfs.FS, adjust ...func(*Options)) *node {
	t.Helper()
	n, err := open(disk, adjust...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(n.stop)
	return n
}

func start(t *testing.T, disk *memfs.FS, adjust ...func(*Options)) *node {
	t.Helper()
	n := mustOpen(t, disk, adjust...)
	if err := n.register(); err != nil {
		t.Fatal(err)
	}
	return n
}

func snapshotAfter(bytes int64) func(*Options) {
	return func(opts *Options) { opts.Config.MetadataSnapshotBytes = bytes }
}

// image returns the last image published, or the empty one.
func (n *node) image() *metadata.Image {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.images) == 0 {
		return metadata.Empty()
	}
	return n.images[len(n.images)-1]
}

func (n *node) create(ctx context.Context, names ...string) error {
	var topics []NewTopic
	for _, name := range names {
		topics = append(topics, plain(name, 2))
	}
	outcomes, err := n.CreateTopics(ctx, topics, false)
	if err != nil {
		return err
	}
	return outcomes[0].Err
}

func (n *node) mustCreate(t *testing.T, names ...string) {
	t.Helper()
	if err := n.create(t.Context(), names...); err != nil {
		t.Fatal(err)
	}
}

func plain(name string, partitions int) NewTopic {
	return NewTopic{Name: name, Partitions: partitions, ReplicationFactor: Default}
}

func set(name, value string) []config.Change { return []config.Change{{Name: name, Value: &value}} }

func countSyncs(disk *memfs.FS) *atomic.Int32 {
	syncs := new(atomic.Int32)
	disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync || op.Kind == memfs.OpSyncDir {
			syncs.Add(1)
		}
		return nil
	})
	return syncs
}

// holdSyncs makes each sync wait for a value from the channel, or for its close.
func holdSyncs(disk *memfs.FS) chan<- struct{} {
	gate := make(chan struct{})
	disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync {
			<-gate
		}
		return nil
	})
	return gate
}

func failAll(disk *memfs.FS, kind memfs.Kind, err error) {
	disk.SetHook(func(op memfs.Op) error {
		if op.Kind == kind {
			return err
		}
		return nil
	})
}
