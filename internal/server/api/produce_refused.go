package api

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/storage"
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
	// code is what it was refused with, and repeats counts the later batches that have been told the same.
	code    int16
	repeats int8
}

// maxBatchesBehind is how many batches an idempotent producer can have in flight behind another.
const maxBatchesBehind = storage.RememberedBatches - 1

// identify reads the producer's fields from a batch that has not been validated.
func identify(at partitionRef, sent record.Batch) (key producerPartition, batch refusedBatch, idempotent bool) {
	if len(sent) < record.HeaderSize || sent.ProducerID() < 0 {
		return key, batch, false
	}
	return producerPartition{at, sent.ProducerID()}, refusedBatch{epoch: sent.ProducerEpoch(), sequence: sent.BaseSequence()}, true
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
	batch.code = code
	(*r)[key] = batch
}

// take forgets the refused batch of a producer, and reports whether sent comes after it.
func (r refusedBatches) take(at partitionRef, sent []byte) (key producerPartition, first refusedBatch, ok bool) {
	if len(r) == 0 {
		return key, first, false
	}
	key, batch, idempotent := identify(at, sent)
	if first, ok = r[key]; !idempotent || !ok {
		return key, first, false
	}
	delete(r, key)
	return key, first, batch.follows(first)
}

// keepOrder calls add, unless that could let a batch overtake one that is yet to be sent again.
func (r refusedBatches) keepOrder(at partitionRef, sent []byte, partition *replica.Partition, add func() error) (err error) {
	key, first, waiting := r.take(at, sent)
	if !waiting {
		return add()
	}
	// A partition that knows the producer checks sequences itself, and may have had the batch on another connection.
	if partition.HasProducer(key.producerID) {
		if err = add(); err == nil {
			return nil
		}
	}
	defer func() { r[key] = first }()
	if err != nil && !errors.Is(err, storage.ErrOutOfOrderSequence) {
		return err
	}
	// Those in flight are only told to try again as well. On OUT_OF_ORDER_SEQUENCE_NUMBER librdkafka takes a new epoch,
	// and so doubles whatever it has sent to any partition and not heard about.
	kind := kerr.OutOfOrderSequenceNumber
	if first.repeats < maxBatchesBehind {
		first.repeats++
		kind = kerr.TypedErrorForCode(first.code)
	}
	return wire.Errorf(kind, "the batch cannot be stored before sequence %d, which was refused; send that again first", first.sequence)
}

func (r refusedBatches) overflowed() bool { return len(r) > maxRefusedBatches }

// follows reports whether b comes later than other in the same epoch. Sequences wrap at 31 bits.
func (b refusedBatch) follows(other refusedBatch) bool {
	return b.epoch == other.epoch && (b.sequence-other.sequence)<<1 > 0
}
