package testcluster

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

const diskBytes = 1 << 40

// Disk returns a node's disk. Each kill, loss of power and wipe replaces it, and each start replaces its hook.
func (c *Cluster) Disk(id int32) *memfs.FS {
	c.t.Helper()
	m := c.machine(id)
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.disk
}

// Harm is [Cluster.Disk] for a test that will give the node cause to stop by itself.
func (c *Cluster) Harm(id int32) *memfs.FS {
	c.t.Helper()
	m := c.machine(id)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.harmed = true
	return m.disk
}

// SlowDisk sets how long each of a node's syncs takes.
func (c *Cluster) SlowDisk(id int32, syncTime time.Duration) {
	c.t.Helper()
	m := c.machine(id)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.syncTime = syncTime
}

// WatchSyncs has watch called before each of a node's syncs, through restarts, until it is set to nil. It may sleep.
func (c *Cluster) WatchSyncs(id int32, watch func(memfs.Op)) {
	c.t.Helper()
	m := c.machine(id)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watch = watch
}

// beforeDiskCall holds up only syncs. A node may make other calls under a mutex, and a bubble's clock would then stop.
func (m *machine) beforeDiskCall(r *run, op memfs.Op) error {
	if op.Kind != memfs.OpSync && op.Kind != memfs.OpSyncDir {
		return nil
	}
	m.mu.Lock()
	watch, syncTime, resumed := m.watch, m.syncTime, m.resumed
	m.mu.Unlock()
	if watch != nil {
		watch(op)
	}
	if resumed != nil {
		select {
		case <-resumed:
		case <-r.over.Done():
		}
	}
	if syncTime > 0 {
		select {
		case <-time.After(syncTime):
		case <-r.over.Done():
		}
	}
	if r.failSync.Swap(false) {
		return syscall.EIO
	}
	return nil
}

// FailSync makes the next sync of a node that runs fail, which must stop it.
func (c *Cluster) FailSync(id int32) {
	c.t.Helper()
	c.note("fail a sync of %d", id)
	c.Harm(id)
	if r := c.machine(id).latest(); r != nil {
		r.failSync.Store(true)
	}
}

// FillDisk leaves no free space on a node's disk.
func (c *Cluster) FillDisk(id int32) {
	c.t.Helper()
	c.note("fill the disk of %d", id)
	c.Harm(id).SetCapacity(0)
}

// FreeDisk undoes [Cluster.FillDisk].
func (c *Cluster) FreeDisk(id int32) {
	c.t.Helper()
	c.note("free the disk of %d", id)
	c.Disk(id).SetCapacity(diskBytes)
}

// Files are those in one folder of a node's data whose names end alike.
type Files struct{ folder, suffix string }

// The files that all of a node's partitions share. The Raft log also holds the snapshot.
var (
	Journal = Files{"journal", ".jnl"}
	RaftLog = Files{"raft", "log"}
)

// Segments returns the files of a partition.
func Segments(topic string, partition int32) Files {
	return Files{fmt.Sprintf("%s-%d", topic, partition), ".log"}
}

// FlipBit inverts a bit that a checksum covers, in one of the files.
func (c *Cluster) FlipBit(id int32, files Files) error {
	c.t.Helper()
	disk := c.Harm(id)
	path, pos, err := files.pick(disk, c.newRandom())
	if err == nil {
		c.note("flip a bit at %d of %s on %d", pos, path, id)
		disk.FlipBit(path, pos)
	}
	return err
}

// Truncate cuts one of the files short, in the middle of its data.
func (c *Cluster) Truncate(id int32, files Files) error {
	c.t.Helper()
	disk := c.Harm(id)
	path, pos, err := files.pick(disk, c.newRandom())
	if err != nil {
		return err
	}
	c.note("truncate %s to %d on %d", path, pos, id)
	file, err := disk.OpenFile(path, os.O_WRONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Truncate(pos); err != nil {
		return err
	}
	return file.Sync()
}

// pick chooses a byte of data.
func (f Files) pick(disk vfs.FS, random *rand.Rand) (path string, pos int64, err error) {
	folder := filepath.Join(DataDir, f.folder)
	names, _ := disk.List(folder) // A folder that is missing has no data either.
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, f.suffix) })
	for _, i := range random.Perm(len(names)) {
		path = filepath.Join(folder, names[i])
		content, _ := vfs.ReadFile(disk, path) // The node may just have removed it.
		if places := f.places(content); len(places) > 0 {
			return path, places[random.IntN(len(places))], nil
		}
	}
	return "", 0, fmt.Errorf("no file in %s has enough data yet; new records reach their segments at a clean stop, or within 30 seconds", folder)
}

// places returns the positions at which a node can be expected to notice damage.
func (f Files) places(content []byte) (places []int64) {
	switch f {
	case Journal:
		return earlyRounds(content)
	case RaftLog:
		for pos, b := range content {
			if b != 0 {
				places = append(places, int64(pos))
			}
		}
		return places
	}
	for rest := content; ; { // The last byte of each batch. No checksum covers the first ones.
		var err error
		if _, rest, err = record.Split(rest); err != nil {
			return places
		}
		places = append(places, int64(len(content)-len(rest)-1))
	}
}

// earlyRounds returns a position in each round of a journal file but the last two. The last may be torn, and
// damage to the one before it would then pass for a torn write too.
func earlyRounds(content []byte) (places []int64) {
	const magic, numberAt, headerBytes = "klj1", 12, 32
	for pos := 0; pos+headerBytes < len(content); pos += vfs.BlockSize {
		if string(content[pos:pos+len(magic)]) == magic {
			places = append(places, int64(pos+numberAt))
		}
	}
	slices.SortFunc(places, func(a, b int64) int { return bytes.Compare(content[a:a+8], content[b:b+8]) })
	return places[:max(len(places)-2, 0)]
}
