package placement_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/placement"
)

type world struct {
	nodes      []placement.Node
	partitions []placement.Partition
}

// drawWorld puts the replicas on the first few nodes, in no good order. A free world has no racks, pins or closed nodes.
func drawWorld(t *rapid.T, free bool) world {
	var w world
	var ids []int32
	for id := range rapid.Int32Range(1, 8).Draw(t, "nodes") {
		n := placement.Node{ID: 10 + id, State: placement.Open}
		if !free {
			n.Rack = rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "rack")
			n.State = rapid.SampledFrom([]placement.State{placement.Open, placement.Open, placement.Open, placement.Closed}).Draw(t, "state")
		}
		w.nodes, ids = append(w.nodes, n), append(ids, n.ID)
	}
	if ids = ids[:rapid.IntRange(1, len(ids)).Draw(t, "used")]; !free {
		ids = append(ids, 99) // A broker that is no longer registered.
	}
	for range rapid.IntRange(0, 40).Draw(t, "partitions") {
		w.partitions = append(w.partitions, placement.Partition{
			Topic:    rapid.SampledFrom([]string{"x", "y", "z"}).Draw(t, "topic"),
			Replicas: rapid.Permutation(ids).Draw(t, "replicas")[:rapid.IntRange(1, min(4, len(ids))).Draw(t, "factor")],
			Bytes:    rapid.Int64Range(0, 9).Draw(t, "bytes"),
			Pinned:   !free && rapid.IntRange(0, 9).Draw(t, "pinned") == 0,
		})
	}
	return w
}

// after returns the world that moves lead to, and how many replicas they copy.
func (w world) after(moves []placement.Move) (next world, copies int) {
	next = world{w.nodes, slices.Clone(w.partitions)}
	for _, m := range moves {
		for _, id := range m.Replicas {
			if !slices.Contains(w.partitions[m.Partition].Replicas, id) {
				copies++
			}
		}
		next.partitions[m.Partition].Replicas = m.Replicas
	}
	return next, copies
}

// loads returns how many of the first few replicas of partitions each open node has, highest first.
func (w world) loads(first int) []int {
	counts := map[int32]int{}
	for _, p := range w.partitions {
		for _, id := range p.Replicas[:min(first, len(p.Replicas))] {
			counts[id]++
		}
	}
	var loads []int
	for _, n := range w.nodes {
		if n.State == placement.Open {
			loads = append(loads, counts[n.ID])
		}
	}
	slices.Sort(loads)
	slices.Reverse(loads)
	return loads
}

const allReplicas = 99

func gap(loads []int) int { return loads[0] - loads[len(loads)-1] }

func (w world) node(id int32) placement.Node {
	if i := slices.IndexFunc(w.nodes, func(n placement.Node) bool { return n.ID == id }); i >= 0 {
		return w.nodes[i]
	}
	return placement.Node{ID: id, Rack: fmt.Sprint(id)}
}

func TestRebalanceCopiesNoMoreThanBalanceNeeds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, true)
		next, copies := w.after(placement.Rebalance(w.nodes, w.partitions))
		before, after := w.loads(allReplicas), next.loads(allReplicas)
		needed := 0
		for i := range before { // At best the fullest nodes are those that end with one more than the rest.
			needed += max(0, before[i]-after[i])
		}
		if gap(after) > 1 || copies != needed {
			t.Fatalf("went from %v to %v with %d copies, want it even with %d", before, after, copies, needed)
		}
	})
}

func TestRebalanceKeepsItsRulesAndThenRests(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, factor := drawWorld(t, false), rapid.IntRange(0, 4).Draw(t, "min")
		for i := range w.partitions {
			w.partitions[i].MinReplicas = factor
		}
		next, _ := w.after(placement.Rebalance(w.nodes, w.partitions))
		for i, p := range next.partitions {
			w.checkMove(t, w.partitions[i], p.Replicas)
			if !p.Pinned {
				w.checkSpread(t, p)
			}
		}
		if again := placement.Rebalance(next.nodes, next.partitions); len(again) > 0 {
			t.Fatalf("a second plan has %v", again)
		}
	})
}

func (w world) checkMove(t *rapid.T, p placement.Partition, to []int32) {
	if p.Pinned && !slices.Equal(p.Replicas, to) || len(slices.Compact(slices.Sorted(slices.Values(to)))) != len(to) {
		t.Fatalf("%+v went to %v", p, to)
	}
	for _, id := range slices.Concat(p.Replicas, to) {
		had, has, state := slices.Contains(p.Replicas, id), slices.Contains(to, id), w.node(id).State
		if had != has && state == placement.Closed || has && !had && state == placement.Leaving {
			t.Fatalf("%+v went to %v, though node %d is in state %d", p, to, id, state)
		}
	}
}

// checkSpread fails if a spare node could give p a replica that it lacks, or a better spread.
func (w world) checkSpread(t *rapid.T, p placement.Partition) {
	inRack := map[string]int{}
	for _, id := range p.Replicas {
		inRack[w.node(id).Rack]++
	}
	for _, spare := range w.nodes {
		if spare.State != placement.Open || slices.Contains(p.Replicas, spare.ID) {
			continue
		}
		for _, id := range p.Replicas {
			if n := w.node(id); len(p.Replicas) < p.MinReplicas || n.State == placement.Open && inRack[n.Rack] > inRack[spare.Rack]+1 {
				t.Fatalf("%+v has no replica on %+v", p, spare)
			}
		}
	}
}

func TestDrainCopiesOnlyWhatTheNodeHad(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t, rapid.Bool().Draw(t, "free"))
		w.nodes[0].State = placement.Leaving
		next, _ := w.after(placement.Drain(w.nodes, w.partitions))
		for i, p := range w.partitions {
			to := next.partitions[i].Replicas
			w.checkMove(t, p, to)
			stay := slices.DeleteFunc(slices.Clone(p.Replicas), func(id int32) bool { return id == w.nodes[0].ID })
			spare := slices.ContainsFunc(w.nodes, func(n placement.Node) bool {
				return n.State == placement.Open && !slices.Contains(p.Replicas, n.ID)
			})
			want := len(stay)
			if spare {
				want = len(p.Replicas)
			}
			switch {
			case p.Pinned || len(stay) == len(p.Replicas) || want == 0:
				if !slices.Equal(to, p.Replicas) {
					t.Fatalf("%+v went to %v for no reason", p, to)
				}
			case len(to) != want || slices.Contains(to, w.nodes[0].ID) || slices.ContainsFunc(stay, func(id int32) bool { return !slices.Contains(to, id) }):
				t.Fatalf("%+v went to %v, want %d replicas with %v", p, to, want, stay)
			}
		}
	})
}

// striped returns open nodes in some racks, with topics of 50 partitions in turn on the first few of them.
func striped(nodes, racks, used, partitions, factor int) world {
	var w world
	for id := range nodes {
		w.nodes = append(w.nodes, placement.Node{ID: int32(id), Rack: fmt.Sprint(id % racks), State: placement.Open})
	}
	for p := range partitions {
		replicas := make([]int32, factor)
		for i := range replicas {
			replicas[i] = int32((p + i) % used)
		}
		w.partitions = append(w.partitions, placement.Partition{Topic: fmt.Sprint(p / 50), Replicas: replicas, Bytes: int64(p * 7919 % 1000)})
	}
	return w
}

func TestPlansEndEvenWithTheFewestCopies(t *testing.T) {
	grown := striped(6, 3, 1, 300, 1)
	for i := range grown.partitions {
		grown.partitions[i].MinReplicas = 3
	}
	drained := striped(7, 1, 7, 420, 3)
	drained.nodes[2].State = placement.Leaving
	crowded := striped(6, 3, 6, 300, 2)
	for i := range crowded.nodes {
		crowded.nodes[i].Rack = fmt.Sprint(i / 2)
	}
	for name, c := range map[string]struct {
		world
		plan   func([]placement.Node, []placement.Partition) []placement.Move
		copies int
	}{
		"balanced":         {striped(6, 3, 6, 300, 3), placement.Rebalance, 0},
		"a fourth node":    {striped(4, 1, 3, 300, 3), placement.Rebalance, 225},
		"racks that grow":  {striped(6, 3, 3, 300, 3), placement.Rebalance, 450},
		"one node to six":  {grown, placement.Rebalance, 750},
		"pairs in a rack":  {crowded, placement.Rebalance, 150},
		"a node that goes": {drained, placement.Drain, 180},
	} {
		next, copies := c.after(c.plan(c.nodes, c.partitions))
		if replicas, leaders := next.loads(allReplicas), next.loads(1); copies != c.copies || gap(replicas) > 1 || gap(leaders) > 1 {
			t.Errorf("%s: %d copies left replicas %v and leaders %v, want %d and both even", name, copies, replicas, leaders, c.copies)
		}
	}
}

func TestNewNodeGetsItsShareOfEachTopicAndTheSmallerPartitions(t *testing.T) {
	w := striped(2, 1, 1, 100, 1)
	for i := range w.partitions {
		w.partitions[i].Bytes = int64(i)
	}
	moved := map[int]bool{}
	for _, m := range placement.Rebalance(w.nodes, w.partitions) {
		moved[m.Partition] = true
	}
	for p := range w.partitions {
		if moved[p] != (p%50 < 25) {
			t.Fatalf("moved %v, want the first half of each topic", slices.Sorted(maps.Keys(moved)))
		}
	}
}

func TestLeadersAreEvenedOutAlongChains(t *testing.T) {
	w := striped(3, 1, 3, 0, 0)
	w.partitions = []placement.Partition{{Replicas: []int32{0, 1}}, {Replicas: []int32{0}}, {Replicas: []int32{1, 2}}}
	if next, copies := w.after(placement.Rebalance(w.nodes, w.partitions)); copies != 0 || gap(next.loads(1)) != 0 {
		t.Fatalf("%d copies led to %+v, want none, and a leader on each node", copies, next.partitions)
	}
}

func BenchmarkRebalance(b *testing.B) {
	lopsided := striped(30, 3, 30, 50_000, 3)
	for i := range lopsided.nodes {
		lopsided.nodes[i].Rack = fmt.Sprint(min(i/5, 2))
	}
	for name, w := range map[string]world{
		"balanced": striped(30, 3, 30, 50_000, 3), "doubled": striped(30, 3, 15, 50_000, 3),
		"tenfold": striped(30, 1, 3, 50_000, 3), "lopsided racks": lopsided,
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				placement.Rebalance(w.nodes, w.partitions)
			}
		})
	}
}
