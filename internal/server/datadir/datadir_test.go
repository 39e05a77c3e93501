package datadir

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/server/config"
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

// openAs opens a folder for a node that is given no way to find a cluster.
func openAs(disk vfs.FS, dir string, nodeID int32, clusterID string) (*Dir, error) {
	return Open(disk, &config.Config{LogDir: dir, NodeID: nodeID, NodeIDSet: true, ClusterID: clusterID})
}

// usedDisk returns a disk whose folder belongs to node 1 of cluster "ours".
func usedDisk(t *testing.T) *memfs.FS {
	disk := memfs.New()
	d, err := openAs(disk, testDir, 1, "ours")
	must(t, err)
	must(t, d.Close())
	return disk
}

func TestIdentityIsMadeOnceAndLockedOnTheRealDisk(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	first, err := openAs(vfs.OS{}, dir, 7, "")
	must(t, err)
	if len(first.ClusterID) != 22 || first.UUID == [16]byte{} {
		t.Fatalf("first start: %+v", first)
	}
	for _, open := range []func() (*Dir, error){
		func() (*Dir, error) { return openAs(vfs.OS{}, dir, 7, "") },
		func() (*Dir, error) { return openAs(vfs.OS{}, dir, 7, first.ClusterID) },
		func() (*Dir, error) { return OpenExisting(vfs.OS{}, dir) },
	} {
		if _, err := open(); !errors.Is(err, vfs.ErrLocked) {
			t.Fatalf("opening a folder in use returned %v, want ErrLocked", err)
		}
		must(t, first.Close())
		next, err := open()
		must(t, err)
		if next.ClusterID != first.ClusterID || next.UUID != first.UUID || next.NodeID != 7 {
			t.Fatalf("reopened as %+v, want the identity of %+v", next, first)
		}
		first = next
	}
	must(t, first.Close())
}

func TestUnrelatedFilesAreNoObstacle(t *testing.T) {
	disk := memfs.New()
	add(t, disk, "lost+found/", ".DS_Store", "notes-1", identityFile+".tmp")
	_, err := openAs(disk, testDir, 1, "any \"text\"\nat all")
	must(t, err)
	add(t, disk, "raft/log", "orders-0/", "journal")
	_, err = openAs(disk.Crash(0), testDir, 1, "any \"text\"\nat all")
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
		_, err := openAs(c.disk, testDir, c.nodeID, c.clusterID)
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
		first, err := openAs(disk, testDir, 1, "")
		finished = err == nil
		for seed := range uint64(20) {
			for _, next := range []*memfs.FS{disk.Crash(seed), disk.Kill()} {
				second, err := openAs(next, testDir, 1, "")
				must(t, err)
				third, err := openAs(next.Crash(seed), testDir, 1, "")
				must(t, err)
				if third.UUID != second.UUID || finished && second.UUID != first.UUID {
					t.Fatalf("after %d calls, seed %d: an identity that Open had returned was lost", calls, seed)
				}
			}
		}
	}
}

func TestAFolderTakesItsIDsWhenItJoins(t *testing.T) {
	disk, cfg := memfs.New(), &config.Config{LogDir: testDir, NodeID: 1, Join: []string{"a:1"}}
	reopen := func() *Dir {
		disk = disk.Crash(0)
		d, err := Open(disk, cfg)
		must(t, err)
		return d
	}
	if d := reopen(); d.ClusterID != "" || d.NodeID != NoNodeID {
		t.Errorf("with no node.id: %+v", d)
	}
	cfg.NodeID, cfg.NodeIDSet = 5, true
	before := reopen()
	if before.NodeID != 5 {
		t.Errorf("with a node.id: %+v", before)
	}
	must(t, before.Join("ours", 2, 5, []string{"a:1"}))
	must(t, before.SetPeers([]string{"a:1", "b:2"}))
	cfg = &config.Config{LogDir: testDir, NodeID: 1}
	if d := reopen(); d.identity() != (identity{"ours", 5, before.UUID, 2, "a:1 b:2"}) {
		t.Errorf("after joining: %+v", d)
	}
}

func TestARenewedFolderNeverHasItsOldLog(t *testing.T) {
	for calls, finished := 0, false; !finished; calls++ {
		disk, left := usedDisk(t), calls
		add(t, disk, "raft/log", AsideDir+"/log", "orders-0/")
		d, err := openAs(disk, testDir, 1, "")
		must(t, err)
		must(t, d.SetPeers([]string{"a:1"}))
		old := d.UUID
		disk.SetHook(func(memfs.Op) error {
			if left--; left < 0 {
				disk.Kill()
			}
			return nil
		})
		finished = d.Renew() == nil
		for seed := range uint64(10) {
			next := disk.Crash(seed)
			d, err := openAs(next, testDir, 1, "")
			must(t, err)
			names, _ := next.List(testDir)
			if renewed := d.UUID != old; finished && !renewed || renewed && (slices.Contains(names, RaftDir) || !slices.Contains(names, AsideDir)) {
				t.Fatalf("after %d calls, seed %d: renewed %v, with %q", calls, seed, renewed, names)
			}
		}
	}
}

func TestMarksOutlastAPowerCut(t *testing.T) {
	disk := usedDisk(t)
	expect := func(suspect bool, cleanEpoch uint64) *Dir {
		t.Helper()
		disk = disk.Crash(0)
		d, err := openAs(disk, testDir, 1, "")
		if must(t, err); d.Suspect != suspect || d.CleanEpoch != cleanEpoch {
			t.Fatalf("got %+v", d)
		}
		return d
	}
	must(t, expect(false, 0).MarkSuspect())
	must(t, expect(true, 0).MarkClean(42))
	must(t, expect(true, 42).ClearSuspect())
	must(t, expect(false, 42).ClearSuspect())
	add(t, disk, cleanFile)
	expect(false, 0)
}

func FuzzDecodeIdentity(f *testing.F) {
	f.Add(string(identity{"ours", 3, [16]byte{1}, 2, "a:1 b:2"}.encode()))
	f.Add("format.version=9\n")
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := decodeIdentity(text); err == nil && string(id.encode()) != text {
			t.Errorf("%q was read as %+v", text, id)
		}
	})
}

func TestAMembersFolderTellsKafkasToolsItsDirectoryID(t *testing.T) {
	disk := usedDisk(t)
	path := filepath.Join(testDir, "meta.properties")
	d, err := openAs(disk, testDir, 1, "ours")
	must(t, err)
	if _, err := disk.Stat(path); err == nil {
		t.Error("a lone node has the file")
	}
	for _, change := range []func() error{func() error { return d.SetPeers([]string{"b:1"}) }, d.Renew} {
		must(t, change())
		text, err := vfs.ReadFile(disk, path)
		must(t, err)
		// With a cluster id, Kafka would take the folder for one that it can use.
		if !strings.HasSuffix(string(text), "\ndirectory.id="+formatUUID(d.UUID)+"\n") || strings.Contains(string(text), "cluster.id") {
			t.Errorf("it holds %q", text)
		}
	}
	must(t, d.Close())
	d, err = openAs(disk, testDir, 1, "ours")
	must(t, errors.Join(err, d.Close()))

	must(t, vfs.ReplaceFile(disk, path, []byte("version=1\ncluster.id=theirs\nnode.id=1\n")))
	if _, err := openAs(disk, testDir, 1, "ours"); !strings.Contains(fmt.Sprint(err), "Apache Kafka's data") {
		t.Errorf("with Kafka's own file, Open returned %v", err)
	}
}
