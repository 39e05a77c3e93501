// Package placement plans where a cluster's replicas should be. It reads no clock and does no I/O, and equal inputs
// give equal plans. Invariants:
//   - Only an [Open] node gains a replica, and a [Closed] one or a pinned partition is never changed.
//   - No move but one off a [Leaving] node spreads a partition less evenly over racks.
//   - A plan for its own outcome is empty.
//   - Evening out takes the fewest copies that can do it, unless racks or pins narrow the choice.
package placement

import "slices"

// State says what may happen to a node's replicas.
type State uint8

// The states.
const (
	Closed  State = iota // It keeps what it has, and gains nothing.
	Open                 // It may gain and lose replicas.
	Leaving              // It loses all.
)

// Node is a broker. A replica on one that is not described counts as on a [Closed] one in a rack of its own.
type Node struct {
	ID    int32
	Rack  string
	State State
}

// Partition is a partition as it is now.
type Partition struct {
	Topic string
	// Replicas begins with the preferred leader.
	Replicas []int32
	// Bytes breaks ties: of two partitions that would serve as well, the smaller moves.
	Bytes int64
	// MinReplicas is the number to which [Rebalance] raises the replicas, as far as there are nodes for them.
	MinReplicas int
	// A Pinned partition counts towards its nodes' loads, but stays as it is.
	Pinned bool
}

// Move gives the new replicas of the partition at an index. It may only change their order.
type Move struct {
	Partition int
	Replicas  []int32
}

// Rebalance returns the moves, in order of index, that empty the [Leaving] nodes, raise partitions to their
// MinReplicas, spread each over the racks, and then even out the replicas and the preferred leaders of the [Open] nodes.
func Rebalance(nodes []Node, partitions []Partition) []Move {
	l := newLayout(nodes, partitions)
	l.evacuate()
	l.grow()
	l.spread()
	l.levelReplicas(free)
	l.levelReplicas(free, paid)
	l.levelLeaders(free, paid)
	return l.moves()
}

// Drain returns the moves, in order of index, that empty the [Leaving] nodes and copy nothing else. A partition for
// which no other node is left gets fewer replicas, but keeps its last one.
func Drain(nodes []Node, partitions []Partition) []Move {
	l := newLayout(nodes, partitions)
	l.evacuate()
	l.levelReplicas(free)
	l.levelLeaders(free)
	return l.moves()
}

// evacuate finds a place for each replica on a leaving node.
func (l *layout) evacuate() {
	for p := range l.unpinned() {
		for i := 0; i < len(l.now[p]); i++ {
			from := l.now[p][i]
			if l.nodes[from].state != Leaving {
				continue
			}
			if to := l.bestFor(p, from); to != none {
				l.replace(p, from, to)
			} else if len(l.now[p]) > 1 {
				l.touch(p)
				l.now[p] = slices.Delete(l.now[p], i, i+1)
				i--
			}
		}
	}
}

// grow adds the replicas that partitions lack.
func (l *layout) grow() {
	for p := range l.unpinned() {
		for len(l.now[p]) < l.partitions[p].MinReplicas {
			to := l.bestFor(p, none)
			if to == none {
				break
			}
			l.touch(p)
			l.now[p] = append(l.now[p], to)
			l.replicas[to]++
		}
	}
}

// spread moves replicas out of a rack that has two more of a partition's than another rack with room.
func (l *layout) spread() {
	for p := range l.unpinned() {
		for {
			from := l.mostCrowded(p)
			if from == none || l.inRack(p, from) < 2 {
				break
			}
			to := l.bestFor(p, from)
			if to == none || l.inRack(p, to) > l.inRack(p, from)-2 {
				break
			}
			l.replace(p, from, to)
		}
	}
}

// mostCrowded returns the open replica that shares its rack with most others, and of those the one on the fullest node.
func (l *layout) mostCrowded(p int) int {
	best, most := none, 0
	for _, n := range l.now[p] {
		if l.nodes[n].state != Open {
			continue
		}
		if crowd := l.inRack(p, n); crowd > most || crowd == most && l.replicas[n] > l.replicas[best] {
			best, most = n, crowd
		}
	}
	return best
}

// bestFor returns the node for a new replica of p in place of another, which may be none: the emptiest of those in
// the racks that have fewest of p's.
func (l *layout) bestFor(p, replaced int) int {
	best, fewest := none, 0
	for _, n := range l.open {
		if slices.Contains(l.now[p], n) {
			continue
		}
		crowd := l.inRack(p, n)
		if replaced != none && l.nodes[replaced].rack == l.nodes[n].rack {
			crowd--
		}
		if best == none || crowd < fewest || crowd == fewest && l.replicas[n] < l.replicas[best] {
			best, fewest = n, crowd
		}
	}
	return best
}
