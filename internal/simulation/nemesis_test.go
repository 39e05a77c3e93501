package simulation

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/checker"
	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

// nemesis strikes and mends, on the test's own goroutine. Only calls that wait for the cluster run beside it.
type nemesis struct {
	*simulation
	agenda  []step // In order of time.
	storm   context.Context
	errands sync.WaitGroup

	// victim is the one node that may have lost data. Its damage is latent if it may not have noticed yet.
	victim int32
	latent bool
	// focus is the partition whose replicas are struck most.
	focus client.TopicPartition
	// retiring nodes are given no replicas. The discarded are those of them that are gone.
	retiring, discarded []int32
	demoted             bool // A voter has had its vote taken.
}

type step struct {
	at time.Time
	do func()
}

func newNemesis(s *simulation) *nemesis {
	n := &nemesis{simulation: s, focus: client.TopicPartition{Topic: choose(s.random, plain, trimmed, keyed, keyed)}}
	if s.theme.name != recordsTheme && s.random.IntN(2) == 0 {
		n.focus = choose(s.random, s.coordinators...)
	}
	return n
}

// run returns once all that it did is mended. Each seed has its own few kinds of fault and its own tempo, which
// reaches states that an even mix of all would not.
func (n *nemesis) run() (healthy bool) {
	var calm context.CancelFunc
	n.storm, calm = context.WithTimeout(context.Background(), stormTime)
	defer n.errands.Wait()
	defer calm()
	all := n.faults()
	faults := make([]func(), 2+n.random.IntN(7))
	for i := range faults {
		faults[i] = choose(n.random, all...)
	}
	longestGap := n.between(500*time.Millisecond, 3*time.Second)
	for at := time.Second; at < stormTime; at += time.Duration(n.random.Int64N(int64(longestGap))) {
		n.after(at-n.between(time.Millisecond, stirTime), n.stir)
		n.after(at, choose(n.random, faults...))
	}
	n.after(stormTime, func() {})
	for len(n.agenda) > 0 {
		next := n.agenda[0]
		n.agenda = n.agenda[1:]
		time.Sleep(time.Until(next.at))
		n.checkHalts()
		next.do()
	}
	return n.finishChanges()
}

func (n *nemesis) stir() {
	for range n.theme.clients {
		notify.Send(n.stirs)
	}
}

func (n *nemesis) after(wait time.Duration, do func()) {
	at := time.Now().Add(wait)
	i, _ := slices.BinarySearchFunc(n.agenda, at, func(s step, at time.Time) int { return s.at.Compare(at) })
	n.agenda = slices.Insert(n.agenda, i, step{at, do})
}

// outage returns how long a fault lasts: a moment, past every timeout, or anything between.
func (n *nemesis) outage() time.Duration {
	return n.between(choose(n.random, 5*time.Millisecond, 2*time.Second), 8*time.Second)
}

// later mends a node after an outage, if it is still there.
func (n *nemesis) later(id int32, mend func(int32)) {
	n.after(n.outage(), func() {
		if n.exists(id) {
			mend(id)
		}
	})
}

func (n *nemesis) exists(id int32) bool { return slices.Contains(n.Nodes(), id) }

// between is as likely to return a time of each order of magnitude.
func (s *simulation) between(shortest, longest time.Duration) time.Duration {
	return time.Duration(float64(shortest) * math.Pow(float64(longest)/float64(shortest), s.random.Float64()))
}

// checkHalts notes the nodes that have stopped by themselves, but for the disk errors that it causes, and starts them again.
func (n *nemesis) checkHalts() {
	for _, id := range n.Nodes() {
		err := n.Err(id)
		if err == nil {
			continue
		}
		if text := err.Error(); !strings.Contains(text, syscall.EIO.Error()) && !strings.Contains(text, syscall.ENOSPC.Error()) {
			n.note(checker.Halt, "node %d: %v", id, err)
		}
		n.Restart(id)
	}
}

func (n *nemesis) start(id int32) {
	if !n.Running(id) {
		n.Restart(id)
	}
}

// target favours the nodes on which most depends.
func (n *nemesis) target() int32 {
	id := choose(n.random, n.Nodes()...)
	switch n.random.IntN(5) {
	case 0:
		if controller, err := n.FindController(); err == nil {
			return controller
		}
	case 1, 2, 3:
		if topic := n.Newest().Topic(n.focus.Topic); topic != nil {
			p := topic.Partitions[n.focus.Partition]
			if replica := choose(n.random, slices.Concat(p.Replicas, p.ISR, []int32{p.Leader, p.Leader})...); n.exists(replica) {
				return replica
			}
		}
	}
	return id
}

// ambush often waits until a node is about to sync, a moment that chance alone would seldom hit.
func (n *nemesis) ambush(id int32) {
	if n.random.IntN(3) == 0 {
		return
	}
	syncing := make(chan struct{})
	n.WatchSyncs(id, func(memfs.Op) { notify.Send(syncing) })
	defer n.WatchSyncs(id, nil)
	timeout := time.After(stirTime)
	for range 1 + n.random.IntN(4) {
		select {
		case <-syncing:
		case <-timeout:
			return
		}
	}
	time.Sleep(n.between(10*time.Microsecond, 10*time.Millisecond))
}

// claim reports whether a node may lose data now.
func (n *nemesis) claim(id int32) bool {
	if n.victim == 0 || !n.latent && n.Health() == nil && n.forgotten(n.victim) == nil {
		n.victim = id
	}
	return n.victim == id
}
