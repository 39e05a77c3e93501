// Package testcluster runs whole nodes inside a test, and does to them what the world does. It is the engine of
// package brokertest, whose documentation covers the methods that the two share; tests of klamm itself also get
// each node's disk and metadata here. Invariants:
//   - Disks, and the network between nodes, are always in memory. On loopback, a gateway relays each client to it.
//   - A node keeps its addresses for the whole test.
//   - Methods are safe for concurrent use. One that is misused, or waits in vain, fails the test.
//   - When the test ends, nothing is left running.
package testcluster

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/memnet"
)

const (
	// Clients stands for all the cluster's clients, as one end of a link.
	Clients int32 = -1
	// firstController is the id of the first node that is only a controller. Brokers count from 1.
	firstController int32 = 1001

	// maxVoters is the most that a quorum has.
	maxVoters = 5
	// firstPort is above the ports that servers and Linux take, so a client that forgets Dial reaches no stranger.
	firstPort = 61001
)

// Options describe a cluster. The zero value is one node.
type Options struct {
	// Nodes is the number of brokers. Up to five of them are the voters, unless there are Controllers.
	Nodes int
	// Controllers is the number of further nodes that have only that role.
	Controllers int
	// Join forms the cluster as "klamm serve --join" does, which is also how one node grows.
	Join bool
	// Racks are dealt to the brokers in turn.
	Racks    []string
	Settings map[string]string
	// InMemory opens no socket. It is implied inside a testing/synctest bubble.
	InMemory bool
	// Seed decides what survives a loss of power, and where damage falls.
	Seed uint64
	// Quiet leaves the showing of [Cluster.Log] to the caller.
	Quiet bool
}

// Cluster is a set of machines, and the nodes that run on them.
type Cluster struct {
	t        testing.TB
	opts     Options
	network  *memnet.Network
	clients  *memnet.Host
	security security
	gateway  *gateway // Nil in memory.
	log      logBuffer
	faults   injector
	runs     sync.WaitGroup
	voters   string // As controller.quorum.voters has them; empty if nodes join.

	mu       sync.Mutex
	machines map[int32]*machine
	lastID   int32
	nextPort int
	cuts     map[[2]int32]bool
	random   *rand.Rand
	admin    *client.Admin
}

// Start returns a cluster that is healthy.
func Start(t testing.TB, opts Options) *Cluster {
	t.Helper()
	c := New(t, opts)
	c.Restart(c.Nodes()...)
	c.WaitHealthy()
	return c
}

// New returns a cluster whose disks are empty and whose nodes have not been started.
func New(t testing.TB, opts Options) *Cluster {
	t.Helper()
	opts.Nodes = cmp.Or(opts.Nodes, 1)
	if opts.Nodes < 0 || opts.Nodes >= int(firstController) || opts.Controllers < 0 || opts.Controllers > maxVoters {
		t.Fatalf("a cluster has 1 to %d brokers and up to %d controllers, not %d and %d", firstController-1, maxVoters, opts.Nodes, opts.Controllers)
	}
	c := &Cluster{
		t: t, opts: opts, network: memnet.New(), nextPort: firstPort,
		machines: map[int32]*machine{}, cuts: map[[2]int32]bool{}, random: rand.New(rand.NewPCG(opts.Seed, 0)),
	}
	c.security = securityOf(opts.Settings)
	c.clients = c.network.Boot(hostName(Clients))
	if !opts.InMemory && !inBubble() {
		c.gateway = newGateway(c.dialInMemory)
	}
	t.Cleanup(c.close)
	c.addMachines()
	return c
}

// inBubble goes by the monotonic clock, which a bubble's time lacks.
func inBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore the monotonic reading.
}

func (c *Cluster) addMachines() {
	c.t.Helper()
	configured := !c.opts.Join && c.opts.Nodes > 1 || c.opts.Controllers > 0
	var voters []string
	add := func(id int32, broker, voter bool) {
		if m := c.addMachine(id, broker, voter); voter {
			voters = append(voters, fmt.Sprintf("%d@%s", id, m.controlAddr))
		}
	}
	for c.lastID < int32(c.opts.Nodes) {
		c.lastID++
		add(c.lastID, true, configured && c.opts.Controllers == 0 && c.lastID <= maxVoters)
	}
	for i := range int32(c.opts.Controllers) {
		add(firstController+i, false, true)
	}
	c.voters = strings.Join(voters, ",")
}

// AddNode starts a new broker, and returns its id.
func (c *Cluster) AddNode() int32 {
	c.t.Helper()
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.mu.Unlock()
	c.addMachine(id, true, false)
	c.Restart(id)
	return id
}

// Discard kills a node for good. The rest of the cluster is not told.
func (c *Cluster) Discard(id int32) {
	c.t.Helper()
	c.Kill(id)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.machines, id)
}

// Nodes returns the ids of all nodes in order, whether they run or not.
func (c *Cluster) Nodes() []int32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.machines))
}

// Addrs returns the address of each broker, in order of id.
func (c *Cluster) Addrs() (addrs []string) {
	for _, m := range c.all() {
		if m.addr != "" {
			addrs = append(addrs, m.addr)
		}
	}
	return addrs
}

// Addr returns the address of a broker, or of a node that is only a controller.
func (c *Cluster) Addr(id int32) string {
	c.t.Helper()
	m := c.machine(id)
	return cmp.Or(m.addr, m.controlAddr)
}

// Dial connects a client to a node.
func (c *Cluster) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if c.gateway != nil {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return c.dialInMemory(ctx, network, address)
}

func (c *Cluster) dialInMemory(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := c.clients.Dial(ctx, network, address)
	if err != nil || c.security.encrypted {
		return conn, err
	}
	tapped := &tap{Conn: conn, faults: &c.faults}
	for _, m := range c.all() {
		if at := conn.RemoteAddr().String(); at == m.addr || at == m.controlAddr {
			tapped.node = m.id
		}
	}
	return tapped, nil
}

// Admin returns a client that no injected fault and no cut of [Clients] touches, and that may do anything.
// The cluster closes it.
func (c *Cluster) Admin() *client.Admin {
	c.t.Helper()
	addrs := c.Addrs()
	connection := client.Connection{Dial: c.network.Dial, SetupTimeout: time.Second, RequestTimeout: 10 * time.Second}
	if c.security.secured {
		addrs, connection.SASL = c.adminAddrs(), client.Plain(adminUser, adminPassword)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.admin == nil {
		var err error
		c.admin, err = client.NewAdmin(client.AdminConfig{
			Brokers: addrs, Logger: c.Logger().With("client", "admin"), Timeout: patience, Connection: connection,
		})
		c.must(err)
	}
	return c.admin
}

// CreateTopics creates topics, and waits until each partition has a leader.
func (c *Cluster) CreateTopics(specs ...client.TopicSpec) {
	c.t.Helper()
	c.must(c.Admin().CreateTopics(context.Background(), specs...))
	for _, spec := range specs {
		c.Leader(spec.Name, 0)
		for n := range c.Newest().Topic(spec.Name).Partitions {
			c.Leader(spec.Name, int32(n))
		}
	}
}

// Logger writes to the cluster's log.
func (c *Cluster) Logger() *slog.Logger { return c.log.logger(slog.LevelInfo) }

// Log returns what the nodes have logged, with a line for each thing that was done to them.
func (c *Cluster) Log() string { return c.log.String() }

func (c *Cluster) note(format string, args ...any) {
	c.Logger().Info("TEST: " + fmt.Sprintf(format, args...))
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *Cluster) machine(id int32) *machine {
	c.t.Helper()
	c.mu.Lock()
	m := c.machines[id]
	c.mu.Unlock()
	if m == nil {
		c.t.Fatalf("there is no node %d; the nodes are %v", id, c.Nodes())
	}
	return m
}

// some returns the machines of at least one node.
func (c *Cluster) some(ids []int32) (machines []*machine) {
	c.t.Helper()
	if len(ids) == 0 {
		c.t.Fatal("no node was named; for all of them, pass Nodes()...")
	}
	for _, id := range ids {
		machines = append(machines, c.machine(id))
	}
	return machines
}

func (c *Cluster) all() []*machine {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.machines), func(a, b *machine) int { return cmp.Compare(a.id, b.id) })
}

func (c *Cluster) newRandom() *rand.Rand {
	c.mu.Lock()
	defer c.mu.Unlock()
	return rand.New(rand.NewPCG(c.random.Uint64(), 0))
}

func (c *Cluster) close() {
	if c.admin != nil {
		c.admin.Close()
	}
	if c.gateway != nil {
		c.gateway.close()
	}
	machines := c.all()
	c.end(machines, false)
	c.runs.Wait()
	for _, m := range machines {
		if err := m.unexplained(); err != nil {
			c.t.Errorf("node %d stopped by itself: %v", m.id, err)
		}
	}
	if c.t.Failed() && !c.opts.Quiet {
		c.t.Logf("the cluster's log:\n%s", c.Log())
	}
}
