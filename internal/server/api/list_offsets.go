package api

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/storage"
)

// The timestamps that ask ListOffsets for something other than a time.
const (
	latestTimestamp          = -1
	earliestTimestamp        = -2
	maxTimestamp             = -3 // KIP-734
	earliestLocalTimestamp   = -4 // KIP-405
	latestTieredTimestamp    = -5 // KIP-1005
	earliestPendingTimestamp = -6 // KIP-1023
)

// firstVersionFor gives the first version of ListOffsets that knows each special timestamp.
var firstVersionFor = map[int64]int16{
	latestTimestamp: 0, earliestTimestamp: 0, maxTimestamp: 7,
	earliestLocalTimestamp: 8, latestTieredTimestamp: 9, earliestPendingTimestamp: 11,
}

func (s *Server) listOffsets(c *Call, req *kmsg.ListOffsetsRequest) kmsg.Response {
	count := 0
	for _, topic := range req.Topics {
		count += len(topic.Partitions)
	}
	named := make(mentions, count)
	for _, topic := range req.Topics {
		for _, asked := range topic.Partitions {
			named.first(topic.Topic, asked.Partition)
		}
	}
	resp := kmsg.NewPtrListOffsetsResponse()
	for _, topic := range req.Topics {
		lookup := c.topicNamed(topic.Topic)
		answers := make([]kmsg.ListOffsetsResponseTopicPartition, len(topic.Partitions))
		for i, asked := range topic.Partitions {
			found := replica.NoOffset
			partition, err := lookup.leader(asked.Partition, asked.CurrentLeaderEpoch)
			if len(named) < count && named.repeated(topic.Topic, asked.Partition) && !errors.Is(err, kerr.TopicAuthorizationFailed) {
				err = kerr.InvalidRequest
			}
			if err == nil {
				if asked.Timestamp >= 0 || asked.Timestamp == maxTimestamp { // These read batches, and may decompress them.
					c.enter(s.lanes.searching)
				}
				found, err = findOffset(partition, asked.Timestamp, req)
			}
			if err != nil {
				found = replica.NoOffset
			}
			answers[i] = kmsg.ListOffsetsResponseTopicPartition{
				Partition: asked.Partition, ErrorCode: c.code(err),
				Timestamp: found.Timestamp, Offset: found.Offset, LeaderEpoch: found.LeaderEpoch,
			}
			if req.Version == 0 && found.Offset >= 0 && asked.MaxNumOffsets > 0 {
				answers[i].OldStyleOffsets = []int64{found.Offset}
			}
		}
		resp.Topics = append(resp.Topics, kmsg.ListOffsetsResponseTopic{Topic: topic.Topic, Partitions: answers})
	}
	return resp
}

func findOffset(p *replica.Partition, timestamp int64, req *kmsg.ListOffsetsRequest) (storage.TimeOffset, error) {
	isolation := replica.Isolation(req.IsolationLevel)
	if timestamp >= 0 {
		found, err := p.OffsetForTime(timestamp, isolation)
		if err == nil && found == replica.NoOffset && req.Version == 0 {
			return p.Latest(isolation) // Version 0 asks where to start reading, and has no way to say "nowhere".
		}
		return found, err
	}
	if first, known := firstVersionFor[timestamp]; !known || req.Version < first {
		return replica.NoOffset, kerr.UnsupportedVersion
	}
	switch timestamp {
	case latestTimestamp:
		return p.Latest(isolation)
	case earliestTimestamp, earliestLocalTimestamp:
		return p.Earliest()
	case maxTimestamp:
		return p.MaxTimestamp(isolation)
	}
	return replica.NoOffset, nil // Nothing is in tiered storage, or on its way there.
}

func (s *Server) offsetForLeaderEpoch(c *Call, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	resp := kmsg.NewPtrOffsetForLeaderEpochResponse()
	find := c.topicNamed
	if c.mayOnCluster(kmsg.ACLOperationClusterAction) {
		find = s.topicNamed
	}
	for _, topic := range req.Topics {
		lookup := find(topic.Topic)
		answers := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(topic.Partitions))
		for i, asked := range topic.Partitions {
			answers[i] = c.endOfEpoch(lookup, asked)
		}
		resp.Topics = append(resp.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic, Partitions: answers})
	}
	return resp
}

func (c *Call) endOfEpoch(
	lookup topicLookup, asked kmsg.OffsetForLeaderEpochRequestTopicPartition,
) kmsg.OffsetForLeaderEpochResponseTopicPartition {
	answer := kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: asked.Partition, LeaderEpoch: -1, EndOffset: -1}
	partition, err := lookup.leader(asked.Partition, asked.CurrentLeaderEpoch)
	if err != nil {
		answer.ErrorCode = c.code(err)
		return answer
	}
	end, err := partition.EndOfEpoch(asked.LeaderEpoch)
	if answer.ErrorCode = c.code(err); err == nil {
		answer.LeaderEpoch, answer.EndOffset = end.Epoch, end.EndOffset
	}
	return answer
}
