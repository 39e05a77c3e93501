package storage

import (
	"errors"
	"iter"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/wire"
)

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
