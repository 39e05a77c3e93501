package interop

import (
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/rig"
)

var (
	faultCount = flag.Int("faults", len(faults), "how many faults the cluster goes through; the default is one of each kind")
	faultSeed  = flag.Uint64("seed", 1, "the seed for the order, the victims and the length of the faults")
)

// impatient settings make either broker act on a fault of a few seconds.
var impatient = rig.Options{Settings: map[string]string{
	"broker.session.timeout.ms": "3000", "broker.heartbeat.interval.ms": "500", "replica.lag.time.max.ms": "2000",
}}

// A fault is done to a cluster, and then undone. Its first victim leads the quorum, and the second is another broker.
type fault struct {
	name string
	do   func(s *saboteur, controller, other *rig.Node)
}

var faults = []fault{
	{"kill a node", func(s *saboteur, _, other *rig.Node) { s.kill(other) }},
	{"kill the controller", func(s *saboteur, controller, _ *rig.Node) { s.kill(controller) }},
	{"kill every node", func(s *saboteur, _, _ *rig.Node) { s.kill(s.cluster.Nodes...) }},
	{"pause the controller", func(s *saboteur, controller, _ *rig.Node) { s.pause(controller) }},
	{"pause a node, then kill the controller", func(s *saboteur, controller, other *rig.Node) {
		s.pause(other)
		s.kill(controller)
	}},
	{"cut one link", func(s *saboteur, controller, other *rig.Node) { s.cut(controller, other) }},
	{"cut the controller off", func(s *saboteur, controller, _ *rig.Node) { s.cut(controller, s.cluster.Nodes...) }},
	{"cut a node off, then kill it", func(s *saboteur, _, other *rig.Node) {
		s.cut(other, s.cluster.Nodes...)
		s.kill(other)
	}},
}

// saboteur does each harm and then lets it work for a while.
type saboteur struct {
	*trial
	random         *rand.Rand
	killed, paused []*rig.Node
}

func (s *saboteur) wait(least time.Duration) {
	time.Sleep(least + time.Duration(s.random.Int64N(int64(time.Second))))
}

// pastTimeouts is longer than every timeout of the impatient settings.
const pastTimeouts = 3500 * time.Millisecond

func (s *saboteur) kill(nodes ...*rig.Node) {
	for _, n := range nodes {
		n.Kill()
	}
	s.killed = append(s.killed, nodes...)
	s.wait(0)
}

func (s *saboteur) pause(n *rig.Node) {
	must(s.t, n.Pause())
	s.paused = append(s.paused, n)
	s.wait(pastTimeouts)
}

func (s *saboteur) cut(n *rig.Node, from ...*rig.Node) {
	for _, peer := range from {
		if peer != n {
			s.cluster.Cut(n, peer)
		}
	}
	s.wait(pastTimeouts)
}

func (s *saboteur) heal() {
	s.cluster.Heal()
	for _, n := range s.paused {
		must(s.t, n.Resume())
	}
	for _, n := range s.killed {
		must(s.t, n.Launch())
	}
	s.killed, s.paused = nil, nil
}

func TestClusterKeepsItsPromisesThroughFaults(t *testing.T) {
	t.Parallel()
	opts := layouts[*layout]
	opts.Options, opts.Relayed = impatient, true
	s := &saboteur{trial: startTrial(t, opts, true), random: rand.New(rand.NewPCG(*faultSeed, 0))}
	var order []int
	for len(order) < *faultCount {
		order = append(order, s.random.Perm(len(faults))...)
	}
	for _, kind := range order[:*faultCount] {
		controller, err := s.cluster.ActiveController(bounded(t))
		must(t, err)
		others := slices.DeleteFunc(slices.Clone(s.cluster.Brokers), func(n *rig.Node) bool { return n == controller })
		other := others[s.random.IntN(len(others))]
		s.announce("%s (the controller is %d, and the other node %d)", faults[kind].name, controller.ID, other.ID)
		faults[kind].do(s, controller, other)
		s.heal()
		s.awaitRecovery()
	}
	s.judge()
}

func TestClusterRestartsNodeByNodeWithNoErrorForClients(t *testing.T) {
	t.Parallel()
	for name, opts := range layouts {
		t.Run(name, func(t *testing.T) {
			tr := startTrial(t, opts, false)
			for _, n := range tr.cluster.Nodes {
				tr.announce("restart node %d", n.ID)
				must(t, n.Restart(bounded(t)))
				tr.awaitRecovery()
			}
			tr.judge()
		})
	}
}
