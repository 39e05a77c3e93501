// Package link connects the nodes of a cluster through their Kafka listeners. A link begins as a request with a
// private API key, which says who is calling and what for. After the reply the connection belongs to the two
// nodes, so that no load from clients can keep them apart. Invariants:
//   - Both ends of a link are of one cluster and one lineage, unless it is for Join and one has no cluster yet.
//   - Nothing is read ahead, so the user of a [Conn] may frame its bytes as it likes.
//   - Once [Links.Close] returns, every link is closed and every handler has returned.
package link

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Purpose says what a link carries.
type Purpose uint8

// The purposes of links.
const (
	Join        Purpose = iota + 1 // Forming a cluster, or becoming a member of one.
	Raft                           // The metadata log.
	Control                        // Calls to the controller.
	Replication                    // The records of partitions.
	Calls                          // Calls from one broker to another.
)

// BetweenBrokers reports whether a link for p goes to the inter-broker listener.
func (p Purpose) BetweenBrokers() bool { return p == Replication || p == Calls }

func (p Purpose) String() string {
	if p < Join || p > Calls {
		return fmt.Sprintf("purpose %d", uint8(p))
	}
	return [...]string{Join: "join", Raft: "raft", Control: "control", Replication: "replication", Calls: "calls"}[p]
}

// Identity is who is at one end of a link.
type Identity struct {
	// ClusterID is empty until the node has formed or joined a cluster.
	ClusterID string
	// Lineage rises when a cluster is rebuilt from one survivor, which shuts out the members it had before.
	Lineage uint64
	NodeID  int32
	// Directory names the node's data folder, and Incarnation this run of the node.
	Directory, Incarnation [16]byte
}

// maxAccepted bounds the links that others have open to one node. A peer needs about six.
const maxAccepted = 4096

// Options configures [Links].
type Options struct {
	// Dial connects to a HOST:PORT. The default is TCP.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Self returns this node's identity as it is now.
	Self   func() Identity
	Logger *slog.Logger
}

// Links opens and accepts the links of one node.
type Links struct {
	opts       Options
	refusals   rate.Sometimes
	running    context.Context // Ends when Close begins.
	stop       context.CancelFunc
	goroutines sync.WaitGroup

	mu       sync.Mutex
	handlers map[Purpose]func(*Conn)
	conns    map[*Conn]struct{}
	accepted int
}

// New returns Links that serve no purpose yet.
func New(opts Options) *Links {
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	if opts.Dial == nil {
		opts.Dial = new(net.Dialer).DialContext
	}
	l := &Links{
		opts:     opts,
		refusals: rate.Sometimes{First: 3, Interval: time.Minute},
		handlers: make(map[Purpose]func(*Conn)),
		conns:    make(map[*Conn]struct{}),
	}
	l.running, l.stop = context.WithCancel(context.Background())
	return l
}

// Handle has serve called for each link that is accepted for p, on a goroutine of its own. The link is closed when
// serve returns.
func (l *Links) Handle(p Purpose, serve func(*Conn)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handlers[p] = serve
}

// Close closes every link, and waits for the handlers.
func (l *Links) Close() {
	l.mu.Lock()
	l.stop()
	conns := slices.Collect(maps.Keys(l.conns))
	l.mu.Unlock()
	for _, c := range conns {
		_ = c.Close()
	}
	l.goroutines.Wait()
}

// adopt makes raw a connection that Close closes, or closes it now if that has happened.
func (l *Links) adopt(raw net.Conn) (*Conn, error) {
	c := &Conn{Conn: raw, links: l, sending: make(chan struct{}, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running.Err() != nil {
		_ = raw.Close()
		return nil, net.ErrClosed
	}
	l.conns[c] = struct{}{}
	return c, nil
}

func (l *Links) forget(c *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.conns, c)
}
