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
	for v, err := range l.views(start, limit) {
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

// MaxTimestamp finds the first record with the latest timestamp below the offset limit.
func (l *Log) MaxTimestamp(limit int64) (at TimeOffset, found bool, err error) {
	start, latest := l.Offsets().Start, int64(-1)
	for v, err := range l.views(start, limit) {
		if err == nil && v.maxTimestamp > latest {
			latest, err = v.latestTimestamp(start, limit, latest)
		}
		if err != nil {
			return at, false, err
		}
	}
	if latest < 0 {
		return at, false, nil
	}
	return l.OffsetForTime(latest, limit)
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
