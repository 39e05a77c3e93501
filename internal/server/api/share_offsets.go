package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/group"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/share"
	"github.com/klamm-io/klamm/internal/wire"
)

const firstShareOffsetsWithLag = 1 // KIP-1226.

var errNoShareOffsets = wire.Errorf(kerr.UnknownTopicOrPartition, "the group has no offsets of this topic")

type (
	askedShareGroup     = kmsg.DescribeShareGroupOffsetsRequestGroup
	askedShareTopic     = kmsg.DescribeShareGroupOffsetsRequestGroupTopic
	describedShareGroup = kmsg.DescribeShareGroupOffsetsResponseGroup
	describedShareTopic = kmsg.DescribeShareGroupOffsetsResponseGroupTopic
)

func (s *Server) describeShareGroupOffsets(c *Call, req *kmsg.DescribeShareGroupOffsetsRequest) kmsg.Response {
	groups, _ := distinct(req.Groups, func(g askedShareGroup) string { return g.GroupID })
	describe := func(ctx context.Context, i int) describedShareGroup {
		topics, err := s.describeShareOffsets(ctx, c, groups[i])
		return describedShareGroup{GroupID: groups[i].GroupID, Topics: topics, ErrorCode: codeFor(err), ErrorMessage: messageFor(err)}
	}
	return &kmsg.DescribeShareGroupOffsetsResponse{Groups: askEach(c, len(groups), describe)}
}

func (s *Server) describeShareOffsets(ctx context.Context, c *Call, asked askedShareGroup) (topics []describedShareTopic, err error) {
	if err := s.permitModern(c, group.Share, asked.GroupID); err != nil {
		return nil, err
	}
	all, err := s.shares.Describe(ctx, asked.GroupID)
	if err != nil {
		return nil, err
	}
	o := shareOffsets{call: c, image: s.image(), progress: make(map[share.PartitionID]share.Progress, len(all))}
	ids := make([]share.PartitionID, len(all))
	for i, p := range all {
		ids[i], o.progress[p.ID] = p.ID, p
	}
	if c.header.Version >= firstShareOffsetsWithLag {
		o.ends = s.deliveries.LogEnds(ctx, ids)
	}
	if asked.Topics == nil {
		asked.Topics = o.visible(ids)
	}
	for _, topic := range asked.Topics {
		topics = append(topics, o.describe(topic))
	}
	return topics, nil
}

// shareOffsets is what is known of one group's progress.
type shareOffsets struct {
	call     *Call
	image    *metadata.Image
	progress map[share.PartitionID]share.Progress
	ends     map[share.PartitionID]int64
}

// visible lists those of the partitions, which are in order, that the client may know of.
func (o *shareOffsets) visible(ids []share.PartitionID) (topics []askedShareTopic) {
	for _, id := range ids {
		topic := o.image.TopicByID(id.Topic)
		if topic == nil || !o.call.maySee(topic.Name) {
			continue
		}
		if n := len(topics); n == 0 || topics[n-1].Topic != topic.Name {
			topics = append(topics, askedShareTopic{Topic: topic.Name})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, id.Partition)
	}
	return topics
}

// describe gives -1, and no error, for what is not known.
func (o *shareOffsets) describe(asked askedShareTopic) describedShareTopic {
	described := describedShareTopic{Topic: asked.Topic}
	topic, err := o.image.Topic(asked.Topic), o.call.Authorize(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, asked.Topic)
	if topic != nil && err == nil {
		described.TopicID = topic.ID
	}
	for _, n := range asked.Partitions {
		p := kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition{
			Partition: n, StartOffset: share.NoOffset, LeaderEpoch: -1, Lag: -1, ErrorCode: codeFor(err),
		}
		id := share.PartitionID{Topic: described.TopicID, Partition: n}
		if progress, known := o.progress[id]; known && int(n) < len(topic.Partitions) {
			p.StartOffset, p.LeaderEpoch = progress.Start, topic.Partitions[n].LeaderEpoch
			if end, known := o.ends[id]; known {
				p.Lag = progress.Lag(end)
			}
		}
		described.Partitions = append(described.Partitions, p)
	}
	return described
}

// checkEmptyShareGroup yields, and refuses to change the offsets of a group that has members.
func (s *Server) checkEmptyShareGroup(c *Call, id string, create bool) error {
	if err := s.permitModern(c, group.Share, id); err != nil {
		return err
	}
	c.Yield()
	return s.groups.CheckShareGroup(c.Context(), id, create)
}

// shareTopic finds a topic whose offsets the client may change.
func (c *Call) shareTopic(name string) (*metadata.Topic, error) {
	if err := c.Authorize(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, name); err != nil {
		return nil, err
	}
	if topic := c.server.image().Topic(name); topic != nil {
		return topic, nil
	}
	return nil, kerr.UnknownTopicOrPartition
}

func (s *Server) alterShareGroupOffsets(c *Call, req *kmsg.AlterShareGroupOffsetsRequest) kmsg.Response {
	refuse := func(err error) kmsg.Response {
		return &kmsg.AlterShareGroupOffsetsResponse{ErrorCode: codeFor(err), ErrorMessage: messageFor(err)}
	}
	if err := s.checkEmptyShareGroup(c, req.GroupID, true); err != nil {
		return refuse(err)
	}
	resp, alter := kmsg.NewPtrAlterShareGroupOffsetsResponse(), share.Alter{Group: req.GroupID}
	var awaited []*kmsg.AlterShareGroupOffsetsResponseTopicPartition // One for each of alter.Starts.
	for _, asked := range req.Topics {
		topic, topicErr := c.shareTopic(asked.Topic)
		answer := kmsg.AlterShareGroupOffsetsResponseTopic{
			Topic: asked.Topic, Partitions: make([]kmsg.AlterShareGroupOffsetsResponseTopicPartition, len(asked.Partitions)),
		}
		if topic != nil {
			answer.TopicID = topic.ID
		}
		for i, p := range asked.Partitions {
			outcome, err := &answer.Partitions[i], cmp.Or(topicErr, checkShareStart(topic, p.Partition, p.StartOffset))
			if outcome.Partition, outcome.ErrorCode, outcome.ErrorMessage = p.Partition, codeFor(err), messageFor(err); err == nil {
				start := share.Start{ID: share.PartitionID{Topic: topic.ID, Partition: p.Partition}, Offset: p.StartOffset}
				alter.Starts, awaited = append(alter.Starts, start), append(awaited, outcome)
			}
		}
		resp.Topics = append(resp.Topics, answer)
	}
	errs, err := s.shares.Alter(c.Context(), &alter)
	if err != nil {
		return refuse(err)
	}
	for i, err := range errs {
		awaited[i].ErrorCode, awaited[i].ErrorMessage = codeFor(err), messageFor(err)
	}
	return resp
}

func checkShareStart(topic *metadata.Topic, partition int32, offset int64) error {
	switch {
	case topic == nil || partition < 0 || int(partition) >= len(topic.Partitions):
		return kerr.UnknownTopicOrPartition
	case offset < share.NoOffset:
		return wire.Errorf(kerr.InvalidRequest, "the start offset is %d; give an offset, or -1 to follow share.auto.offset.reset", offset)
	}
	return nil
}

func (s *Server) deleteShareGroupOffsets(c *Call, req *kmsg.DeleteShareGroupOffsetsRequest) kmsg.Response {
	refuse := func(err error) kmsg.Response {
		return &kmsg.DeleteShareGroupOffsetsResponse{ErrorCode: codeFor(err), ErrorMessage: messageFor(err)}
	}
	if err := s.checkEmptyShareGroup(c, req.GroupID, false); err != nil {
		return refuse(err)
	}
	resp, remove := kmsg.NewPtrDeleteShareGroupOffsetsResponse(), share.Delete{Group: req.GroupID}
	asked, _ := distinct(req.Topics, func(t kmsg.DeleteShareGroupOffsetsRequestTopic) string { return t.Topic })
	places := make(map[[16]byte]int) // In the reply.
	for i, t := range asked {
		answer := kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: t.Topic}
		topic, err := c.shareTopic(t.Topic)
		if err == nil {
			answer.TopicID, places[topic.ID], err = topic.ID, i, errNoShareOffsets // Unless the coordinator finds some.
			remove.Topics = append(remove.Topics, topic.ID)
		}
		answer.ErrorCode, answer.ErrorMessage = codeFor(err), messageFor(err)
		resp.Topics = append(resp.Topics, answer)
	}
	deleted, err := s.shares.Delete(c.Context(), &remove)
	if err != nil {
		return refuse(err)
	}
	for _, id := range deleted {
		answer := &resp.Topics[places[id]]
		answer.ErrorCode, answer.ErrorMessage = 0, nil
	}
	return resp
}
