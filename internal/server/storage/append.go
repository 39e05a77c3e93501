package storage

import (
	"fmt"
	"math"

	"github.com/klamm-io/klamm/internal/record"
)

// maxOffsetSpan is how far a segment's offsets may be from its base. Kafka cannot index more.
const maxOffsetSpan = math.MaxInt32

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
	return l.AppendVerified(b, leaderEpoch, Unverified)
}

// AppendVerified is Append for a batch that may open a transaction. verifiedAt is where the log ended before the
// coordinator was asked about that. A transactional batch with no sequence is a coordinator's own.
func (l *Log) AppendVerified(b record.Batch, leaderEpoch int32, verifiedAt int64) (AppendResult, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.writable(); err != nil {
		return AppendResult{}, err
	}
	if int64(len(b)) > l.config.SegmentBytes {
		return AppendResult{}, fmt.Errorf("%w: %d bytes, and segment.bytes of topic %q is %d",
			ErrLargerThanSegment, len(b), l.id.Topic, l.config.SegmentBytes)
	}
	if b.ProducerID() >= 0 {
		original, err := l.checkProducer(b, verifiedAt)
		if err != nil {
			return AppendResult{}, err
		}
		if original != nil {
			return AppendResult{original.baseOffset, original.endOffset, original.maxTimestamp, l.start, l.synced, true}, nil
		}
	}
	b.SetBaseOffset(l.end)
	return l.appendOwn(b, leaderEpoch)
}

// AppendAt is Append for a batch that is being restored. It keeps the batch's base offset, which must not be below the
// end of the log, and checks neither its size nor its sequence.
func (l *Log) AppendAt(b record.Batch, leaderEpoch int32) (AppendResult, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.writable(); err != nil {
		return AppendResult{}, err
	}
	if b.BaseOffset() < l.end {
		return AppendResult{}, fmt.Errorf("%w: the batch begins at %d, and the log ends at %d", ErrOutOfRange, b.BaseOffset(), l.end)
	}
	if err := checkOrder(b, l.end, b.LeaderEpoch()); err != nil {
		return AppendResult{}, err
	}
	return l.appendOwn(b, leaderEpoch)
}

func (l *Log) appendOwn(b record.Batch, leaderEpoch int32) (AppendResult, error) {
	b.SetLeaderEpoch(max(leaderEpoch, l.epochs.last())) // Recovery and followers count on epochs that never go down.
	if err := l.extend(b); err != nil {
		return AppendResult{}, err
	}
	return AppendResult{b.BaseOffset(), l.end, b.MaxTimestamp(), l.start, l.synced, false}, nil
}

// extend adds batches that have their offsets and epochs, with one write for each segment that they go to.
func (l *Log) extend(batches []byte) error {
	// Without its marker, a transaction would keep retention from freeing any space.
	onlyMarker := record.Batch(batches).IsControl() && record.Batch(batches).Size() == len(batches)
	if err := l.store.admit(int64(len(batches)), l.internal || onlyMarker, l.caching()); err != nil {
		return err
	}
	for len(batches) > 0 {
		size := l.fitting(batches)
		if size == 0 {
			if err := l.roll(); err != nil {
				return err
			}
			continue
		}
		if err := l.add(batches[:size]); err != nil {
			return err
		}
		added := batches[:size]
		if batches = batches[size:]; l.caching() {
			l.hints.add(l.active(), l.end, l.active().size) // No round will.
			l.scheduleCached(added)
		} else {
			l.store.committer.linger.noteAppend()
			l.enqueue()
		}
	}
	return nil
}

// fitting returns the size of the first batches, up to the one that needs a new segment.
func (l *Log) fitting(batches []byte) (size int) {
	const kafkaIndexEntrySize = 8 // So that segment.index.bytes rolls where it does in Kafka.
	if len(l.segments) == 0 {
		return 0
	}
	seg, cfg := l.active(), &l.config
	firstMs, ageMs := seg.firstMs, l.segmentAgeMs(seg)
	if seg.size == 0 {
		firstMs, size = batchMs(batches), record.Batch(batches).Size()
	} else if int64(seg.index.count) >= cfg.SegmentIndexBytes/kafkaIndexEntrySize {
		return 0
	}
	for size < len(batches) {
		b := record.Batch(batches[size:])
		if seg.size+int64(size+b.Size()) > cfg.SegmentBytes || b.LastOffset()-seg.base > maxOffsetSpan || batchMs(b)-firstMs > ageMs {
			break
		}
		size += b.Size()
	}
	return size
}

// add puts batches at the end of the active segment.
func (l *Log) add(batches []byte) error {
	if err := l.place(batches); err != nil {
		return err
	}
	l.appended += int64(len(batches))
	for b := record.Batch(batches); len(b) > 0; b = b[b.Size():] {
		l.account(b[:b.Size()])
	}
	return nil
}

// account moves the log's state past a whole batch at the end of the active segment. Recovery calls it too.
func (l *Log) account(b record.Batch) {
	l.active().add(b, l.config.IndexIntervalBytes)
	// The epoch began before any gap, because compaction keeps the last batch of the one before.
	l.epochs = l.epochs.with(b.LeaderEpoch(), min(l.end, b.BaseOffset()))
	if l.rememberProducer(b); b.IsTransactional() {
		l.accountTransaction(b)
	}
	l.end = b.LastOffset() + 1
	l.touch()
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

// roll starts a new segment, whose file is made when it is first written. It begins at the end of the log even if a
// gap follows, so that recovery can tell when the one before has lost its last batches.
func (l *Log) roll() error {
	if err := l.writeTail(); err != nil {
		return err
	}
	l.dropTail(len(l.tail))
	l.beginSegment()
	return nil
}

func (l *Log) beginSegment() {
	l.segments = append(l.segments, l.newSegment(newSummary(l.end, min(l.end, l.transactions.firstOpen()))))
	l.touch()
}
