package storage

import (
	"cmp"
	"errors"
	"slices"
	"sort"

	"github.com/klamm-io/klamm/internal/record"
)

// Abort is a transaction that was aborted. Its records are its producer's transactional ones between the two offsets.
type Abort struct {
	ProducerID, FirstOffset, MarkerOffset int64
}

// AbortSet tells the batches of some aborted transactions from the others. The zero value has none.
type AbortSet struct{ byProducer map[int64][]Abort }

// NewAbortSet takes aborts in the order of their markers, as [Log.Read] lists them.
func NewAbortSet(aborts []Abort) (s AbortSet) {
	if len(aborts) > 0 {
		s.byProducer = map[int64][]Abort{}
	}
	for _, a := range aborts {
		s.byProducer[a.ProducerID] = append(s.byProducer[a.ProducerID], a)
	}
	return s
}

// Has reports whether a batch has records of one of the transactions. It needs only the header.
func (s AbortSet) Has(b record.Batch) bool {
	if !inTransaction(b) {
		return false
	}
	_, found := s.find(b.ProducerID(), b.BaseOffset())
	return found
}

// find returns the producer's transaction that has a batch at the offset.
func (s AbortSet) find(producerID, offset int64) (_ Abort, found bool) {
	aborts := s.byProducer[producerID]
	i := sort.Search(len(aborts), func(i int) bool { return aborts[i].MarkerOffset > offset })
	if i == len(aborts) || aborts[i].FirstOffset > offset {
		return Abort{}, false
	}
	return aborts[i], true
}

// aborts returns the aborted transactions that overlap the offsets from up to limit.
func (l *Log) aborts(from, limit int64) ([]Abort, error) {
	for {
		l.mu.Lock()
		layout := l.layout
		l.mu.Unlock()
		if aborts, err := l.abortsAsOf(layout, from, limit); !errors.Is(err, errRetired) {
			return aborts, err
		}
	}
}

// abortsEnding returns the aborts whose markers are at the offsets from up to limit.
func (l *Log) abortsEnding(from, limit int64) ([]Abort, error) {
	aborts, err := l.aborts(from, limit)
	return slices.DeleteFunc(aborts, func(a Abort) bool { return a.MarkerOffset >= limit }), err
}

// abortsOf is a segment's index of aborts, as it was at one moment.
type abortsOf struct {
	segment *segment
	abortIndex
}

// abortsAsOf is aborts for the segments of the given layout. With errRetired, the caller must begin again.
func (l *Log) abortsAsOf(layout uint64, from, limit int64) (found []Abort, err error) {
	indexes, err := l.abortIndexes(layout, from, limit)
	for i := 0; i < len(indexes) && err == nil; i++ {
		x := &indexes[i]
		known := len(x.pages)
		found, err = x.search(found, from, limit)
		if errors.Is(err, errBrokenAborts) {
			err = cmp.Or(l.rebuildAborts(layout, x), errRetired)
		} else if len(x.pages) > known {
			l.keepPages(layout, x)
		}
	}
	return found, err
}

// abortIndexes returns the indexes that may have aborts which overlap the offsets from up to limit.
func (l *Log) abortIndexes(layout uint64, from, limit int64) (indexes []abortsOf, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.unchangedSince(layout); err != nil {
		return nil, err
	}
	for _, seg := range l.segments[max(0, l.segmentFor(from)):] {
		if seg.firstOpen >= limit {
			break
		}
		if seg.aborts.end > from {
			indexes = append(indexes, abortsOf{seg, seg.aborts})
		}
	}
	return indexes, nil
}

// unchangedSince returns errRetired if the log's layout is no longer the given one. The mutex is held.
func (l *Log) unchangedSince(layout uint64) error {
	err := l.usable()
	if err == nil && l.layout != layout {
		return errRetired
	}
	return err
}

func (l *Log) keepPages(layout uint64, searched *abortsOf) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if x := &searched.segment.aborts; l.layout == layout && len(searched.pages) > len(x.pages) {
		x.pages = searched.pages
	}
}

// rebuildAborts replaces an index that cannot be read with one in memory, which the next checkpoint stores.
func (l *Log) rebuildAborts(layout uint64, broken *abortsOf) error {
	s, seg := l.store, broken.segment
	s.abortsTurn <- struct{}{} // Or each reader that meets the damage would read the whole segment.
	defer func() { <-s.abortsTurn }()
	var replayed transactions
	rebuilt := abortIndex{file: broken.file, salt: newSalt()}
	add := func(a Abort) {
		if a.MarkerOffset >= seg.base {
			rebuilt.add(a)
		}
	}
	for from := seg.firstOpen; ; {
		end, done, err := l.adoptAborts(layout, seg, rebuilt, from)
		if done {
			s.logger.Info("rebuilt an index", "file", rebuilt.file.name())
			s.requestCheckpoint()
		}
		if done || err != nil {
			return err
		}
		if err := replayed.replay(l, from, end, add); err != nil {
			return err
		}
		from = end
	}
}

// adoptAborts gives a segment the index that was rebuilt from the log below an offset, if that is far enough for the
// entries in memory to complete it. It returns where the segment ends.
func (l *Log) adoptAborts(layout uint64, seg *segment, rebuilt abortIndex, below int64) (end int64, done bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.unchangedSince(layout); err != nil {
		return 0, false, err
	}
	end, recent := l.endOf(slices.Index(l.segments, seg)), seg.aborts.recent
	if below < seg.aborts.end && (len(recent) == 0 || below < recent[0].MarkerOffset) {
		return end, false, nil
	}
	for _, a := range recent {
		if a.MarkerOffset >= below {
			rebuilt.add(a)
		}
	}
	seg.aborts = rebuilt
	l.layout++
	l.touch()
	return end, true, nil
}

// storeAborts makes a copy of a segment's index durable, name and all.
func (l *Log) storeAborts(x abortsOf) error {
	err := x.store(l.store)
	if err == nil && x.stored == 0 {
		err = l.store.syncDir(l.path(""))
	}
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		x.segment.aborts.markStored(&x.abortIndex)
	}
	return err
}
