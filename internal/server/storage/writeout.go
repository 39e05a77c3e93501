package storage

import (
	"context"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// A round waits behind all that the disk has been handed before it. So a checkpoint does not hand it whole files, by
// syncing them, until it has written them out a little at a time.

// writeOut takes most of the work out of the log's next sync. Whatever stops it, that sync meets too.
func (l *Log) writeOut() {
	if l.store.journal.roundCount.Load() == 0 { // A start has no writers to hold up.
		return
	}
	l.mu.Lock()
	plan, _ := l.planSync()
	l.mu.Unlock()
	for _, planned := range plan.segments {
		l.writeOutSegment(planned.segment)
	}
}

// writeOutSegment follows the appends that come meanwhile, but for no more than it had to begin with. It leaves the
// sync its share of writeOutBytes.
func (l *Log) writeOutSegment(seg *segment) {
	s := l.store
	l.mu.Lock()
	pos, limit := int64(0), 2*seg.written-seg.synced
	l.mu.Unlock()
	for !s.stopping() && !s.checkpointIsLate() {
		l.mu.Lock()
		pos = max(pos, seg.synced)
		size := min(limit-pos, seg.written-pos, s.limits.writeOutBytes/2)
		l.mu.Unlock()
		if size <= s.limits.writeOutBytes/parallelSyncs || l.writeOutPiece(seg, pos, size) != nil {
			return
		}
		pos += size
	}
}

func (l *Log) writeOutPiece(seg *segment, pos, size int64) error {
	s := l.store
	_ = s.writingOut.Acquire(context.Background(), size) // Only a context makes it fail.
	defer s.writingOut.Release(size)
	l.takeTurn()
	defer l.endTurn()
	return seg.file.use(0, func(handle vfs.File) error { return s.fail(handle.WriteOut(pos, size)) })
}
