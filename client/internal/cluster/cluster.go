// Package cluster keeps a client's picture of the cluster, and routes requests by it.
//
// One goroutine refreshes the picture and publishes it as a [Snapshot], which is read without a
// lock. Invariants:
//   - At most one refresh is waited for, and it asks only for the topics in use.
//   - Within one generation of a topic, a partition's leader epoch never goes down.
//   - A failed refresh, or a reply with no brokers, takes no knowledge away.
//   - A broker that is dead, hung or cut off delays a refresh by about a second at most, and while one is in
//     doubt the others are asked again and again whether it has been replaced.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/transport"
)

// Config holds the settings of a [Cluster]. A zero field means the default.
type Config struct {
	// Bootstrap has at least one address.
	Bootstrap []string
	Transport transport.Config
	// AutoCreateTopics lets a broker create a topic that the client asks about.
	AutoCreateTopics bool
	// MaxAge is the longest time between refreshes while any topic is in use.
	MaxAge time.Duration
	// TopicMaxIdle is how long an unused topic is still refreshed.
	TopicMaxIdle time.Duration
	// RetryBackoff spaces out refreshes that bring no news, and the attempts of a routed call.
	RetryBackoff transport.Backoff
	// RebootstrapAfter is how long refreshes may fail before the known brokers are given up.
	// If it is negative the client never goes back to Bootstrap.
	RebootstrapAfter time.Duration
}

// WithDefaults returns c with its zero fields filled in.
func (c Config) WithDefaults() Config {
	c.Transport = c.Transport.WithDefaults()
	c.MaxAge = cmp.Or(c.MaxAge, 5*time.Minute)
	c.TopicMaxIdle = cmp.Or(c.TopicMaxIdle, 5*time.Minute)
	c.RetryBackoff = cmp.Or(c.RetryBackoff, transport.Backoff{Base: 100 * time.Millisecond, Max: time.Second})
	c.RebootstrapAfter = cmp.Or(c.RebootstrapAfter, 5*time.Minute)
	return c
}

// Cluster is a client's view of a Kafka cluster, and its connections to it. It is safe for concurrent use.
type Cluster struct {
	cfg       Config
	network   *transport.NetworkClient
	bootstrap []transport.Node
	snapshot  atomic.Pointer[Snapshot] // Stored under mu.
	wake      chan struct{}
	ctx       context.Context
	cancel    context.CancelFunc
	refresher sync.WaitGroup

	mu           sync.Mutex
	topics       map[string]*trackedTopic
	allHolds     int    // While it is positive, every topic is asked for.
	started      uint64 // The number of refreshes that have begun.
	demand       demand
	failingSince time.Time // Zero if the latest refresh succeeded.
	rebootstrap  bool      // The known brokers have been given up.
	coordinators map[coordinatorKey]transport.Node
}

// demand is how much the next refresh is wanted.
type demand uint8

const (
	byAge        demand = iota
	afterBackoff        // What is known may be out of date.
	atOnce              // There is something new to ask.
)

// New returns a Cluster. It contacts no broker until something is asked of it.
func New(cfg Config) *Cluster {
	c := &Cluster{
		cfg: cfg.WithDefaults(), wake: make(chan struct{}, 1),
		topics: map[string]*trackedTopic{}, coordinators: map[coordinatorKey]transport.Node{},
	}
	for i, address := range cfg.Bootstrap {
		c.bootstrap = append(c.bootstrap, transport.Node{ID: int32(-1 - i), Address: address})
	}
	c.snapshot.Store(&Snapshot{Controller: -1, changed: make(chan struct{})})
	c.cfg.Transport.OnDisconnect, c.cfg.Transport.Doubted = c.disconnected, c.wake
	c.network = transport.New(c.cfg.Transport)
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.refresher.Go(c.refreshLoop)
	return c
}

// Close closes all connections, and releases all that wait with ErrClosed.
func (c *Cluster) Close() {
	c.cancel()
	c.network.Close()
	c.refresher.Wait()
}

// Network returns the connections.
func (c *Cluster) Network() *transport.NetworkClient { return c.network }

// Snapshot returns the latest knowledge. It is empty until the first refresh.
func (c *Cluster) Snapshot() *Snapshot { return c.snapshot.Load() }

// Refresh asks for a refresh, and adds topics to those in use. It does not wait. It may be called
// freely, because refreshes are spaced out unless there is a new topic to ask about.
func (c *Cluster) Refresh(topics ...string) { c.request(topics) }

// Update is like Refresh, but waits for the outcome of a refresh that began after the call.
// It goes on through failures that may pass.
func (c *Cluster) Update(ctx context.Context, topics ...string) (*Snapshot, error) {
	for {
		round := c.request(topics)
		s, err := c.await(ctx, func(s *Snapshot) bool { return s.round >= round })
		switch {
		case err != nil:
			return nil, err
		case s.Err == nil:
			return s, nil
		case !transport.Retriable(s.Err):
			return nil, s.Err
		}
	}
}

// WaitTopic returns a topic once it is known to have minPartitions or more, and at least one.
// It fails without waiting for ctx to end if the cause will not pass, as for an invalid name.
func (c *Cluster) WaitTopic(ctx context.Context, name string, minPartitions int) (*Topic, error) {
	for s := c.Snapshot(); ; {
		t := s.Topic(name)
		if t != nil && len(t.Partitions) >= max(minPartitions, 1) {
			return t, nil
		}
		obstacle := s.Err
		if obstacle == nil && t != nil {
			obstacle = t.Err
		}
		if c.ctx.Err() != nil {
			return nil, transport.ErrClosed
		}
		// A recent refusal stands, so that a run of sends does not sit out a backoff for each.
		if obstacle != nil && !transport.Retriable(obstacle) && time.Since(s.takenAt) < refusalLifetime {
			return nil, fmt.Errorf("look up topic %q: %w", name, obstacle)
		}
		c.Refresh(name)
		select {
		case <-s.changed:
			s = c.Snapshot()
		case <-ctx.Done():
			if obstacle == nil && t != nil {
				obstacle = fmt.Errorf("it has %d partitions, so there is no partition %d", len(t.Partitions), max(minPartitions, 1)-1)
			}
			return nil, fmt.Errorf("look up topic %q: %w", name, c.expired(ctx, obstacle))
		}
	}
}

// refusalLifetime is how long WaitTopic repeats a refusal before it asks again.
const refusalLifetime = time.Second

// Hold keeps topics in use until release is called. While one of them is missing or lacks a
// leader, refreshes go on at the pace of the backoff.
func (c *Cluster) Hold(topics ...string) (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	held := make([]*trackedTopic, len(topics))
	for i, name := range topics {
		held[i] = c.track(name)
		held[i].holds++
	}
	c.want(afterBackoff)
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, t := range held {
			t.holds--
		}
	})
}

// HoldAll makes snapshots list every topic of the cluster, until release is called.
func (c *Cluster) HoldAll() (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.allHolds++
	c.want(atOnce)
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.allHolds--
	})
}

// request asks for a refresh, and returns the number of the first one that can meet the request.
func (c *Cluster) request(topics []string) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range topics {
		c.track(name)
	}
	c.want(afterBackoff)
	return c.started + 1
}

// track notes that a topic is in use. The caller holds mu.
func (c *Cluster) track(name string) *trackedTopic {
	t := c.topics[name]
	if t == nil {
		t = &trackedTopic{}
		c.topics[name] = t
	}
	if !t.named {
		t.named = true
		c.want(atOnce)
	}
	t.lastUsed = time.Now()
	return t
}

// want raises the demand for a refresh. The caller holds mu.
func (c *Cluster) want(d demand) {
	if d > c.demand {
		c.demand = d
		notify.Send(c.wake)
	}
}

// await returns the first snapshot that meets a condition.
func (c *Cluster) await(ctx context.Context, condition func(*Snapshot) bool) (*Snapshot, error) {
	for {
		s := c.Snapshot()
		if c.ctx.Err() != nil {
			return nil, transport.ErrClosed
		}
		if condition(s) {
			return s, nil
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
			return nil, c.expired(ctx, s.Err)
		}
	}
}

// expired is Expired, with the last connection error if there is no nearer cause.
func (c *Cluster) expired(ctx context.Context, last error) error {
	return Expired(ctx, cmp.Or(last, c.network.LastError()))
}

// Expired is [Expired] with the network's last failure as the likely cause.
func (c *Cluster) Expired(ctx context.Context) error { return c.expired(ctx, nil) }

// Unanswered is Expired for a wait that brought nothing. Its cause is last or, if that is nil, why there is no metadata.
func (c *Cluster) Unanswered(ctx context.Context, last error) error {
	return c.expired(ctx, cmp.Or(last, c.Snapshot().Err))
}

// publish makes next the latest snapshot. The caller holds mu.
func (c *Cluster) publish(next Snapshot) {
	next.changed = make(chan struct{})
	close(c.snapshot.Swap(&next).changed)
}

// disconnected hears of each connection that ends. Its broker may be gone, and its roles moved.
func (c *Cluster) disconnected(err *transport.Error) {
	if err.Local() || err.ID < 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inUse() {
		c.want(afterBackoff)
	}
}

// inUse reports whether there are topics to keep fresh. The caller holds mu.
func (c *Cluster) inUse() bool { return len(c.topics) > 0 || c.allHolds > 0 }
