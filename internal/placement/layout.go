package placement

import (
	"iter"
	"slices"
)

// none stands for no node, or no partition.
const none = -1

// layout is a plan in the making. Nodes, racks, topics and partitions are known by their indexes.
type layout struct {
	nodes      []node
	open       []int // The nodes that are Open.
	partitions []Partition
	topics     []int // By partition.

	was, now [][]int // Each partition's nodes. They share memory until it is touched.
	touched  []bool
	replicas []int // How many each node has now. It is kept up only for open nodes.
}

type node struct {
	id    int32
	rack  int
	state State
}

func newLayout(nodes []Node, partitions []Partition) *layout {
	l := &layout{partitions: partitions, touched: make([]bool, len(partitions))}
	byID, racks, topics := map[int32]int{}, map[string]int{}, map[string]int{}
	for i, n := range nodes {
		byID[n.ID] = i
		l.nodes = append(l.nodes, node{id: n.ID, rack: indexOf(racks, n.Rack), state: n.State})
		if n.State == Open {
			l.open = append(l.open, i)
		}
	}
	l.replicas = make([]int, len(nodes))
	for _, p := range partitions {
		holders := make([]int, len(p.Replicas))
		for i, id := range p.Replicas {
			if holders[i] = indexOf(byID, id); holders[i] == len(l.nodes) {
				l.nodes, l.replicas = append(l.nodes, node{id: id, rack: -len(l.nodes) - 1}), append(l.replicas, 0)
			}
			l.replicas[holders[i]]++
		}
		l.was, l.topics = append(l.was, holders), append(l.topics, indexOf(topics, p.Topic))
	}
	l.now = slices.Clone(l.was)
	return l
}

// indexOf numbers keys in the order in which they are first seen.
func indexOf[K comparable](indexes map[K]int, key K) int {
	i, seen := indexes[key]
	if !seen {
		i = len(indexes)
		indexes[key] = i
	}
	return i
}

func (l *layout) unpinned() iter.Seq[int] {
	return func(yield func(int) bool) {
		for p := range l.partitions {
			if !l.partitions[p].Pinned && len(l.now[p]) > 0 && !yield(p) {
				return
			}
		}
	}
}

// touch must come before a change to a partition's nodes.
func (l *layout) touch(p int) {
	if !l.touched[p] {
		l.touched[p], l.now[p] = true, slices.Clone(l.now[p])
	}
}

// replace moves a replica, which keeps its place in the order.
func (l *layout) replace(p, from, to int) {
	l.touch(p)
	l.now[p][slices.Index(l.now[p], from)] = to
	l.replicas[from]--
	l.replicas[to]++
}

// inRack counts the replicas of p in the rack of a node.
func (l *layout) inRack(p, n int) (count int) {
	for _, holder := range l.now[p] {
		if l.nodes[holder].rack == l.nodes[n].rack {
			count++
		}
	}
	return count
}

func (l *layout) moves() []Move {
	var moves []Move
	for p, holders := range l.now {
		if slices.Equal(holders, l.was[p]) {
			continue
		}
		ids := make([]int32, len(holders))
		for i, n := range holders {
			ids[i] = l.nodes[n].id
		}
		moves = append(moves, Move{Partition: p, Replicas: ids})
	}
	return moves
}
