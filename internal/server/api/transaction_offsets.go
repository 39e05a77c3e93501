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
	commit := &group.CommitOffsets{
		Group: req.Group, Identity: group.Identity{MemberID: req.MemberID, InstanceID: req.InstanceID},
		Generation: req.Generation, RetentionMs: -1, Transaction: &group.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch},
	}
	var codes []*int16 // Where the outcome of each commit goes.
	image, refusal := s.image(), c.permitOffsets(req.TransactionalID, req.Group)
	if refusal == nil && req.Group == "" {
		refusal = kerr.InvalidGroupID
	}
	for i, t := range req.Topics {
		name, err := offsetsTopic(c, image, kmsg.ACLOperationRead, t.Topic, t.TopicID)
		code := codeFor(cmp.Or(refusal, err))
		replies := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		for j, p := range t.Partitions {
			replies[j].Partition, replies[j].ErrorCode = p.Partition, code
			if code == 0 {
				codes = append(codes, &replies[j].ErrorCode)
				commit.Commits = append(commit.Commits, commitOf(name, t.TopicID, kmsg.OffsetCommitRequestTopicPartition{
					Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata,
				}))
			}
		}
		resp.Topics[i] = kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: replies}
	}
	if len(codes) == 0 {
		return resp
	}
	ctx, cancel := c.within(verifyTimeoutMillis)
	defer cancel()
	errs, err := s.transactions.CommitOffsets(ctx, req.TransactionalID, req.Version < firstTxnOffsetCommitThatAdds, commit)
	for i, code := range codes {
		*code = c.code(cmp.Or(errs.At(i), err))
	}
	return resp
}
