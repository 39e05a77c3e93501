// Package link connects the nodes of a cluster through their Kafka listeners. A link begins as a request with a
// private API key, which says who is calling and what for. After the reply the connection belongs to the two
// nodes, so that no load from clients can keep them apart. Invariants:
//   - Both ends of a link are of one cluster and one lineage, unless it is for Join and one has no cluster yet.
//   - A node that has a secret links only with those that prove it, inside TLS. Any other leaves it to its [Gate].
//   - A caller that has not passed that test learns nothing of the node or its cluster.
//   - Nothing is read ahead, so the user of a [Conn] may frame its bytes as it likes.
//   - Once [Links.Close] returns, every link is closed and every handler has returned.
package link

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/klamm-io/klamm/internal/server/config"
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
	// Secrets are the cluster's, if it has any. The node proves the first, and takes a proof of any.
	Secrets []config.Secret
	// Without them, these are what it shows to inter-broker and to controller listeners.
	ToBrokers, ToControllers Credentials
	// Gate is [Gate.Check]. If it is nil, only the secrets keep a caller out.
	Gate func(from Caller, p Purpose, member bool) error
}

// Links opens and accepts the links of one node.
type Links struct {
	opts              Options
	secret            *tls.Config // Nil if there is none.
	lobby             lobby
	refusals, refused rate.Sometimes  // By this node, and by others.
	running           context.Context // Ends when Close begins.
	stop              context.CancelFunc
	goroutines        sync.WaitGroup

	mu       sync.Mutex
	handlers map[Purpose]func(*Conn)
	conns    map[*Conn]struct{}
	gated    map[*Conn]func() error // Of those, the ones that passed the gate, and what asks it again.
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
		refused:  rate.Sometimes{First: 1, Interval: time.Minute},
		handlers: make(map[Purpose]func(*Conn)),
		conns:    make(map[*Conn]struct{}),
		gated:    make(map[*Conn]func() error),
	}
	if len(opts.Secrets) > 0 {
		l.secret = secretTLS(opts.Secrets)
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
	c := &Conn{Conn: raw, links: l, socket: raw, sending: make(chan struct{}, 1)}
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
	delete(l.gated, c)
}
