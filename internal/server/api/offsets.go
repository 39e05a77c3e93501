package api

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/group"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

const (
	firstCommitWithMemberEpoch = 9  // KIP-848, which also brought GROUP_ID_NOT_FOUND.
	firstOffsetsByTopicID      = 10 // For both OffsetCommit and OffsetFetch.
)

// offsetsTopic returns the name of a topic that a request about offsets gives by name or by id,
// if the caller may do the operation on it.
func offsetsTopic(c *Call, image *metadata.Image, op kmsg.ACLOperation, name string, id [16]byte) (string, error) {
	if v := c.header.Version; v >= firstOffsetsByTopicID || c.api.key == kmsg.TxnOffsetCommit && v >= firstTxnOffsetCommitByTopicID {
		topic := image.TopicByID(id)
		if topic == nil {
			return "", kerr.UnknownTopicID
		}
		name = topic.Name
	}
	return name, c.Authorize(op, kmsg.ACLResourceTypeTopic, name)
}

// offsetCommit is pipelined like Produce: it hands the commit over and returns, so that
// the commits in flight on one connection share a sync.
func (s *Server) offsetCommit(c *Call, req *kmsg.OffsetCommitRequest) kmsg.Response {
	resp := &kmsg.OffsetCommitResponse{Topics: make([]kmsg.OffsetCommitResponseTopic, len(req.Topics))}
	commit := &group.CommitOffsets{
		Group: req.Group, Identity: group.Identity{MemberID: req.MemberID, InstanceID: req.InstanceID},
		Generation: req.Generation, ClassicOnly: req.Version < firstCommitWithMemberEpoch, RetentionMs: req.RetentionTimeMillis,
	}
	image, groupErr := s.image(), c.permit(req.Group)
	for i, t := range req.Topics {
		name, err := offsetsTopic(c, image, kmsg.ACLOperationRead, t.Topic, t.TopicID)
		code := codeFor(cmp.Or(groupErr, err))
		replies := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		for j, p := range t.Partitions {
			replies[j].Partition, replies[j].ErrorCode = p.Partition, code
			if code == 0 {
				commit.Commits = append(commit.Commits, commitOf(name, t.TopicID, p))
			}
		}
		resp.Topics[i] = kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: replies}
	}
	if len(commit.Commits) == 0 {
		return resp
	}

	finish := c.Defer()
	s.groups.CommitOffsets(commit, func(errs group.Errors, err error) {
		if errors.Is(err, kerr.GroupIDNotFound) && commit.ClassicOnly {
			err = kerr.IllegalGeneration
		}
		next := 0
		for _, t := range resp.Topics {
			for j := range t.Partitions {
				if p := &t.Partitions[j]; p.ErrorCode == 0 {
					p.ErrorCode = codeFor(cmp.Or(errs.At(next), err))
					next++
				}
			}
		}
		finish(resp)
	})
	return nil
}

func commitOf(topic string, id [16]byte, p kmsg.OffsetCommitRequestTopicPartition) group.Commit {
	commit := group.Commit{
		TopicPartition: group.TopicPartition{Topic: topic, Partition: p.Partition},
		Position:       group.Position{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch},
		TopicID:        id, TimestampMs: p.Timestamp,
	}
	if p.Metadata != nil {
		commit.Metadata = *p.Metadata
	}
	return commit
}

func (s *Server) offsetDelete(c *Call, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	if err := c.permit(req.Group); err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: codeFor(err)}
	}
	resp, deletion := kmsg.NewPtrOffsetDeleteResponse(), &group.DeleteOffsets{Group: req.Group}
	var codes []*int16 // Where the outcome of each partition of the deletion goes.
	for _, t := range req.Topics {
		err := c.Authorize(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, t.Topic)
		replies := make([]kmsg.OffsetDeleteResponseTopicPartition, len(t.Partitions))
		for j, p := range t.Partitions {
			replies[j].Partition, replies[j].ErrorCode = p.Partition, codeFor(err)
			if err == nil {
				deletion.Partitions = append(deletion.Partitions, group.TopicPartition{Topic: t.Topic, Partition: p.Partition})
				codes = append(codes, &replies[j].ErrorCode)
			}
		}
		resp.Topics = append(resp.Topics, kmsg.OffsetDeleteResponseTopic{Topic: t.Topic, Partitions: replies})
	}
	c.Yield()
	errs, err := s.groups.DeleteOffsets(c.Context(), deletion)
	if err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: codeFor(err)}
	}
	for i, code := range codes {
		*code = codeFor(errs.At(i))
	}
	return resp
}
