package storage

import (
	"errors"
	"iter"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// view is a segment as it was at one moment. It reads the file without the log's mutex, and finds each byte
// wherever it is by then: in the tail or in the file. It must be released.
type view struct {
	summary
	log     *Log
	segment *segment
	index   index
	end     int64    // The offset at which the segment ends.
	first   bool     // In its log.
	written int64    // How much of it the file had.
	handle  vfs.File // Pinned, once it is needed.
}

// view is called with the mutex held.
func (l *Log) view(i int) view {
	seg := l.segments[i]
	return view{summary: seg.summary, log: l, segment: seg, index: seg.index, end: l.endOf(i), first: i == 0, written: seg.written}
}

// views yields the segments that overlap the offsets from up to limit, each as it is when its turn comes.
func (l *Log) views(from, limit int64) iter.Seq2[*view, error] {
	return func(yield func(*view, error) bool) {
		for going := true; going; {
			l.mu.Lock()
			err := l.usable()
			if from = max(from, l.start); err != nil || from >= min(limit, l.end) {
				l.mu.Unlock()
				_ = err == nil || yield(nil, err)
				return
			}
			v := l.view(l.segmentFor(from))
			err = v.pin()
			l.mu.Unlock()
			if err != nil {
				yield(nil, v.failed(0, err))
				return
			}
			going, from = yield(&v, nil), v.end
			v.Release()
		}
	}
}

// pin keeps the file readable even if retention or compaction removes it.
func (v *view) pin() (err error) {
	if v.handle == nil && v.written > 0 {
		v.handle, err = v.segment.file.pin(0)
	}
	return err
}

// Release lets go of the file.
func (v *view) Release() {
	if v.handle != nil {
		v.segment.file.unpin()
		v.handle = nil
	}
}

// ReadAt reads bytes that the segment had when the view was taken.
func (v *view) ReadAt(p []byte, pos int64) (int, error) {
	inFile := p
	if v.handle == nil || pos+int64(len(p)) > v.written {
		var err error
		if inFile, err = v.copyTail(p, pos); err != nil {
			return 0, err
		}
	}
	if len(inFile) > 0 {
		if n, err := v.handle.ReadAt(inFile, pos); n < len(inFile) {
			return n, err
		}
	}
	return len(p), nil
}

// copyTail fills the part of p that is in the tail, and returns the part that the file has to fill.
func (v *view) copyTail(p []byte, pos int64) (inFile []byte, err error) {
	l := v.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.usable(); err != nil {
		return nil, err
	}
	if pos+int64(len(p)) > v.segment.size {
		return nil, errRetired // The log was truncated.
	}
	if len(l.tail) > 0 && v.segment == l.active() {
		tailPos := l.tailPos()
		if before := max(0, tailPos-pos); before < int64(len(p)) {
			copy(p[before:], l.tail[pos+before-tailPos:])
			p = p[:before]
		}
	}
	if v.written = v.segment.written; len(p) > 0 {
		err = v.pin()
	}
	return p, err
}

// failed turns a failure to read into the error for the caller. Unless it can pass, it takes the log offline.
func (v *view) failed(pos int64, err error) error {
	if errors.Is(err, errRetired) || lacksDescriptors(err) {
		return err
	}
	l := v.log
	l.mu.Lock()
	if v.segment.size < v.size { // The log was truncated.
		l.mu.Unlock()
		return errRetired
	}
	return l.takeOfflineAndUnlock(l.store.damage(v.segment.file.name(), pos, err))
}

// floor returns the last index entry that is wanted, or the start of the segment.
func (v *view) floor(wanted func(indexEntry) bool) indexEntry {
	entry, _ := v.search(wanted)
	return entry
}

// search is floor, and also counts the entries up to that one.
func (v *view) search(wanted func(indexEntry) bool) (entry indexEntry, count int) {
	page := scanBuffers.Get().(*[readWindow]byte) //nolint:forcetypeassert // The pool holds nothing else.
	defer scanBuffers.Put(page)
	entry, count, broken := v.index.floor(indexEntry{offset: v.base, maxTimestampBefore: -1}, page[:],
		func(e indexEntry) bool { return e.pos < v.size && wanted(e) })
	if broken && !v.index.broken {
		v.log.mu.Lock()
		v.segment.index.broken = true
		v.log.mu.Unlock()
		notify.Send(v.log.store.reindexWanted)
	}
	return entry, count
}

func (v *view) floorOffset(offset int64) indexEntry {
	return v.floor(func(e indexEntry) bool { return e.offset <= offset })
}

// walk passes batch headers from pos on to stop, and returns the position of the one that it stopped at, or the size.
func (v *view) walk(pos int64, stop func(header record.Batch, pos int64) bool) (int64, error) {
	scan := newScanner(v, pos, v.size, seekWindow)
	defer scan.close()
	for scan.more() {
		header, err := scan.header()
		if err != nil {
			return 0, v.failed(scan.pos, err)
		}
		if stop(header, scan.pos) {
			break
		}
		scan.skip(header)
	}
	return scan.pos, nil
}

// seek returns the position of the first batch that reaches offset, or the size if none does.
func (v *view) seek(offset int64) (int64, error) {
	entry := v.floorOffset(offset)
	var misplaced error
	next := entry.offset
	pos, err := v.walk(entry.pos, func(b record.Batch, pos int64) bool {
		misplaced, next = v.checkPlace(b, pos, next, v.end), b.LastOffset()+1
		return misplaced != nil || next > offset
	})
	if misplaced != nil {
		return 0, v.failed(pos, misplaced)
	}
	return pos, err
}

// summarize adds to seg the batches from its size up to the given one, and returns where they end.
func (v *view) summarize(seg *segment, size int64) (end int64, err error) {
	v.log.mu.Lock()
	intervalBytes := v.log.config.IndexIntervalBytes
	v.log.mu.Unlock()
	_, err = v.walk(seg.size, func(b record.Batch, pos int64) bool {
		if pos < size {
			seg.add(b, intervalBytes)
			end = b.LastOffset() + 1
		}
		return pos >= size
	})
	return end, err
}

// batches yields the batches from pos on, whole and checked.
func (v *view) batches(pos, window int64) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		scan := newScanner(v, pos, v.size, window)
		defer scan.close()
		for next := v.base; scan.more(); {
			b, err := scan.batch()
			if err == nil {
				err = v.checkPlace(b, scan.pos, next, v.end)
			}
			if err != nil {
				yield(nil, v.failed(scan.pos, err))
				return
			}
			next = b.LastOffset() + 1
			scan.skip(b)
			if !yield(b, nil) {
				return
			}
		}
	}
}

var (
	errMisplaced  = errors.New("the batch's offset does not fit its place")
	errWrongEpoch = errors.New("the batch's leader epoch does not fit its place")
)

// checkPlace checks that the batch at pos lies between two offsets, because its CRC does not cover its own.
func (v *view) checkPlace(b record.Batch, pos, from, limit int64) error {
	if b.BaseOffset() < from && (pos > 0 || !v.first || !straddles(b, from)) || b.LastOffset() >= limit {
		return errMisplaced
	}
	return nil
}
