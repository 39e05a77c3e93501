package api

import (
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
)

// deleteRecords waits for the in-sync replicas of every partition together.
func (s *Server) deleteRecords(c *Call, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	resp := kmsg.NewPtrDeleteRecordsResponse()
	var trims []replica.Trim
	var awaited []*kmsg.DeleteRecordsResponseTopicPartition // One for each of trims.
	for _, topic := range req.Topics {
		lookup := c.topicNamed(topic.Topic)
		answers := make([]kmsg.DeleteRecordsResponseTopicPartition, len(topic.Partitions))
		for i, asked := range topic.Partitions {
			partition, err := lookup.trimmable(asked.Partition)
			answers[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: asked.Partition, LowWatermark: -1, ErrorCode: c.code(err)}
			if err == nil {
				trims, awaited = append(trims, replica.Trim{Partition: partition, Offset: asked.Offset}), append(awaited, &answers[i])
			}
		}
		resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: topic.Topic, Partitions: answers})
	}
	ctx, cancel := c.within(req.TimeoutMillis)
	defer cancel()
	for i, trimmed := range s.replicas.DeleteBefore(ctx, trims) {
		awaited[i].LowWatermark, awaited[i].ErrorCode = trimmed.Start, c.code(trimmed.Err)
	}
	return resp
}

// trimmable returns a partition whose records a client may delete here.
func (l topicLookup) trimmable(n int32) (*replica.Partition, error) {
	partition, err := l.leader(n, anyEpoch)
	switch {
	case err != nil:
		return nil, err
	case l.topic.Internal:
		return nil, kerr.InvalidTopicException
	case l.topic.Config.Compact && !l.topic.Config.Delete:
		return nil, kerr.PolicyViolation
	}
	return partition, nil
}

func (s *Server) describeLogDirs(c *Call, req *kmsg.DescribeLogDirsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeLogDirsResponse()
	if err := c.permit(auth.Cluster); err != nil {
		resp.ErrorCode = c.code(err)
		return resp
	}
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = s.config.LogDir
	if path, err := filepath.Abs(dir.Dir); err == nil {
		dir.Dir = path
	}
	dir.IsCordoned = config.ReplicationOf(s.config.ControllerDefaults(), s.image().DynamicConfig(s.config.NodeID), nil).Cordoned
	if space, err := s.store.Space(); err == nil {
		dir.TotalBytes, dir.UsableBytes = space.TotalBytes, space.FreeBytes
	}
	if req.Topics == nil {
		req.Topics = s.everyPartition()
	}
	named := mentions{}
	for _, asked := range req.Topics {
		if sizes := partitionSizes(s.replicas.Topic(asked.Topic), asked.Partitions, named); len(sizes) > 0 {
			dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: asked.Topic, Partitions: sizes})
		}
	}
	resp.Dirs = append(resp.Dirs, dir)
	return resp
}

func (s *Server) everyPartition() (all []kmsg.DescribeLogDirsRequestTopic) {
	for topic := range s.image().Topics() {
		numbers := make([]int32, len(topic.Partitions))
		for n := range numbers {
			numbers[n] = int32(n)
		}
		all = append(all, kmsg.DescribeLogDirsRequestTopic{Topic: topic.Name, Partitions: numbers})
	}
	return all
}

// partitionSizes leaves out the partitions that are not on this node, or were named before.
func partitionSizes(
	topic *replica.Topic, numbers []int32, named mentions,
) (sizes []kmsg.DescribeLogDirsResponseDirTopicPartition) {
	if topic == nil {
		return nil
	}
	for _, n := range numbers {
		if size, kept := topic.SizeBytes(n); kept && named.first(topic.Name, n) {
			sizes = append(sizes, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: n, Size: size})
		}
	}
	return sizes
}

// describeProducers answers once for a partition that is named twice, because one answer can be large.
func (s *Server) describeProducers(c *Call, req *kmsg.DescribeProducersRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeProducersResponse()
	named := mentions{}
	for _, topic := range req.Topics {
		lookup := c.topicNamed(topic.Topic)
		if metadata.CheckTopicName(topic.Topic) != nil {
			lookup.err = kerr.InvalidTopicException
		}
		answer := kmsg.DescribeProducersResponseTopic{Topic: topic.Topic}
		for _, n := range topic.Partitions {
			if named.first(topic.Topic, n) {
				producers, err := activeProducers(lookup, n)
				answer.Partitions = append(answer.Partitions, kmsg.DescribeProducersResponseTopicPartition{
					Partition: n, ErrorCode: c.code(err), ErrorMessage: messageFor(err), ActiveProducers: producers,
				})
			}
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func activeProducers(
	lookup topicLookup, n int32,
) (active []kmsg.DescribeProducersResponseTopicPartitionActiveProducer, err error) {
	partition, err := lookup.inSync(n, anyEpoch)
	if err != nil {
		return nil, err
	}
	producers, err := partition.Producers()
	if err != nil {
		return nil, err
	}
	for _, p := range producers {
		active = append(active, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.LastTimestamp,
			CoordinatorEpoch: p.CoordinatorEpoch, CurrentTxnStartOffset: p.TransactionStart,
		})
	}
	return active, nil
}
