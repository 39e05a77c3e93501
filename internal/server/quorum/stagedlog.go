package quorum

import (
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/klamm-io/klamm/internal/server/raftlog"
)

// stagedLog is the durable log with what is not yet written laid over it. Raft reads the two as one.
type stagedLog struct {
	*raftlog.Log

	hardState *raftpb.HardState
	entries   []*raftpb.Entry // They hide the durable entries from the first of their indexes on.
}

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
func (l *stagedLog) holdsPromises() bool {
	durable, _, _ := l.InitialState() // It is in memory, and cannot fail.
	return len(l.entries) > 0 || l.hardState != nil && raft.MustSync(l.hardState, durable, 0)
}

// flush writes and syncs all that is staged, at once.
func (l *stagedLog) flush() error {
	if l.hardState == nil && len(l.entries) == 0 {
		return nil
	}
	if err := l.Save(l.hardState, l.entries); err != nil {
		return err
	}
	l.discard()
	return nil
}

func (l *stagedLog) discard() { l.hardState, l.entries = nil, nil }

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
		return l.Log.LastIndex()
	}
	return l.entries[len(l.entries)-1].GetIndex(), nil
}

// Term implements [raft.Storage].
func (l *stagedLog) Term(index uint64) (uint64, error) {
	n := l.stagedBelow(index + 1)
	if n == 0 {
		return l.Log.Term(index)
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
		durable, err := l.Log.Entries(lo, durableEnd, maxBytes)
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
