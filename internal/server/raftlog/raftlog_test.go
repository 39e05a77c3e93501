package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

const testDir = "data/raft"

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustOpen(t rapid.TB, disk vfs.FS) *Log {
	t.Helper()
	l, err := Open(disk, testDir)
	must(t, err)
	return l
}

func newEntry(term, index uint64, size int) *pb.Entry {
	return &pb.Entry{Term: &term, Index: &index, Data: bytes.Repeat([]byte{byte(term<<4 + index)}, size)}
}

func newSnapshot(term, index uint64) *pb.Snapshot {
	return &pb.Snapshot{
		Data:     fmt.Appendf(nil, "state at %d", index),
		Metadata: &pb.SnapshotMetadata{Term: &term, Index: &index, ConfState: &pb.ConfState{Voters: []uint64{1}}},
	}
}

// saveEntry appends and commits one entry in term 1.
func saveEntry(l *Log, size int) error {
	_, last := l.state.bounds()
	return l.Save(newHardState(1, 1, last+1), []*pb.Entry{newEntry(1, last+1, size)})
}

// model is what a log should show.
type model struct {
	term, vote, commit      uint64
	snapshotTerm, compacted uint64
	snapshotData            string
	entries                 []*pb.Entry
}

func (m model) last() uint64 { return m.compacted + uint64(len(m.entries)) }

func (m model) equal(other model) bool {
	return m.String() == other.String() && slices.EqualFunc(m.entries, other.entries, func(a, b *pb.Entry) bool {
		return a.GetTerm() == b.GetTerm() && a.GetIndex() == b.GetIndex() && bytes.Equal(a.GetData(), b.GetData())
	})
}

func (m model) String() string {
	return fmt.Sprintf("term %d, vote %d, commit %d, snapshot %d/%d %q, last %d",
		m.term, m.vote, m.commit, m.snapshotTerm, m.compacted, m.snapshotData, m.last())
}

// observe reads a log as Raft does.
func observe(t rapid.TB, l raft.Storage) model {
	hardState, _, err := l.InitialState()
	must(t, err)
	snapshot, err := l.Snapshot()
	must(t, err)
	last, err := l.LastIndex()
	must(t, err)
	m := model{
		term: hardState.GetTerm(), vote: hardState.GetVote(), commit: hardState.GetCommit(), snapshotData: string(snapshot.GetData()),
		snapshotTerm: snapshot.GetMetadata().GetTerm(), compacted: snapshot.GetMetadata().GetIndex(),
	}
	if last > m.compacted {
		m.entries, err = l.Entries(m.compacted+1, last+1, math.MaxUint64)
		must(t, err)
	}
	return m
}

func expect(t rapid.TB, l *Log, want model) {
	t.Helper()
	if got := observe(t, l); !got.equal(want) {
		t.Fatalf("the log shows %v, want %v", got, want)
	}
}

// drawStep returns a call that Raft could make, and what the log should then show.
func drawStep(t *rapid.T, m model) (call func(*Log) error, next model) {
	if rapid.IntRange(0, 5).Draw(t, "kind") == 5 {
		index := rapid.Uint64Range(m.compacted+1, m.last()+2).Draw(t, "snapshot index")
		if index <= m.commit || index <= m.last() && rapid.Bool().Draw(t, "ours") {
			m.snapshotTerm, m.entries = m.entries[index-m.compacted-1].GetTerm(), m.entries[index-m.compacted:]
		} else {
			m.term, m.vote, m.snapshotTerm, m.entries = m.term+1, 0, m.term+1, nil
		}
		snapshot := newSnapshot(m.snapshotTerm, index)
		m.compacted, m.commit, m.snapshotData = index, max(m.commit, index), string(snapshot.GetData())
		return func(l *Log) error { return l.SaveSnapshot(snapshot) }, m
	}
	m.term, m.vote = m.term+1, rapid.Uint64Range(0, 3).Draw(t, "vote")
	after := rapid.Uint64Range(m.commit, m.last()).Draw(t, "after")
	var entries []*pb.Entry
	for i, size := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 30, 470, 3000, 100_000}), 0, 3).Draw(t, "sizes") {
		entries = append(entries, newEntry(m.term, after+1+uint64(i), size))
	}
	if len(entries) > 0 {
		m.entries = slices.Concat(m.entries[:after-m.compacted], entries)
	}
	m.commit = rapid.Uint64Range(m.commit, m.last()).Draw(t, "commit")
	return func(l *Log) error { return l.Save(newHardState(m.term, m.vote, m.commit), entries) }, m
}

// life runs one process until a disk call fails, and returns the states that the next one may find.
func life(t *rapid.T, disk *memfs.FS, allowed []model) []model {
	callsLeft, dies := rapid.IntRange(0, 40).Draw(t, "calls"), rapid.Bool().Draw(t, "dies")
	disk.SetHook(func(memfs.Op) error {
		if callsLeft--; callsLeft == -1 && dies {
			disk.Kill()
		} else if callsLeft == -1 {
			return syscall.EIO
		}
		return nil
	})
	l, err := Open(disk, testDir)
	if err != nil {
		if callsLeft >= 0 || errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
		return allowed
	}
	current := observe(t, l)
	if !slices.ContainsFunc(allowed, current.equal) {
		t.Fatalf("recovered %v, want one of %v", current, allowed)
	}
	for range rapid.IntRange(0, 12).Draw(t, "steps") {
		call, next := drawStep(t, current)
		if err := call(l); err != nil {
			if callsLeft >= 0 {
				t.Fatal(err)
			}
			return []model{current, next}
		}
		expect(t, l, next)
		current = next
	}
	return []model{current}
}

func TestCrashAtAnyDiskCallKeepsWhatWasSynced(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		disk, allowed := memfs.New(), []model{{}}
		for range 5 {
			allowed = life(t, disk, allowed)
			if rapid.Bool().Draw(t, "power cut") {
				disk = disk.Crash(rapid.Uint64().Draw(t, "seed"))
			} else {
				disk = disk.Kill()
			}
		}
		if got := observe(t, mustOpen(t, disk)); !slices.ContainsFunc(allowed, got.equal) {
			t.Fatalf("recovered %v, want one of %v", got, allowed)
		}
	})
}

func failOn(kind memfs.Kind, err error) func(memfs.Op) error {
	return func(op memfs.Op) error {
		if op.Kind == kind {
			return err
		}
		return nil
	}
}

func TestFailedSyncIsFinalAndTheNextOpenWritesTheFrameAgain(t *testing.T) {
	disk := memfs.New()
	l := mustOpen(t, disk)
	disk.SetHook(failOn(memfs.OpSync, syscall.ENOSPC))
	if err := saveEntry(l, 2000); err == nil || vfs.IsFull(err) {
		t.Fatalf("Save returned %v, want an error that invites no retry", err)
	}
	disk.SetHook(nil)
	if saveEntry(l, 1) == nil || l.SaveSnapshot(newSnapshot(1, 1)) == nil {
		t.Fatal("a write succeeded after a failed sync")
	}
	disk = disk.Kill()
	want := observe(t, mustOpen(t, disk))
	for seed := range uint64(20) {
		expect(t, mustOpen(t, disk.Crash(seed)), want)
	}
}

func TestSaveIsOneWriteAndOneSync(t *testing.T) {
	disk := memfs.New()
	l := mustOpen(t, disk)
	var calls []memfs.Kind
	disk.SetHook(func(op memfs.Op) error { calls = append(calls, op.Kind); return nil })
	must(t, l.Save(newHardState(1, 1, 0), []*pb.Entry{newEntry(1, 1, 5000), newEntry(1, 2, 5)}))
	if want := []memfs.Kind{memfs.OpWrite, memfs.OpSync}; !slices.Equal(calls, want) {
		t.Errorf("disk calls = %v, want %v", calls, want)
	}
	expect(t, mustOpen(t, disk.Crash(0)), observe(t, l))
}

func TestLogReopensOnTheRealDisk(t *testing.T) {
	dir := t.TempDir()
	l, err := Open(vfs.OS{}, dir)
	must(t, err)
	must(t, l.SaveSnapshot(newSnapshot(0, 0))) // How a first start may name its voters.
	must(t, l.Save(newHardState(1, 1, 0), []*pb.Entry{newEntry(1, 1, 10)}))
	must(t, l.Save(newHardState(1, 1, 1), nil))
	must(t, l.Close())
	reopened, err := Open(vfs.OS{}, dir)
	must(t, err)
	expect(t, reopened, observe(t, l))
	if _, conf, _ := reopened.InitialState(); !slices.Equal(conf.GetVoters(), []uint64{1}) {
		t.Errorf("voters = %v, want [1]", conf.GetVoters())
	}
	must(t, reopened.Close())
}

func TestFullDiskStopsNoSaveUntilTheSpareRoomIsUsed(t *testing.T) {
	disk := memfs.New()
	mustOpen(t, disk)
	disk = disk.Kill()
	disk.SetCapacity(0)
	l := mustOpen(t, disk)
	for range minSpareSectors {
		must(t, saveEntry(l, 100))
	}
	before := observe(t, l)
	for _, err := range []error{saveEntry(l, 100), l.SaveSnapshot(newSnapshot(1, 5))} {
		if !vfs.IsFull(err) {
			t.Fatalf("got %v, want a full disk", err)
		}
	}
	expect(t, l, before)
	disk.SetCapacity(1 << 30)
	must(t, saveEntry(l, 100))
	expect(t, mustOpen(t, disk.Crash(0)), observe(t, l))
}

func TestSaveCanBeRepeatedAfterAnOverwriteRanOutOfSpace(t *testing.T) {
	disk := memfs.New()
	l := mustOpen(t, disk)
	disk.SetHook(failOn(memfs.OpWrite, syscall.ENOSPC))
	if err := saveEntry(l, 100); !vfs.IsFull(err) {
		t.Fatalf("Save returned %v, want a full disk", err)
	}
	expect(t, l, model{})
	disk.SetHook(nil)
	must(t, saveEntry(l, 100))
	expect(t, mustOpen(t, disk.Crash(0)), observe(t, l))
}

func TestSnapshotShrinksTheFile(t *testing.T) {
	disk := memfs.New()
	l := mustOpen(t, disk)
	must(t, saveEntry(l, 1<<20))
	must(t, l.SaveSnapshot(newSnapshot(1, 1)))
	if info, err := disk.Stat(l.path); err != nil || info.Size > 2*minSpareSectors*sectorSize {
		t.Errorf("Stat = %+v, %v; want little more than the spare room", info, err)
	}
	if err := l.SaveSnapshot(newSnapshot(1, 1)); !errors.Is(err, raft.ErrSnapOutOfDate) {
		t.Errorf("the same snapshot again: %v, want ErrSnapOutOfDate", err)
	}
}

func TestSaveRefusesWhatRaftCouldNotLoad(t *testing.T) {
	l := mustOpen(t, memfs.New())
	for name, err := range map[string]error{
		"gap before":     l.Save(nil, []*pb.Entry{newEntry(1, 2, 0)}),
		"gap within":     l.Save(nil, []*pb.Entry{newEntry(1, 1, 0), newEntry(1, 3, 0)}),
		"commit too far": l.Save(newHardState(1, 1, 1), nil),
	} {
		if err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	expect(t, l, model{})
}

func TestDamageIsAnErrorThatNamesTheFileAndLeavesIt(t *testing.T) {
	disk := memfs.New()
	l := mustOpen(t, disk)
	for range 3 {
		must(t, saveEntry(l, 700)) // Sectors 2 to 7.
	}
	good, err := vfs.ReadFile(disk, l.path)
	must(t, err)
	overwritten := func(number int, with []byte) []byte {
		bad := slices.Clone(good)
		copy(bad[number*sectorSize:], with)
		return bad
	}
	blank := image{first: 3}
	blank.addBlanks(4)
	cases := map[string][]byte{
		"emptied":               {},
		"cut at a frame":        good[:6*sectorSize],
		"cut inside a sector":   good[:len(good)-1],
		"last sector zeroed":    overwritten(7, make([]byte, sectorSize)),
		"write lost by a drive": overwritten(3, blank.data),
		"write misplaced":       overwritten(7, good[6*sectorSize:7*sectorSize]),
	}
	for pos := 0; pos < 9*sectorSize; pos += 73 {
		bad := slices.Clone(good)
		bad[pos] ^= 1
		cases[fmt.Sprint("bit flipped at ", pos)] = bad
	}
	for name, bad := range cases {
		must(t, vfs.ReplaceFile(disk, l.path, bad))
		if _, err := Open(disk, testDir); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), fmt.Sprintf("%q", l.path)) {
			t.Errorf("%s: Open returned %v, want ErrDamaged and the path", name, err)
		}
		if after, _ := vfs.ReadFile(disk, l.path); !bytes.Equal(after, bad) {
			t.Errorf("%s: Open changed the file", name)
		}
	}
}

// FuzzOpen mends the checksums, or no input would get past them.
func FuzzOpen(f *testing.F) {
	seed := image{first: 1}
	for _, u := range []update{{snapshot: newSnapshot(1, 4), hardState: newHardState(1, 0, 4)}, {entries: []*pb.Entry{newEntry(1, 5, 600)}, hardState: newHardState(1, 1, 5)}} {
		payload, err := u.encode()
		must(f, err)
		seed.addFrame(payload)
	}
	f.Add(seed.data)
	f.Fuzz(func(t *testing.T, data []byte) {
		var file image
		file.addFrame(fileHeader(1 + len(data)/sectorSize))
		for ; len(data) >= sectorSize; data = data[sectorSize:] {
			file.addSector(sector(data).frameStart(), sector(data).frameBytes(), data[payloadStart:])
		}
		disk := memfs.New()
		must(t, vfs.MkdirAll(disk, testDir))
		must(t, vfs.ReplaceFile(disk, testDir+"/"+fileName, file.data))
		if l, err := Open(disk, testDir); err == nil {
			expect(t, mustOpen(t, disk.Crash(0)), observe(t, l))
		} else if !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
	})
}
