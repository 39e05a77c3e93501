package storage

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// Truncate durably removes the batch that holds offset, and all after it. A crash meanwhile leaves the log ending
// anywhere from there to its old end. The caller must not append until Truncate has returned, and if it fails for lack
// of space the store stops, because the files then hold more than the log does.
func (l *Log) Truncate(offset int64) error {
	s := l.store
	s.checkpointTurn <- struct{}{}
	defer func() { <-s.checkpointTurn }()

	if bounds := l.Offsets(); offset >= bounds.End {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.epochs.truncate(offset)
		return l.usable()
	} else if offset < bounds.Start {
		return outOfRange(offset, bounds.Start, bounds.End)
	}
	last, err := l.cutState(offset)
	if err != nil {
		return err
	}
	// The checkpoint voids the journal's entries for what was cut, and removes the segments that went whole.
	if err = s.checkpointInTurn(manifest{truncating: true}); err == nil {
		err = l.cutFile(last)
	}
	if errors.Is(err, ErrDeleted) {
		return err
	}
	return s.fail(err)
}

// cutState truncates the log in memory. It returns the segment whose file is now too long, if one is.
func (l *Log) cutState(offset int64) (*segment, error) {
	// With both turns held, no round and no sync can report progress that the cut has undone.
	l.store.journal.takeTurn()
	defer l.store.journal.endTurn()
	l.takeTurn()
	defer l.endTurn()
	if err := l.syncFiles(); err != nil {
		return nil, err
	}
	for v, err := range l.views(offset, offset+1) {
		if err != nil {
			return nil, err
		}
		at, entries, err := v.findCut(offset)
		if err != nil {
			return nil, err
		}
		return l.cutAt(v.segment, at, entries)
	}
	return nil, errRetired
}

// findCut returns where the batch that holds offset starts, and the index entries before it.
func (v *view) findCut(offset int64) (at indexEntry, kept index, err error) {
	v.log.mu.Lock()
	intervalBytes := v.log.config.IndexIntervalBytes
	v.log.mu.Unlock()
	rest := segment{summary: summary{maxTimestamp: -1}, index: index{file: v.index.file, salt: v.index.salt}}
	at.offset = offset
	at.pos, err = v.walk(0, func(b record.Batch, _ int64) bool {
		if b.LastOffset() >= offset {
			at.offset = min(offset, b.BaseOffset())
			return true
		}
		rest.add(b, intervalBytes)
		return false
	})
	at.maxTimestampBefore = rest.maxTimestamp
	return at, rest.index, err
}

func (l *Log) cutAt(seg *segment, at indexEntry, kept index) (*segment, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(l.segments, seg)
	if i < 0 {
		return nil, errRetired
	}
	if at.offset < l.start {
		return nil, outOfRange(at.offset, l.start, l.end)
	}
	if at.offset > seg.base {
		seg.size, seg.written, seg.synced = at.pos, at.pos, at.pos
		seg.maxTimestamp, seg.index = at.maxTimestampBefore, kept
		i++
	} else {
		seg = nil
	}
	l.garbage = append(l.garbage, l.segments[i:]...)
	l.segments = slices.Clone(l.segments[:i])
	l.truncating = true
	l.end, l.durable, l.synced, l.recorded, l.flushThrough = at.offset, at.offset, at.offset, at.offset, 0
	l.cleanedBelow = min(l.cleanedBelow, l.end)
	l.epochs.truncate(l.end)
	l.producers.truncate(l.end)
	l.hints, l.tail = hints{}, l.tail[:0] // The file has all of the tail.
	l.touch()
	return seg, nil
}

// cutFile makes the files match the log, which then goes on in a new one: the kernel may still be sending pages of the
// old, and they must not change under it.
func (l *Log) cutFile(last *segment) error {
	s := l.store
	if last != nil {
		l.mu.Lock()
		indexBytes := int64(last.index.count) * indexEntrySize
		l.mu.Unlock()
		// The index first. After a crash the segment may be appended to again, and its old entries would then be false.
		err := s.cut(last.index.file, indexBytes)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			err = s.cut(last.file, last.size)
		}
		if err != nil {
			return s.writeFailed(err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.truncating = false
	if err := l.usable(); err != nil {
		return err
	}
	return l.roll()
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
