package accumulator

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/record"
)

// Topic holds the queues of one topic's partitions, and what has been learned about its batches.
type Topic struct {
	acc    *RecordAccumulator
	name   string
	layout atomic.Pointer[Layout]
	sticky atomic.Pointer[queue] // Where keyless records go for now.

	mu         sync.Mutex
	queues     []*queue // Never shrinks, even if the topic is made again with fewer partitions.
	batchBytes int      // Lowered when the broker refuses a batch for its size.
	ratio      float64  // Of compressed size to uncompressed.

	rawLimit atomic.Int64 // The uncompressed size at which a batch is full, from the two fields above.
}

// Layout is a topic's partitions according to one snapshot of the cluster. It is immutable.
type Layout struct {
	Snapshot  *cluster.Snapshot
	Leaders   []int32 // By partition; -1 for none.
	Available []int32

	topic  *Topic
	queues []*queue
}

func newTopic(a *RecordAccumulator, name string) *Topic {
	t := &Topic{acc: a, name: name, batchBytes: a.config.BatchBytes, ratio: 1}
	t.setRawLimit()
	return t
}

// Layout returns the latest layout, or nil before the first.
func (t *Topic) Layout() *Layout { return t.layout.Load() }

// SetLayout takes in what a snapshot says of the topic.
func (t *Topic) SetLayout(snapshot *cluster.Snapshot, known *cluster.Topic) *Layout {
	l := &Layout{Snapshot: snapshot, Leaders: slices.Repeat([]int32{-1}, len(known.Partitions)), Available: known.Available, topic: t}
	for _, p := range known.Available {
		l.Leaders[p] = known.Partitions[p].Leader
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.queues) < len(l.Leaders) {
		t.queues = append(t.queues, &queue{topic: t, partition: int32(len(t.queues)), next: noStamp})
	}
	l.queues = t.queues[:len(l.Leaders)]
	t.layout.Store(l)
	return l
}

// The estimate of the compression ratio is cautious, because a batch that turns out too large must be split.
const (
	ratioMargin      = 1.05
	ratioImprovement = 0.005
)

func (t *Topic) setRawLimit() {
	limit := float64(t.batchBytes)
	if t.acc.config.Compression.Codec != record.None {
		limit = min(limit/(t.ratio*ratioMargin), float64(t.acc.maxRawBytes))
	}
	t.rawLimit.Store(int64(limit))
}

// expectedBytes estimates the size of a batch once it is compressed.
func (t *Topic) expectedBytes(rawBytes int) int {
	if t.acc.config.Compression.Codec == record.None {
		return rawBytes
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return int(float64(rawBytes) * t.ratio * ratioMargin)
}

func (t *Topic) observeCompression(rawBytes, compressedBytes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ratio = max(float64(compressedBytes)/float64(rawBytes), t.ratio-ratioImprovement)
	t.setRawLimit()
}

// observeTooLarge keeps later batches from the size at which the broker refused one.
func (t *Topic) observeTooLarge(bytes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ratio, t.batchBytes = max(t.ratio, 1), min(t.batchBytes, bytes/2)
	t.setRawLimit()
}

// PartitionOf returns the partition to which Kafka's Java client sends a key.
func (l *Layout) PartitionOf(key []byte) int32 {
	return int32(Murmur2(key) & math.MaxInt32 % uint32(len(l.Leaders)))
}

// Murmur2 is the 32-bit MurmurHash2 with Kafka's seed.
func Murmur2(key []byte) uint32 {
	const seed, m = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		k := binary.LittleEndian.Uint32(key) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(key) > 0 {
		for i, c := range key {
			h ^= uint32(c) << (8 * i & 31)
		}
		h *= m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}

// stickyQueue returns the queue for keyless records. It draws another if that is spent or has lost its leader.
func (l *Layout) stickyQueue(spent *queue, now time.Duration) *queue {
	q := l.topic.sticky.Load()
	if q != nil && q != spent && int(q.partition) < len(l.Leaders) && (l.Leaders[q.partition] >= 0 || len(l.Available) == 0) {
		return q
	}
	next := l.draw(now)
	l.topic.sticky.CompareAndSwap(q, next)
	return next
}

// draw picks a partition at random, with the weight (longest queue + 1 - its own queue) of KIP-794.
func (l *Layout) draw(now time.Duration) *queue {
	candidates := l.candidates(now)
	if len(candidates) == 0 {
		return l.queues[rand.IntN(len(l.queues))]
	}
	if !l.topic.acc.config.Adaptive {
		return l.queues[candidates[rand.IntN(len(candidates))]]
	}
	shortest, longest := int32(math.MaxInt32), int32(0)
	for _, p := range candidates {
		depth := l.queues[p].depth.Load()
		shortest, longest = min(shortest, depth), max(longest, depth)
	}
	for { // Rejection gives those weights without a table, and stays right while the queues change.
		q := l.queues[candidates[rand.IntN(len(candidates))]]
		if shortest+rand.Int32N(longest+1-shortest) >= min(q.depth.Load(), longest) {
			return q
		}
	}
}

// candidates returns the partitions that have a leader, less those of stalled brokers if any others remain.
func (l *Layout) candidates(now time.Duration) []int32 {
	a := l.topic.acc
	stalled := *a.stalled.Load()
	if len(stalled) == 0 {
		return l.Available
	}
	responsive := slices.DeleteFunc(slices.Clone(l.Available), func(p int32) bool {
		since, is := stalled[l.Leaders[p]]
		return is && now-since > a.config.AvailabilityTimeout
	})
	if len(responsive) == 0 {
		return l.Available
	}
	return responsive
}
