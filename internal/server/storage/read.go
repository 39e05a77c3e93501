package storage

import (
	"cmp"
	"errors"
	"io"
	"iter"
	"slices"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/wire"
)

// hints remembers where the last few reads and rounds ended, because that is where the next reads start and stop.
type hints struct {
	places [8]hint
	next   uint8
}

// hint is the position of the first batch in a segment that reaches an offset. It does not begin before that.
type hint struct {
	segment     *segment
	offset, pos int64
}

func (h *hints) add(seg *segment, offset, pos int64) {
	const count = uint8(len(h.places))
	if place := (hint{seg, offset, pos}); place != h.places[(h.next-1)%count] {
		h.places[h.next%count] = place
		h.next++
	}
}

// position returns where offset is in the view, or -1 if that takes a search. It is called with the mutex held.
func (h *hints) position(v *view, offset int64) int64 {
	switch {
	case offset <= v.base:
		return 0
	case offset >= v.end:
		return v.size
	}
	for i := range h.places {
		if place := &h.places[i]; place.offset == offset && place.segment == v.segment {
			return place.pos
		}
	}
	return -1
}

// span is a run of whole batches in one segment.
type span struct {
	view
	from, to  int64
	next      int64  // The offset at which a read that follows this one starts.
	inherited int64  // The segment's.
	layout    uint64 // The log's.
}

// Query asks for whole batches of one segment, from the one that holds Offset up to the offset Limit.
type Query struct {
	Offset, Limit int64
	// The batches fit in MaxBytes, but with AtLeastOne the first counts even if it is larger.
	MaxBytes   int
	AtLeastOne bool
	// While takes the place of those two. It is shown each header in turn, and ends the batches by refusing one.
	// If retention or compaction gets in the way, it is shown them again from the first.
	While func(header record.Batch) bool
	// ListAborts needs a Limit that is not past the last stable offset.
	ListAborts bool
}

// Selection is the answer to a [Query].
type Selection struct {
	// Records is nil if there are none. Otherwise the caller must release it.
	Records wire.Records
	// Aborted lists the aborted transactions that overlap the records, in the order of their markers.
	Aborted []Abort
	// More says that something other than the limit ended the records.
	More bool
}

// Read locates batches. It reads their records only to check those from before the start.
func (l *Log) Read(q Query) (Selection, error) {
	for {
		s, more, err := l.find(&q)
		if s == nil {
			return Selection{More: more}, err
		}
		found := Selection{Records: s, More: more}
		if q.ListAborts {
			found.Aborted, err = l.abortsAsOf(s.layout, q.Offset, s.next)
		}
		if err == nil {
			return found, nil
		}
		// The records may be of a segment that has since been dropped or rewritten, and their aborts forgotten.
		if s.Release(); !errors.Is(err, errRetired) {
			return Selection{}, err
		}
	}
}

func (l *Log) find(q *Query) (_ *span, more bool, err error) {
	for offset := q.Offset; ; {
		s, err := l.locate(offset, q.Limit)
		if s == nil {
			return nil, false, err
		}
		if s.from == s.size { // Compaction has emptied the rest of this segment.
			s.Release()
			offset = s.end
			continue
		}
		if q.While != nil {
			err = s.endAt(s.from, func(b record.Batch, _ int64) bool { return !q.While(b) })
		} else if s.to-s.from > int64(q.MaxBytes) {
			err = s.shorten(int64(q.MaxBytes), q.AtLeastOne)
		}
		if err == nil && s.from < min(s.to, s.inherited) {
			err = s.vet()
		}
		if err != nil || s.from >= s.to {
			s.Release()
			return nil, err == nil && s.next < q.Limit, err
		}
		return s, s.next < q.Limit, nil
	}
}

// locate returns the span from offset to limit, or to the end of offset's segment. It is nil if that is empty.
func (l *Log) locate(offset, limit int64) (*span, error) {
	l.mu.Lock()
	err := l.readable(offset)
	if err != nil || offset >= min(limit, l.end) {
		l.mu.Unlock()
		return nil, err
	}
	s := &span{view: l.view(l.segmentFor(offset)), layout: l.layout}
	s.from, s.to, s.next = l.hints.position(&s.view, offset), l.hints.position(&s.view, limit), min(limit, s.end)
	if s.inherited = s.segment.inherited; s.from < s.written {
		err = s.pin()
	}
	l.mu.Unlock()

	if err != nil {
		return nil, s.failed(0, err)
	}
	if s.from < 0 {
		s.from, err = s.seek(offset)
	}
	if s.to < 0 && err == nil {
		s.to, err = s.seek(limit)
	}
	if err != nil {
		s.Release()
		return nil, err
	}
	return s, nil
}

// shorten ends the span at the last batch that fits.
func (s *span) shorten(maxBytes int64, atLeastOne bool) error {
	bound, start := s.from+maxBytes, s.from
	if maxBytes > seekWindow {
		start = max(start, s.floor(func(e indexEntry) bool { return e.pos <= bound }).pos)
	}
	return s.endAt(start, func(b record.Batch, pos int64) bool {
		return pos+int64(b.Size()) > bound && (pos > s.from || !atLeastOne)
	})
}

// endAt ends the span before the first of its batches, from the position start on, that is too much.
func (s *span) endAt(start int64, tooMuch func(header record.Batch, pos int64) bool) (err error) {
	last, full := s.to, false
	s.to, err = s.walk(start, func(b record.Batch, pos int64) bool {
		if full = pos < last && tooMuch(b, pos); full {
			s.next = b.BaseOffset()
		}
		return full || pos >= last
	})
	if err == nil && full && s.to > s.from {
		s.log.mu.Lock()
		defer s.log.mu.Unlock()
		s.log.hints.add(s.segment, s.next, s.to)
	}
	return err
}

// Len implements [wire.Records].
func (s *span) Len() int { return int(s.to - s.from) }

// File implements [wire.Records].
func (s *span) File() (io.ReaderAt, int64) {
	if s.handle == nil || s.to > s.written {
		return nil, 0
	}
	return s.handle, s.from
}

// AppendTo implements [wire.Records]. What passes through memory from the disk is checked on the way.
func (s *span) AppendTo(dst []byte) ([]byte, error) {
	dst = slices.Grow(dst, s.Len())
	data := dst[len(dst):][:s.Len()]
	if _, err := s.ReadAt(data, s.from); err != nil {
		return dst, s.failed(s.from, err)
	}
	for rest, next := data, s.base; len(rest) > 0 && s.handle != nil; {
		b, after, err := record.Split(rest)
		if err == nil {
			err = cmp.Or(b.CheckCRC(), s.checkPlace(b, s.to-int64(len(rest)), next, s.next))
		}
		if err != nil {
			return dst, s.failed(s.to-int64(len(rest)), err)
		}
		rest, next = after, b.LastOffset()+1
	}
	return dst[:len(dst)+len(data)], nil
}

// Batches yields the batches that hold the offsets from up to limit, with their CRCs checked.
// Each is valid until the next step. An error is the last thing yielded.
func (l *Log) Batches(from, limit int64) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		next := max(from, l.Offsets().Start)
		for v, err := range l.views(from, limit) {
			if err != nil {
				yield(nil, err)
				return
			}
			for b, err := range v.batches(v.floorOffset(next).pos, readWindow) {
				if err == nil && b.LastOffset() < next {
					continue
				}
				if err == nil && b.LastOffset() >= limit || !yield(b, err) || err != nil {
					return
				}
				next = b.LastOffset() + 1
			}
		}
	}
}
