package quorum

import (
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/klamm-io/klamm/internal/server/raftlog"
)

// stagedLog is the durable log with what is not yet written laid over it. Raft reads the two as one, also while a
// write is under way: that changes only entries which staged ones still hide.
type stagedLog struct {
	raft.Storage // The durable log. A snapshot leaves it as it is, and gives the file another.
	staged

	file  *raftlog.Log      // It belongs to the write that is under way, if there is one.
	saved *raftpb.HardState // As the last write left it.
}

// staged is what Raft wants stored.
type staged struct {
	hardState *raftpb.HardState
	entries   []*raftpb.Entry // They hide the durable entries from the first of their indexes on.
}

func newStagedLog(file *raftlog.Log) stagedLog {
	l := stagedLog{file: file}
	l.reread()
	return l
}

// reread takes note of what a write has done to the file.
func (l *stagedLog) reread() {
	l.Storage = l.file.Storage
	l.saved, _, _ = l.file.InitialState() // It is in memory, and cannot fail.
}

// Close closes the file.
func (l *stagedLog) Close() error { return l.file.Close() }

// stage takes the hard state and the entries of a [raft.Ready].
func (l *stagedLog) stage(hardState *raftpb.HardState, entries []*raftpb.Entry) {
	if !raft.IsEmptyHardState(hardState) {
		l.hardState = hardState
	}
	if len(entries) > 0 {
		// Raft may still hold a slice of the old entries, so they are copied, never overwritten.
		l.entries = slices.Concat(l.entries[:l.stagedBelow(entries[0].GetIndex())], entries)
	}
}

// holdsPromises reports whether anything is staged that others must be able to rely on. A commit index is not such a
// thing, since it can be learned again.
func (l *stagedLog) holdsPromises() bool { return len(l.entries) > 0 || l.holdsBallot() }

// holdsBallot reports whether a new term or a vote is staged.
func (l *stagedLog) holdsBallot() bool {
	return l.hardState != nil && raft.MustSync(l.hardState, l.saved, 0)
}

// write stores what was staged, with one sync. It may run beside the other methods, and written must follow it.
func (l *stagedLog) write(s staged) error {
	if s.hardState == nil && len(s.entries) == 0 {
		return nil
	}
	return l.file.Save(s.hardState, s.entries)
}

// written unstages what a write has stored, and leaves what has been staged since.
func (l *stagedLog) written(s staged) {
	if l.reread(); l.hardState == s.hardState {
		l.hardState = nil
	}
	n := 0
	for n < min(len(l.entries), len(s.entries)) && l.entries[n] == s.entries[n] {
		n++
	}
	l.entries = slices.Clone(l.entries[n:])
}

// stagedBelow returns how many staged entries have an index below the given one.
func (l *stagedLog) stagedBelow(index uint64) int {
	if len(l.entries) == 0 || index <= l.entries[0].GetIndex() {
		return 0
	}
	return int(min(index-l.entries[0].GetIndex(), uint64(len(l.entries))))
}

// LastIndex implements [raft.Storage].
func (l *stagedLog) LastIndex() (uint64, error) {
	if len(l.entries) == 0 {
		return l.Storage.LastIndex()
	}
	return l.entries[len(l.entries)-1].GetIndex(), nil
}

// Term implements [raft.Storage].
func (l *stagedLog) Term(index uint64) (uint64, error) {
	n := l.stagedBelow(index + 1)
	if n == 0 {
		return l.Storage.Term(index)
	}
	if entry := l.entries[n-1]; entry.GetIndex() == index {
		return entry.GetTerm(), nil
	}
	return 0, raft.ErrUnavailable
}

// Entries implements [raft.Storage].
func (l *stagedLog) Entries(lo, hi, maxBytes uint64) ([]*raftpb.Entry, error) {
	entries := l.entries[l.stagedBelow(lo):l.stagedBelow(hi)]
	if durableEnd := hi - uint64(len(entries)); lo < durableEnd {
		durable, err := l.Storage.Entries(lo, durableEnd, maxBytes)
		if err != nil || uint64(len(durable)) < durableEnd-lo {
			return durable, err
		}
		entries = slices.Concat(durable, entries)
	}
	var bytes uint64
	for i, entry := range entries {
		if bytes += uint64(proto.Size(entry)); i > 0 && bytes > maxBytes {
			return entries[:i:i], nil
		}
	}
	return slices.Clip(entries), nil
}
