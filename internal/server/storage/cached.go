package storage

import (
	"math"
	"time"

	"github.com/klamm-io/klamm/internal/record"
)

// With write.caching, a batch counts as synced once its file has it. Most are written by the append itself. Those of
// middling size are gathered in the tail and written by one goroutine, because the page cache takes a large write at a
// third of the cost for each byte.

func (l *Log) caching() bool { return l.config.WriteCaching && !l.internal }

func (s *Store) worthGathering(batchBytes int64) bool {
	return batchBytes >= s.limits.selfSyncBytes/64 && batchBytes < s.limits.selfSyncBytes/4
}

// scheduleCached sees to it that what was just appended reaches the file, and the disk when the flush settings say.
// A marker is always flushed: its coordinator would not send it again, so its loss would leave the transaction open.
func (l *Log) scheduleCached(batches []byte) {
	if l.end-max(l.durable, l.flushThrough) >= l.config.FlushMessages || hasMarker(batches) {
		l.flushThrough = l.end
		l.requestSelfSync()
	}
	if !l.countCached() && !l.gathering {
		l.gathering = true
		l.store.gathered.push(l)
	}
	const maxFlushMs = math.MaxInt64 / int64(time.Millisecond)
	if l.flushTimer == nil && l.config.FlushMs < maxFlushMs {
		l.flushTimer = time.AfterFunc(time.Duration(l.config.FlushMs)*time.Millisecond, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.flushTimer = nil
			l.requestSelfSync()
		})
	}
}

func hasMarker(batches record.Batch) bool {
	for len(batches) > 0 && !batches.IsControl() {
		batches = batches[batches.Size():]
	}
	return len(batches) > 0
}

// countCached moves the synced offset to the end if the file has all of the log and no flush is due.
// It reports whether the file has.
func (l *Log) countCached() (written bool) {
	written = len(l.segments) == 0 || l.active().written == l.active().size
	if written && l.caching() && l.durable >= l.flushThrough {
		l.synced = l.end
	}
	return written
}

func (s *Store) runGatheredWriter() {
	var logs []*Log
	for s.await(s.gathered.wanted, nil) {
		logs = s.gathered.swap(logs)
		s.gatheredTurn <- struct{}{}
		for _, l := range logs {
			l.writeGathered()
		}
		<-s.gatheredTurn
	}
}

func (l *Log) writeGathered() {
	l.mu.Lock()
	l.gathering = false
	if !l.hasFiles() {
		l.mu.Unlock()
		return
	}
	if l.writeTail() != nil {
		l.requestSelfSync() // That keeps trying.
	}
	l.advanceAndUnlock(l.durable)
}
