package api

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/coordinator"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/server/txn"
	"github.com/klamm-io/klamm/internal/wire"
)

var (
	errNoTransactionalID = wire.Errorf(kerr.TransactionalIDAuthorizationFailed,
		"the batch is transactional, and its request has no transactional id")
	errTwoProducers = wire.Errorf(kerr.InvalidRecord, "the transactional batches of one request must have one producer id and epoch")
	// errUnverified has a code that every producer retries, which those about coordinators are not.
	errUnverified = wire.Errorf(kerr.NotEnoughReplicas,
		"the transaction's coordinator could not confirm that the partition is in it; the batch was not stored")
)

// verification is what a transaction's coordinator has said of the partitions in one Produce.
// The zero value is that of a request with no transactional id.
type verification struct {
	named    bool
	producer txn.Producer
	verdicts map[*replica.Partition]coordinator.Verdict // For those in which the request would open the transaction.
}

// verify asks the coordinator about the partitions that do not have the transaction open yet, and waits.
// The connection's next request waits too, so that its batches cannot overtake these.
func (p *produce) verify(c *Call, frameBytes int) (v verification, refusal error) {
	in := txn.Add{ID: p.request.TransactionalID, Producer: txn.NoProducer, VerifyOnly: p.header.Version < firstProduceThatAdds}
	if v.named = true; !slices.ContainsFunc(p.request.Topics, hasTransactional) {
		return v, nil
	}
	if err := c.Authorize(kmsg.ACLOperationWrite, kmsg.ACLResourceTypeTransactionalId, in.ID); err != nil {
		return v, err
	}
	opening := p.findOpening(c, &in)
	if v.producer = in.Producer; len(opening) == 0 {
		return v, nil
	}
	c.request.KeptBytes = frameBytes
	ctx, cancel := c.within(verifyTimeoutMillis)
	defer cancel()
	v.verdicts = make(map[*replica.Partition]coordinator.Verdict, len(opening))
	for i, verdict := range p.server.transactions.Verify(ctx, in, opening) {
		v.verdicts[opening[i]] = verdict
	}
	return v, nil
}

func hasTransactional(topic wire.ProduceTopic) bool {
	return slices.ContainsFunc(topic.Partitions, isTransactional)
}

func isTransactional(sent wire.ProducePartition) bool {
	return len(sent.Records) >= record.HeaderSize && record.Batch(sent.Records).IsTransactional()
}

// findOpening fills in the request's producer, and the partitions in which it would open a transaction.
// What is wrong with any other is found when its batch is appended.
func (p *produce) findOpening(c *Call, in *txn.Add) (opening []*replica.Partition) {
	for _, data := range p.request.Topics {
		lookup := c.topic(topicRef{data.Name, data.ID})
		for _, sent := range data.Partitions {
			batch := record.Batch(sent.Records)
			if !isTransactional(sent) || batch.ProducerID() < 0 {
				continue
			}
			if in.Producer == txn.NoProducer {
				in.Producer = producerOf(batch)
			}
			partition, err := lookup.leader(sent.Partition, anyEpoch)
			if err == nil && !lookup.topic.Internal && coordinator.WouldOpen(partition, in.Producer) {
				at := txn.Partition{Topic: lookup.topic.Name, Partition: sent.Partition}
				opening, in.Partitions = append(opening, partition), append(in.Partitions, txn.Candidate{Partition: at, TopicID: lookup.topic.ID})
			}
		}
	}
	return opening
}

func producerOf(b record.Batch) txn.Producer {
	return txn.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch()}
}

// produce appends a transactional batch.
func (v *verification) produce(
	partition *replica.Partition, b record.Batch, acks replica.Acks,
) (result storage.AppendResult, ack replica.Ack, err error) {
	verdict, asked := v.verdicts[partition]
	switch {
	case !v.named:
		err = errNoTransactionalID
	case producerOf(b) != v.producer:
		err = errTwoProducers
	case verdict.Err != nil:
		err = verdict.Err
	case asked:
		result, ack, err = partition.ProduceVerified(b, acks, verdict.VerifiedAt)
	default:
		result, ack, err = partition.Produce(b, acks)
	}
	if errors.Is(err, storage.ErrUnverified) || errors.Is(err, kerr.CoordinatorNotAvailable) {
		err = errUnverified
	}
	return result, ack, err
}
