package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const requestTimeoutMillis = 120_000

// only returns the single item that a reply should list.
func only[T any](items []T, err error) (item T, _ error) {
	if err != nil {
		return item, err
	}
	if len(items) != 1 {
		return item, fmt.Errorf("a reply lists %d items where one was asked for", len(items))
	}
	return items[0], nil
}

func (c *conn) createTopic(name string, partitions int, configs map[string]string) error {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: int32(partitions), ReplicationFactor: 1}
	for key, value := range configs {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	resp, err := call[*kmsg.CreateTopicsResponse](c, &kmsg.CreateTopicsRequest{
		TimeoutMillis: requestTimeoutMillis, Topics: []kmsg.CreateTopicsRequestTopic{topic},
	})
	result, err := only(resp.Topics, err)
	return errors.Join(err, codeError(kmsg.CreateTopics, result.ErrorCode))
}

func (c *conn) deleteTopic(name string) error {
	resp, err := call[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{TimeoutMillis: requestTimeoutMillis, TopicNames: []string{name}})
	result, err := only(resp.Topics, err)
	return errors.Join(err, codeError(kmsg.DeleteTopics, result.ErrorCode))
}

func (c *conn) alterTopic(name string, change kmsg.IncrementalAlterConfigsRequestResourceConfig) error {
	resp, err := call[*kmsg.IncrementalAlterConfigsResponse](c, &kmsg.IncrementalAlterConfigsRequest{
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{change},
		}},
	})
	result, err := only(resp.Resources, err)
	return errors.Join(err, codeError(kmsg.IncrementalAlterConfigs, result.ErrorCode))
}

// endOffsets returns where each partition ends, once all of them are served.
func (c *conn) endOffsets(ctx context.Context, name string, partitions int) ([]int64, error) {
	const latest = -1
	topic := kmsg.ListOffsetsRequestTopic{Topic: name}
	for p := range int32(partitions) {
		topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p, CurrentLeaderEpoch: -1, Timestamp: latest})
	}
	ends := make([]int64, partitions)
	return ends, retry(ctx, func() error {
		resp, err := call[*kmsg.ListOffsetsResponse](c, &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{topic}})
		result, err := only(resp.Topics, err)
		for _, p := range result.Partitions {
			if p.ErrorCode != 0 {
				return codeError(kmsg.ListOffsets, p.ErrorCode)
			}
			ends[p.Partition] = p.Offset
		}
		return err
	})
}

// expectRecords checks that a topic holds just as many records as were acknowledged.
func (c *conn) expectRecords(ctx context.Context, topic string, partitions int, acknowledged int64) error {
	ends, err := c.endOffsets(ctx, topic, partitions)
	var stored int64
	for _, end := range ends {
		stored += end
	}
	if err == nil && stored != acknowledged {
		return fmt.Errorf("%d records were acknowledged, but the topic holds %d", acknowledged, stored)
	}
	return err
}

type producerID struct {
	id    int64
	epoch int16
}

func (c *conn) newProducerID(ctx context.Context) (producerID, error) {
	var id producerID
	err := retry(ctx, func() error {
		resp, err := call[*kmsg.InitProducerIDResponse](c, kmsg.NewPtrInitProducerIDRequest())
		id = producerID{resp.ProducerID, resp.ProducerEpoch}
		return errors.Join(err, codeError(kmsg.InitProducerID, resp.ErrorCode))
	})
	return id, err
}

// writeToEach returns once every partition has acknowledged one record from a new producer.
func (c *conn) writeToEach(ctx context.Context, topic string, partitions int) error {
	id, err := c.newProducerID(ctx)
	if err != nil {
		return err
	}
	batch, err := small.newBatch()
	if err != nil {
		return err
	}
	batch.SetProducer(id.id, id.epoch, 0)
	waiting := span(0, partitions)
	return retry(ctx, func() (notReady error) {
		resp, err := call[*kmsg.ProduceResponse](c, produceRequest(topic, waiting, batch))
		result, err := only(resp.Topics, err)
		if err != nil {
			return err
		}
		waiting = nil
		for _, p := range result.Partitions {
			if err := codeError(kmsg.Produce, p.ErrorCode); kerr.IsRetriable(err) {
				waiting, notReady = append(waiting, p.Partition), err
			} else if err != nil {
				return err
			}
		}
		return notReady
	})
}

// span returns count partition numbers, from first on.
func span(first, count int) []int32 {
	numbers := make([]int32, count)
	for i := range numbers {
		numbers[i] = int32(first + i)
	}
	return numbers
}
