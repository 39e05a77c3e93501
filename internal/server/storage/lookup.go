package storage

import "github.com/klamm-io/klamm/internal/record"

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
func (l *Log) MaxTimestamp(limit int64) (at TimeOffset, found bool, err error) {
	start, latest := l.latestInWholeSegments(limit)
	for _, edge := range [...]int64{start, limit - 1} {
		for v, err := range l.views(edge, min(edge+1, limit)) {
			if err == nil && v.maxTimestamp > latest {
				latest, err = v.latestTimestamp(start, limit, latest)
			}
			if err != nil {
				return at, false, err
			}
		}
	}
	if latest < 0 {
		return at, false, nil
	}
	return l.OffsetForTime(latest, limit)
}

// latestInWholeSegments returns the log's start, and the latest timestamp of the segments that lie between that and limit.
func (l *Log) latestInWholeSegments(limit int64) (start, latest int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	latest = -1
	for i, seg := range l.segments {
		if seg.base >= l.start && l.endOf(i) <= limit {
			latest = max(latest, seg.maxTimestamp)
		}
	}
	return l.start, latest
}

// latestTimestamp raises latest to the timestamps of the segment's records from start up to limit.
func (v *view) latestTimestamp(start, limit, latest int64) (int64, error) {
	if v.base >= start && v.end <= limit {
		return v.maxTimestamp, nil
	}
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
	if last.maxTimestampBefore > deleted || v.base >= start {
		first, latest = last, max(latest, last.maxTimestampBefore)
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
