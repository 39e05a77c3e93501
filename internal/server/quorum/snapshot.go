package quorum

import (
	"fmt"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

// A snapshot is due when the log holds this many entries, or this many bytes and more than the last snapshot.
// So a restart replays little more than the image itself, however long the cluster has lived.
// metadata.log.max.record.bytes.between.snapshots can only bring that forward.
const (
	snapshotAfterEntries = 1000
	snapshotAfterBytes   = 256 << 10
)

// backlog measures the released entries that a restart would replay on top of the snapshot.
type backlog struct {
	entries, bytes int
	snapshotBytes  int
}

// snapshotDue reports whether it is time to replace the released entries with a snapshot.
func (l *ledger) snapshotDue(maxBytes int64) bool {
	b := l.backlog
	return b.entries >= snapshotAfterEntries ||
		b.entries > 0 && int64(b.bytes) >= min(maxBytes, int64(max(snapshotAfterBytes, b.snapshotBytes)))
}

func snapshotOf(image *metadata.Image, term uint64) *raftpb.Snapshot {
	return &raftpb.Snapshot{
		Data:     image.Snapshot(),
		Metadata: &raftpb.SnapshotMetadata{Index: new(image.Index), Term: new(term), ConfState: configurationOf(image)},
	}
}

func imageOf(snapshot *raftpb.Snapshot) (*metadata.Image, error) {
	image, err := metadata.Restore(snapshot.GetMetadata().GetIndex(), snapshot.GetData())
	if err != nil {
		return nil, fmt.Errorf("snapshot: %w", err)
	}
	return image, nil
}

// Snapshot implements [raft.Storage]. It takes a new one, since a member ignores any that is older than its admission.
func (l *ledger) Snapshot() (*raftpb.Snapshot, error) {
	term, err := l.Term(l.released.Index)
	return snapshotOf(l.released, term), err
}

// install durably replaces the log with the leader's snapshot. No write may be under way.
func (l *ledger) install(snapshot *raftpb.Snapshot) error {
	image, err := imageOf(snapshot)
	if err != nil {
		return err
	}
	if err := l.write(l.staged); err != nil {
		return err
	}
	l.written(l.staged)
	if err := l.file.SaveSnapshot(snapshot); err != nil {
		return err
	}
	l.reread()
	l.released, l.pending, l.backlog = image, nil, backlog{snapshotBytes: len(snapshot.GetData())}
	return nil
}
