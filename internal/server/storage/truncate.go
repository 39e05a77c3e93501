package storage

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// Cut is an offset in a log. A list of cuts names each log at most once.
type Cut struct {
	Log    *Log
	Offset int64
}

// pause says why a log takes no appends, and is left alone by retention and compaction.
type pause int8

const (
	notPaused  pause = iota
	findingCut       // A truncation is reading it.
	cutPending       // It has been truncated in memory, and the next checkpoint cuts its files.
	emptied          // Its folder has been moved aside, and it gets a new one after the next checkpoint.
	succeeding       // The disk still has a deleted log with its ID.
)

// Truncate durably removes from each log the batch that reaches the offset, and all after it. The log then ends with
// its last batch or, if none is left, starts and ends at the lower of the offset and its start.
//
// It costs one checkpoint, or none if nothing is cut, and returns an error or nil for each cut. It waits for calls of
// OnSynced, so the caller must hold no lock that they take. Meanwhile the logs refuse appends. On a full disk they go
// on doing so until a checkpoint fits. A crash before that leaves a log ending anywhere from the cut to its old end.
func (s *Store) Truncate(cuts []Cut) []error {
	if errs, none := nothingToCut(cuts); none {
		return errs
	}
	return s.applyCuts(cuts, (*Log).truncate, nil)
}

// nothingToCut spares the usual truncation the wait for a checkpoint that is under way.
func nothingToCut(cuts []Cut) (errs []error, none bool) {
	errs, none = make([]error, len(cuts)), true
	for i, c := range cuts {
		l := c.Log
		l.mu.Lock()
		errs[i], none = l.usable(), none && c.Offset >= l.end && l.pause == notPaused
		l.mu.Unlock()
	}
	return errs, none
}

// applyCuts changes logs in memory, each in its turn, and takes one checkpoint if any change asks for it.
// Then it calls after, unless that is nil, for the logs that asked.
func (s *Store) applyCuts(cuts []Cut, change func(*Log, int64) (needsCheckpoint bool, err error), after func(*Log) error) []error {
	s.checkpointTurn <- struct{}{}
	defer func() { <-s.checkpointTurn }()
	errs, waiting := make([]error, len(cuts)), make([]bool, len(cuts))
	var group errgroup.Group
	group.SetLimit(parallelSyncs)
	for i, c := range cuts {
		group.Go(func() error {
			c.Log.takeTurn()
			defer c.Log.endTurn()
			waiting[i], errs[i] = change(c.Log, c.Offset)
			return nil
		})
	}
	if _ = group.Wait(); !slices.Contains(waiting, true) {
		return errs
	}
	// OnSynced is called in a log's turn, the journal's, which the checkpoint takes, or this one.
	s.gatheredTurn <- struct{}{}
	<-s.gatheredTurn
	err := s.checkpointInTurn(manifest{})
	if err != nil {
		s.requestCheckpoint()
	}
	for i, c := range cuts {
		if waiting[i] {
			if errs[i] = cmp.Or(c.Log.Err(), err); errs[i] == nil && after != nil {
				errs[i] = after(c.Log)
			}
		}
	}
	return errs
}

func (l *Log) truncate(offset int64) (needsCheckpoint bool, err error) {
	l.mu.Lock()
	err, start, end, before := l.usable(), l.start, l.end, l.pause
	if err != nil || offset >= end {
		l.mu.Unlock()
		return err == nil && (before == cutPending || before == emptied), err
	}
	if offset < 0 {
		l.mu.Unlock()
		return false, outOfRange(offset, 0, end)
	}
	l.pause = cmp.Or(before, findingCut)
	l.mu.Unlock()

	at, err := l.findCut(offset, start)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pause = before
	switch err = cmp.Or(err, l.usable()); {
	case err != nil:
	case at.segment == nil:
		err = l.empty(min(offset, start))
	default:
		l.cutAt(at)
	}
	return err == nil, err
}

// cutPoint is what stays of a log. Without a segment, that is nothing.
type cutPoint struct {
	segment      *segment
	rest         segment // What stays of it.
	end          int64
	aborts       int // How many of the segment's stay.
	transactions transactions
	producers    producers // Those that lose all that the log remembers of them, as they were before.
}

func (l *Log) findCut(offset, start int64) (at cutPoint, err error) {
	for limit := offset; limit > start && at.segment == nil; {
		for v, err := range l.views(limit-1, limit) {
			if err == nil {
				limit = v.base
				at, err = v.findCut(offset)
			}
			if err != nil {
				return at, err
			}
		}
	}
	if at.end <= start {
		return cutPoint{}, nil
	}
	if err := l.syncFiles(); err != nil {
		return at, err
	}
	if at.aborts, err = l.abortsBefore(at); err != nil {
		return at, err
	}
	if at.transactions, err = l.transactionsAt(at); err != nil {
		return at, err
	}
	at.producers, err = l.recallProducers(at)
	return at, err
}

// abortsBefore counts the aborts that stay in the segment that is cut.
func (l *Log) abortsBefore(at cutPoint) (int, error) {
	l.mu.Lock()
	end := l.endOf(slices.Index(l.segments, at.segment))
	l.mu.Unlock()
	lost, err := l.abortsEnding(at.end, end)
	l.mu.Lock()
	defer l.mu.Unlock()
	return at.segment.aborts.count() - len(lost), err
}

// findCut returns the segment's batches that end before offset.
func (v *view) findCut(offset int64) (at cutPoint, err error) {
	size, err := v.seek(offset)
	if err != nil || size == 0 {
		return at, err
	}
	entry, entries := v.search(func(e indexEntry) bool { return e.pos < size })
	at.segment = v.segment
	at.rest = segment{summary: summary{size: entry.pos, maxTimestamp: entry.maxTimestampBefore}, index: v.index.prefix(entries, entry.pos)}
	at.end, err = v.summarize(&at.rest, size)
	return at, err
}

// cutAt truncates the log in memory. All of it has been synced.
func (l *Log) cutAt(at cutPoint) {
	seg, kept := at.segment, slices.Index(l.segments, at.segment)+1
	seg.size, seg.written, seg.synced = at.rest.size, at.rest.size, at.rest.size
	seg.maxTimestamp, seg.index, seg.aborts = at.rest.maxTimestamp, at.rest.index, seg.aborts.prefix(at.aborts, at.end)
	l.garbage = append(l.garbage, l.segments[kept:]...)
	l.segments = slices.Clone(l.segments[:kept])
	l.producers.truncate(at.end)
	for id, p := range at.producers {
		l.producers.put(id, p)
	}
	l.transactions = at.transactions
	l.transactions.drop(l.producers) // Those have no batch left in the log.
	l.endAt(at.end, cutPending)
}

// endAt brings all but the segments, the producers and their transactions in line with a new end.
func (l *Log) endAt(end int64, why pause) {
	l.pause = why
	l.generation++
	l.layout++
	l.end, l.durable, l.synced, l.recorded, l.flushThrough, l.covered = end, end, end, end, 0, l.appended
	l.committed.Store(min(l.committed.Load(), end))
	l.strangersMarkerEnd = min(l.strangersMarkerEnd, end)
	l.settle()
	l.cleanedBelow, l.heldTombstone = min(l.cleanedBelow, end, l.transactions.firstOpen()), 0
	l.epochs, l.begun = l.epochs.before(end), noEpoch
	l.hints, l.tail = hints{}, l.tail[:0]
	l.touch()
}

// resume follows the checkpoint that has voided the journal's entries for what was cut. The log goes on in a new
// file: the kernel may still be sending pages of the old, and they must not change under it.
func (l *Log) resume() error {
	l.takeTurn()
	defer l.endTurn()
	if err := l.cutFiles(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pause = notPaused; l.usable() != nil {
		return nil
	}
	return l.roll()
}

func (l *Log) cutFiles() error {
	l.mu.Lock()
	if l.pause != cutPending {
		l.mu.Unlock()
		return nil
	}
	s, last := l.store, *l.active()
	l.mu.Unlock()
	// The index first. After a crash the segment may be appended to again, and its old entries would then be false.
	err := s.cut(last.index.file, int64(last.index.count)*indexEntrySize)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = s.cut(last.file, last.size)
	}
	return s.writeFailed(err)
}

// cut shortens a file durably.
func (s *Store) cut(f *file, size int64) error {
	return f.use(0, func(handle vfs.File) error {
		if err := handle.Truncate(size); err != nil {
			return err
		}
		return s.syncFile(handle)
	})
}

// DeleteBefore durably moves the start of each log up to the offset, which must not be past its end. Segments below it go in
// the background. It costs at most one checkpoint, and returns an error or nil for each cut.
// If the checkpoint does not fit on the disk, the start has moved, but a crash can still undo that.
func (s *Store) DeleteBefore(cuts []Cut) []error {
	return s.applyCuts(cuts, (*Log).deleteBefore, (*Log).noteStart)
}

func (l *Log) deleteBefore(offset int64) (needsCheckpoint bool, err error) {
	switch bounds := l.Offsets(); {
	case offset > bounds.End:
		return false, cmp.Or(l.Err(), outOfRange(offset, bounds.Start, bounds.End))
	case offset > bounds.Synced:
		if err := l.syncFiles(); err != nil {
			return false, err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.usable(); err != nil || offset <= l.savedStart {
		return false, err
	}
	l.moveStart(offset)
	return true, nil
}

// noteStart puts the start in the meta file, which needs no sync because it counts only if the checkpoint is lost.
func (l *Log) noteStart() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.usable(); err != nil || l.folderState == folderAbsent {
		return err
	}
	if len(l.segments) > 0 && l.endOf(0) <= l.start {
		notify.Send(l.store.retentionWanted)
	}
	return l.writeMeta()
}

func (l *Log) moveStart(offset int64) {
	if offset > l.start {
		l.start, l.epochs = offset, l.epochs.since(offset)
		l.touch()
	}
}
