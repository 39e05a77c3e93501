package controller

import (
	"slices"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

// growth adds replicas to the topics that follow the cluster's size.
type growth struct {
	*placer
	preferred map[int32]int // The partitions of the whole cluster that prefer each broker as their leader.
}

// growTopics starts a move for each partition that has fewer replicas on the cluster's brokers than its topic
// should. Replicas on brokers that the cluster no longer has are the first to be replaced.
func (d *draft) growTopics() {
	g := growth{placer: newPlacer(d)}
	if g.ring == 0 || g.hosts[0].fitness != fit {
		return
	}
	for topic := range d.image.Topics() {
		if size := g.grownSize(topic); size > 0 {
			g.growTopic(topic, size)
		}
	}
}

func (g *growth) growTopic(topic *metadata.Topic, size int) {
	var preferred map[int32]int
	for n := range topic.Partitions {
		p := &topic.Partitions[n]
		base, due := g.startingPoint(p, size)
		if !due || p.Leader == metadata.NoLeader {
			continue
		}
		if preferred == nil {
			g.survey()
			preferred = map[int32]int{}
			countPreferred(topic, preferred)
		}
		target := g.enlarge(base, size, n)
		for i, broker := range target {
			if !slices.Contains(p.Replicas, broker) && g.shift(preferred, target[0], broker, len(topic.Partitions)/g.ring) {
				target[0], target[i] = broker, target[0]
			}
		}
		if !slices.Equal(target, p.Replicas) {
			g.draft.edit(topic, int32(n), func(s *state) { s.move(target) })
		}
	}
}

// startingPoint returns the replicas to add to, and whether the partition needs a move. One that is under way is left
// alone, unless it only adds copies, and waits for a broker that the cluster no longer has.
func (g *growth) startingPoint(p *metadata.Partition, size int) (replicas []int32, due bool) {
	move := p.Reassignment
	if move == nil {
		return p.Replicas, g.copies(p.Replicas) < size
	}
	replicas = only(move.Target, func(broker int32) bool { return g.exists(broker) || slices.Contains(move.Original, broker) })
	return replicas, len(replicas) < len(move.Target) && g.copies(p.Removing()) == 0
}

func (g *growth) exists(broker int32) bool { return g.byID[broker] != nil }

func (g *growth) copies(replicas []int32) (n int) {
	for _, broker := range replicas {
		if g.exists(broker) {
			n++
		}
	}
	return n
}

// survey counts what each broker holds, the first time that it is called.
func (g *growth) survey() {
	if g.preferred != nil {
		return
	}
	g.preferred = map[int32]int{}
	for topic := range g.draft.image.Topics() {
		countPreferred(topic, g.preferred)
		for n := range topic.Partitions {
			for _, broker := range topic.Partitions[n].Replicas {
				if g.exists(broker) {
					g.byID[broker].load++
				}
			}
		}
	}
}

func countPreferred(topic *metadata.Topic, counts map[int32]int) {
	for n := range topic.Partitions {
		counts[topic.Partitions[n].Replicas[0]]++
	}
}

// enlarge returns a copy of replicas with up to size copies, as far as there are fit brokers for them.
func (g *growth) enlarge(replicas []int32, size, nth int) []int32 {
	target := slices.Clone(replicas)
	for g.copies(target) < size {
		h := g.pick(target, nth)
		if h == nil || h.fitness != fit {
			break
		}
		h.load++
		if gone := slices.IndexFunc(target, func(broker int32) bool { return !g.exists(broker) }); gone >= 0 {
			target[gone] = h.id
		} else {
			target = append(target, h.id)
		}
	}
	return target
}

// shift moves a partition's preference for a leader, if that evens out the topic or, failing that, the cluster.
// The topic has share partitions for each broker, rounded down.
func (g *growth) shift(preferred map[int32]int, from, to int32, share int) bool {
	evens := preferred[to] < share || preferred[to] == share && g.preferred[to]+1 < g.preferred[from]
	if preferred[from] <= share || !evens {
		return false
	}
	for _, counts := range []map[int32]int{preferred, g.preferred} {
		counts[from]--
		counts[to]++
	}
	return true
}
