package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

const (
	shareConsumers  = 8
	sharePartitions = 4
	// fetchRecordBytes is ample room for a record. A far larger limit on a fetch costs Kafka time while there is a backlog.
	fetchRecordBytes = 256
)

// shareLoad describes how a share group works off a backlog.
type shareLoad struct {
	batchRecords, fetchRecords int
	backlogPerSecond           float64 // Records, for each second of the trial's duration.
}

var (
	sharedInBulk   = shareLoad{batchRecords: 100, fetchRecords: 500, backlogPerSecond: 2e6}
	sharedOneByOne = shareLoad{batchRecords: 1, fetchRecords: 1, backlogPerSecond: 20e3}
)

// newMemberID returns an id in the form that Kafka demands of a share group's members.
func newMemberID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // It never fails.
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// shareConsumer takes records from one partition, and accepts each of them with its next request.
type shareConsumer struct {
	*conn
	request   kmsg.ShareFetchRequest
	partition *kmsg.ShareFetchRequestTopicPartition // In the request.
	left      *atomic.Int64                         // The records that none of the partition's consumers has had.
	accepted  int64
}

// joinShareGroup makes the group known, and waits until it has been given the topic.
func (t *trial) joinShareGroup(ctx context.Context) (topicID [16]byte, err error) {
	earliest := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: "share.auto.offset.reset", Value: new("earliest")}
	if err := t.admin.alterConfig(kmsg.ConfigResourceTypeGroupConfig, t.topic, earliest); err != nil {
		return topicID, err
	}
	if _, err := t.admin.committedOffset(ctx, t.topic, t.topic); err != nil {
		return topicID, err
	}
	req := &kmsg.ShareGroupHeartbeatRequest{GroupID: t.topic, MemberID: newMemberID(), SubscribedTopicNames: []string{t.topic}}
	for {
		resp, err := call[*kmsg.ShareGroupHeartbeatResponse](t.admin, req)
		if err := errors.Join(err, codeError(kmsg.ShareGroupHeartbeat, resp.ErrorCode)); err != nil {
			return topicID, err
		}
		if a := resp.Assignment; a != nil && len(a.TopicPartitions) > 0 {
			return a.TopicPartitions[0].TopicID, nil
		}
		req.MemberEpoch = resp.MemberEpoch
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return topicID, err
		}
	}
}

// fetch accepts what the last fetch gave. A record that comes twice is an error.
func (c *shareConsumer) fetch() error {
	resp, err := call[*kmsg.ShareFetchResponse](c.conn, &c.request)
	err = errors.Join(err, codeError(kmsg.ShareFetch, resp.ErrorCode))
	c.request.ShareSessionEpoch++
	for _, sent := range c.partition.AcknowledgementBatches {
		c.accepted += sent.LastOffset - sent.FirstOffset + 1
	}
	c.partition.AcknowledgementBatches = nil
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			err = errors.Join(err, codeError(kmsg.ShareFetch, p.ErrorCode), codeError(kmsg.ShareAcknowledge, p.AcknowledgeErrorCode))
			for _, acquired := range p.AcquiredRecords {
				if acquired.DeliveryCount != 1 {
					return fmt.Errorf("offset %d was delivered %d times", acquired.FirstOffset, acquired.DeliveryCount)
				}
				// Like a stock client, it sends one type for a run of records. One for each would cost Kafka far more.
				const accept = 1
				c.left.Add(acquired.FirstOffset - acquired.LastOffset - 1)
				c.partition.AcknowledgementBatches = append(c.partition.AcknowledgementBatches, kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{
					FirstOffset: acquired.FirstOffset, LastOffset: acquired.LastOffset, AcknowledgeTypes: []int8{accept},
				})
			}
		}
	}
	return err
}

// drain ends at the deadline, or once the partition's records have all been taken and its own share of them accepted.
func (c *shareConsumer) drain(deadline time.Time) error {
	for (c.left.Load() > 0 || len(c.partition.AcknowledgementBatches) > 0) && time.Now().Before(deadline) {
		if err := c.fetch(); err != nil {
			return err
		}
	}
	if left := c.left.Load(); left < 0 {
		return fmt.Errorf("a partition gave %d records more than it holds", -left)
	}
	return nil
}

func (t *trial) newShareConsumers(ctx context.Context, load shareLoad, recordsEach int64) (consumers []*shareConsumer, err error) {
	topicID, err := t.joinShareGroup(ctx)
	if err != nil {
		return nil, err
	}
	var left [sharePartitions]atomic.Int64
	for i := range shareConsumers {
		partitions := []kmsg.ShareFetchRequestTopicPartition{{Partition: int32(i % sharePartitions)}}
		c := &shareConsumer{partition: &partitions[0], left: &left[i%sharePartitions], request: kmsg.ShareFetchRequest{
			GroupID: &t.topic, MemberID: new(newMemberID()), MaxWaitMillis: 5, MinBytes: 1, MaxBytes: int32(load.fetchRecords * fetchRecordBytes),
			MaxRecords: int32(load.fetchRecords), BatchSize: int32(load.fetchRecords),
			Topics: []kmsg.ShareFetchRequestTopic{{TopicID: topicID, Partitions: partitions}},
		}}
		c.left.Store(recordsEach)
		if c.conn, err = t.dial(ctx); err != nil {
			return nil, err
		}
		consumers = append(consumers, c)
	}
	return consumers, nil
}

// sharing times a share group from when each partition has given its first records until all are accepted, or time is up.
func sharing(m metric, load shareLoad) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		backlog := shape{connections: 1, partitions: sharePartitions, requestBatches: sharePartitions, batchRecords: load.batchRecords, recordBytes: 110}
		producers, err := t.newProducers(ctx, backlog)
		if err != nil {
			return err
		}
		requests := int(load.backlogPerSecond*t.duration.Seconds()) / backlog.requestRecords()
		if err := producers[0].produce(new(meter), t.inFlight, max(requests, 20)); err != nil {
			return err
		}
		recordsEach := acknowledged(producers) / sharePartitions
		consumers, err := t.newShareConsumers(ctx, load, recordsEach)
		if err != nil {
			return err
		}
		for _, c := range consumers[:sharePartitions] {
			for err == nil && c.left.Load() == recordsEach {
				err = c.fetch()
			}
		}
		if err := errors.Join(err, t.settle(false)); err != nil {
			return err
		}
		var group errgroup.Group
		watch, deadline := t.startStopwatch(), time.Now().Add(t.duration)
		for _, c := range consumers {
			group.Go(func() error { return c.drain(deadline) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
		var accepted int64
		for _, c := range consumers {
			accepted += c.accepted
		}
		t.record(m, watch(accepted).reading(1))
		return nil
	}
}
