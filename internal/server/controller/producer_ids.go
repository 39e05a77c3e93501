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
func (c *Controller) AllocateProducerIDs(ctx context.Context, _ None) (ProducerIDs, error) {
	return answer(ctx, c, func(d *draft) (ProducerIDs, error) {
		block := ProducerIDs{First: d.image.NextProducerID, Count: producerIDBlockSize}
		d.add(&metadata.ProducerIDsRecord{Next: block.First + block.Count})
		return block, nil
	})
}
