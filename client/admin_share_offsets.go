package client

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// ShareOffset is a share group's place in a partition.
type ShareOffset struct {
	// Start is the offset below which the group is done with every record. Kafka may report one that is a little
	// behind the latest acknowledgements.
	Start int64
	// Lag counts the offsets from Start on that the group is not done with. It is -1 if the broker does not say.
	Lag int64
}

// ShareOffsets has a share group's [ShareOffset] for each of some partitions.
type ShareOffsets map[TopicPartition]ShareOffset

// Starts returns the offsets in the form that [Admin.SetShareOffsets] takes.
func (s ShareOffsets) Starts() Offsets {
	starts := make(Offsets, len(s))
	for tp, offset := range s {
		starts[tp] = offset.Start
	}
	return starts
}

// ShareOffsets returns each share group's place in the partitions that it has begun to read, or has been moved in.
// That is empty for a group that does not exist.
func (a *Admin) ShareOffsets(ctx context.Context, groups ...string) (map[string]ShareOffsets, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	offsets, failed := eachCoordinatorOf(ctx, a, cluster.GroupKey, groups, func(to transport.Node, groups []string, out *outcomes[string, ShareOffsets]) error {
		a.fetchShareOffsets(ctx, to, groups, out)
		return nil
	})
	return offsets, partial("read the offsets of share group", failed)
}

func (a *Admin) fetchShareOffsets(ctx context.Context, to transport.Node, groups []string, out *outcomes[string, ShareOffsets]) {
	req := kmsg.NewPtrDescribeShareGroupOffsetsRequest()
	for _, group := range groups {
		req.Groups = append(req.Groups, kmsg.DescribeShareGroupOffsetsRequestGroup{GroupID: group})
	}
	resp, err := ask[*kmsg.DescribeShareGroupOffsetsResponse](ctx, a, to, req)
	if err != nil {
		out.fail(err, groups...)
		return
	}
	for _, g := range resp.Groups {
		offsets, failure := ShareOffsets{}, cluster.Refusal(g.ErrorCode, g.ErrorMessage)
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				if err := cluster.Refusal(p.ErrorCode, p.ErrorMessage); err == nil && p.StartOffset >= 0 {
					offsets[TopicPartition{Topic: t.Topic, Partition: p.Partition}] = ShareOffset{p.StartOffset, p.Lag}
				} else if !isUnknownTopic(err) {
					failure = cmp.Or(failure, err)
				}
			}
		}
		out.set(g.GroupID, offsets, failure)
	}
}

// SetShareOffsets has a share group start afresh at the given offsets, and creates the group if need be. It forgets
// which records of those partitions were finished, and their delivery counts. While the group has members it fails
// with [ErrGroupNotEmpty].
func (a *Admin) SetShareOffsets(ctx context.Context, group string, offsets Offsets) error {
	op := fmt.Sprintf("set the offset of share group %q in", group)
	if err := offsets.check(op); err != nil {
		return err
	}
	return changeOffsets(ctx, a, op, group, offsets.Partitions(), func(ctx context.Context, to transport.Node, open []TopicPartition, report func(TopicPartition, error)) error {
		req := &kmsg.AlterShareGroupOffsetsRequest{GroupID: group}
		for topic, numbers := range byTopic(open) {
			t := kmsg.AlterShareGroupOffsetsRequestTopic{Topic: topic}
			for _, n := range numbers {
				t.Partitions = append(t.Partitions, kmsg.AlterShareGroupOffsetsRequestTopicPartition{
					Partition: n, StartOffset: offsets[TopicPartition{Topic: topic, Partition: n}],
				})
			}
			req.Topics = append(req.Topics, t)
		}
		resp, err := ask[*kmsg.AlterShareGroupOffsetsResponse](ctx, a, to, req)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				report(TopicPartition{Topic: t.Topic, Partition: p.Partition}, cluster.Refusal(p.ErrorCode, p.ErrorMessage))
			}
		}
		return cluster.Refusal(resp.ErrorCode, resp.ErrorMessage)
	})
}

// DeleteShareOffsets makes a share group forget topics, so that it starts in them as a new group would. While the
// group has members it fails with [ErrGroupNotEmpty], and for a topic that the group has no place in, with
// [ErrUnknownTopic].
func (a *Admin) DeleteShareOffsets(ctx context.Context, group string, topics ...string) error {
	op := fmt.Sprintf("delete the offsets of share group %q in", group)
	return changeOffsets(ctx, a, op, group, topics, func(ctx context.Context, to transport.Node, open []string, report func(string, error)) error {
		req := &kmsg.DeleteShareGroupOffsetsRequest{GroupID: group}
		for _, topic := range open {
			req.Topics = append(req.Topics, kmsg.DeleteShareGroupOffsetsRequestTopic{Topic: topic})
		}
		resp, err := ask[*kmsg.DeleteShareGroupOffsetsResponse](ctx, a, to, req)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			report(t.Topic, cluster.Refusal(t.ErrorCode, t.ErrorMessage))
		}
		return cluster.Refusal(resp.ErrorCode, resp.ErrorMessage)
	})
}
