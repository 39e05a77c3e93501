// Package sharefetcher acquires a share group's records from their leaders (KIP-932), gives them to loops, and
// acknowledges them. It knows nothing of membership. Invariants:
//   - A record is accepted or rejected only on a loop's word.
//   - An acceptance or a rejection is either confirmed by the leader, or reported as failed.
//   - A record is not given out once its lock is known to be gone.
//   - It holds about as many records as the loops will finish within [horizon], and renews their locks.
//   - A leader has one request at a time, as its session demands, and holds it only briefly while an
//     acknowledgement may be waiting behind it.
package sharefetcher

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/transport"
)

// Config has no defaults.
type Config struct {
	Group, MemberID      string
	MaxRecords, MaxBytes int // Of one reply.
	MaxWait              time.Duration
	// MaxHold is how long locks are renewed for a loop that makes no progress.
	MaxHold time.Duration
	Backoff transport.Backoff
	Logger  *slog.Logger
}

// Totals counts records.
type Totals struct {
	Delivered, Redelivered       int64
	Accepted, Released, Rejected int64 // As confirmed by brokers.
	Unacknowledged               int64
}

// Fetcher is safe for concurrent use.
type Fetcher struct {
	config  Config
	cluster *cluster.Cluster
	coder   *record.Coder
	ctx     context.Context
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
	replan  chan struct{}

	mu        sync.Mutex
	changed   sync.Cond
	assigned  map[cluster.TopicPartition]bool
	sources   map[transport.Node]*source
	ready     []*lease // In order of arrival. Some may have nothing left.
	buffered  int      // Offsets that are acquired, and not yet given out.
	loops     map[*Loop]bool
	waiting   int       // Loops that have found nothing to take.
	idleSince time.Time // When the last loop ended.
	pace      pace
	serial    uint64 // Of the latest acknowledgement.
	flushed   uint64 // Acknowledgements up to it must not linger.
	failures  failures
	totals    Totals
	err       error // Ends every loop.
	lastErr   error // Why the last request failed, if it did.
	closing   bool
}

// New returns a Fetcher with no partitions. It acquires records only while a loop is open.
func New(c *cluster.Cluster, config Config) *Fetcher {
	f := &Fetcher{
		config: config, cluster: c, coder: record.NewCoder(), replan: make(chan struct{}, 1),
		assigned: map[cluster.TopicPartition]bool{}, sources: map[transport.Node]*source{}, loops: map[*Loop]bool{},
	}
	f.changed.L = &f.mu
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.tasks.Go(f.followLeaders)
	return f
}

// Close ends the loops, sends what has been settled, and releases the rest. It returns the failures that no Flush has.
func (f *Fetcher) Close(ctx context.Context) error {
	f.mu.Lock()
	f.err, f.closing = transport.ErrClosed, true
	for l := range f.loops {
		l.letGo(Release, time.Now())
	}
	f.changed.Broadcast()
	f.wakeSources()
	_ = f.await(ctx, func() bool { return len(f.sources) == 0 }) // What is cut short is among the failures.
	f.mu.Unlock()

	f.cancel()
	f.tasks.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.failures.take()
}

// Fail ends this and every later loop with err, unless there is such an error already.
// A denial lasts only until a loop is opened.
func (f *Fetcher) Fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fail(err)
}

func (f *Fetcher) fail(err error) {
	if f.err == nil || cluster.Denied(f.err) && !cluster.Denied(err) {
		f.err = err
	}
	f.changed.Broadcast()
}

// SetAssigned adds or removes partitions. Records that have been acquired of them stay the member's either way.
func (f *Fetcher) SetAssigned(assigned bool, partitions []cluster.TopicPartition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, tp := range partitions {
		if f.assigned[tp] = true; !assigned {
			delete(f.assigned, tp)
		}
	}
	notify.Send(f.replan)
}

// Assignment returns the partitions, sorted.
func (f *Fetcher) Assignment() []cluster.TopicPartition {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.SortedFunc(maps.Keys(f.assigned), cluster.TopicPartition.Compare)
}

// Stats returns the totals, and how many records are waiting for a loop.
func (f *Fetcher) Stats() (_ Totals, buffered int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.totals, f.buffered
}

func (f *Fetcher) followLeaders() {
	for {
		snapshot := f.cluster.Snapshot()
		f.plan(snapshot)
		select {
		case <-snapshot.Changed():
		case <-f.replan:
		case <-f.ctx.Done():
			return
		}
	}
}

// plan gives each partition to the source for its leader.
func (f *Fetcher) plan(snapshot *cluster.Snapshot) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closing {
		return
	}
	for _, src := range f.sources {
		clear(src.assigned)
		for _, l := range src.leases {
			if leader, _, ok := snapshot.Leader(l.topic, l.number); ok && leader.ID != src.node.ID {
				l.lose(cluster.Refusal(kerr.NotLeaderForPartition.Code, nil))
			}
		}
	}
	for tp := range f.assigned {
		if leader, _, ok := snapshot.Leader(tp.Topic, tp.Partition); ok {
			f.source(leader).assigned[partition{tp.Topic, snapshot.Topics[tp.Topic].ID, tp.Partition}] = true
		} else {
			f.cluster.Refresh()
		}
	}
	f.wakeSources()
}

func (f *Fetcher) wakeSources() {
	for _, src := range f.sources {
		notify.Send(src.wake)
	}
}

// await gives up the lock until done returns true, or ctx ends.
func (f *Fetcher) await(ctx context.Context, done func() bool) error {
	if notify.Await(ctx, &f.changed, done) {
		return nil
	}
	return f.cluster.Unanswered(ctx, f.lastErr)
}
