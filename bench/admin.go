package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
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

func (c *conn) createTopic(topic kmsg.CreateTopicsRequestTopic) error {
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

func (c *conn) alterConfig(kind kmsg.ConfigResourceType, name string, change kmsg.IncrementalAlterConfigsRequestResourceConfig) error {
	resp, err := call[*kmsg.IncrementalAlterConfigsResponse](c, &kmsg.IncrementalAlterConfigsRequest{
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kind, ResourceName: name,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{change},
		}},
	})
	result, err := only(resp.Resources, err)
	return errors.Join(err, codeError(kmsg.IncrementalAlterConfigs, result.ErrorCode))
}

// describeTopic returns a topic's partitions, and the address of each broker that is up.
func (c *conn) describeTopic(name string) ([]kmsg.MetadataResponseTopicPartition, map[int32]string, error) {
	resp, err := call[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}})
	topic, err := only(resp.Topics, err)
	addrs := map[int32]string{}
	for _, b := range resp.Brokers {
		addrs[b.NodeID] = net.JoinHostPort(b.Host, fmt.Sprint(b.Port))
	}
	return topic.Partitions, addrs, errors.Join(err, codeError(kmsg.Metadata, topic.ErrorCode))
}

// leaders returns the partitions of a topic, in order, by the address of their leader.
func (c *conn) leaders(topic string) (map[string][]int32, error) {
	partitions, addrs, err := c.describeTopic(topic)
	slices.SortFunc(partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return cmp.Compare(a.Partition, b.Partition) })
	led := map[string][]int32{}
	for _, p := range partitions {
		addr, ok := addrs[p.Leader]
		if !ok {
			return nil, codeError(kmsg.Metadata, kerr.LeaderNotAvailable.Code)
		}
		led[addr] = append(led[addr], p.Partition)
	}
	return led, err
}

// countRecords adds up the end offsets of partitions that this connection's broker leads.
func (c *conn) countRecords(name string, partitions []int32) (records int64, err error) {
	const latest = -1
	topic := kmsg.ListOffsetsRequestTopic{Topic: name}
	for _, p := range partitions {
		topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p, CurrentLeaderEpoch: -1, Timestamp: latest})
	}
	resp, err := call[*kmsg.ListOffsetsResponse](c, &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{topic}})
	result, err := only(resp.Topics, err)
	for _, p := range result.Partitions {
		if p.ErrorCode != 0 {
			return 0, codeError(kmsg.ListOffsets, p.ErrorCode)
		}
		records += p.Offset
	}
	return records, err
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

// firstBatch returns one small record, as the first that a new producer sends to a partition.
func (c *conn) firstBatch(ctx context.Context) (record.Batch, error) {
	id, err := c.newProducerID(ctx)
	if err != nil {
		return nil, err
	}
	batch, err := small.newBatch()
	if err == nil {
		batch.SetProducer(id.id, id.epoch, 0)
	}
	return batch, err
}

// offer sends a batch to each of some partitions, and returns those that are not ready for it, with the reason.
func (c *conn) offer(topic string, partitions []int32, batch record.Batch) (waiting []int32, notReady error) {
	resp, err := call[*kmsg.ProduceResponse](c, produceRequest(topic, partitions, batch))
	result, err := only(resp.Topics, err)
	if err != nil {
		return partitions, err
	}
	for _, p := range result.Partitions {
		if err := codeError(kmsg.Produce, p.ErrorCode); kerr.IsRetriable(err) {
			waiting, notReady = append(waiting, p.Partition), err
		} else if err != nil {
			return partitions, err
		}
	}
	return waiting, notReady
}

// writeToEach returns once every partition of a lone broker has acknowledged one record from a new producer.
func (c *conn) writeToEach(ctx context.Context, topic string, partitions int) error {
	batch, err := c.firstBatch(ctx)
	if err != nil {
		return err
	}
	waiting := span(0, partitions)
	return retry(ctx, func() (err error) {
		waiting, err = c.offer(topic, waiting, batch)
		return err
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
