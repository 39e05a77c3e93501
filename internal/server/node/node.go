// Package node wires the parts of a broker together, and starts and stops them in order. Invariants:
//   - It reaches the disk and the network only through [Options], so a test can run it in memory.
//   - It serves, and deletes, nothing until its own new registration has been applied.
//   - Whether it fails to start, fails later or is closed, it leaves no goroutine, socket, file or lock behind.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/api"
	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/coordinator"
	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/network"
	"github.com/klamm-io/klamm/internal/server/peer"
	"github.com/klamm-io/klamm/internal/server/quota"
	"github.com/klamm-io/klamm/internal/server/replica"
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
	// Dial is the only way by which the node may reach another. A cluster of one never calls it.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Authorizer and Throttler see every request. By default they allow all and throttle nothing.
	Authorizer auth.Authorizer
	Throttler  quota.Throttler
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

func (o *Options) setDefaults() {
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if o.FS == nil {
		o.FS = vfs.OS{}
	}
	if o.Listen == nil {
		o.Listen = net.Listen
	}
	if o.Authorizer == nil {
		o.Authorizer = auth.AllowAll
	}
	if o.Throttler == nil {
		o.Throttler = quota.Unlimited
	}
}

// Node is a running broker and controller.
type Node struct {
	opts  Options
	coder *record.Coder
	image atomic.Pointer[metadata.Image]

	// Each is nil until it has been opened.
	sockets    []socket
	dir        *datadir.Dir
	store      *storage.Store
	controller *controller.Controller
	replicas   *replica.Manager
	groups     *coordinator.Groups
	network    *network.Server

	running context.Context
	stop    context.CancelCauseFunc // With a cause if the node has failed.
	done    chan struct{}
	err     error // Set before done is closed.
}

// Start recovers the node's data, and returns once it is serving. The context bounds only the start.
func Start(ctx context.Context, opts Options) (*Node, error) {
	opts.setDefaults()
	n := &Node{opts: opts, coder: record.NewCoder(), done: make(chan struct{})}
	n.running, n.stop = context.WithCancelCause(context.Background())
	if err := n.open(ctx); err != nil {
		err = cmp.Or(n.failure(), context.Cause(ctx), err) // The other two are what caused err, if they are set.
		n.stop(nil)
		_ = n.close()
		return nil, err
	}
	n.serve()
	go n.run()
	return n, nil
}

// Addr returns the address of the first listener.
func (n *Node) Addr() net.Addr { return n.sockets[0].Addr() }

// Addrs returns every address on which the node listens, in the order of its listeners.
func (n *Node) Addrs() []net.Addr {
	addrs := make([]net.Addr, len(n.sockets))
	for i, s := range n.sockets {
		addrs[i] = s.Addr()
	}
	return addrs
}

// ClusterID returns the id of the node's cluster.
func (n *Node) ClusterID() string { return n.dir.ClusterID }

// Done is closed once the node has stopped, because it was closed or because its disk failed.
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

// Close stops the node, waits until its logs are synced and closed, and returns [Node.Err].
// It may be called more than once.
func (n *Node) Close() error {
	n.stop(nil)
	<-n.done
	return n.err
}

// open binds first, so that a port that is taken leaves no data folder behind.
// Clients that connect meanwhile wait in the listeners' backlogs.
func (n *Node) open(ctx context.Context) (err error) {
	cfg, disk, logger := n.opts.Config, n.opts.FS, n.opts.Logger
	if err := ctx.Err(); err != nil {
		return err
	}
	if n.sockets, err = bindAll(n.opts.Listen, cfg.Listeners); err != nil {
		return err
	}
	if n.dir, err = datadir.Open(disk, cfg.LogDir, cfg.NodeID, cfg.ClusterID); err != nil {
		return err
	}
	n.controller, err = controller.Open(controller.Options{
		FS: disk, Dir: n.dir, Config: cfg, Logger: logger, OnFatal: n.stop, Publish: n.publish,
	})
	if err != nil {
		return err
	}
	n.store, err = storage.Open(storage.Options{
		FS: disk, Dir: n.dir.Path, Config: cfg, Coder: n.coder, Logger: logger, OnFatal: n.stop,
	})
	if err != nil {
		return err
	}
	n.replicas, err = replica.NewManager(replica.Options{
		Config: cfg, Store: n.store, Logger: logger, ReplayedIndex: n.controller.ReplayedIndex(),
	})
	if err != nil {
		return err
	}
	n.groups = coordinator.NewGroups(coordinator.Options{
		NodeID: cfg.NodeID, Config: cfg, Replicas: n.replicas, Coder: n.coder, Logger: logger,
	})
	return n.controller.Register(ctx, metadata.Broker{ID: cfg.NodeID, Rack: cfg.Rack, Endpoints: endpoints(n.sockets)})
}

// publish shows an image to clients last, so that whatever they learn from it already works.
func (n *Node) publish(image *metadata.Image, delta metadata.Delta) {
	n.replicas.Apply(image, delta)
	n.groups.Apply(image, delta)
	n.image.Store(image)
}

func (n *Node) serve() {
	cfg := n.opts.Config
	n.store.Start()
	handler := api.NewReception(cfg, nil)
	handler.Admit(api.NewServer(api.Options{
		InContact:  func() bool { return true },
		Config:     cfg,
		ClusterID:  n.dir.ClusterID,
		Image:      &n.image,
		Controller: peer.NewController(n.controller),
		Replicas:   n.replicas,
		Groups:     n.groups,
		Store:      n.store,
		Coder:      n.coder,
		Authorizer: n.opts.Authorizer,
		Throttler:  n.opts.Throttler,
		Logger:     n.opts.Logger,
	}))
	n.network = network.NewServer(network.Options{
		Handler:            handler,
		Logger:             n.opts.Logger,
		HandlerSlots:       cfg.IOThreads,
		MaxQueuedRequests:  cfg.QueuedMaxRequests,
		MaxRequestBytes:    cfg.SocketRequestMaxBytes,
		RequestBudgetBytes: cfg.QueuedMaxRequestBytes,
		ReplyBudgetBytes:   cfg.QueuedMaxResponseBytes,
		IdleTimeout:        cfg.ConnectionsMaxIdle,
		SendBufferBytes:    cfg.SocketSendBufferBytes,
		ReceiveBufferBytes: cfg.SocketReceiveBufferBytes,
	})
	for _, s := range n.sockets {
		n.network.Serve(s.config.Name, s.Listener)
	}
}

func (n *Node) run() {
	defer close(n.done)
	<-n.running.Done()
	failure := n.failure()
	if failure != nil {
		n.opts.Logger.Error("stopping, because the disk has failed", "error", failure)
		failure = fmt.Errorf("the node stopped to protect its data; check the disk, then start it again: %w", failure)
	}
	n.err = cmp.Or(failure, n.close())
}

// failure returns the fatal error that a part of the node has reported, if any has.
func (n *Node) failure() error {
	if cause := context.Cause(n.running); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}

// close stops whichever parts are open. Each stops before those that it calls.
func (n *Node) close() (err error) {
	if n.network != nil {
		n.network.Close()
	} else {
		closeSockets(n.sockets)
	}
	if n.controller != nil {
		err = n.controller.Close()
	}
	if n.groups != nil {
		n.groups.Close()
	}
	if n.replicas != nil {
		n.replicas.Close()
	}
	if n.store != nil {
		err = errors.Join(err, n.store.Close())
	}
	if n.dir != nil {
		err = errors.Join(err, n.dir.Close())
	}
	return err
}
