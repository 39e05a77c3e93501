package processor

import (
	"container/list"
	"context"
	"math"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

// jobBytes is about what it costs to keep track of a record.
const jobBytes = 512

type state int8

const (
	blocked state = iota // Behind an earlier record with its key.
	ready
	running
	resting // Between attempts.
	gone
)

// job is a record that is not finished.
type job struct {
	Record
	arrival  uint64
	state    state
	attempts int
	index    int         // In the heap, while ready.
	timer    *time.Timer // While resting.

	track           *track
	lane            laneKey
	inTrack, inLane *list.Element
}

// laneKey names the partition and not its stream, so that a handler that outlives a revocation
// still holds up its key if the partition comes back.
type laneKey struct {
	partition cluster.TopicPartition
	key       string
}

// track is the progress of one stream.
type track struct {
	stream Stream
	ctx    context.Context
	cancel context.CancelFunc
	jobs   list.List // Of *job, by offset.
	bytes  int

	next    int64         // After the last record that was added.
	started int64         // The highest offset that has run.
	cutoff  int64         // Nothing above it starts.
	dropped int64         // The lowest offset that was given up.
	drained chan struct{} // Closed once there is a cutoff, and no job.
}

func newTrack(ctx context.Context, stream Stream) *track {
	t := &track{stream: stream, started: -1, cutoff: math.MaxInt64, dropped: math.MaxInt64, drained: make(chan struct{})}
	t.ctx, t.cancel = context.WithCancel(ctx)
	return t
}

func (t *track) closed() bool { return t.cutoff != math.MaxInt64 }

func (t *track) remove(j *job) {
	t.jobs.Remove(j.inTrack)
	t.bytes -= j.Bytes
	finished := t.next
	if first := t.jobs.Front(); first != nil {
		finished = first.Value.(*job).Offset
	}
	t.stream.Finish(min(finished, t.dropped))
	if t.closed() && t.jobs.Len() == 0 {
		close(t.drained)
	}
}

// jobHeap is a [container/heap.Interface] with the earliest arrival on top.
type jobHeap []*job

func (h jobHeap) Len() int           { return len(h) }
func (h jobHeap) Less(a, b int) bool { return h[a].arrival < h[b].arrival }

func (h jobHeap) Swap(a, b int) {
	h[a], h[b] = h[b], h[a]
	h[a].index, h[b].index = a, b
}

func (h *jobHeap) Push(x any) {
	j := x.(*job)
	j.index, *h = len(*h), append(*h, j)
}

func (h *jobHeap) Pop() any {
	last := len(*h) - 1
	j := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return j
}
