package api

import (
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

// restoreBatches serves one partition of a Produce with [wire.AcksRestore]. It stores nothing unless every batch is
// well formed. If it fails after that, some may have been stored, and all may be sent again.
func (p *produce) restoreBatches(
	c *Call, partition *replica.Partition, sent []byte, outcome *wire.ProduceReplyPartition,
) (ack replica.Ack, err error) {
	var batches []record.Batch
	for len(sent) > 0 || batches == nil {
		var b record.Batch
		if b, sent, err = record.Split(sent); err == nil && b.Codec() != record.None {
			err = p.awaitExpansion(c)
		}
		if err == nil {
			err = p.server.coder.CheckRestored(b)
		}
		if err != nil {
			return replica.Ack{}, err
		}
		batches = append(batches, b)
	}
	outcome.BaseOffset, outcome.LogStartOffset = batches[0].BaseOffset(), partition.Offsets().Start
	if ack, err = partition.Restore(batches); err == nil {
		for _, b := range batches {
			p.count(b)
		}
	}
	return ack, err
}
