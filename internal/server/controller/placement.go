package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	// maxPartitions bounds the partitions of all topics together.
	maxPartitions = 200_000
	// maxDefaultReplicas is the replication factor of a topic that names none, in a cluster that is large enough.
	maxDefaultReplicas = 3
)

// placer makes the new partitions of one request.
type placer struct {
	brokers  []int32
	existing int // Partitions in the cluster before the request.
	added    int
	// internal says that the next partitions are a coordinator's, for which even a full cluster has room.
	internal bool
}

func newPlacer(image *metadata.Image) *placer {
	p := &placer{existing: image.PartitionCount()}
	for broker := range image.Brokers() {
		p.brokers = append(p.brokers, broker.ID)
	}
	return p
}

func (p *placer) defaultReplicationFactor() int { return min(maxDefaultReplicas, len(p.brokers)) }

// spread makes count partitions, whose leaders go round the brokers from where the last topic's left off.
func (p *placer) spread(count, replicationFactor int) ([]metadata.Partition, error) {
	if replicationFactor > len(p.brokers) {
		return nil, wire.Errorf(kerr.InvalidReplicationFactor,
			"replication factor %d is larger than the number of brokers, %d; lower it or add brokers",
			replicationFactor, len(p.brokers))
	}
	first := p.existing + p.added
	if err := p.reserve(count); err != nil {
		return nil, err
	}
	partitions := make([]metadata.Partition, count)
	for n := range partitions {
		replicas := make([]int32, replicationFactor)
		for i := range replicas {
			replicas[i] = p.brokers[(first+n+i)%len(p.brokers)]
		}
		partitions[n] = newPartition(replicas)
	}
	return partitions, nil
}

// assign makes a partition on each of the given lists of brokers.
func (p *placer) assign(assignment [][]int32, replicationFactor int) ([]metadata.Partition, error) {
	for _, replicas := range assignment {
		if err := p.checkReplicas(replicas, replicationFactor); err != nil {
			return nil, err
		}
	}
	if err := p.reserve(len(assignment)); err != nil {
		return nil, err
	}
	partitions := make([]metadata.Partition, len(assignment))
	for n, replicas := range assignment {
		partitions[n] = newPartition(replicas)
	}
	return partitions, nil
}

func (p *placer) checkReplicas(replicas []int32, replicationFactor int) error {
	if len(replicas) == 0 {
		return wire.Errorf(kerr.InvalidReplicaAssignment, "the assignment has a partition with no replicas")
	}
	if len(replicas) != replicationFactor {
		return wire.Errorf(kerr.InvalidReplicaAssignment,
			"the assignment has a partition with %d replicas, but the topic's others have %d",
			len(replicas), replicationFactor)
	}
	for i, id := range replicas {
		if !slices.Contains(p.brokers, id) {
			return wire.Errorf(kerr.InvalidReplicaAssignment,
				"the assignment names broker %d, but the cluster's brokers are %v", id, p.brokers)
		}
		if slices.Contains(replicas[:i], id) {
			return wire.Errorf(kerr.InvalidReplicaAssignment, "the assignment names broker %d twice in one partition", id)
		}
	}
	return nil
}

// reserve counts new partitions against the limits.
func (p *placer) reserve(count int) error {
	if count > config.MaxNewPartitions-p.added {
		return wire.Errorf(kerr.PolicyViolation,
			"one request may add at most %d partitions; add the rest in further requests", config.MaxNewPartitions)
	}
	if total := p.existing + p.added; total+count > maxPartitions && !p.internal {
		return wire.Errorf(kerr.PolicyViolation,
			"the cluster has %d partitions and may have at most %d; delete topics to make room for %d more",
			total, maxPartitions, count)
	}
	p.added += count
	return nil
}

func newPartition(replicas []int32) metadata.Partition {
	return metadata.Partition{Leader: replicas[0], Replicas: replicas, ISR: replicas}
}
