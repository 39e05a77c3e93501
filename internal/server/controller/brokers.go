package controller

import (
	"context"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

// producerIDBlockSize is the number of ids that one log entry hands out.
const producerIDBlockSize = 1000

// ProducerIDs is a block of producer ids, from First up, that no other call is ever given.
type ProducerIDs struct{ First, Count int64 }

// AllocateProducerIDs returns a new block of producer ids.
func (c *Controller) AllocateProducerIDs(ctx context.Context) (ProducerIDs, error) {
	return commit(ctx, c, func(image *metadata.Image) (ProducerIDs, []metadata.Record) {
		block := ProducerIDs{First: image.NextProducerID, Count: producerIDBlockSize}
		return block, []metadata.Record{&metadata.ProducerIDsRecord{Next: block.First + block.Count}}
	})
}

// register records a broker's start. Each partition that it leads takes a new leader epoch, because the broker may
// have lost records that were not synced, and will give their offsets to others.
func register(image *metadata.Image, broker metadata.Broker) []metadata.Record {
	records := []metadata.Record{&metadata.BrokerRecord{Broker: broker}}
	for topic := range image.Topics() {
		var changes []metadata.PartitionChange
		for n, partition := range topic.Partitions {
			if partition.Leader == broker.ID {
				partition.LeaderEpoch++
				partition.PartitionEpoch++
				changes = append(changes, metadata.PartitionChange{Number: int32(n), State: partition})
			}
		}
		if len(changes) > 0 {
			records = append(records, &metadata.PartitionsRecord{TopicID: topic.ID, Changes: changes})
		}
	}
	return records
}
