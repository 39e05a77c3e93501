package controller

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// maxPartitions bounds the partitions of all topics together.
const maxPartitions = 200_000

// fitness ranks brokers for new replicas. A worse one is used only to make up the count.
type fitness int

const (
	fit fitness = iota
	cordoned
	inactive
	inactiveAndCordoned
)

// host is a broker as a place for replicas.
type host struct {
	id      int32
	rack    string
	fitness fitness
	turn    int // The number of hosts before it that have its rack and fitness.
	load    int // The replicas that count against it.
}

// placer chooses the brokers for the new replicas of one entry.
//
// Leaders go round a ring of the fittest brokers, in which racks alternate, from where the cluster's last partition
// left off. Followers come from further along the ring, by a distance that changes with each lap. So small topics
// even each other out, with no need to count what the cluster holds.
type placer struct {
	draft *draft
	hosts []*host // Fittest first.
	ring  int     // How many of hosts are as fit as the first.
	byID  map[int32]*host
	added int // New partitions so far.
}

// brokerIDs returns the cluster's brokers in order, up or down. A member that has yet to register counts, so that
// a topic made while the cluster forms gets all its replicas.
func brokerIDs(image *metadata.Image) (ids []int32) {
	for broker := range image.Brokers() {
		ids = append(ids, broker.ID)
	}
	for member := range image.Members() {
		if member.Broker {
			ids = append(ids, member.NodeID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func newPlacer(d *draft) *placer {
	p := &placer{draft: d, byID: map[int32]*host{}}
	turns := map[host]int{}
	for _, id := range brokerIDs(d.image) {
		h := &host{id: id}
		if broker := d.image.Broker(id); broker != nil {
			h.rack = broker.Rack
		}
		if !d.active(id) {
			h.fitness += inactive
		}
		if d.settings(nil, id).Cordoned {
			h.fitness += cordoned
		}
		kind := host{rack: h.rack, fitness: h.fitness}
		h.turn = turns[kind]
		turns[kind]++
		p.hosts, p.byID[id] = append(p.hosts, h), h
	}
	slices.SortFunc(p.hosts, func(a, b *host) int {
		return cmp.Or(cmp.Compare(a.fitness, b.fitness), cmp.Compare(a.turn, b.turn), cmp.Compare(a.rack, b.rack))
	})
	for p.ring < len(p.hosts) && p.hosts[p.ring].fitness == p.hosts[0].fitness {
		p.ring++
	}
	return p
}

// grownSize returns the replicas that a topic which follows the cluster's size should have by now, or else zero.
func (p *placer) grownSize(topic *metadata.Topic) int { return min(int(topic.GrowTo), len(p.hosts)) }

// spread makes count partitions of a topic.
func (p *placer) spread(topic *metadata.Topic, count, replicationFactor int) ([]metadata.Partition, error) {
	if len(p.hosts) == 0 || p.hosts[0].fitness >= inactive {
		return nil, wire.Errorf(kerr.InvalidReplicationFactor, "no broker is up to hold the partitions; start one")
	}
	if replicationFactor > len(p.hosts) {
		return nil, wire.Errorf(kerr.InvalidReplicationFactor,
			"replication factor %d is larger than the number of brokers, %d; lower it or add brokers",
			replicationFactor, len(p.hosts))
	}
	first := p.draft.image.PartitionCount() + p.added
	if err := p.reserve(topic, count); err != nil {
		return nil, err
	}
	partitions := make([]metadata.Partition, count)
	for n := range partitions {
		partitions[n] = p.newPartition(topic, p.place(first+n, replicationFactor))
	}
	return partitions, nil
}

// place returns the replicas of the cluster's nth partition.
func (p *placer) place(nth, replicationFactor int) []int32 {
	lap := nth / p.ring
	replicas := append(make([]int32, 0, replicationFactor), p.hosts[nth%p.ring].id)
	for len(replicas) < replicationFactor {
		follower := p.pick(replicas, nth+1+lap%max(1, p.ring-1))
		follower.load++
		replicas = append(replicas, follower.id)
	}
	// Brokers that are down or still starting get their share of leadership, for when they are up.
	if i := lap % replicationFactor; p.ring < replicationFactor && p.byID[replicas[i]].fitness%inactive == fit {
		replicas[0], replicas[i] = replicas[i], replicas[0]
	}
	return replicas
}

// pick returns the best host to add to replicas, or nil if all have one. Of equals, it takes the first in the ring
// from the position given.
func (p *placer) pick(replicas []int32, from int) (best *host) {
	racks := make([]string, 0, fullReplicas)
	for _, id := range replicas {
		if h := p.byID[id]; h != nil {
			racks = append(racks, h.rack)
		}
	}
	var bestRank [3]int
	for i := range p.hosts {
		h := p.hosts[i]
		if i < p.ring {
			h = p.hosts[(from+i)%p.ring]
		}
		rank := [3]int{int(h.fitness), occurrences(racks, h.rack), h.load}
		if !slices.Contains(replicas, h.id) && (best == nil || slices.Compare(rank[:], bestRank[:]) < 0) {
			best, bestRank = h, rank
		}
	}
	return best
}

func occurrences(racks []string, rack string) (n int) {
	for _, other := range racks {
		if other == rack {
			n++
		}
	}
	return n
}

// assign makes a partition of a topic on each of the given lists of brokers.
func (p *placer) assign(topic *metadata.Topic, assignment [][]int32, replicationFactor int) ([]metadata.Partition, error) {
	for _, replicas := range assignment {
		switch err := p.checkReplicas(replicas); {
		case err != nil:
			return nil, err
		case len(replicas) != replicationFactor:
			return nil, wire.Errorf(kerr.InvalidReplicaAssignment,
				"the assignment has a partition with %d replicas, but the topic's others have %d",
				len(replicas), replicationFactor)
		case !slices.ContainsFunc(replicas, p.draft.active):
			return nil, wire.Errorf(kerr.InvalidReplicaAssignment,
				"the assignment has a partition on brokers %v, of which none is up", replicas)
		}
	}
	if err := p.reserve(topic, len(assignment)); err != nil {
		return nil, err
	}
	partitions := make([]metadata.Partition, len(assignment))
	for n, replicas := range assignment {
		partitions[n] = p.newPartition(topic, replicas)
	}
	return partitions, nil
}

func (p *placer) checkReplicas(replicas []int32) error {
	if len(replicas) == 0 {
		return wire.Errorf(kerr.InvalidReplicaAssignment, "the assignment has a partition with no replicas")
	}
	for i, id := range replicas {
		if p.byID[id] == nil {
			return wire.Errorf(kerr.InvalidReplicaAssignment, "the assignment names broker %d, which the cluster does not have", id)
		}
		if slices.Contains(replicas[:i], id) {
			return wire.Errorf(kerr.InvalidReplicaAssignment, "the assignment names broker %d twice in one partition", id)
		}
	}
	return nil
}

// reserve counts new partitions against the limits. Even a full cluster has room for a coordinator's.
func (p *placer) reserve(topic *metadata.Topic, count int) error {
	if count > config.MaxNewPartitions-p.added {
		return wire.Errorf(kerr.PolicyViolation,
			"one request may add at most %d partitions; add the rest in further requests", config.MaxNewPartitions)
	}
	if total := p.draft.image.PartitionCount() + p.added; total+count > maxPartitions && !topic.Internal() {
		return wire.Errorf(kerr.PolicyViolation,
			"the cluster has %d partitions and may have at most %d; delete topics to make room for %d more",
			total, maxPartitions, count)
	}
	p.added += count
	return nil
}

// newPartition needs an active replica. The partition counts as Replicated from birth if it has the replicas for
// that, so that while the others are down it refuses a write rather than acknowledge it on one copy.
func (p *placer) newPartition(topic *metadata.Topic, replicas []int32) metadata.Partition {
	s := state{topic: topic, draft: p.draft}
	s.Replicas, s.ISR, s.Replicated = replicas, only(replicas, p.draft.active), true
	s.Leader = s.ISR[0]
	s.applyMinISR()
	return s.Partition
}
