package quorum

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/link/linktest"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

const (
	session  = 3 * time.Second
	patience = time.Minute
	dataDir  = "/data"
	logFile  = dataDir + "/raft/log"
)

// cluster is machines on one network. It checks that they all publish the same history.
type cluster struct {
	t        *testing.T
	network  *memnet.Network
	machines []*machine

	mu      sync.Mutex
	history map[string][]byte // Snapshots by cluster, lineage and index.
	log     strings.Builder
}

// machine outlives the runs of its node.
type machine struct {
	*cluster
	*process // The latest.

	name, address string
	config        *config.Config
	disk          *memfs.FS
	onPublish     func()
}

// process is one run of a node.
type process struct {
	*Quorum
	host    *memnet.Host
	stop    func()
	started chan struct{} // Closed when Start has returned.
	writes  atomic.Int64  // To the connections that it has dialed.

	// The cluster's mutex guards these.
	err    error // Of the start, or fatal.
	deltas []metadata.Delta
}

func inCluster(t *testing.T, test func(*cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, network: memnet.New(), history: map[string][]byte{}}
		defer func() {
			for _, m := range c.machines {
				m.kill()
			}
			time.Sleep(patience) // Calls that were left under way end by themselves.
			if t.Failed() {
				t.Log("\n" + c.logged())
			}
		}()
		test(c)
	})
}

func (c *cluster) Write(line []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log.Write(line)
}

func (c *cluster) logged() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log.String()
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func addressOf(n int) string { return fmt.Sprint("127.0.0.1:", 9000+n) }

type setting func(*config.Config)

func voters(n int) setting {
	return func(cfg *config.Config) {
		for id := 1; id <= n; id++ {
			cfg.Voters = append(cfg.Voters, config.Voter{NodeID: int32(id), Address: addressOf(id)})
		}
	}
}

func bootstrap(n int) setting {
	return func(cfg *config.Config) {
		for id := 1; id <= n; id++ {
			cfg.Bootstrap = append(cfg.Bootstrap, addressOf(id))
		}
	}
}

func join(m *machine) setting { return func(cfg *config.Config) { cfg.Join = []string{m.address} } }
func nodeID(id int32) setting { return func(cfg *config.Config) { cfg.NodeID = id } }
func noNodeID(cfg *config.Config) {
	cfg.NodeID, cfg.NodeIDSet = 1, false
}
func brokerOnly(cfg *config.Config) { cfg.Controller = false }

func snapshotAfter(bytes int64) setting {
	return func(cfg *config.Config) { cfg.MetadataSnapshotBytes = bytes }
}

// add returns a new machine, whose node id is its number.
func (c *cluster) add(settings ...setting) *machine {
	n := len(c.machines) + 1
	m := &machine{cluster: c, name: fmt.Sprint("n", n), address: addressOf(n), config: config.Default(), disk: memfs.New()}
	m.config.LogDir, m.config.NodeID, m.config.NodeIDSet = dataDir, int32(n), true
	for _, set := range settings {
		set(m.config)
	}
	c.machines = append(c.machines, m)
	return m
}

// form starts n new machines.
func (c *cluster) form(n int, settings ...setting) (added []*machine) {
	c.t.Helper()
	for range n {
		added = append(added, c.add(settings...))
	}
	c.start(added...)
	return added
}

func (c *cluster) start(machines ...*machine) {
	c.t.Helper()
	for _, m := range machines {
		m.launch()
	}
	for _, m := range machines {
		c.must(m.outcome())
	}
}

// open begins a run, short of starting its quorum.
func (m *machine) open() error {
	p := &process{host: m.network.Boot(m.name), stop: func() {}, started: make(chan struct{})}
	m.process = p
	dir, err := datadir.Open(m.disk, m.config)
	if err != nil {
		return err
	}
	logger := slog.New(slog.NewTextHandler(m.cluster, nil)).With("on", m.name)
	links := link.New(link.Options{Dial: p.dial, Self: func() link.Identity { return p.Identity() }, Logger: logger})
	onPublish := m.onPublish
	p.Quorum, err = Open(Options{
		Stalled: func() time.Duration { return 0 },
		FS:      m.disk, Dir: dir, Config: m.config, Links: links, Address: m.address, Logger: logger,
		OnFatal: func(err error) { m.fail(p, err) },
		Publish: func(image *metadata.Image, delta metadata.Delta) {
			if onPublish != nil {
				onPublish()
			}
			m.record(p, image, delta)
		},
	})
	if err != nil {
		return errors.Join(err, dir.Close())
	}
	listener, err := p.host.Listen("tcp", m.address)
	m.must(err)
	stopServing := linktest.Serve(links, listener)
	p.stop = sync.OnceFunc(func() {
		stopServing()
		_ = p.Close() // The disk may have crashed.
		links.Close()
		_ = dir.Close()
	})
	return nil
}

func (p *process) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := p.host.Dial(ctx, network, address)
	return countedConn{conn, &p.writes}, err
}

type countedConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countedConn) Write(data []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(data)
}

func (m *machine) launch() {
	err := m.open()
	p := m.process
	if err != nil {
		m.fail(p, err)
		close(p.started)
		return
	}
	go func() {
		defer close(p.started)
		if err := p.Start(context.Background()); err != nil {
			m.fail(p, err)
		}
	}()
}

func (c *cluster) fail(p *process, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.err = err
}

func (m *machine) failure() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err
}

func (m *machine) published() []metadata.Delta {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.deltas)
}

func (c *cluster) record(p *process, image *metadata.Image, delta metadata.Delta) {
	id, snapshot := p.Identity(), image.Snapshot()
	key := fmt.Sprint(id.ClusterID, id.Lineage, image.Index)
	c.mu.Lock()
	defer c.mu.Unlock()
	if other, ok := c.history[key]; ok && !bytes.Equal(other, snapshot) || image.Index <= p.Image().Index {
		c.t.Errorf("node %d published an image at %d that is out of order, or differs from another's", id.NodeID, image.Index)
	}
	c.history[key], p.deltas = snapshot, append(p.deltas, delta)
}

// forgetHistory lets later images differ from those that the nodes have published, once they are idle.
func (c *cluster) forgetHistory() {
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.history)
}

var errStillStarting = errors.New("the node is still starting")

// outcome waits for the start.
func (m *machine) outcome() error {
	select {
	case <-m.started:
		return m.failure()
	case <-time.After(patience):
		return fmt.Errorf("%s: %w", m.name, errStillStarting)
	}
}

// refusedWith starts a node, which must fail for the given reason.
func (m *machine) refusedWith(reason string) {
	m.t.Helper()
	m.launch()
	if err := m.outcome(); !strings.Contains(fmt.Sprint(err), reason) {
		m.t.Fatalf("%s: the start gave %v, want %q", m.name, err, reason)
	}
	m.kill()
}

func (c *cluster) others(but ...*machine) []*machine {
	return slices.DeleteFunc(slices.Clone(c.machines), func(m *machine) bool { return slices.Contains(but, m) })
}

// await returns how long it took for done to hold.
func (c *cluster) await(what string, done func() bool) time.Duration {
	c.t.Helper()
	began := time.Now()
	for synctest.Wait(); !done(); synctest.Wait() {
		if time.Since(began) > patience {
			c.t.Fatalf("waited in vain for %s", what)
		}
		time.Sleep(max(time.Millisecond, time.Since(began)/50))
	}
	return time.Since(began)
}

// leader waits for a machine to lead, other than the given ones.
func (c *cluster) leader(but ...*machine) (found *machine) {
	c.t.Helper()
	c.await("a leader", func() bool {
		var term uint64
		for _, m := range c.others(but...) {
			if !m.isUp() {
				continue
			}
			if leader, _ := m.Leader(); leader.Self && leader.Term > term {
				found, term = m, leader.Term
			}
		}
		return found != nil
	})
	return found
}

func increment(head *metadata.Image) []metadata.Record {
	return []metadata.Record{&metadata.ProducerIDsRecord{Next: head.NextProducerID + 1}}
}

// count commits one more to a counter.
func (p *process) count() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*session)
	defer cancel()
	_, err := p.Commit(ctx, increment)
	return err
}

func (p *process) counted() int64 { return p.Image().NextProducerID }

func (p *process) down() []int32 {
	down, _ := p.Down()
	return down
}

// roster lists node ids in order, each with a "v" if it votes.
func (p *process) roster() string {
	var members []string
	for member := range p.Image().Members() {
		members = append(members, fmt.Sprint(member.NodeID, map[bool]string{true: "v"}[member.Voter]))
	}
	slices.Sort(members)
	return strings.Join(members, " ")
}

// settle waits until all that are up are in contact, and have the given members and count.
func (c *cluster) settle(roster string, count int64) {
	c.t.Helper()
	c.await(fmt.Sprintf("members %q and a count of %d", roster, count), func() bool {
		return !slices.ContainsFunc(c.machines, func(m *machine) bool {
			return m.isUp() && (!m.InContact() || m.roster() != roster || m.counted() != count)
		})
	})
}
