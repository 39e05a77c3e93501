package storage

import (
	"math"

	"github.com/klamm-io/klamm/internal/record"
)

// TimeOffset is a record that a search by time has found.
type TimeOffset struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

// OffsetForTime finds the first record below the offset limit whose timestamp is at least the given one.
func (l *Log) OffsetForTime(timestamp, limit int64) (at TimeOffset, found bool, err error) {
	start := l.Offsets().Start
	for v, err := range l.views(l.endOfOlder(timestamp), limit) {
		if err != nil {
			return at, false, err
		}
		if v.maxTimestamp < timestamp {
			continue
		}
		entry := v.floor(func(e indexEntry) bool { return e.maxTimestampBefore < timestamp || e.offset <= start })
		for b, err := range v.batches(entry.pos, seekWindow) {
			if err != nil || b.BaseOffset() >= limit {
				return at, false, err
			}
			if b.MaxTimestamp() < timestamp || b.LastOffset() < start {
				continue
			}
			for r, err := range l.store.coder.Records(b) {
				if err != nil || r.Offset >= limit {
					return at, false, err
				}
				if r.Offset >= start && r.Timestamp >= timestamp {
					return TimeOffset{r.Offset, r.Timestamp, b.LeaderEpoch()}, true, nil
				}
			}
		}
	}
	return at, false, nil
}

// endOfOlder returns the offset at which the first segments end that have only earlier timestamps. It opens no file.
func (l *Log) endOfOlder(timestamp int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, seg := range l.segments {
		if seg.maxTimestamp >= timestamp {
			return seg.base
		}
	}
	return l.end
}

// MaxTimestamp finds the first record with the latest timestamp below the offset limit.
//
// The latest that the summaries and indexes know may belong to no record: compaction keeps it in the header of a batch
// that it has emptied, and a record can be deleted during the search. The search then begins again, and doubts that.
func (l *Log) MaxTimestamp(limit int64) (at TimeOffset, found bool, err error) {
	for doubted := int64(math.MaxInt64); ; {
		latest, err := l.latestTimestamp(limit, doubted)
		if err != nil || latest < 0 {
			return at, false, err
		}
		if at, found, err = l.OffsetForTime(latest, limit); found || err != nil || latest >= doubted {
			return at, found, err
		}
		doubted = latest
	}
}

// latestTimestamp opens only the segments that the start or the limit divides, and those that claim a timestamp from
// doubted on.
func (l *Log) latestTimestamp(limit, doubted int64) (latest int64, _ error) {
	var toRead [][2]int64
	l.mu.Lock()
	start, latest, err := l.start, int64(-1), l.usable()
	for i, seg := range l.segments {
		if end := l.endOf(i); seg.base >= start && end <= limit && seg.maxTimestamp < doubted {
			latest = max(latest, seg.maxTimestamp)
		} else {
			toRead = append(toRead, [2]int64{seg.base, min(end, limit)})
		}
	}
	l.mu.Unlock()
	for _, offsets := range toRead {
		for v, err := range l.views(offsets[0], offsets[1]) {
			if err == nil && v.maxTimestamp > latest {
				latest, err = v.latestTimestamp(start, limit, latest, doubted)
			}
			if err != nil {
				return 0, err
			}
		}
	}
	return latest, err
}

// latestTimestamp raises latest to the timestamps of the segment's records from start up to limit.
func (v *view) latestTimestamp(start, limit, latest, doubted int64) (int64, error) {
	// The index knows the latest timestamp before each entry. It counts unless a deleted record may have set it.
	first, last := v.floorOffset(start), v.floorOffset(limit)
	deleted := first.maxTimestampBefore
	if _, err := v.walk(first.pos, func(b record.Batch, _ int64) bool {
		if b.BaseOffset() < start {
			deleted = max(deleted, b.MaxTimestamp())
		}
		return b.BaseOffset() >= start
	}); err != nil {
		return 0, err
	}
	if known := last.maxTimestampBefore; known < doubted && (known > deleted || v.base >= start) {
		first, latest = last, max(latest, known)
	}
	for b, err := range v.batches(first.pos, readWindow) {
		if err != nil || b.BaseOffset() >= limit {
			return latest, err
		}
		if b.MaxTimestamp() <= latest || b.LastOffset() < start {
			continue
		}
		for r, err := range v.log.store.coder.Records(b) {
			if err != nil {
				return 0, err
			}
			if r.Offset >= start && r.Offset < limit {
				latest = max(latest, r.Timestamp)
			}
		}
	}
	return latest, nil
}
