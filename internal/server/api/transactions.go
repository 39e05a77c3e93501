package api

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/txn"
)

const (
	firstBatchedAddPartitions = 4
	// The versions from which a client speaks version 2 of the transaction protocol (KIP-890).
	firstEndTxnWithNewEpoch      = 5
	firstProduceThatAdds         = 12
	firstTxnOffsetCommitThatAdds = 5
)

func (s *Server) addPartitionsToTxn(c *Call, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	if req.Version >= firstBatchedAddPartitions {
		return s.addPartitionsForBroker(c, req)
	}
	in := txn.Add{ID: req.TransactionalID, Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}}
	for _, t := range req.Topics {
		in.Partitions = appendCandidates(in.Partitions, t.Topic, t.Partitions)
	}
	c.Yield()
	errs, resp := s.addPartitions(c.Context(), c, in), kmsg.NewPtrAddPartitionsToTxnResponse()
	for _, t := range req.Topics {
		reply := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, n := range t.Partitions {
			reply.Partitions = append(reply.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: n, ErrorCode: c.code(errs[0])})
			errs = errs[1:]
		}
		resp.Topics = append(resp.Topics, reply)
	}
	return resp
}

// addPartitionsForBroker serves the form that Kafka's brokers send each other.
func (s *Server) addPartitionsForBroker(c *Call, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	if err := c.permitBroker(); err != nil {
		return &kmsg.AddPartitionsToTxnResponse{ErrorCode: codeFor(err)}
	}
	add := func(ctx context.Context, i int) kmsg.AddPartitionsToTxnResponseTransaction {
		asked := &req.Transactions[i]
		in := txn.Add{ID: asked.TransactionalID, Producer: txn.Producer{ID: asked.ProducerID, Epoch: asked.ProducerEpoch}, VerifyOnly: asked.VerifyOnly}
		for _, t := range asked.Topics {
			in.Partitions = appendCandidates(in.Partitions, t.Topic, t.Partitions)
		}
		errs, answer := s.addPartitions(ctx, c, in), kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: in.ID}
		for _, t := range asked.Topics {
			reply := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: t.Topic}
			for _, n := range t.Partitions {
				reply.Partitions = append(reply.Partitions,
					kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{Partition: n, ErrorCode: c.code(errs[0])})
				errs = errs[1:]
			}
			answer.Topics = append(answer.Topics, reply)
		}
		return answer
	}
	return &kmsg.AddPartitionsToTxnResponse{Transactions: askEach(c, len(req.Transactions), add)}
}

func appendCandidates(candidates []txn.Candidate, topic string, partitions []int32) []txn.Candidate {
	for _, n := range partitions {
		candidates = append(candidates, txn.Candidate{Partition: txn.Partition{Topic: topic, Partition: n}})
	}
	return candidates
}

// addPartitions returns an outcome for each partition. One that is refused keeps the others from being tried.
func (s *Server) addPartitions(ctx context.Context, c *Call, in txn.Add) []error {
	errs, image := make([]error, len(in.Partitions)), s.image()
	fromClient := c.header.Version < firstBatchedAddPartitions
	var err error
	if fromClient {
		err = c.permit(in.ID)
	}
	for i := 0; i < len(errs) && (err == nil || errors.Is(err, kerr.OperationNotAttempted)); i++ {
		if errs[i] = c.identifyCandidate(image, &in.Partitions[i], fromClient); errs[i] != nil {
			err = kerr.OperationNotAttempted
		}
	}
	if err == nil {
		var absent txn.Absent
		absent, err = s.transactions.Add(ctx, in)
		for _, i := range absent {
			errs[i] = kerr.TransactionAbortable
		}
	}
	for i := range errs {
		errs[i] = cmp.Or(errs[i], err)
	}
	return errs
}

// identifyCandidate fills in the topic id of a partition that the caller may add.
func (c *Call) identifyCandidate(image *metadata.Image, p *txn.Candidate, fromClient bool) error {
	if metadata.IsInternal(p.Topic) && (fromClient || p.Topic != metadata.OffsetsTopic) {
		return kerr.TopicAuthorizationFailed
	}
	if fromClient {
		if err := c.Authorize(kmsg.ACLOperationWrite, kmsg.ACLResourceTypeTopic, p.Topic); err != nil {
			return err
		}
	}
	topic := image.Topic(p.Topic)
	if topic == nil || uint(p.Partition.Partition) >= uint(len(topic.Partitions)) {
		return kerr.UnknownTopicOrPartition
	}
	p.TopicID = topic.ID
	return nil
}

func (s *Server) endTxn(c *Call, req *kmsg.EndTxnRequest) kmsg.Response {
	resp := kmsg.NewPtrEndTxnResponse()
	var next txn.Producer
	err := c.permit(req.TransactionalID)
	if err == nil {
		c.Yield()
		next, err = s.transactions.End(c.Context(), txn.End{
			ID: req.TransactionalID, Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch},
			Commit: req.Commit, NewEpoch: req.Version >= firstEndTxnWithNewEpoch,
		}, s.nextProducerID)
	}
	if resp.ErrorCode = c.code(err); err == nil {
		resp.ProducerID, resp.ProducerEpoch = next.ID, next.Epoch
	}
	return resp
}
