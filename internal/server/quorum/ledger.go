package quorum

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/raftlog"
)

// ledger is the log together with the images that follow from it. It is Raft's storage.
//
// Entries are applied as they are appended, so the next decision need not wait for a commit, and are held back until
// they are committed. What Raft wants stored is staged in memory until something is about to leave the node. Nobody
// can tell that from storing it at once, and so a lone node's election and the entries that follow it share one sync.
type ledger struct {
	stagedLog

	released *metadata.Image // After an entry that is both committed and durable.
	pending  []change        // One for each later entry.
	backlog  backlog
}

// replay rebuilds the images from the snapshot and the whole log. It closes the log if it fails.
func replay(log *raftlog.Log) (*ledger, error) {
	l := &ledger{stagedLog: newStagedLog(log)}
	if err := l.replay(); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return l, nil
}

func (l *ledger) replay() error {
	snapshot, err := l.Storage.Snapshot()
	if err != nil {
		return err
	}
	if l.released, err = imageOf(snapshot); err != nil {
		return err
	}
	l.backlog = backlog{snapshotBytes: len(snapshot.GetData())}
	if last := l.lastDurable(); last > l.released.Index {
		entries, err := l.Entries(l.released.Index+1, last+1, math.MaxUint64)
		if err != nil {
			return err
		}
		for i := range entries {
			if err := l.extend(entries[i : i+1]); err != nil {
				return err
			}
			l.release(min(l.head().Index, l.saved.GetCommit()))
		}
	}
	return checkVersion(l.head(), maxVersion)
}

// checkVersion refuses a release that reads metadata only up to version.
func checkVersion(image *metadata.Image, version uint64) error {
	if image.Version > version {
		return fmt.Errorf("the cluster's metadata has version %d, and this node reads only up to %d; run a newer klamm on it",
			image.Version, version)
	}
	return nil
}

func (l *ledger) lastDurable() uint64 {
	last, _ := l.Storage.LastIndex() // It is in memory, and cannot fail.
	return last
}

// head returns the image after the last entry.
func (l *ledger) head() *metadata.Image { return l.at(l.released.Index + uint64(len(l.pending))) }

// at returns the image after an entry from the released one on.
func (l *ledger) at(index uint64) *metadata.Image {
	if index == l.released.Index {
		return l.released
	}
	return l.pending[index-l.released.Index-1].image
}

// extend applies entries, in place of those from the same index on.
func (l *ledger) extend(entries []*raftpb.Entry) error {
	for _, entry := range entries {
		l.rewind(entry.GetIndex() - 1)
		records, err := recordsOf(entry)
		c := change{quiet: len(records) == 0, bytes: len(entry.GetData())}
		if err == nil {
			c.image, c.delta, err = l.head().ApplyEncoded(entry.GetIndex(), records)
		}
		if err != nil {
			return fmt.Errorf("entry %d: %w", entry.GetIndex(), err)
		}
		l.pending = append(l.pending, c)
	}
	return nil
}

// recordsOf returns the encoded records of an entry. A change of members carries nothing else.
func recordsOf(entry *raftpb.Entry) ([]byte, error) {
	if entry.GetType() == raftpb.EntryNormal {
		return entry.GetData(), nil
	}
	var change raftpb.ConfChange
	err := proto.Unmarshal(entry.GetData(), &change)
	return change.GetContext(), err
}

// rewind forgets the images after index.
func (l *ledger) rewind(index uint64) {
	l.pending = slices.Delete(l.pending, int(index-l.released.Index), len(l.pending))
}

// release returns the changes as far as index, which must be committed and durable.
func (l *ledger) release(index uint64) []change {
	n := int(index - l.released.Index)
	changes := slices.Clone(l.pending[:n])
	for _, c := range changes {
		l.backlog.entries++
		l.backlog.bytes += c.bytes
	}
	l.released = l.at(index)
	l.pending = slices.Delete(l.pending, 0, n)
	return changes
}

// rollBack forgets all that is staged.
func (l *ledger) rollBack() error {
	l.staged = staged{}
	l.rewind(l.released.Index)
	last := l.lastDurable()
	if last == l.released.Index {
		return nil
	}
	entries, err := l.Entries(l.released.Index+1, last+1, math.MaxUint64)
	if err != nil {
		return err
	}
	return l.extend(entries)
}

// InitialState implements [raft.Storage], for a node that has applied all that is released.
func (l *ledger) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	hardState := &raftpb.HardState{Term: new(l.saved.GetTerm()), Vote: new(l.saved.GetVote()), Commit: new(l.released.Index)}
	return hardState, configurationOf(l.released), nil
}
