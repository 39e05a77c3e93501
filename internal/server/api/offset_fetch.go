package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/group"
)

const (
	firstOffsetFetchWithGroupError = 2
	firstBatchedOffsetFetch        = 8
)

// fetchedTopic and fetchedPartition are the parts of an OffsetFetch reply.
type (
	fetchedTopic     = kmsg.OffsetFetchResponseGroupTopic
	fetchedPartition = kmsg.OffsetFetchResponseGroupTopicPartition
)

// offsetFetch answers once for each group and partition, however often the request names it.
// Otherwise a small request could ask for a reply of any size.
func (s *Server) offsetFetch(c *Call, req *kmsg.OffsetFetchRequest) kmsg.Response {
	if req.Version < firstBatchedOffsetFetch {
		return s.unbatchedOffsetFetch(c, req)
	}
	asked, errs := distinct(req.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group })
	fetch := func(ctx context.Context, i int) kmsg.OffsetFetchResponseGroup {
		reply, err := kmsg.OffsetFetchResponseGroup{Group: asked[i].Group}, errs[i]
		if err == nil {
			reply.Topics, err = s.fetchGroupOffsets(ctx, c, asked[i], req.RequireStable)
		}
		reply.ErrorCode = codeFor(err)
		return reply
	}
	s.yieldToFetch(c, asked...)
	return &kmsg.OffsetFetchResponse{Groups: askTogether(c.Context(), len(asked), fetch)}
}

// yieldToFetch also waits for a lane if a whole group is asked for, since the request's size then says nothing of
// the reply's.
func (s *Server) yieldToFetch(c *Call, asked ...kmsg.OffsetFetchRequestGroup) {
	c.Yield()
	if slices.ContainsFunc(asked, func(g kmsg.OffsetFetchRequestGroup) bool { return g.Topics == nil }) {
		c.enter(s.lanes.exporting)
	}
}

func (s *Server) unbatchedOffsetFetch(c *Call, req *kmsg.OffsetFetchRequest) kmsg.Response {
	asked := kmsg.OffsetFetchRequestGroup{Group: req.Group, MemberEpoch: -1}
	if req.Topics != nil {
		asked.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
		for i, t := range req.Topics {
			asked.Topics[i].Topic, asked.Topics[i].Partitions = t.Topic, t.Partitions
		}
	}
	s.yieldToFetch(c, asked)
	topics, err := s.fetchGroupOffsets(c.Context(), c, asked, req.RequireStable)
	if err != nil && req.Version < firstOffsetFetchWithGroupError {
		for _, t := range asked.Topics {
			topics = append(topics, unfetchedTopic(t, err))
		}
	}
	resp := &kmsg.OffsetFetchResponse{ErrorCode: codeFor(err)}
	for _, t := range topics {
		topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// fetchGroupOffsets takes a null list of topics, though not an empty one, for all that the group has.
func (s *Server) fetchGroupOffsets(ctx context.Context, c *Call, asked kmsg.OffsetFetchRequestGroup, stable bool) ([]fetchedTopic, error) {
	if err := c.permit(asked.Group); err != nil {
		return nil, err
	}
	fetch := &group.FetchOffsets{
		Group: asked.Group, All: asked.Topics == nil, RequireStable: stable, MemberID: asked.MemberID, MemberEpoch: asked.MemberEpoch,
	}
	if fetch.MemberID == nil && fetch.MemberEpoch >= 0 {
		fetch.MemberID = new("") // Only a member has an epoch.
	}
	if fetch.All {
		return s.fetchAllOffsets(ctx, c, fetch)
	}
	image := s.image()
	topics := make([]fetchedTopic, len(asked.Topics))
	places := make(map[group.TopicPartition]int) // In topics.
	for i, t := range asked.Topics {
		name, err := offsetsTopic(c, image, kmsg.ACLOperationDescribe, topicRef{t.Topic, t.TopicID}, c.header.Version >= firstOffsetsByTopicID)
		if err != nil {
			topics[i] = unfetchedTopic(t, err)
			continue
		}
		topics[i] = fetchedTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, partition := range t.Partitions {
			tp := group.TopicPartition{Topic: name, Partition: partition}
			if _, seen := places[tp]; !seen {
				places[tp] = i
				fetch.Partitions = append(fetch.Partitions, tp)
			}
		}
	}
	fetched, err := s.groups.FetchOffsets(ctx, fetch)
	if err != nil {
		return nil, err
	}
	for _, f := range fetched {
		t := &topics[places[f.TopicPartition]]
		t.Partitions = append(t.Partitions, fetchedPartitionOf(f.Partition, f.Position, f.Err))
	}
	return topics, nil
}

// fetchAllOffsets leaves out the topics that the caller may not see.
func (s *Server) fetchAllOffsets(ctx context.Context, c *Call, fetch *group.FetchOffsets) (topics []fetchedTopic, err error) {
	fetched, err := s.groups.FetchOffsets(ctx, fetch)
	image, visible := s.image(), false
	for i, f := range fetched {
		if i == 0 || f.Topic != fetched[i-1].Topic {
			topic := image.Topic(f.Topic)
			visible = topic != nil && c.maySee(f.Topic)
			if visible {
				topics = append(topics, fetchedTopic{Topic: f.Topic, TopicID: topic.ID})
			}
		}
		if visible {
			t := &topics[len(topics)-1]
			t.Partitions = append(t.Partitions, fetchedPartitionOf(f.Partition, f.Position, f.Err))
		}
	}
	return topics, err
}

func unfetchedTopic(asked kmsg.OffsetFetchRequestGroupTopic, err error) fetchedTopic {
	topic := fetchedTopic{Topic: asked.Topic, TopicID: asked.TopicID}
	for _, partition := range asked.Partitions {
		topic.Partitions = append(topic.Partitions, fetchedPartitionOf(partition, group.NoPosition, err))
	}
	return topic
}

func fetchedPartitionOf(partition int32, p group.Position, err error) fetchedPartition {
	return fetchedPartition{
		Partition: partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: new(p.Metadata), ErrorCode: codeFor(err),
	}
}
