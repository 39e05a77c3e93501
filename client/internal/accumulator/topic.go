package accumulator

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/record"
)

// Topic holds the queues of one topic's partitions, and what has been learned about its batches.
type Topic struct {
	acc    *RecordAccumulator
	name   string
	layout atomic.Pointer[Layout]
	sticky atomic.Pointer[queue] // Where keyless records go for now.
	idle   atomic.Bool           // The accumulator has let go of it.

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

// Layout returns the latest layout, or nil if there is none or it is outdated.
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
