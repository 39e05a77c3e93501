package storage

import (
	"fmt"
	"math"

	"github.com/klamm-io/klamm/internal/record"
)

// AppendResult says where a batch is. It is durable once the synced offset has reached EndOffset.
type AppendResult struct {
	BaseOffset, EndOffset int64
	MaxTimestamp          int64
	// StartOffset and Synced are the log's, just after the append.
	StartOffset, Synced int64
	// Duplicate says that the batch was there already, and the rest describes the original.
	Duplicate bool
}

// Append gives a validated batch the next offsets and the leader epoch, in place, and copies it into the log.
// It does not wait for a sync.
func (l *Log) Append(b record.Batch, leaderEpoch int32) (AppendResult, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.usable(); err != nil {
		return AppendResult{}, err
	}
	if int64(len(b)) > l.config.SegmentBytes {
		return AppendResult{}, fmt.Errorf("%w: %d bytes, and segment.bytes of topic %q is %d",
			ErrLargerThanSegment, len(b), l.id.Topic, l.config.SegmentBytes)
	}
	if id := b.ProducerID(); id >= 0 {
		original, err := l.producers[id].check(b, l.end == 0)
		if err != nil {
			return AppendResult{}, err
		}
		if original != nil {
			return AppendResult{original.baseOffset, original.endOffset, original.maxTimestamp, l.start, l.synced, true}, nil
		}
	}
	if err := l.store.admit(int64(len(b)), l.internal, l.caching()); err != nil {
		return AppendResult{}, err
	}
	if l.needsNewSegment(b) {
		if err := l.roll(); err != nil {
			return AppendResult{}, err
		}
	}
	b.SetBaseOffset(l.end)
	b.SetLeaderEpoch(leaderEpoch)
	if err := l.place(b); err != nil {
		return AppendResult{}, err
	}
	l.account(b)
	l.appended += int64(len(b))
	if l.caching() {
		l.hints.add(l.active(), l.end, l.active().size) // No round will.
		l.scheduleCached()
	} else {
		l.enqueue()
	}
	return AppendResult{b.BaseOffset(), l.end, b.MaxTimestamp(), l.start, l.synced, false}, nil
}

// account moves the log's state past a batch at the end of the active segment. Recovery calls it too.
func (l *Log) account(b record.Batch) {
	l.active().add(b, l.config.IndexIntervalBytes)
	l.epochs.begin(b.LeaderEpoch(), b.BaseOffset())
	l.producers.remember(b)
	l.end = b.LastOffset() + 1
	l.touch()
}

func (l *Log) needsNewSegment(b record.Batch) bool {
	if len(l.segments) == 0 {
		return true
	}
	const kafkaIndexEntrySize = 8 // So that segment.index.bytes rolls where it does in Kafka.
	seg, cfg := l.active(), &l.config
	return seg.size > 0 && (seg.size+int64(len(b)) > cfg.SegmentBytes ||
		int64(seg.index.count) >= cfg.SegmentIndexBytes/kafkaIndexEntrySize ||
		b.LastOffsetDelta() > int32(math.MaxInt32-min(l.end-seg.base, math.MaxInt32)) || // Kafka's tools cannot read past that.
		batchMs(b)-seg.firstMs > l.segmentAgeMs(seg))
}

// segmentAgeMs is the age at which a segment is rolled.
func (l *Log) segmentAgeMs(seg *segment) int64 {
	age := l.config.SegmentMs
	if l.config.Compact {
		age = min(age, l.config.MaxCompactionLagMs)
	}
	if jitter := min(l.config.SegmentJitterMs, age); jitter > 0 {
		age -= int64(seg.salt) % jitter
	}
	return age
}

// roll starts a new segment at the end of the log. Its file is made when it is first written.
func (l *Log) roll() error {
	if err := l.writeTail(); err != nil {
		return err
	}
	l.dropTail(len(l.tail))
	l.segments = append(l.segments, l.newSegment(newSummary(l.end)))
	l.touch()
	return nil
}
