package storage

import (
	"slices"
	"time"
)

func (s *Store) runRetention() {
	due := time.NewTicker(s.config.RetentionCheckInterval)
	defer due.Stop()
	for s.await(s.retentionWanted, due.C) {
		s.retain()
	}
}

// retain applies retention to every log. One checkpoint then lets all their files go.
func (s *Store) retain() {
	nowMs, dropped := time.Now().UnixMilli(), false
	for _, l := range s.Logs() {
		count, err := l.retain(nowMs)
		s.warn("cannot apply retention", err, "topic", l.id.Topic, "partition", l.id.Partition)
		dropped = dropped || count > 0
	}
	if dropped {
		s.requestCheckpoint()
	}
}

// retain drops the segments that are too old, over the size limit or below the start, and returns how many.
func (l *Log) retain(nowMs int64) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writable() != nil {
		return 0, nil //nolint:nilerr // An offline log keeps all that it has.
	}
	l.expireProducers(nowMs - l.store.config.ProducerIDExpiration.Milliseconds())
	count, size, stable := 0, sizeOf(l.segments), l.stable()
	for i, seg := range l.segments {
		end, cfg := l.endOf(i), &l.config
		size -= seg.size
		expired := cfg.Delete && end <= stable &&
			(cfg.RetentionMs >= 0 && nowMs-seg.newestMs > cfg.RetentionMs || cfg.RetentionBytes >= 0 && size >= cfg.RetentionBytes)
		if end == seg.base || !expired && end > l.start {
			break
		}
		count++
	}
	if count == 0 {
		return 0, nil
	}
	if count == len(l.segments) { // An empty segment keeps the log's end.
		if err := l.roll(); err != nil {
			return 0, err
		}
	}
	l.garbage = append(l.garbage, l.segments[:count]...)
	l.segments = slices.Clone(l.segments[count:])
	l.layout++
	l.moveStart(l.segments[0].base)
	l.touch()
	return count, nil
}
