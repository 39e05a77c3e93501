package api

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/group"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/txn"
)

// firstTxnOffsetCommitByTopicID also brings the errors of KIP-848.
const firstTxnOffsetCommitByTopicID = 6

// verifyTimeoutMillis bounds the wait for a coordinator on another node. It is far less than a producer waits.
const verifyTimeoutMillis = 5000

func (s *Server) addOffsetsToTxn(c *Call, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: c.code(s.addOffsets(c, req))}
}

func (s *Server) addOffsets(c *Call, req *kmsg.AddOffsetsToTxnRequest) error {
	if err := c.permitOffsets(req.TransactionalID, req.Group); err != nil {
		return err
	}
	c.Yield()
	if s.image().Topic(metadata.OffsetsTopic) == nil { // A producer looks for the group's coordinator only after this.
		s.createCoordinatorTopic(c, metadata.OffsetsTopic)
	}
	at, err := s.transactions.OffsetsPartition(req.Group)
	if err != nil {
		return err
	}
	_, err = s.transactions.Add(c.Context(), txn.Add{
		ID: req.TransactionalID, Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, Partitions: []txn.Candidate{at},
	})
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return kerr.CoordinatorLoadInProgress // The topic is a moment old.
	}
	return err
}

func (c *Call) permitOffsets(transactionalID, groupID string) error {
	return cmp.Or(c.permit(transactionalID), c.Authorize(kmsg.ACLOperationRead, kmsg.ACLResourceTypeGroup, groupID))
}

func (s *Server) txnOffsetCommit(c *Call, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	resp := &kmsg.TxnOffsetCommitResponse{Topics: make([]kmsg.TxnOffsetCommitResponseTopic, len(req.Topics))}
	r := commitRequest{
		call: c, image: s.image(), byID: req.Version >= firstTxnOffsetCommitByTopicID, refusal: c.permitOffsets(req.TransactionalID, req.Group),
	}
	r.CommitOffsets = &group.CommitOffsets{
		Group: req.Group, Identity: group.Identity{MemberID: req.MemberID, InstanceID: req.InstanceID},
		Generation: req.Generation, RetentionMs: -1, Transaction: &group.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch},
	}
	if r.refusal == nil && req.Group == "" {
		r.refusal = kerr.InvalidGroupID
	}
	for i, t := range req.Topics {
		replies := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics[i] = kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: replies}
		r.addTopic(topicRef{t.Topic, t.TopicID}, len(replies), func(j int) (group.Commit, *int16) {
			p := t.Partitions[j]
			replies[j].Partition = p.Partition
			return commitOf(kmsg.OffsetCommitRequestTopicPartition{
				Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata,
			}), &replies[j].ErrorCode
		})
	}
	if len(r.Commits) == 0 {
		return resp
	}
	ctx, cancel := c.within(verifyTimeoutMillis)
	defer cancel()
	errs, err := s.transactions.CommitOffsets(ctx, req.TransactionalID, req.Version < firstTxnOffsetCommitThatAdds, r.CommitOffsets)
	for i, code := range r.codes {
		*code = c.code(cmp.Or(errs.At(i), err))
	}
	return resp
}
