package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const offsetsTopic = "__consumer_offsets"

func (c *conn) findCoordinator(group string) error {
	resp, err := call[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKey: group})
	return errors.Join(err, codeError(kmsg.FindCoordinator, resp.ErrorCode))
}

// committedOffset returns a group's offset in partition 0, once its coordinator exists and has loaded.
func (c *conn) committedOffset(ctx context.Context, group, topic string) (offset int64, err error) {
	err = retry(ctx, func() error {
		if err := c.findCoordinator(group); err != nil {
			return err
		}
		resp, err := call[*kmsg.OffsetFetchResponse](c, &kmsg.OffsetFetchRequest{
			Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}},
		})
		if err := errors.Join(err, codeError(kmsg.OffsetFetch, resp.ErrorCode)); err != nil {
			return err
		}
		result, err := only(resp.Topics, nil)
		partition, err := only(result.Partitions, err)
		offset = partition.Offset
		return errors.Join(err, codeError(kmsg.OffsetFetch, partition.ErrorCode))
	})
	return offset, err
}

// commitWorker commits rising offsets of one partition for a group, and checks at the end that the last one stuck.
func (t *trial) commitWorker(ctx context.Context, group string) (worker, error) {
	c, err := t.dial(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := c.committedOffset(ctx, group, t.topic); err != nil {
		return nil, err
	}
	frame := encode(&kmsg.OffsetCommitRequest{Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: t.topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{LeaderEpoch: -1}},
	}}})
	field := frame[len(frame)-(8+4+2):] // The offset, which only a leader epoch and null metadata follow.
	return func(m *meter) error {
		var offset int64
		err := c.pipeline(t.inFlight, func() []byte {
			if !m.running() {
				return nil
			}
			offset++
			binary.BigEndian.PutUint64(field, uint64(offset))
			return frame
		}, func(reply kbin.Reader) error {
			m.done.Add(1)
			reply.Span(4 + 4 + 2 + len(t.topic) + 4 + 4) // All that precedes the error of the one partition.
			return errors.Join(codeError(kmsg.OffsetCommit, reply.Int16()), reply.Complete())
		})
		if err != nil || offset == 0 {
			return err
		}
		stored, err := c.committedOffset(ctx, group, t.topic)
		if err == nil && stored != offset {
			return fmt.Errorf("group %q committed offset %d, but has %d", group, offset, stored)
		}
		return err
	}, nil
}

func commits(rate metric) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error { return t.commits(ctx, rate) }
}

func (t *trial) commits(ctx context.Context, rate metric) (err error) {
	const groups = 16
	if err := t.prepareTopic(ctx, 1); err != nil {
		return err
	}
	workers := make([]worker, groups)
	for i := range workers {
		if workers[i], err = t.commitWorker(ctx, fmt.Sprint("bench-commits-", i)); err != nil {
			return err
		}
	}
	u, err := t.measureCoordinator(ctx, offsetsTopic, workers)
	if err == nil {
		t.record(rate, u.reading(1))
	}
	return err
}

// join makes this connection the only member of a group, with partition 0 of the topic, and returns its id.
func (c *conn) join(group, topic string) (string, error) {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{topic}}
	req := &kmsg.JoinGroupRequest{
		Group: group, SessionTimeoutMillis: 45_000, RebalanceTimeoutMillis: 300_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}
	joined, err := call[*kmsg.JoinGroupResponse](c, req)
	if err == nil && joined.ErrorCode == kerr.MemberIDRequired.Code {
		req.MemberID = joined.MemberID
		joined, err = call[*kmsg.JoinGroupResponse](c, req)
	}
	if err := errors.Join(err, codeError(kmsg.JoinGroup, joined.ErrorCode)); err != nil {
		return "", err
	}
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: topic, Partitions: []int32{0}}}}
	synced, err := call[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{
		Group: group, Generation: joined.Generation, MemberID: joined.MemberID,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: assignment.AppendTo(nil)}},
	})
	return joined.MemberID, errors.Join(err, codeError(kmsg.SyncGroup, synced.ErrorCode))
}

// newGroup times the requests of a classic consumer, from finding its coordinator to its first record.
func newGroup(ctx context.Context, t *trial) error {
	tail, err := t.newTail(ctx, 1)
	if err != nil {
		return err
	}
	c, group := tail.consumers[0], t.topic
	// The offsets topic is made once in a cluster's life, so that is not timed.
	_, err = c.committedOffset(ctx, group, t.topic)
	if err := errors.Join(err, t.fill([]*producer{tail.producer}, 0)); err != nil {
		return err
	}
	start := time.Now()
	if err := c.findCoordinator(group); err != nil {
		return err
	}
	member, err := c.join(group, t.topic)
	if err != nil {
		return err
	}
	if _, err := c.committedOffset(ctx, group, t.topic); err != nil {
		return err
	}
	if _, err := c.countRecords(t.topic, span(0, 1)); err != nil { // With no commit, a consumer asks where to start.
		return err
	}
	if err := errors.Join(c.send(c.frame), c.awaitRecord(ctx.Err)); err != nil {
		return err
	}
	t.record(newGroupTime, since(start))
	left, err := call[*kmsg.LeaveGroupResponse](c.conn, &kmsg.LeaveGroupRequest{Group: group, Members: []kmsg.LeaveGroupRequestMember{{MemberID: member}}})
	return errors.Join(err, codeError(kmsg.LeaveGroup, left.ErrorCode))
}
