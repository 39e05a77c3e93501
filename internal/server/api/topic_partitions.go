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

	image := s.image()
	listed := slices.Values(names)
	if len(names) == 0 {
		listed = describableNames(c, image, cursor.Topic)
	}
	room := min(max(int(req.ResponsePartitionLimit), 1), s.config.MaxRequestPartitionSizeLimit)
	resp.Topics, resp.NextCursor = describePage(c, image, listed, cursor, room)
	return resp
}

func describableNames(c *Call, image *metadata.Image, first string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for topic := range image.TopicsFrom(first) {
			if c.permit(topic.Name) == nil && !yield(topic.Name) {
				return
			}
		}
	}
}

// describePage describes at most room partitions, and says where the next page starts if there is one.
func describePage(
	c *Call, image *metadata.Image, names iter.Seq[string], cursor kmsg.DescribeTopicPartitionsRequestCursor, room int,
) (topics []kmsg.DescribeTopicPartitionsResponseTopic, next *kmsg.DescribeTopicPartitionsResponseNextCursor) {
	for name := range names {
		if room == 0 {
			return topics, &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
		}
		topic, err := describableTopic(c, image, name)
		if err != nil {
			topics = append(topics, undescribedTopic(name, err))
			continue
		}
		first := 0
		if name == cursor.Topic {
			first = min(int(cursor.Partition), len(topic.Partitions))
		}
		end := first + min(room, len(topic.Partitions)-first)
		topics = append(topics, describedTopic(c, topic, first, end))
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

func describedTopic(c *Call, topic *metadata.Topic, first, end int) kmsg.DescribeTopicPartitionsResponseTopic {
	reply := kmsg.DescribeTopicPartitionsResponseTopic{
		Topic:                &topic.Name,
		TopicID:              topic.ID,
		IsInternal:           topic.Internal(),
		Partitions:           make([]kmsg.DescribeTopicPartitionsResponseTopicPartition, end-first),
		AuthorizedOperations: c.AuthorizedOperations(kmsg.ACLResourceTypeTopic, topic.Name),
	}
	for i, p := range topic.Partitions[first:end] {
		reply.Partitions[i] = kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition: int32(first + i), LeaderID: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR,
			// Empty and not null, as from Kafka.
			EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
		}
	}
	return reply
}
