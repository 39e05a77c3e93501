package controller

import (
	"fmt"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// A snapshot is due when the log holds this many entries, or this many bytes and more than the last snapshot.
// So a restart replays little more than the image itself, however long the cluster has lived.
// metadata.log.max.record.bytes.between.snapshots can only bring that forward.
const (
	snapshotAfterEntries = 1000
	snapshotAfterBytes   = 256 << 10
)

// backlog measures the log that a restart would replay on top of the snapshot.
type backlog struct {
	entries, bytes int
	snapshotBytes  int
}

func (b *backlog) add(entry *raftpb.Entry) {
	b.entries++
	b.bytes += len(entry.GetData())
}

func (b *backlog) snapshotDue(maxBytes int64) bool {
	return b.entries >= snapshotAfterEntries ||
		int64(b.bytes) >= min(maxBytes, int64(max(snapshotAfterBytes, b.snapshotBytes)))
}

func (q *quorum) restoreSnapshot() error {
	snapshot, err := q.log.Snapshot()
	if err != nil {
		return err
	}
	if q.head, err = metadata.Restore(snapshot.GetMetadata().GetIndex(), snapshot.GetData()); err != nil {
		return fmt.Errorf("snapshot: %w", err)
	}
	q.members = snapshot.GetMetadata().GetConfState()
	q.backlog = backlog{snapshotBytes: len(snapshot.GetData())}
	return nil
}

// snapshotIfDue replaces the log with a snapshot of the head, provided that all of it is committed.
func (q *quorum) snapshotIfDue() error {
	if !q.backlog.snapshotDue(q.maxBacklogBytes) || q.head.Index != q.committed {
		return nil
	}
	term, err := q.log.Term(q.committed)
	if err != nil {
		return err
	}
	data := q.head.Snapshot()
	err = q.log.SaveSnapshot(&raftpb.Snapshot{
		Data:     data,
		Metadata: &raftpb.SnapshotMetadata{Index: new(q.committed), Term: new(term), ConfState: q.members},
	})
	// Whatever happened, start counting again: on a full disk, trying after every entry would only slow things down.
	q.backlog = backlog{snapshotBytes: len(data)}
	if vfs.IsFull(err) {
		q.logger.Warn("the disk is too full for a snapshot of the metadata; keeping its log", "dir", q.dir)
		return nil
	}
	return err
}
