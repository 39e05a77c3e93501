// Package raftlog keeps Raft's snapshot, entries and hard state in one file, and a copy in memory. Invariants:
//   - After a crash, Open finds every Save and SaveSnapshot that returned nil, and all or nothing of one that did not.
//   - A torn write is dropped. Any other change to the file, even in its last frame, is [ErrDamaged].
//   - The file is made with room to spare and never grows, so a Save is one write and one sync, and needs no free
//     space. When the room is used up, and at each snapshot, a new file atomically takes its place.
//   - After an error for which [vfs.IsFull] holds, the log is unchanged and the call may be repeated. After any
//     other error from the disk, every write fails.
package raftlog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// ErrDamaged means that the file has lost or changed something that was synced.
var ErrDamaged = errors.New("the metadata log is damaged")

const (
	fileName = "log"
	// A new file has at least this many blank sectors, and no fewer than full ones, so rewrites stay rare.
	minSpareSectors = 512
)

// Log is a durable [raft.Storage]. Like a raft.RawNode, it belongs to one goroutine.
type Log struct {
	raft.Storage // The same as state, for reading.

	disk          vfs.FS
	path          string
	file          vfs.File
	state         state
	end, capacity int   // In sectors.
	failed        error // Why no more can be written.
}

// Open reads the log in dir, or makes the folder and an empty log. All that the log then shows is durable.
func Open(disk vfs.FS, dir string) (*Log, error) {
	if err := vfs.MkdirAll(disk, dir); err != nil {
		return nil, fmt.Errorf("open the metadata log: %w", err)
	}
	l := &Log{disk: disk, path: filepath.Join(dir, fileName)}
	data, err := vfs.ReadFile(disk, l.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		l.setState(newState())
		err = l.rewrite(l.state.whole())
	case err == nil:
		err = l.recover(data)
	}
	if err != nil {
		_ = l.closeFile()
		return nil, fmt.Errorf("open the metadata log: %w", err)
	}
	return l, nil
}

// Exists reports whether dir holds a log, sound or not.
func Exists(disk vfs.FS, dir string) (bool, error) {
	_, err := disk.Stat(filepath.Join(dir, fileName))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Create makes a log that holds just the snapshot, or nothing if that is nil. It atomically replaces any that is there.
func Create(disk vfs.FS, dir string, snapshot *pb.Snapshot) (*Log, error) {
	if err := vfs.MkdirAll(disk, dir); err != nil {
		return nil, fmt.Errorf("create the metadata log: %w", err)
	}
	l := &Log{disk: disk, path: filepath.Join(dir, fileName)}
	l.setState(newState())
	if err := l.SaveSnapshot(pb.EnsureSnapshot(snapshot)); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Log) setState(s state) { l.state, l.Storage = s, s }

func (l *Log) recover(data []byte) error {
	var s state
	payloads, end, err := readFrames(data)
	if err == nil {
		s, err = replay(payloads)
	}
	if err != nil {
		return fmt.Errorf("%w: %q: %w", ErrDamaged, l.path, err)
	}
	l.setState(s)
	l.end, l.capacity = end, len(data)/sectorSize
	if l.file, err = l.disk.OpenFile(l.path, os.O_WRONLY); err != nil {
		return err
	}
	// The last frame, and the blanks over a torn one, may be in the page cache alone. If a sync failed on them,
	// another would pass without writing them, so write them again.
	last := payloads[len(payloads)-1]
	tail := image{first: end - sectorsFor(len(last))}
	tail.addFrame(last)
	tail.addBlanks(l.capacity)
	if err := l.write(tail); err != nil {
		return err
	}
	return l.disk.SyncDir(filepath.Dir(l.path)) // The last process may have died just after a rename.
}

// Save durably stores the HardState and Entries of a raft.Ready, all or nothing. An empty hard state means no change.
func (l *Log) Save(hardState *pb.HardState, entries []*pb.Entry) error {
	if l.failed != nil {
		return l.failed
	}
	if raft.IsEmptyHardState(hardState) {
		hardState = l.state.hardState()
	}
	u := update{entries: entries, hardState: newHardState(hardState.GetTerm(), hardState.GetVote(), hardState.GetCommit())}
	if err := l.state.check(u); err != nil {
		return err
	}
	if err := l.append(u); err != nil {
		return l.fail(err)
	}
	return l.state.apply(u)
}

// SaveSnapshot stores a snapshot, this node's or the leader's, in place of the entries that it covers. Later
// entries stay if the log agrees with the snapshot's term. The hard state rises to the snapshot's index and term.
// A snapshot that is no newer than the last gets raft.ErrSnapOutOfDate.
func (l *Log) SaveSnapshot(snapshot *pb.Snapshot) error {
	if l.failed != nil {
		return l.failed
	}
	index, term := snapshot.GetMetadata().GetIndex(), snapshot.GetMetadata().GetTerm()
	if compacted, _ := l.state.bounds(); compacted > 0 && index <= compacted {
		return raft.ErrSnapOutOfDate
	}
	old := l.state.hardState()
	u := update{snapshot: snapshot, hardState: newHardState(old.GetTerm(), old.GetVote(), max(old.GetCommit(), index))}
	if term > old.GetTerm() {
		u.hardState = newHardState(term, raft.None, u.hardState.GetCommit())
	}
	if ours, err := l.Term(index); err == nil && ours == term {
		u.entries = l.state.entriesAfter(index)
	}
	next := newState()
	if err := next.check(u); err != nil {
		return err
	}
	if err := l.rewrite(u); err != nil {
		return l.fail(err)
	}
	l.setState(next)
	return next.apply(u)
}

// Close closes the file. It has nothing to write.
func (l *Log) Close() error {
	l.failed = fmt.Errorf("write the metadata log: %w", fs.ErrClosed)
	return l.closeFile()
}

func (l *Log) closeFile() error {
	file := l.file
	if file == nil {
		return nil
	}
	l.file = nil
	return file.Close()
}

func (l *Log) fail(err error) error {
	err = fmt.Errorf("write the metadata log: %w", err)
	if !vfs.IsFull(err) {
		l.failed = err
	}
	return err
}

func (l *Log) append(u update) error {
	payload, err := u.encode()
	if err != nil {
		return err
	}
	if l.end+sectorsFor(len(payload)) > l.capacity {
		return l.rewrite(l.state.whole(), u)
	}
	frame := image{first: l.end}
	frame.addFrame(payload)
	if err := l.write(frame); err != nil {
		// On a copy-on-write file system even this needs space. Part of the frame may be there, and no other
		// may be written over it, so the next Save makes a new file.
		l.end = l.capacity
		return err
	}
	l.end = frame.end()
	return nil
}

func (l *Log) write(sectors image) error {
	if _, err := l.file.WriteAt(sectors.data, int64(sectors.first)*sectorSize); err != nil {
		return err
	}
	return l.file.Sync()
}

// rewrite replaces the file with one that holds just the updates.
func (l *Log) rewrite(updates ...update) error {
	frames := image{first: 1}
	for _, u := range updates {
		payload, err := u.encode()
		if err != nil {
			return err
		}
		frames.addFrame(payload)
	}
	end := frames.end()
	capacity := end + max(end, minSpareSectors)
	file := image{data: make([]byte, 0, capacity*sectorSize)}
	file.addFrame(fileHeader(capacity))
	file.data = append(file.data, frames.data...)
	file.addBlanks(capacity)
	if err := vfs.ReplaceFile(l.disk, l.path, file.data); err != nil {
		return err
	}
	_ = l.closeFile() // Nothing in the old file matters any more.
	l.end, l.capacity = end, capacity
	var err error
	if l.file, err = l.disk.OpenFile(l.path, os.O_WRONLY); err != nil {
		l.failed = err // Whatever the cause, the file is now ahead of the memory.
	}
	return err
}
