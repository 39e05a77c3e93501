package controller

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// NewPartitions asks for a topic to grow to Count partitions.
type NewPartitions struct {
	Topic string
	Count int
	// Assignment is empty, or lists the brokers of each added partition, with its leader first.
	Assignment [][]int32
}

// CreatePartitions adds partitions to topics, or with validateOnly only says whether it could.
func (c *Controller) CreatePartitions(ctx context.Context, topics []NewPartitions, validateOnly bool) ([]error, error) {
	return commit(ctx, c, func(image *metadata.Image) ([]error, []metadata.Record) {
		outcomes, records := createPartitions(image, topics)
		return outcomes, unless(validateOnly, records)
	})
}

func createPartitions(image *metadata.Image, topics []NewPartitions) (outcomes []error, records []metadata.Record) {
	placer := newPlacer(image)
	mentions := countBy(topics, func(t NewPartitions) string { return t.Topic })
	outcomes = make([]error, len(topics))
	for i, request := range topics {
		if mentions[request.Topic] > 1 {
			outcomes[i] = ErrNamedTwice
		} else if record, err := grow(image, placer, request); err != nil {
			outcomes[i] = err
		} else {
			records = append(records, record)
		}
	}
	return outcomes, records
}

func grow(image *metadata.Image, placer *placer, request NewPartitions) (metadata.Record, error) {
	topic, err := TopicRef{Name: request.Topic}.Find(image)
	if err != nil {
		return nil, err
	}
	have, replicationFactor := len(topic.Partitions), len(topic.Partitions[0].Replicas)
	var added []metadata.Partition
	switch {
	case topic.Internal():
		err = wire.Errorf(kerr.InvalidTopicException,
			"%s cannot grow: each group's partition follows from their number, so groups would lose their offsets",
			topic.Name)
	case request.Count <= have:
		err = wire.Errorf(kerr.InvalidPartitions,
			"topic %q already has %d partitions, and their number can only rise; %d is not more",
			topic.Name, have, request.Count)
	case len(request.Assignment) == 0:
		added, err = placer.spread(request.Count-have, replicationFactor)
	case len(request.Assignment) == request.Count-have:
		added, err = placer.assign(request.Assignment, replicationFactor)
	default:
		err = wire.Errorf(kerr.InvalidReplicaAssignment,
			"the request adds %d partitions but assigns %d", request.Count-have, len(request.Assignment))
	}
	if err != nil {
		return nil, err
	}
	record := &metadata.PartitionsRecord{TopicID: topic.ID, Changes: make([]metadata.PartitionChange, len(added))}
	for i, partition := range added {
		record.Changes[i] = metadata.PartitionChange{Number: int32(have + i), State: partition}
	}
	return record, nil
}
