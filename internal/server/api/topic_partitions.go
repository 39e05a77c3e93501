package api

import (
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

// describeTopicPartitions lists partitions a page at a time, in order of topic name (KIP-966).
func (s *Server) describeTopicPartitions(c *Call, req *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeTopicPartitionsResponse()
	names := make([]string, len(req.Topics))
	for i, topic := range req.Topics {
		names[i] = topic.Topic
	}
	slices.Sort(names)
	names = slices.Compact(names)

	var cursor kmsg.DescribeTopicPartitionsRequestCursor
	if req.Cursor != nil {
		cursor = *req.Cursor
		at, named := slices.BinarySearch(names, cursor.Topic)
		if cursor.Partition < 0 || len(names) > 0 && !named {
			for _, name := range names {
				resp.Topics = append(resp.Topics, undescribedTopic(name, kerr.InvalidRequest))
			}
			return resp
		}
		names = names[at:]
	}

	view := c.view()
	listed := slices.Values(names)
	if len(names) == 0 {
		listed = describableNames(c, view.image, cursor.Topic)
	}
	room := min(max(int(req.ResponsePartitionLimit), 1), s.config.MaxRequestPartitionSizeLimit)
	resp.Topics, resp.NextCursor = describePage(c, view, listed, cursor, room)
	return resp
}

func describableNames(c *Call, image *metadata.Image, first string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for topic := range image.TopicsFrom(first) {
			if c.maySee(topic.Name) && !yield(topic.Name) {
				return
			}
		}
	}
}

// describePage describes at most room partitions, and says where the next page starts if there is one.
func describePage(
	c *Call, v *view, names iter.Seq[string], cursor kmsg.DescribeTopicPartitionsRequestCursor, room int,
) (topics []kmsg.DescribeTopicPartitionsResponseTopic, next *kmsg.DescribeTopicPartitionsResponseNextCursor) {
	for name := range names {
		if room == 0 {
			return topics, &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
		}
		topic, err := describableTopic(c, v.image, name)
		if err != nil {
			topics = append(topics, undescribedTopic(name, err))
			continue
		}
		first := 0
		if name == cursor.Topic {
			first = min(int(cursor.Partition), len(topic.Partitions))
		}
		end := first + min(room, len(topic.Partitions)-first)
		topics = append(topics, describedTopic(c, v.live, topic, first, end))
		if end < len(topic.Partitions) {
			return topics, &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: int32(end)}
		}
		room -= end - first
	}
	return topics, nil
}

func undescribedTopic(name string, err error) kmsg.DescribeTopicPartitionsResponseTopic {
	reply := kmsg.NewDescribeTopicPartitionsResponseTopic()
	reply.Topic, reply.ErrorCode = &name, codeFor(err)
	return reply
}

func describedTopic(c *Call, live liveBrokers, topic *metadata.Topic, first, end int) kmsg.DescribeTopicPartitionsResponseTopic {
	reply := kmsg.DescribeTopicPartitionsResponseTopic{
		Topic:                &topic.Name,
		TopicID:              topic.ID,
		IsInternal:           topic.Internal(),
		Partitions:           make([]kmsg.DescribeTopicPartitionsResponseTopicPartition, end-first),
		AuthorizedOperations: c.AuthorizedOperations(kmsg.ACLResourceTypeTopic, topic.Name),
	}
	for n := first; n < end; n++ {
		reply.Partitions[n-first] = describedPartition(live, int32(n), &topic.Partitions[n])
	}
	return reply
}

func describedPartition(live liveBrokers, n int32, p *metadata.Partition) kmsg.DescribeTopicPartitionsResponseTopicPartition {
	reply := kmsg.DescribeTopicPartitionsResponseTopicPartition{
		Partition: n, LeaderID: p.Leader, LeaderEpoch: p.LeaderEpoch,
		Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: live.offline(p.Replicas),
		// Empty and not null, as from Kafka.
		EligibleLeaderReplicas: append([]int32{}, p.Eligible...), LastKnownELR: []int32{},
	}
	if p.Vacancy != nil {
		reply.LastKnownELR = append(reply.LastKnownELR, p.Vacancy.LastKnown...)
	}
	if !live.has(p.Leader) {
		reply.LeaderID = metadata.NoLeader
	}
	return reply
}
