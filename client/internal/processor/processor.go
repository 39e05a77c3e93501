// Package processor runs records on many goroutines at once, and works out how far each partition
// is finished. It does no I/O. Invariants:
//   - Records with the same key in the same partition run one at a time, in the order of their
//     arrival, and none starts until the one before it is finished or both have been dropped.
//   - A stream is never told that an offset is finished while a record below it is not.
//   - Only unfinished records take memory, and intake stops while they fill the buffer.
//   - Of the records that may start, the oldest does, since it holds back the most.
package processor

import (
	"container/heap"
	"container/list"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// ErrRetry is what a [Work] returns to be run again after a backoff.
var ErrRetry = errors.New("try the record again")

var errExited = errors.New("a handler ended its goroutine without returning")

// Work makes one attempt at a record, counting from 1. An error other than [ErrRetry] stops the
// Processor, unless ctx has ended. Ctx ends if the record's partition cannot wait any longer.
type Work func(ctx context.Context, attempt int) error

// Record is a unit of work.
type Record struct {
	Offset int64
	Key    []byte // If it is nil, the record runs in any order.
	Bytes  int    // The memory that Work holds.
	Work   Work
}

// Stream is one unbroken reading of a partition. Its methods must not block.
type Stream interface {
	// Finish says that every record below next is finished.
	Finish(next int64)
	// Hold stops or restarts the stream's records.
	Hold(held bool)
	// Retired reports whether the stream has ended for good. The records that were last taken may still be added.
	Retired() bool
}

// Config holds the settings of a [Processor]. It has no defaults, and its functions must not block.
type Config struct {
	Concurrency  int
	BufferBytes  int
	Backoff      transport.Backoff
	DrainTimeout time.Duration
	// Suspend stops the records of all streams, until resume is called.
	Suspend func() (resume func())
	// Fail hears that the Processor takes no more records, and is waiting to be closed.
	Fail func()
}

// Processor is safe for concurrent use.
type Processor struct {
	cfg     Config
	ctx     context.Context
	workers sync.WaitGroup

	mu       sync.Mutex
	tracks   map[cluster.TopicPartition][]*track
	leaving  map[*track]cluster.TopicPartition // Those that were given to Drain.
	lanes    map[laneKey]*list.List            // Of *job. Only the first of a lane may run.
	ready    jobHeap
	arrivals uint64
	running  int
	bytes    int
	held     []*track
	resume   func() // Set while all streams are suspended.
	err      error
}

// New returns a Processor. Its work sees the values of ctx, but not its end.
func New(ctx context.Context, cfg Config) *Processor {
	return &Processor{
		cfg: cfg, ctx: context.WithoutCancel(ctx),
		tracks: map[cluster.TopicPartition][]*track{}, leaving: map[*track]cluster.TopicPartition{}, lanes: map[laneKey]*list.List{},
	}
}

// Add takes the next records of a stream, and does not wait. It ignores those of a stream that has
// been drained, which therefore stay unfinished.
func (p *Processor) Add(tp cluster.TopicPartition, stream Stream, records []Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.track(tp, stream)
	p.forgetLeavers(t)
	if p.err != nil || t.closed() {
		return
	}
	for _, r := range records {
		p.arrivals++
		j := &job{Record: r, track: t, arrival: p.arrivals}
		j.Bytes += jobBytes + len(r.Key)
		j.inTrack = t.jobs.PushBack(j)
		t.next, t.bytes, p.bytes = r.Offset+1, t.bytes+j.Bytes, p.bytes+j.Bytes
		p.enterLane(tp, j)
	}
	if !slices.Contains(p.held, t) && p.hasEnough(t) {
		p.held = append(p.held, t)
		stream.Hold(true)
	}
	p.advance()
}

// track returns the track of a stream. Those of the partition's earlier streams go on until empty.
func (p *Processor) track(tp cluster.TopicPartition, stream Stream) *track {
	tracks := p.tracks[tp]
	if n := len(tracks); n > 0 && tracks[n-1].stream == stream {
		return tracks[n-1]
	}
	t := newTrack(p.ctx, stream)
	p.tracks[tp] = append(slices.DeleteFunc(tracks, func(old *track) bool { return old.jobs.Len() == 0 }), t)
	return t
}

// forgetLeavers drops drained tracks. Each must stay for as long as records of its stream may come, to refuse them.
func (p *Processor) forgetLeavers(except *track) {
	for t, tp := range p.leaving {
		if t == except || t.jobs.Len() > 0 || !t.stream.Retired() {
			continue
		}
		delete(p.leaving, t)
		if p.tracks[tp] = slices.DeleteFunc(p.tracks[tp], func(other *track) bool { return other == t }); len(p.tracks[tp]) == 0 {
			delete(p.tracks, tp)
		}
	}
}

func (p *Processor) enterLane(tp cluster.TopicPartition, j *job) {
	if j.Key != nil {
		j.lane = laneKey{tp, string(j.Key)}
		lane := p.lanes[j.lane]
		if lane == nil {
			lane = list.New()
			p.lanes[j.lane] = lane
		}
		if j.inLane = lane.PushBack(j); lane.Len() > 1 {
			return
		}
	}
	p.enqueue(j)
}

func (p *Processor) leaveLane(j *job) {
	if j.inLane == nil {
		return
	}
	lane := p.lanes[j.lane]
	first := lane.Front() == j.inLane
	switch lane.Remove(j.inLane); {
	case lane.Len() == 0:
		delete(p.lanes, j.lane)
	case first:
		p.enqueue(lane.Front().Value.(*job))
	}
}

func (p *Processor) enqueue(j *job) {
	j.state = ready
	heap.Push(&p.ready, j)
}

// hasEnough reports whether a stream should wait. It may fill as much of the buffer as it leaves
// free, so a stream that is stuck leaves room for the others. The floor keeps held streams few.
func (p *Processor) hasEnough(t *track) bool {
	return t.bytes > max(p.cfg.BufferBytes-p.bytes, p.cfg.BufferBytes/16)
}

// advance starts what may start, and lets in as much as there is room for.
func (p *Processor) advance() {
	for p.running < p.cfg.Concurrency && len(p.ready) > 0 {
		p.start(heap.Pop(&p.ready).(*job))
	}
	p.held = slices.DeleteFunc(p.held, func(t *track) bool {
		if p.hasEnough(t) {
			return false
		}
		t.stream.Hold(false)
		return true
	})
	switch full := p.bytes >= p.cfg.BufferBytes; {
	case full && p.resume == nil:
		p.resume = p.cfg.Suspend()
	case !full && p.resume != nil:
		p.resume()
		p.resume = nil
	}
}

func (p *Processor) start(j *job) {
	p.running++
	j.state, j.attempts, j.track.started = running, j.attempts+1, max(j.track.started, j.Offset)
	p.workers.Go(func() {
		err := errExited
		defer func() { p.done(j, err) }()
		err = j.Work(j.track.ctx, j.attempts)
	})
}

func (p *Processor) done(j *job, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running--
	switch t, retry := j.track, errors.Is(err, ErrRetry); {
	case err == nil:
		p.remove(j)
	case t.ctx.Err() != nil || retry && j.Offset > t.cutoff:
		p.drop(j)
	case retry:
		j.state, j.timer = resting, time.AfterFunc(p.cfg.Backoff.Delay(j.attempts), func() { p.wake(j) })
	default:
		p.cut(t, j.Offset)
		p.drop(j)
		if p.err == nil {
			p.err = err
			p.cfg.Fail()
		}
	}
	p.advance()
}

func (p *Processor) wake(j *job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if j.state == resting {
		p.enqueue(j)
		p.advance()
	}
}

// drop removes a job that is not finished, and so bars its stream from finishing past it.
func (p *Processor) drop(j *job) {
	switch j.state {
	case ready:
		heap.Remove(&p.ready, j.index)
	case resting:
		j.timer.Stop()
	}
	j.track.dropped = min(j.track.dropped, j.Offset)
	p.remove(j)
}

func (p *Processor) remove(j *job) {
	j.state = gone
	p.bytes -= j.Bytes
	p.leaveLane(j)
	j.track.remove(j)
}
