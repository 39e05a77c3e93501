package membership

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/transport"
)

type partition = cluster.TopicPartition

const sessionTimeout = 45 * time.Second

var t0 = partition{Topic: "t", Partition: 0}

// world is a broker, and the members of one group. It fails the test if two of them ever think
// that they have the same partition, unless overlap is allowed.
type world struct {
	*nodetest.Machine
	t     *testing.T
	admin *kadm.Client

	mu      sync.Mutex
	overlap bool
	probes  []*probe
}

func inWorld(t *testing.T, partitions int32, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{Machine: nodetest.Start(t, map[string]string{"offsets.topic.num.partitions": "1"}), t: t}
		w.admin = kadm.NewClient(w.Client())
		w.CreateTopic("t", partitions, nil)
		test(t, w)
	})
}

// probe is a member behind a relay of its own, and a listener that keeps notes.
type probe struct {
	*Member
	world *world
	relay *clienttest.Relay

	// Under the world's lock.
	has           map[partition]Offset
	revoked, lost int
	failure       error
	onRevoke      func(context.Context, []partition)
}

func offering(assignors ...assign.Assignor) func(*Config) {
	return func(c *Config) { c.Assignors = assignors }
}

func (w *world) newMember(options ...func(*Config)) *probe {
	p := &probe{world: w, relay: clienttest.NewRelay(w.t, w.Net, nodetest.Addr), has: map[partition]Offset{}}
	logger := slog.New(slog.NewTextHandler(w.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	c := cluster.New(cluster.Config{Bootstrap: []string{p.relay.Addr}, Transport: transport.Config{Dial: p.relay.Dial, Logger: logger}})
	cfg := Config{
		Group: "g", Topics: []string{"t"}, Assignors: []assign.Assignor{assign.CooperativeSticky, assign.Range, assign.RoundRobin},
		SessionTimeout: sessionTimeout, RebalanceTimeout: time.Minute, HeartbeatInterval: 3 * time.Second, Logger: logger,
	}
	for _, option := range options {
		option(&cfg)
	}
	p.Member = New(c, cfg, p)
	w.t.Cleanup(func() {
		_ = p.quit() // The test may have cut the member off.
		c.Close()
	})
	w.locked(func() { w.probes = append(w.probes, p) })
	return p
}

// join starts a member, and gives the group time to settle.
func (w *world) join(options ...func(*Config)) *probe {
	p := w.newMember(options...)
	p.Start()
	settle()
	return p
}

func settle() { time.Sleep(10 * time.Second) }

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) committed(tp partition) int64 {
	offsets, err := w.admin.FetchOffsets(w.t.Context(), "g")
	if err != nil {
		w.t.Fatal(err)
	}
	return offsets[tp.Topic][tp.Partition].At
}

func (w *world) generation(p *probe) int32 {
	at, _ := p.session.current()
	return at.generation
}

func (p *probe) Assigned(_ context.Context, committed map[partition]Offset) {
	p.world.locked(func() {
		for tp, offset := range committed {
			for i, other := range p.world.probes {
				if _, has := other.has[tp]; has && (!p.world.overlap || other == p) {
					p.world.t.Errorf("%v was assigned while member %d had it", tp, i)
				}
			}
			p.has[tp] = offset
		}
	})
}

func (p *probe) Revoked(ctx context.Context, partitions []partition, lost bool) {
	var hook func(context.Context, []partition)
	p.world.locked(func() { hook = p.onRevoke })
	if hook != nil && !lost {
		hook(ctx, partitions)
	}
	p.world.locked(func() {
		for _, tp := range partitions {
			delete(p.has, tp)
		}
		if lost {
			p.lost += len(partitions)
		} else {
			p.revoked += len(partitions)
		}
	})
}

func (p *probe) Failed(err error) { p.world.locked(func() { p.failure = err }) }

func (p *probe) quit() error {
	p.world.locked(func() { clear(p.has) })
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	return p.Close(ctx)
}

func (p *probe) partitions() (partitions []partition) {
	p.world.locked(func() { partitions = slices.SortedFunc(maps.Keys(p.has), cluster.TopicPartition.Compare) })
	return partitions
}

func (p *probe) commit(offset int64, partitions ...partition) error {
	offsets := map[partition]Offset{}
	for _, tp := range partitions {
		offsets[tp] = Offset{Offset: offset, LeaderEpoch: -1}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	for _, err := range p.Commit(ctx, offsets) {
		return err
	}
	return nil
}

// expect compares the number of partitions that the member has, has had revoked, and has lost.
func (p *probe) expect(has, revoked, lost int) {
	p.world.t.Helper()
	const format = "has %d, revoked %d, lost %d, failure %v"
	var got string
	p.world.locked(func() { got = fmt.Sprintf(format, len(p.has), p.revoked, p.lost, p.failure) })
	if want := fmt.Sprintf(format, has, revoked, lost, nil); got != want {
		p.world.t.Errorf("member %d: %s; want %s", slices.Index(p.world.probes, p), got, want)
	}
}

func (p *probe) failed() (err error) {
	p.world.locked(func() { err = p.failure })
	return err
}
