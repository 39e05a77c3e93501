package datadir

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

const testDir = "var/data"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// add makes files in the data folder, and folders for the names that end in a slash.
func add(t *testing.T, disk vfs.FS, names ...string) {
	t.Helper()
	for _, name := range names {
		must(t, vfs.MkdirAll(disk, filepath.Dir(testDir+"/"+name)))
		if !strings.HasSuffix(name, "/") {
			must(t, vfs.ReplaceFile(disk, testDir+"/"+name, []byte("x")))
		}
	}
}

// usedDisk returns a disk whose folder belongs to node 1 of cluster "ours".
func usedDisk(t *testing.T) *memfs.FS {
	disk := memfs.New()
	d, err := Open(disk, testDir, 1, "ours")
	must(t, err)
	must(t, d.Close())
	return disk
}

func TestIdentityIsMadeOnceAndLockedOnTheRealDisk(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	first, err := Open(vfs.OS{}, dir, 7, "")
	must(t, err)
	if !first.New || len(first.ClusterID) != 22 || first.UUID == [16]byte{} {
		t.Fatalf("first start: %+v", first)
	}
	for _, open := range []func() (*Dir, error){
		func() (*Dir, error) { return Open(vfs.OS{}, dir, 7, "") },
		func() (*Dir, error) { return Open(vfs.OS{}, dir, 7, first.ClusterID) },
		func() (*Dir, error) { return OpenExisting(vfs.OS{}, dir) },
	} {
		if _, err := open(); !errors.Is(err, vfs.ErrLocked) {
			t.Fatalf("opening a folder in use returned %v, want ErrLocked", err)
		}
		must(t, first.Close())
		next, err := open()
		must(t, err)
		if next.New || next.ClusterID != first.ClusterID || next.UUID != first.UUID || next.NodeID != 7 {
			t.Fatalf("reopened as %+v, want the identity of %+v", next, first)
		}
		first = next
	}
	must(t, first.Close())
}

func TestUnrelatedFilesAreNoObstacle(t *testing.T) {
	disk := memfs.New()
	add(t, disk, "lost+found/", ".DS_Store", "notes-1", identityFile+".tmp")
	_, err := Open(disk, testDir, 1, "any \"text\"\nat all")
	must(t, err)
	add(t, disk, "raft/log", "orders-0/", "journal")
	_, err = Open(disk.Crash(0), testDir, 1, "any \"text\"\nat all")
	must(t, err)
}

func TestWrongFolderIsRefusedUntouched(t *testing.T) {
	holding := func(disk *memfs.FS, names ...string) *memfs.FS {
		add(t, disk, names...)
		return disk
	}
	newer, flipped := usedDisk(t), usedDisk(t)
	must(t, vfs.ReplaceFile(newer, testDir+"/"+identityFile, []byte("format.version=2\nanything")))
	flipped.FlipBit(testDir+"/"+identityFile, 30)
	for _, c := range []struct {
		disk      *memfs.FS
		nodeID    int32
		clusterID string
		want      string
	}{
		{usedDisk(t), 2, "", "belongs to node 1, not to node 2; set node.id=1"},
		{usedDisk(t), 1, "theirs", `belongs to cluster "ours", not to cluster "theirs"`},
		{newer, 1, "", "format version 2"},
		{flipped, 1, "", "klamm.identity is damaged"},
		{holding(memfs.New(), "meta.properties", "__cluster_metadata-0/"), 1, "", "Apache Kafka's data (meta.properties)"},
		{holding(usedDisk(t), "recovery-point-offset-checkpoint"), 1, "", "Apache Kafka's data"},
		{holding(memfs.New(), "my-orders-12/"), 1, "", `holds "my-orders-12" but no klamm.identity`},
		{holding(memfs.New(), "journal"), 1, "", `holds "journal" but no`},
		{holding(memfs.New(), "raft/"), 1, "", `holds "raft" but no`},
		{holding(usedDisk(t), "orders-0/"), 1, "", `metadata log in "raft" is gone`},
		{holding(usedDisk(t), "orders-0/", "raft/log.tmp"), 1, "", `metadata log in "raft" is gone`},
	} {
		c.disk.SetHook(func(op memfs.Op) error {
			switch op.Kind {
			case memfs.OpList, memfs.OpStat, memfs.OpOpen, memfs.OpRead, memfs.OpClose:
			default:
				t.Errorf("%s: called %v", c.want, op)
			}
			return nil
		})
		_, err := Open(c.disk, testDir, c.nodeID, c.clusterID)
		if text := fmt.Sprint(err); !strings.Contains(text, c.want) || !strings.Contains(text, testDir) {
			t.Errorf("Open returned %q, want the folder and %q", text, c.want)
		}
	}
}

func TestOpenExistingCreatesNothing(t *testing.T) {
	disk := memfs.New()
	if _, err := OpenExisting(disk, testDir); !strings.Contains(fmt.Sprint(err), "has no klamm.identity") {
		t.Errorf("OpenExisting returned %v", err)
	}
	if names, _ := disk.List("."); len(names) > 0 {
		t.Errorf("it made %q", names)
	}
}

func TestFirstStartSurvivesACrashAtAnyDiskCall(t *testing.T) {
	for calls, finished := 0, false; !finished; calls++ {
		disk, left := memfs.New(), calls
		disk.SetHook(func(memfs.Op) error {
			if left--; left < 0 {
				disk.Kill()
			}
			return nil
		})
		_, err := Open(disk, testDir, 1, "")
		finished = err == nil
		for seed := range uint64(20) {
			for _, next := range []*memfs.FS{disk.Crash(seed), disk.Kill()} {
				second, err := Open(next, testDir, 1, "")
				must(t, err)
				third, err := Open(next.Crash(seed), testDir, 1, "")
				must(t, err)
				if third.UUID != second.UUID || finished && second.New {
					t.Fatalf("after %d calls, seed %d: an identity that Open had returned was lost", calls, seed)
				}
			}
		}
	}
}

func FuzzDecodeIdentity(f *testing.F) {
	f.Add(string(identity{"ours", 3, [16]byte{1}}.encode()))
	f.Add("format.version=9\n")
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := decodeIdentity(text); err == nil && string(id.encode()) != text {
			t.Errorf("%q was read as %+v", text, id)
		}
	})
}
