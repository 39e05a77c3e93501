// Package node wires the parts of a node together, and starts and stops them in order. Invariants:
//   - It reaches the disk and the network only through [Options], so a test can run it in memory.
//   - It serves, truncates and deletes nothing until its own new registration has been applied, and stops once
//     that is no longer the cluster's.
//   - Whether it fails to start, fails later or is closed, it leaves no goroutine, socket, file or lock behind.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/api"
	"github.com/klamm-io/klamm/internal/server/certs"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/login"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/network"
	"github.com/klamm-io/klamm/internal/server/peer"
	"github.com/klamm-io/klamm/internal/server/quorum"
	"github.com/klamm-io/klamm/internal/server/stats"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// Options are a node's settings and its surroundings. Only Config is required.
type Options struct {
	Config *config.Config
	// FS is the disk. The default is the real one.
	FS vfs.FS
	// Listen opens a listener. The default is [net.Listen].
	Listen func(network, address string) (net.Listener, error)
	// Dial is the only way by which the node may reach another. The default is TCP.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Logger defaults to [slog.Default].
	Logger *slog.Logger

	local bool // All its peers are in this process.
}

func (o *Options) setDefaults() {
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if o.FS == nil {
		o.FS = vfs.OS{}
	}
	if o.Listen == nil {
		o.Listen = net.Listen
	}
}

// Node is a running broker, controller or both.
type Node struct {
	opts    Options // Its Config gains the node's id when the node has joined.
	coder   *record.Coder
	traffic *stats.Traffic
	image   atomic.Pointer[metadata.Image]
	broker  atomic.Pointer[broker] // Nil until the node has joined, and for ever if it lacks the role.

	sockets   []socket
	addresses addresses
	certs     map[string]*certs.Store // By listener.

	// Each is nil until it has been opened.
	dir        *datadir.Dir
	links      *link.Links
	logins     *login.Logins
	quorum     *quorum.Quorum
	reception  *api.Reception
	network    *network.Server
	store      *storage.Store
	controller *controller.Controller
	peers      *peer.Controller

	settingsChanged chan struct{} // Wakes the watcher.
	settingsWatcher sync.WaitGroup

	startedHandOver atomic.Bool
	running         context.Context
	stop            context.CancelCauseFunc // With a cause if the node has failed.
	done            chan struct{}
	err             error // Set before done is closed.
}

// Start recovers the node's data, finds its cluster, and returns once it is serving. The context bounds only the
// start. A node may need others to be up, so start those of one cluster at the same time.
func Start(ctx context.Context, opts Options) (*Node, error) {
	opts.setDefaults()
	if err := cmp.Or(context.Cause(ctx), checkNotLocal(opts.FS, opts.Config.LogDir)); err != nil {
		return nil, err
	}
	sockets, err := bindAll(opts.Listen, opts.Config.Listeners) // First, so that a port that is taken leaves no folder behind.
	if err != nil {
		return nil, err
	}
	return startOn(ctx, opts, sockets)
}

func startOn(ctx context.Context, opts Options, sockets []socket) (*Node, error) {
	n := &Node{opts: opts, sockets: sockets, coder: record.NewCoder(), settingsChanged: make(chan struct{}, 1), done: make(chan struct{})}
	n.traffic = stats.NewTraffic()
	n.running, n.stop = context.WithCancelCause(context.Background())
	var err error
	if n.certs, err = openCertificates(opts.Config.Listeners, opts.Logger); err == nil {
		err = n.open(ctx)
	}
	if err != nil {
		err = cmp.Or(n.failure(), context.Cause(ctx), err) // The other two are what caused err, if they are set.
		n.stop(nil)
		if n.reception != nil {
			n.reception.Admit(nil)
		}
		_ = n.close()
		return nil, err
	}
	go n.run()
	return n, nil
}

// LocalAddress returns the HOST:PORT at which a program on this machine reaches the first listener.
func (n *Node) LocalAddress() string { return n.sockets[0].localAddress() }

// Addrs returns every address on which the node listens for clients, in the order of its listeners.
func (n *Node) Addrs() []net.Addr { return n.addrs(false) }

// ControllerAddrs is [Node.Addrs] for the controller listeners.
func (n *Node) ControllerAddrs() []net.Addr { return n.addrs(true) }

func (n *Node) addrs(controller bool) (addrs []net.Addr) {
	for _, s := range n.sockets {
		if s.config.Controller == controller {
			addrs = append(addrs, s.Addr())
		}
	}
	return addrs
}

// ClusterID returns the id of the node's cluster.
func (n *Node) ClusterID() string { return n.quorum.Identity().ClusterID }

// Config returns the node's settings, which hold the id that it took if it was given none.
func (n *Node) Config() *config.Config { return n.opts.Config }

// Image returns the metadata by which the node answers clients.
func (n *Node) Image() *metadata.Image { return n.image.Load() }

// QuorumLeader returns the active controller, as far as this node knows.
func (n *Node) QuorumLeader() quorum.Leader {
	leader, _ := n.quorum.Leader()
	return leader
}

// Done is closed once the node has stopped: it was closed, its disk failed, or its cluster put it out.
func (n *Node) Done() <-chan struct{} { return n.done }

// Err returns nil while the node runs and after a clean stop, and otherwise what went wrong.
func (n *Node) Err() error {
	select {
	case <-n.done:
		return n.err
	default:
		return nil
	}
}

// Close hands the node's work over to others, if there are any, and then does as [Node.Abort].
// It may be called more than once.
func (n *Node) Close() error {
	if n.startedHandOver.CompareAndSwap(false, true) {
		n.handOver()
		n.stop(nil)
	}
	<-n.done
	return n.err
}

// Abort stops the node without telling its cluster, waits until its logs are synced and closed, and returns
// [Node.Err].
func (n *Node) Abort() error {
	n.stop(nil)
	<-n.done
	return n.err
}

func (n *Node) run() {
	defer close(n.done)
	<-n.running.Done()
	failure := n.failure()
	if failure != nil {
		n.opts.Logger.Error("stopping", "error", failure)
	}
	n.err = cmp.Or(failure, n.close())
}

// diskFailed stops the node.
func (n *Node) diskFailed(err error) {
	n.stop(fmt.Errorf("the node stopped to protect its data; check the disk, then start it again: %w", err))
}

// quorumFailed stops the node. Only an error of the disk's lacks its remedy.
func (n *Node) quorumFailed(err error) {
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		n.diskFailed(err)
	}
	n.stop(err)
}

// failure returns the fatal error that a part of the node has reported, if any has.
func (n *Node) failure() error {
	if cause := context.Cause(n.running); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}

// close stops whichever parts are open. The quorum goes before the broker, so that no image comes to one that
// has stopped.
func (n *Node) close() (err error) {
	n.settingsWatcher.Wait()
	if n.network != nil {
		n.network.Close()
	}
	closeSockets(n.sockets) // The network has them only once it serves.
	if n.logins != nil {
		n.logins.Close()
	}
	if n.controller != nil {
		n.controller.Close()
	}
	if n.quorum != nil {
		err = n.quorum.Close()
	}
	b := n.broker.Load()
	if b != nil {
		b.close()
	}
	if n.links != nil {
		n.links.Close()
	}
	if n.store != nil {
		err = errors.Join(err, n.store.Close())
	}
	// Every log is synced now, even with write.caching, so the next start may keep its place among the eligible.
	if err == nil && n.failure() == nil && b != nil && b.sender.Epoch != 0 && !n.quorum.Alone() {
		err = n.dir.MarkClean(b.sender.Epoch)
	}
	if n.dir != nil {
		err = errors.Join(err, n.dir.Close())
	}
	return err
}
