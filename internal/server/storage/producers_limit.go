package storage

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/record"
)

// A client can invent producer ids, so producer.state.max.entries bounds what all the logs remember. From half of it,
// idle producers expire early. From three quarters, only a log with less than its share of the rest takes new ones.
// No batch is refused to a follower or in recovery, and no producer is forgotten while it may well be retrying.

// earlyExpirations are tried in turn. The last is well above the two minutes for which clients retry by default.
var earlyExpirations = []time.Duration{6 * time.Hour, time.Hour, 20 * time.Minute, 5 * time.Minute}

// census counts what the store's logs remember.
type census struct {
	producerStates atomic.Int64
	logCount       atomic.Int64
	refusals       atomic.Int64 // Since they were last logged.
}

// countProducers brings the store's count in line with the log's producers.
func (l *Log) countProducers() {
	if n := len(l.producers); n != l.counted {
		l.store.producerStates.Add(int64(n - l.counted))
		l.counted = n
	}
}

// hasRoomFor reports whether the log knows the producer, or may remember one more.
func (l *Log) hasRoomFor(producerID int64) bool {
	s := l.store
	total, limit := s.producerStates.Load(), s.config.MaxProducerStates
	return total < limit-limit/4 || l.producers[producerID] != nil ||
		total < limit && int64(len(l.producers))*s.logCount.Load() < limit/4
}

func (l *Log) checkRoomFor(producerID int64) error {
	if l.hasRoomFor(producerID) {
		return nil
	}
	l.store.refusals.Add(1)
	return fmt.Errorf("%w: the partition takes a new one once others have been idle for 5 minutes; "+
		"reuse producers, or raise producer.state.max.entries from %d", ErrTooManyProducers, l.store.config.MaxProducerStates)
}

// rememberProducer notes a whole batch that is in the log. A marker cannot be refused, and a client can have one sent
// to any partition. So with no room, all that is kept of a stranger's is that it came after some verifications.
func (l *Log) rememberProducer(b record.Batch) {
	if b.IsControl() && !l.hasRoomFor(b.ProducerID()) {
		l.strangersMarkerEnd = b.LastOffset() + 1
		return
	}
	l.producers.remember(b, l.start > 0)
}

// expireProducers forgets the producers that have been idle since before cutoffMs, and have no open transaction.
func (l *Log) expireProducers(cutoffMs int64) {
	before := len(l.producers)
	maps.DeleteFunc(l.producers, func(id int64, p *producer) bool {
		return p.idleSinceMs != 0 && p.idleSinceMs < cutoffMs && l.transactions.open[id] == nil
	})
	if expired := before - len(l.producers); expired > 0 {
		if l.expired += expired; l.expired > len(l.producers) {
			l.producers, l.expired = maps.Collect(maps.All(l.producers)), 0 // A map never shrinks.
		}
		l.touch()
	}
}

// renew begins the idle time anew, of a producer that has written nothing more but may be retrying.
func (p *producer) renew() {
	if p.idleSinceMs != 0 {
		p.idleSinceMs = time.Now().UnixMilli()
	}
}

// renewUnanswered renews the producers whose last batch is not committed. While a partition has too few replicas,
// their retries are refused before they reach the log.
func (l *Log) renewUnanswered() {
	committed := l.committed.Load()
	if committed >= l.end {
		return
	}
	for _, p := range l.producers {
		if p.count > 0 && p.batches[p.count-1].endOffset > committed {
			p.renew()
		}
	}
}

// shedProducers expires the longest idle producers early, while there are too many. Those that were retrying while
// the node was down first get the time to come back.
func (s *Store) shedProducers(uptime time.Duration) {
	for _, idle := range earlyExpirations {
		if s.producerStates.Load() <= s.config.MaxProducerStates/2 || uptime < slices.Min(earlyExpirations) {
			break
		}
		cutoffMs := time.Now().Add(-idle).UnixMilli()
		for _, l := range s.Logs() {
			l.mu.Lock()
			if l.writable() == nil {
				l.renewUnanswered()
				l.expireProducers(cutoffMs)
			}
			l.mu.Unlock()
		}
	}
	if refused := s.refusals.Swap(0); refused > 0 {
		s.logger.Warn("refused batches of new producers; find the client that makes so many, or raise producer.state.max.entries",
			"batches", refused, "remembered", s.producerStates.Load(), "limit", s.config.MaxProducerStates)
	}
}
