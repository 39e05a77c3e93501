package controller

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

// life starts a node and changes the metadata in every way until the disk fails. It returns the last image
// that was published, or nil, and raises issued to the end of each block of producer ids that it is given.
func life(t *testing.T, disk *memfs.FS, prefix string, issued *int64) *metadata.Image {
	n, err := open(disk, snapshotAfter(150))
	if err != nil {
		return nil
	}
	defer n.stop()
	if n.register() != nil {
		return nil
	}
	ctx := context.Background()
	for i := range 2 {
		name := fmt.Sprint(prefix, i)
		_ = n.create(ctx, name+"-left", name+"-right", name)
		_, _ = n.CreatePartitions(ctx, []NewPartitions{{Topic: name + "-left", Count: 3}}, false)
		_, _ = n.AlterConfigs(ctx, []ConfigChange{{Topic: name, Changes: set("flush.ms", "1")}}, false)
		_, _ = n.DeleteTopics(ctx, []TopicRef{{Name: name}})
		if block, err := n.AllocateProducerIDs(ctx); err == nil {
			if block.First < *issued {
				t.Fatalf("producer id %d was handed out again", block.First)
			}
			*issued = block.First + block.Count
		}
	}
	return n.image()
}

// cutAt ends the disk's life just before its nth call, and reports whether that came.
func cutAt(disk *memfs.FS, n int32) (reached func() bool) {
	var calls atomic.Int32
	disk.SetHook(func(memfs.Op) error {
		if calls.Add(1) == n {
			disk.Kill()
		}
		return nil
	})
	return func() bool { return calls.Load() >= n }
}

// checkRecovery starts a node, which must have all that was published and no part of any request without the rest.
func checkRecovery(t *testing.T, disk *memfs.FS, seen *metadata.Image, issued int64) {
	t.Helper()
	n := mustOpen(t, disk)
	defer n.stop()
	if seen == nil {
		seen = metadata.Empty()
	}
	replayed := n.quorum.head
	if replayed.Index < seen.Index || replayed.NextProducerID < issued {
		t.Fatalf("replayed to index %d and producer id %d, after %d and %d were seen",
			replayed.Index, replayed.NextProducerID, seen.Index, issued)
	}
	if replayed.Index == seen.Index && !bytes.Equal(replayed.Snapshot(), seen.Snapshot()) {
		t.Fatalf("the image at %d differs from the one published", seen.Index)
	}
	if err := n.register(); err != nil {
		t.Fatal(err)
	}
	image := n.image()
	for topic := range image.Topics() {
		name, isLeft := strings.CutSuffix(topic.Name, "-left")
		if isLeft && image.Topic(name+"-right") == nil {
			t.Fatalf("%s outlived the rest of its request", topic.Name)
		}
	}
	for was := range seen.Topics() {
		if !strings.Contains(was.Name, "-") {
			continue // Its deletion may have been under way.
		}
		now := image.TopicByID(was.ID)
		if now == nil || len(now.Partitions) < len(was.Partitions) ||
			now.Partitions[0].LeaderEpoch <= was.Partitions[0].LeaderEpoch {
			t.Fatalf("%+v became %+v", was, now)
		}
	}
}

func TestPowerLossAtAnyDiskCallKeepsAllThatWasPublished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for call := int32(1); ; call++ {
			disk, issued := memfs.New(), int64(0)
			reached := cutAt(disk, call)
			seen := life(t, disk, "a", &issued)
			for seed := range uint64(3) {
				checkRecovery(t, disk.Crash(seed+3*uint64(call)), seen, issued)
			}
			if !reached() {
				return
			}
		}
	})
}

// The first process dies with a write in the page cache; the next must not publish it without making it durable.
func TestPowerLossAtAnyDiskCallAfterAKillKeepsAllThatWasPublished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for call := int32(1); ; call++ {
			disk, issued := memfs.New(), int64(0)
			cutAt(disk, 15+call%17)
			seen := life(t, disk, "a", &issued)
			disk = disk.Kill()
			reached := cutAt(disk, call)
			if later := life(t, disk, "b", &issued); later != nil {
				seen = later
			}
			checkRecovery(t, disk.Crash(uint64(call)), seen, issued)
			if !reached() {
				return
			}
		}
	})
}

func TestAFailedWriteOrSyncStopsTheNode(t *testing.T) {
	for _, kind := range []memfs.Kind{memfs.OpWrite, memfs.OpSync} {
		synctest.Test(t, func(t *testing.T) {
			disk := memfs.New()
			n := start(t, disk)
			failAll(disk, kind, syscall.EIO)
			first := n.create(t.Context(), "a")
			disk.SetHook(nil)
			second := n.create(t.Context(), "a")
			if !errors.Is(first, kerr.NotController) || !errors.Is(second, kerr.NotController) || len(n.images) != 1 {
				t.Errorf("%s: got %v, then %v, with %d images", kind, first, second, len(n.images))
			}
			if len(n.fatals) != 1 || !errors.Is(n.fatals[0], syscall.EIO) {
				t.Errorf("%s: OnFatal got %v", kind, n.fatals)
			}
		})
	}
}

func TestAFullDiskRefusesChangesUntilThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		n := start(t, disk)
		n.mustCreate(t, "before")
		failAll(disk, memfs.OpWrite, syscall.ENOSPC)
		for _, name := range []string{"refused", "retried"} {
			if err := n.create(t.Context(), name); !errors.Is(err, kerr.KafkaStorageError) {
				t.Fatalf("got %v", err)
			}
		}
		disk.SetHook(nil)
		n.mustCreate(t, "retried")
		if len(n.fatals) > 0 || len(n.deltas) != 3 || len(n.deltas[2].Changed) != 1 {
			t.Errorf("OnFatal got %v, and Publish %+v", n.fatals, n.deltas)
		}
		for _, image := range []*metadata.Image{n.image(), start(t, disk.Crash(1)).image()} {
			if image.TopicCount() != 2 || image.Topic("refused") != nil {
				t.Errorf("topics: %v", metadata.Whole(image).Changed)
			}
		}
	})
}

func TestTopicsCanBeDeletedOnAFullDiskThoughNoSnapshotFits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		n := start(t, disk, snapshotAfter(1))
		n.mustCreate(t, "a", "b")
		synctest.Wait()
		disk.SetCapacity(1)
		for _, name := range []string{"a", "b"} {
			if outcomes, err := n.DeleteTopics(t.Context(), []TopicRef{{Name: name}}); err != nil || outcomes[0].Err != nil {
				t.Fatal(outcomes, err)
			}
		}
		if left := start(t, disk.Crash(1)).image().TopicCount(); left != 0 {
			t.Errorf("%d topics are left", left)
		}
	})
}

func TestARecordFromANewerReleaseStopsTheStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		n := start(t, disk)
		synctest.Wait()
		log := n.quorum.log
		log.stage(nil, []*raftpb.Entry{{Index: new(n.image().Index + 1), Term: new(uint64(9)), Data: []byte{99, 0}}})
		if err := log.flush(); err != nil {
			t.Fatal(err)
		}
		if _, err := open(disk.Kill()); !errors.Is(err, metadata.ErrUnknownRecord) {
			t.Errorf("got %v", err)
		}
	})
}

func TestMetadataFromAnotherDataFolderIsRefused(t *testing.T) {
	for _, snapshotBytes := range []int64{1, 1 << 20} {
		synctest.Test(t, func(t *testing.T) {
			disk := memfs.New()
			start(t, disk, snapshotAfter(snapshotBytes)).stop()
			n := mustOpen(t, disk, func(opts *Options) { opts.Dir.UUID = [16]byte{2} })
			if err := n.register(); err == nil || !strings.Contains(err.Error(), "another data folder") {
				t.Errorf("got %v", err)
			}
		})
	}
}
