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
	resp := &kmsg.OffsetFetchResponse{ErrorCode: codeFor(err), Topics: make([]kmsg.OffsetFetchResponseTopic, len(topics))}
	for i, t := range topics {
		partitions := make([]kmsg.OffsetFetchResponseTopicPartition, len(t.Partitions))
		for j, p := range t.Partitions {
			partitions[j] = kmsg.OffsetFetchResponseTopicPartition(p)
		}
		resp.Topics[i] = kmsg.OffsetFetchResponseTopic{Topic: t.Topic, Partitions: partitions}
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
	image, named := s.image(), 0
	for _, t := range asked.Topics {
		named += len(t.Partitions)
	}
	topics, counts := make([]fetchedTopic, len(asked.Topics)), make([]int, len(asked.Topics))
	seen := make(mentions, named)
	fetch.Partitions = make([]group.TopicPartition, 0, named)
	for i, t := range asked.Topics {
		name, err := offsetsTopic(c, image, kmsg.ACLOperationDescribe, topicRef{t.Topic, t.TopicID}, c.header.Version >= firstOffsetsByTopicID)
		if err != nil {
			topics[i] = unfetchedTopic(t, err)
			continue
		}
		topics[i] = fetchedTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, partition := range t.Partitions {
			if seen.first(name, partition) {
				fetch.Partitions = append(fetch.Partitions, group.TopicPartition{Topic: name, Partition: partition})
				counts[i]++
			}
		}
	}
	fetched, err := s.groups.FetchOffsets(ctx, fetch)
	if err != nil {
		return nil, err
	}
	for i, count := range counts {
		if count > 0 {
			topics[i].Partitions, fetched = fetchedPartitions(fetched[:count]), fetched[count:]
		}
	}
	return topics, nil
}

// fetchAllOffsets leaves out the topics that the caller may not see.
func (s *Server) fetchAllOffsets(ctx context.Context, c *Call, fetch *group.FetchOffsets) (topics []fetchedTopic, err error) {
	fetched, err := s.groups.FetchOffsets(ctx, fetch)
	for image := s.image(); len(fetched) > 0; {
		name, count := fetched[0].Topic, 1
		for count < len(fetched) && fetched[count].Topic == name {
			count++
		}
		if topic := image.Topic(name); topic != nil && c.maySee(name) {
			topics = append(topics, fetchedTopic{Topic: name, TopicID: topic.ID, Partitions: fetchedPartitions(fetched[:count])})
		}
		fetched = fetched[count:]
	}
	return topics, err
}

func unfetchedTopic(asked kmsg.OffsetFetchRequestGroupTopic, err error) fetchedTopic {
	refused := make([]group.Fetched, len(asked.Partitions))
	for i, partition := range asked.Partitions {
		refused[i] = group.Fetched{TopicPartition: group.TopicPartition{Partition: partition}, Position: group.NoPosition, Err: err}
	}
	return fetchedTopic{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: fetchedPartitions(refused)}
}

func fetchedPartitions(fetched []group.Fetched) []fetchedPartition {
	partitions := make([]fetchedPartition, len(fetched))
	for i := range fetched {
		f := &fetched[i]
		partitions[i] = fetchedPartition{
			Partition: f.Partition, Offset: f.Offset, LeaderEpoch: f.LeaderEpoch, Metadata: &f.Metadata, ErrorCode: codeFor(f.Err),
		}
	}
	return partitions
}
