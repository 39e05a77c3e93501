package node

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// MaxLocalNodes bounds a [Local] cluster.
const MaxLocalNodes = 30

// Local is a cluster whose nodes all run in this process. Node i has the folder "node<i>" within the data folder,
// and the port after that of the node before it. If they are secured and have no cluster secret, each run makes one up.
type Local struct {
	Nodes []*Node // In order of id, from 1.

	logLevel slog.LevelVar
	done     chan struct{}
	stopped  sync.Once
	watchers sync.WaitGroup
}

// StartLocal starts count nodes, or starts them again. opts.Config is what sources load as. A cluster may have more
// nodes than it had last time, but not fewer.
func StartLocal(ctx context.Context, opts Options, sources config.Sources, count int) (*Local, error) {
	opts.setDefaults()
	had := localSize(opts.FS, opts.Config.LogDir)
	if err := checkLocal(opts, count, had); err != nil {
		return nil, err
	}
	all, err := bindRun(opts.Listen, opts.Config.Listeners[0], count)
	if err != nil {
		return nil, err
	}
	if opts.local = true; opts.Config.Secured() && opts.Config.ClusterSecret == "" {
		sources.Set = with(sources.Set, "cluster.secret", rand.Text())
	}
	l := &Local{Nodes: make([]*Node, count), done: make(chan struct{})}
	l.logLevel.Set(slog.LevelDebug)
	start := func(ctx context.Context, i int, seeds []string) (err error) {
		own := opts
		own.Logger = LogFrom(&l.logLevel, opts.Logger).With("from", fmt.Sprint("node", i+1))
		if own.Config, _, err = config.Load(localSources(sources, opts.Config, i+1, all[i][0], seeds)); err == nil {
			l.Nodes[i], err = startOn(ctx, own, all[i])
		}
		if err != nil {
			return fmt.Errorf("node %d: %w", i+1, err)
		}
		return nil
	}
	first := 0
	if had <= 1 { // Only then may the first node found a cluster. Later, an empty one must join the others.
		first, err = 1, start(ctx, 0, nil)
	}
	if err == nil {
		group, ctx := errgroup.WithContext(ctx)
		for i := first; i < count; i++ {
			group.Go(func() error { return start(ctx, i, slices.Delete(seedsOf(all), i, i+1)) })
		}
		err = group.Wait()
	}
	if err != nil {
		_ = l.Close()
		closeSockets(slices.Concat(all...))
		return nil, err
	}
	l.watch()
	return l, nil
}

func localFolder(dir string, id int) string { return filepath.Join(dir, "node"+strconv.Itoa(id)) }

// localSize returns the highest id of a local cluster's node that has its folder in dir, or 0.
func localSize(disk vfs.FS, dir string) int {
	names, _ := disk.List(dir) // Whatever is wrong with the folder, opening it will tell.
	for id := MaxLocalNodes; id > 0; id-- {
		if folder := localFolder(dir, id); slices.Contains(names, filepath.Base(folder)) && datadir.Exists(disk, folder) {
			return id
		}
	}
	return 0
}

// checkNotLocal keeps a node from starting afresh in the folder of a local cluster, whose data would seem lost.
func checkNotLocal(disk vfs.FS, dir string) error {
	if had := localSize(disk, dir); had > 0 && !datadir.Exists(disk, dir) {
		return fmt.Errorf("data folder %q holds a cluster of %d nodes; start it with --nodes %[2]d, or choose another folder", dir, had)
	}
	return nil
}

func checkLocal(opts Options, count, had int) error {
	cfg := opts.Config
	for _, key := range []string{
		"node.id", "process.roles", "advertised.listeners", "controller.listener.names",
		"controller.quorum.voters", "controller.quorum.bootstrap.servers", "cluster.join",
	} {
		if cfg.IsSet(key) {
			return fmt.Errorf("%s describes one node, so it cannot be set for a cluster in one process; remove it, or start each node by itself", key)
		}
	}
	switch {
	case count < 1 || count > MaxLocalNodes:
		return fmt.Errorf("a cluster in one process has from 1 to %d nodes, not %d", MaxLocalNodes, count)
	case !isWildcard(cfg.Listeners[0].Host) && !config.IsLoopback(cfg.Listeners[0].Host):
		return errors.New("the nodes of a cluster in one process reach each other over loopback; listen on localhost, or on 0.0.0.0")
	case len(cfg.Listeners) > 1:
		return errors.New("a cluster in one process has one listener for each node; set only one, which is the first node's")
	case cfg.Listeners[0].Port+count-1 > math.MaxUint16:
		return fmt.Errorf("there are not %d ports from %d up; listen on a lower one", count, cfg.Listeners[0].Port)
	case datadir.Exists(opts.FS, cfg.LogDir):
		return fmt.Errorf("data folder %q belongs to a single node; choose another or, to grow that node into a cluster, move all that is in it to %q",
			cfg.LogDir, localFolder(cfg.LogDir, 1))
	case count < had:
		return fmt.Errorf("data folder %q holds a cluster of %d nodes; start that many, or choose another folder", cfg.LogDir, had)
	}
	return nil
}

// bindRun binds count ports in a row, from the listener's own. If that is 0, each is any that is free.
func bindRun(listen listenFunc, l config.Listener, count int) (all [][]socket, err error) {
	for range count {
		bound, err := bindListener(listen, l)
		if err != nil {
			closeSockets(slices.Concat(all...))
			return nil, err
		}
		all = append(all, bound)
		if l.Port != 0 {
			l.Port++
		}
	}
	return all, nil
}

func seedsOf(all [][]socket) (seeds []string) {
	for _, sockets := range all {
		seeds = append(seeds, sockets[0].localAddress())
	}
	return seeds
}

// localSources returns the settings of one node.
func localSources(sources config.Sources, base *config.Config, id int, s socket, seeds []string) config.Sources {
	own := with(sources.Set, "node.id", strconv.Itoa(id))
	own["listeners"] = s.config.Name + "://" + net.JoinHostPort(s.config.Host, strconv.Itoa(s.port()))
	if len(seeds) > 0 {
		own["cluster.join"] = strings.Join(seeds, ",")
	}
	return config.Sources{File: sources.File, Env: sources.Env, Set: own, DataDir: localFolder(base.LogDir, id)}
}

// with returns a copy of some settings, and one more.
func with(settings map[string]string, key, value string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, settings)
	all[key] = value
	return all
}

func (l *Local) watch() {
	for _, n := range l.Nodes {
		l.watchers.Go(func() {
			<-n.Done()
			l.stopped.Do(func() { close(l.done) })
		})
	}
}

// Addresses returns the [Node.LocalAddress] of each node.
func (l *Local) Addresses() (addresses []string) {
	for _, n := range l.Nodes {
		addresses = append(addresses, n.LocalAddress())
	}
	return addresses
}

// Done is closed once any of the nodes has stopped.
func (l *Local) Done() <-chan struct{} { return l.done }

// Close stops all the nodes at once, with no handing over, since none would be left to take anything.
func (l *Local) Close() error {
	l.logLevel.Set(slog.LevelError) // Or the last to stop would warn that the first are down.
	nodes := slices.DeleteFunc(slices.Clone(l.Nodes), func(n *Node) bool { return n == nil })
	for _, n := range nodes {
		n.stop(nil)
	}
	var errs []error
	for _, n := range nodes {
		if err := n.Abort(); err != nil {
			errs = append(errs, fmt.Errorf("node %d: %w", n.Config().NodeID, err))
		}
	}
	l.watchers.Wait()
	return errors.Join(errs...)
}
