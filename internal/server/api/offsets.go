package api

import (
	"cmp"
	"errors"
	"slices"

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
func offsetsTopic(c *Call, image *metadata.Image, op kmsg.ACLOperation, ref topicRef, byID bool) (string, error) {
	if byID {
		topic := image.TopicByID(ref.id)
		if topic == nil {
			return "", kerr.UnknownTopicID
		}
		ref.name = topic.Name
	}
	return ref.name, c.Authorize(op, kmsg.ACLResourceTypeTopic, ref.name)
}

// commitRequest gathers those of a request's offsets that the client may commit, with or without a transaction.
type commitRequest struct {
	*group.CommitOffsets
	call    *Call
	image   *metadata.Image
	byID    bool
	refusal error    // For every topic.
	codes   []*int16 // Where the outcome of each of Commits goes.
}

// reserve makes room for n more partitions.
func (r *commitRequest) reserve(n int) {
	r.Commits, r.codes = slices.Grow(r.Commits, n), slices.Grow(r.codes, n)
}

// addTopic takes in n partitions. For each, partition returns what is asked and where its outcome goes.
func (r *commitRequest) addTopic(ref topicRef, n int, partition func(i int) (group.Commit, *int16)) {
	name, err := "", r.refusal
	if err == nil {
		name, err = offsetsTopic(r.call, r.image, kmsg.ACLOperationRead, ref, r.byID)
	}
	if err == nil {
		r.reserve(n)
	}
	for i := range n {
		commit, code := partition(i)
		if *code = codeFor(err); err == nil {
			commit.Topic, commit.TopicID = name, ref.id
			r.Commits, r.codes = append(r.Commits, commit), append(r.codes, code)
		}
	}
}

// offsetCommit is pipelined like Produce: it hands the commit over and returns, so that
// the commits in flight on one connection share a sync.
func (s *Server) offsetCommit(c *Call, req *kmsg.OffsetCommitRequest) kmsg.Response {
	resp := &kmsg.OffsetCommitResponse{Topics: make([]kmsg.OffsetCommitResponseTopic, len(req.Topics))}
	r := commitRequest{call: c, image: s.image(), byID: req.Version >= firstOffsetsByTopicID, refusal: c.permit(req.Group)}
	r.CommitOffsets = &group.CommitOffsets{
		Group: req.Group, Identity: group.Identity{MemberID: req.MemberID, InstanceID: req.InstanceID},
		Generation: req.Generation, ClassicOnly: req.Version < firstCommitWithMemberEpoch, RetentionMs: req.RetentionTimeMillis,
	}
	named := 0
	for _, t := range req.Topics {
		named += len(t.Partitions)
	}
	r.reserve(named)
	for i, t := range req.Topics {
		replies := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics[i] = kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: replies}
		r.addTopic(topicRef{t.Topic, t.TopicID}, len(replies), func(j int) (group.Commit, *int16) {
			replies[j].Partition = t.Partitions[j].Partition
			return commitOf(t.Partitions[j]), &replies[j].ErrorCode
		})
	}
	if len(r.Commits) == 0 {
		return resp
	}

	finish, codes, classicOnly := c.Defer(), r.codes, r.ClassicOnly
	s.groups.CommitOffsets(r.CommitOffsets, func(errs group.Errors, err error) {
		if errors.Is(err, kerr.GroupIDNotFound) && classicOnly {
			err = kerr.IllegalGeneration
		}
		for i, code := range codes {
			*code = codeFor(cmp.Or(errs.At(i), err))
		}
		finish(resp)
	})
	return nil
}

func commitOf(p kmsg.OffsetCommitRequestTopicPartition) group.Commit {
	commit := group.Commit{
		TopicPartition: group.TopicPartition{Partition: p.Partition},
		Position:       group.Position{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch},
		TimestampMs:    p.Timestamp,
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
