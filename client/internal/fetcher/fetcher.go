// Package fetcher reads partitions from their leaders or nearby followers, a little ahead of the one loop that
// consumes them. It knows nothing of groups. Invariants:
//   - A [Stream] gives out its records in offset order, and passes over none without a [DataLossError],
//     but for markers and aborted records.
//   - Only a leader can say that a position is out of range, or that the log was truncated.
//   - Bytes that a record points into are never reused.
//   - Replies and expanded batches stay within [Config.BufferBytes], but for a batch that is too large to fit.
//   - Every partition that is not paused gets its turn, at the broker and in the loop.
//   - Giving out a record takes no lock, reads no clock and allocates nothing.
package fetcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/transport"
)

// TopicPartition names a partition.
type TopicPartition = cluster.TopicPartition

// Config has no defaults.
type Config struct {
	BufferBytes    int // For all brokers together.
	MinBytes       int
	MaxBytes       int
	PartitionBytes int
	MaxWait        time.Duration
	Rack           string // Empty to read only from leaders.
	Backoff        transport.Backoff
	Logger         *slog.Logger
	// ReadUncommitted also gives out the records of transactions that are open or were aborted.
	ReadUncommitted bool
}

// Fetcher is safe for concurrent use.
type Fetcher struct {
	config  Config
	cluster *cluster.Cluster
	coder   *record.Coder
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
	wake    chan struct{} // Makes the scheduler plan again.

	interrupted   atomic.Bool // The reader must take the lock before it gives out another record.
	expandedBytes atomic.Int64

	mu        sync.Mutex
	changed   sync.Cond
	streams   map[TopicPartition]*Stream
	sources   map[int32]*source
	ready     []*Stream // Those with something for the reader, in the order of their turns.
	paused    map[TopicPartition]bool
	allPaused bool // Holds for the partitions that paused does not have.
	loop      loopState
	flights   int64 // How many Fetches have been sent.
	refresh   retry // Of the metadata, while a partition has no leader.
	err       error // Ends every loop.
	lastErr   error // Why the last request failed, if it did.
	totals    Totals

	leadersOnlyUntil time.Time
}

// loopState is what the Fetcher knows of its reader.
type loopState struct {
	started     bool    // There has been one.
	open        bool    // There is one.
	busy        bool    // It has given out records, and not yet come back for more.
	stream      *Stream // The one that it is visiting.
	suspensions int
}

// New returns a Fetcher with no partitions. It sends no Fetch before the first call of [Fetcher.Open].
func New(c *cluster.Cluster, config Config) *Fetcher {
	ctx, cancel := context.WithCancel(context.Background())
	f := &Fetcher{
		config:  config,
		cluster: c,
		coder:   record.NewCoder(),
		cancel:  cancel,
		wake:    make(chan struct{}, 1),
		streams: map[TopicPartition]*Stream{},
		sources: map[int32]*source{},
		paused:  map[TopicPartition]bool{},
	}
	f.changed.L = &f.mu
	f.tasks.Go(func() { f.schedule(ctx) })
	return f
}

// Close ends the loop and all requests. What has been finished can still be asked for.
func (f *Fetcher) Close() {
	f.mu.Lock()
	f.err = transport.ErrClosed
	f.interrupt()
	f.mu.Unlock()
	f.cancel()
	f.tasks.Wait()
}

// Fail ends this and every later loop with err, unless there is such an error already. A denial ends only this one.
func (f *Fetcher) Fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil || cluster.Denied(f.err) && !cluster.Denied(err) {
		f.err = err
		f.interrupt()
	}
}

// ForgetDenial undoes a Fail that was for a denial.
func (f *Fetcher) ForgetDenial() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.forgetDenial()
}

func (f *Fetcher) forgetDenial() {
	if cluster.Denied(f.err) {
		f.err = nil
		f.replan()
	}
}

// Assign adds partitions. Each is read from its committed offset, or from start if that is negative.
func (f *Fetcher) Assign(partitions map[TopicPartition]Offset, start Position) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for tp, committed := range partitions {
		if committed.Offset < 0 {
			f.restart(tp, start)
			continue
		}
		s := f.restart(tp, At(committed.Offset))
		s.committed = committed.Offset
		s.epochs.add(committed.LeaderEpoch, committed.Offset-1)
	}
}

// Unassign removes partitions, and drops what was buffered of them.
func (f *Fetcher) Unassign(partitions []TopicPartition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, tp := range partitions {
		if s := f.streams[tp]; s != nil {
			f.retire(s)
		}
	}
}

// Seek moves partitions, and waits until their offsets are known. They move even if ctx ends first.
func (f *Fetcher) Seek(ctx context.Context, to Position, partitions []TopicPartition) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, tp := range partitions {
		if f.streams[tp] == nil {
			return fmt.Errorf("%w: %s", ErrNotAssigned, describe(tp))
		}
	}
	moved := make([]*Stream, len(partitions))
	for i, tp := range partitions {
		moved[i] = f.restart(tp, to)
	}
	for _, s := range moved {
		var failure error
		settled := func() bool {
			failure = cmp.Or(s.fault, f.err, f.unreachable())
			return s.located || s.retired || failure != nil
		}
		if !notify.Await(ctx, &f.changed, settled) {
			return f.cluster.Unanswered(ctx, f.lastErr)
		}
		if !s.located && !s.retired {
			return failure
		}
	}
	return f.err
}

// SetAllPaused pauses or resumes every partition, assigned or not.
func (f *Fetcher) SetAllPaused(paused bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.allPaused = paused
	clear(f.paused)
	for _, s := range f.streams {
		s.paused = paused
		f.reconsider(s)
	}
}

// SetPaused pauses or resumes partitions, assigned or not.
func (f *Fetcher) SetPaused(paused bool, partitions []TopicPartition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, tp := range partitions {
		if f.paused[tp] = paused; paused == f.allPaused {
			delete(f.paused, tp)
		}
		if s := f.streams[tp]; s != nil {
			s.paused = paused
			f.reconsider(s)
		}
	}
}

// Suspend waits until the loop has come back for more records, or has ended, and gives it none until resume is
// called. It does not wait once ctx has ended or the Fetcher is closed.
func (f *Fetcher) Suspend(ctx context.Context) (resume func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.loop.suspensions++
	f.interrupt()
	notify.Await(ctx, &f.changed, func() bool { return !f.loop.busy || errors.Is(f.err, transport.ErrClosed) })
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.loop.suspensions--
		f.changed.Broadcast()
		f.replan()
	}
}

// restart gives a partition a new stream.
func (f *Fetcher) restart(tp TopicPartition, from Position) *Stream {
	s := &Stream{TopicPartition: tp, fetcher: f, from: from, committed: none, highWatermark: none, end: none}
	if old := f.streams[tp]; old != nil {
		s.topicID = old.topicID
		f.retire(old)
	}
	var own bool
	if s.paused, own = f.paused[tp]; !own {
		s.paused = f.allPaused
	}
	if from.kind == exact {
		s.locate(from.value)
	}
	f.streams[tp] = s
	f.replan()
	return s
}

func (f *Fetcher) retire(s *Stream) {
	delete(f.streams, s.TopicPartition)
	s.retired = true
	s.dropChunks()
	f.reconsider(s)
}

// reconsider tells the reader and the scheduler that s may have stopped or started.
func (f *Fetcher) reconsider(s *Stream) {
	if f.loop.stream == s && !s.active() {
		f.interrupted.Store(true)
	}
	f.offer(s)
	f.changed.Broadcast()
	f.replan()
}

func (f *Fetcher) interrupt() {
	f.interrupted.Store(true)
	f.changed.Broadcast()
}

func (f *Fetcher) replan() { notify.Send(f.wake) }
