package api

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

// maxRefusedBatches bounds what a connection remembers. Past it, the connection is closed.
const maxRefusedBatches = 10_000

var errTooManyRefusals = fmt.Errorf("more than %d refused batches are waiting to be sent again", maxRefusedBatches)

// refusedBatches holds, for each idempotent producer and partition, the first batch that a connection was told to
// send again. A partition lets a producer that it does not know start at any sequence. If it took the batches that
// were in flight behind a refused one, that one would come back out of order and be lost.
type refusedBatches map[producerPartition]refusedBatch

type producerPartition struct {
	partitionRef
	producerID int64
}

type refusedBatch struct {
	epoch    int16
	sequence int32
}

// identify reads the producer's fields from a batch that has not been validated.
func identify(at partitionRef, sent record.Batch) (key producerPartition, batch refusedBatch, idempotent bool) {
	if len(sent) < record.HeaderSize || sent.ProducerID() < 0 {
		return key, batch, false
	}
	return producerPartition{at, sent.ProducerID()}, refusedBatch{sent.ProducerEpoch(), sent.BaseSequence()}, true
}

// note remembers a refused batch, if its producer will send it again.
func (r *refusedBatches) note(at partitionRef, sent []byte, code int16) {
	key, batch, idempotent := identify(at, sent)
	possible := at.name == "" || metadata.CheckTopicName(at.name) == nil // Which bounds the name's length.
	if !idempotent || !possible || !kerr.TypedErrorForCode(code).Retriable {
		return
	}
	if first, ok := (*r)[key]; ok && batch.follows(first) {
		return
	}
	if *r == nil {
		*r = refusedBatches{}
	}
	(*r)[key] = batch
}

// check refuses a batch that would overtake one that is yet to be sent again.
func (r refusedBatches) check(at partitionRef, sent []byte, partition *replica.Partition) error {
	if len(r) == 0 {
		return nil
	}
	key, batch, idempotent := identify(at, sent)
	first, ok := r[key]
	if !idempotent || !ok {
		return nil
	}
	// A partition that knows the producer checks sequences itself, and may have had the batch on another connection.
	if batch.follows(first) && !partition.HasProducer(key.producerID) {
		return wire.Errorf(kerr.OutOfOrderSequenceNumber,
			"sequence %d cannot be stored before sequence %d, which was refused; send that again first",
			batch.sequence, first.sequence)
	}
	delete(r, key)
	return nil
}

func (r refusedBatches) overflowed() bool { return len(r) > maxRefusedBatches }

// follows reports whether b comes later than other in the same epoch. Sequences wrap at 31 bits.
func (b refusedBatch) follows(other refusedBatch) bool {
	return b.epoch == other.epoch && (b.sequence-other.sequence)<<1 > 0
}
