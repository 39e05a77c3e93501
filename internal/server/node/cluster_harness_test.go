package node_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// cluster is machines on one network. Machine i listens for clients at address(i), so the first is at nodetest.Addr.
type cluster struct {
	t        *testing.T
	net      *memnet.Network
	machines []*machine
}

type machine struct {
	*nodetest.Machine
	name string
	host *memnet.Host
}

func address(i int) string { return fmt.Sprintf("127.0.0.1:%d", 9092+i) }

func newCluster(t *testing.T) *cluster { return &cluster{t: t, net: memnet.New()} }

// startThree returns nodes 1, 2 and 3, the last two of which joined the first, once all vote.
func startThree(t *testing.T) *cluster {
	c := newCluster(t)
	c.add(nil).MustBoot()
	for range 2 {
		c.add(map[string]string{"cluster.join": address(0)}).MustBoot()
	}
	c.await("three voters", func(image *metadata.Image) bool { return voters(image) == 3 })
	return c
}

func voters(image *metadata.Image) (n int) {
	for member := range image.Members() {
		if member.Voter {
			n++
		}
	}
	return n
}

// add returns a new machine, whose node is not started.
func (c *cluster) add(settings map[string]string) *machine {
	i := len(c.machines)
	all := map[string]string{"listeners": "PLAINTEXT://" + address(i), "offsets.topic.num.partitions": "3"}
	maps.Copy(all, settings)
	m := &machine{Machine: nodetest.New(c.t, all), name: fmt.Sprint("m", i)}
	m.Net, m.Options.Logger = c.net, slog.New(slog.NewTextHandler(c.t.Output(), nil)).With("machine", m.name)
	m.plugIn()
	c.machines = append(c.machines, m)
	return m
}

func (m *machine) plugIn() {
	m.host = m.Net.Boot(m.name)
	m.Options.Listen, m.Options.Dial = m.host.Listen, m.host.Dial
}

func (m *machine) kill() {
	m.host.Kill()
	m.Kill()
	m.plugIn()
}

// together does something to every machine at the same time.
func (c *cluster) together(do func(*nodetest.Machine) error) {
	c.t.Helper()
	var all sync.WaitGroup
	for _, m := range c.machines {
		all.Go(func() {
			if err := do(m.Machine); err != nil {
				c.t.Errorf("%s: %v", m.name, err)
			}
		})
	}
	if all.Wait(); c.t.Failed() {
		c.t.FailNow()
	}
}

// await waits until something is true of the image of every node that runs.
func (c *cluster) await(what string, holds func(*metadata.Image) bool) {
	c.t.Helper()
	for _, m := range c.machines {
		if m.Node != nil {
			m.await(c.t, what, holds)
		}
	}
}

func (m *machine) await(t *testing.T, what string, holds func(*metadata.Image) bool) {
	t.Helper()
	for start := time.Now(); !holds(m.Node.Image()); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("%s never saw %s", m.name, what)
		}
	}
}

// everyPartition makes a condition of one that must hold for each partition of the topic "orders".
func everyPartition(holds func(*metadata.Partition) bool) func(*metadata.Image) bool {
	return func(image *metadata.Image) bool {
		topic := image.Topic("orders")
		for i := 0; topic != nil && i < len(topic.Partitions); i++ {
			if !holds(&topic.Partitions[i]) {
				return false
			}
		}
		return topic != nil
	}
}

func (c *cluster) awaitThreeCopies() {
	c.t.Helper()
	c.await("three replicas in sync", everyPartition(func(p *metadata.Partition) bool { return len(p.ISR) == 3 }))
}

// controller returns the machine that leads the quorum, and one that does not.
func (c *cluster) controller() (leader, other *machine) {
	for _, m := range c.machines {
		if m.Node != nil && m.Node.QuorumLeader().Self {
			leader = m
		} else if m.Node != nil {
			other = m
		}
	}
	return leader, other
}

func (c *cluster) client(opts ...kgo.Opt) *kgo.Client {
	var seeds []string
	for i, m := range c.machines {
		if m.Options.Config.Broker {
			seeds = append(seeds, address(i))
		}
	}
	return c.machines[0].Client(append(opts, kgo.SeedBrokers(seeds...))...)
}

func (c *cluster) createOrders(partitions int32) {
	c.t.Helper()
	if _, err := kadm.NewClient(c.client()).CreateTopic(c.t.Context(), partitions, -1, nil, "orders"); err != nil {
		c.t.Fatal(err)
	}
	c.awaitThreeCopies()
}

// writeAll writes a record to each of the first partitions of "orders".
func (c *cluster) writeAll(client *kgo.Client, partitions int32, value string) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	defer cancel()
	var records []*kgo.Record
	for p := range partitions {
		records = append(records, &kgo.Record{Topic: "orders", Partition: p, Value: []byte(value)})
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		c.t.Errorf("write %q: %v", value, err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("got %v, want an error with %q in it", err, part)
		}
	}
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}
