package storage

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"slices"
	"sort"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// Without its marker, a transaction would hold back the last stable offset for ever, or share the fate of its producer's
// next. The indexes of aborts and the open transactions say what became of every batch that the log had taken in, so a
// repair can find where a marker is missing and write it again.

// A batch's fate is the offset of the marker that aborted it, or one of these.
const (
	fateCommitted = -1
	fateOpen      = noOffset
)

// unended is a transaction whose marker a search has not met, as its last batch describes it.
type unended struct {
	epoch                int16
	end, timestamp, fate int64
}

// lostMarker belongs after the last batch of a transaction, and before an offset.
type lostMarker struct {
	unended
	producerID, before int64
}

// gap is a run of offsets that no batch has.
type gap struct {
	from, to    int64
	leaderEpoch int32 // Of the batch before.
}

// markerSearch compares the sound batches of an offline log with what it knew of them.
type markerSearch struct {
	log     *Log
	aborts  AbortSet
	unended map[int64]unended // By producer id.
	passed  gap               // It begins after the last batch.
	gaps    []gap
	lost    []lostMarker
}

// restoreMarkers follows the removal of damaged batches. It does nothing if an index of aborts is damaged too.
func (l *Log) restoreMarkers(bases []int64) (err error) {
	var aborts []Abort
	for _, seg := range l.segments {
		if aborts, err = seg.aborts.search(aborts, 0, noOffset); errors.Is(err, errBrokenAborts) {
			return nil
		} else if err != nil {
			return err
		}
	}
	s := markerSearch{log: l, aborts: NewAbortSet(aborts), unended: map[int64]unended{}}
	for i := range bases {
		if err := l.pieces(bases, i, s.visit); err != nil {
			return err
		}
	}
	markers := s.finish()
	for i, base := range slices.Backward(bases) {
		n := sort.Search(len(markers), func(n int) bool { return markers[n].BaseOffset() >= base })
		if err := l.insertBatches(bases, i, markers[n:]); err != nil {
			return err
		}
		markers = markers[:n]
	}
	return nil
}

func (s *markerSearch) visit(p Piece) error {
	b := p.Batch
	if b == nil || b.LastOffset() < s.log.start || b.LastOffset() >= s.log.end {
		return nil
	}
	s.reach(b.BaseOffset())
	s.passed = gap{from: b.LastOffset() + 1, leaderEpoch: b.LeaderEpoch()}
	id, offset := b.ProducerID(), b.BaseOffset()
	switch m, isMarker := b.Marker(); {
	case isMarker && m.Commit:
		s.expect(id, fateCommitted, offset)
	case isMarker:
		s.expect(id, offset, offset)
	case inTransaction(b) && b.Count() > 0:
		fate := s.fateOf(id, offset)
		s.expect(id, fate, offset)
		s.unended[id] = unended{b.ProducerEpoch(), s.passed.from, b.MaxTimestamp(), fate}
	}
	return nil
}

func (s *markerSearch) reach(offset int64) {
	if s.passed.to = offset; s.passed.from < offset {
		s.gaps = append(s.gaps, s.passed)
	}
}

func (s *markerSearch) fateOf(producerID, offset int64) int64 {
	if a, found := s.aborts.find(producerID, offset); found {
		return a.MarkerOffset
	}
	if open := s.log.transactions.open[producerID]; open != nil && open.first <= offset {
		return fateOpen
	}
	return fateCommitted
}

// expect notes a lost marker, unless the producer's last batch has the fate of what comes next. Two transactions that
// were both committed can do with one marker.
func (s *markerSearch) expect(producerID, fate, offset int64) {
	if txn, ok := s.unended[producerID]; ok && txn.fate != fate {
		s.lost = append(s.lost, lostMarker{txn, producerID, offset})
	}
	delete(s.unended, producerID)
}

// finish returns the lost markers in order. An abort goes where it was, and a commit in the first place that is free.
func (s *markerSearch) finish() []record.Batch {
	s.reach(s.log.end)
	for id := range s.unended {
		s.expect(id, fateOpen, s.log.end)
	}
	placed := map[int64]record.Batch{}
	for _, m := range s.lost {
		if m.fate != fateCommitted {
			s.place(placed, m, m.fate)
		}
	}
	for _, m := range s.lost { // Those with the least room to spare come first.
		if m.fate == fateCommitted {
			s.place(placed, m, m.end)
		}
	}
	return slices.SortedFunc(maps.Values(placed), func(a, b record.Batch) int { return cmp.Compare(a.BaseOffset(), b.BaseOffset()) })
}

// place gives a marker the first free offset from the given one on.
func (s *markerSearch) place(placed map[int64]record.Batch, m lostMarker, from int64) {
	for _, g := range s.gaps[sort.Search(len(s.gaps), func(i int) bool { return s.gaps[i].to > from }):] {
		for offset := max(from, g.from); offset < min(g.to, m.before); offset++ {
			if placed[offset] == nil {
				marker := record.Marker{ProducerID: m.producerID, ProducerEpoch: m.epoch, CoordinatorEpoch: -1, Commit: m.fate == fateCommitted}
				placed[offset] = marker.Batch(m.timestamp)
				placed[offset].SetBaseOffset(offset)
				placed[offset].SetLeaderEpoch(g.leaderEpoch)
				return
			}
		}
	}
}

// insertBatches puts batches, in order, into the gaps of the segment file with index i.
func (l *Log) insertBatches(bases []int64, i int, batches []record.Batch) error {
	if len(batches) == 0 {
		return nil
	}
	path := l.segmentPath(bases[i])
	return l.store.withFile(path, 0, func(file vfs.File) error {
		var parts []io.Reader
		var copied, end int64
		insertBefore := func(offset int64) {
			for ; len(batches) > 0 && batches[0].BaseOffset() < offset; batches, copied = batches[1:], end {
				parts = append(parts, io.NewSectionReader(file, copied, end-copied), bytes.NewReader(batches[0]))
			}
		}
		err := l.pieces(bases, i, func(p Piece) error {
			if p.Batch != nil {
				insertBefore(p.Batch.BaseOffset())
			}
			end = p.Position + p.Size
			return nil
		})
		if insertBefore(noOffset); err != nil {
			return err
		}
		return l.store.replaceFileWith(path, io.MultiReader(append(parts, io.NewSectionReader(file, copied, end-copied))...))
	})
}
