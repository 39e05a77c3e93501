package controller

import (
	"cmp"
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

// CreatePartitions adds partitions to topics.
func (c *Controller) CreatePartitions(ctx context.Context, req CreatePartitionsRequest) (Outcomes, error) {
	return answer(ctx, c, func(d *draft) (Outcomes, error) { return d.createPartitions(req), d.checkSize() })
}

func (d *draft) createPartitions(req CreatePartitionsRequest) Outcomes {
	placer := newPlacer(d)
	mentions := countBy(req.Topics, func(t NewPartitions) string { return t.Topic })
	errs := make([]error, len(req.Topics))
	for i, request := range req.Topics {
		if mentions[request.Topic] > 1 {
			errs[i] = ErrNamedTwice
		} else if record, err := extend(d.image, placer, request); err != nil {
			errs[i] = err
		} else if !req.ValidateOnly {
			d.add(record)
		}
	}
	return Outcomes{errs}
}

func extend(image *metadata.Image, placer *placer, request NewPartitions) (metadata.Record, error) {
	topic, err := TopicRef{Name: request.Topic}.Find(image)
	if err != nil {
		return nil, err
	}
	have, replicas := len(topic.Partitions), replicationFactor(&topic.Partitions[0])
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
		added, err = placer.spread(topic, request.Count-have, cmp.Or(placer.grownSize(topic), replicas))
	case len(request.Assignment) == request.Count-have:
		added, err = placer.assign(topic, request.Assignment, replicas)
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
