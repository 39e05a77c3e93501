package client

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// Offsets has an offset for each of some partitions.
type Offsets map[TopicPartition]int64

// Partitions returns the partitions in order of topic and number.
func (o Offsets) Partitions() []TopicPartition {
	return slices.SortedFunc(maps.Keys(o), TopicPartition.Compare)
}

// Compare orders partitions by topic and then by number, as [slices.SortFunc] needs.
func (tp TopicPartition) Compare(other TopicPartition) int {
	return cluster.TopicPartition(tp).Compare(cluster.TopicPartition(other))
}

// offsetQuery is what ListOffsets is asked.
type offsetQuery struct {
	timestamp int64
	isolation int8
}

var (
	queryStart  = offsetQuery{timestamp: -2}
	queryEnd    = offsetQuery{timestamp: -1}
	queryStable = offsetQuery{timestamp: -1, isolation: 1}
)

// StartOffsets returns, for each partition of the topics, the lowest offset that can still be read.
//
// Like the other calls that list offsets, it reports failures by partition. A topic whose partitions
// cannot be learned is reported as its partition -1.
func (a *Admin) StartOffsets(ctx context.Context, topics ...string) (Offsets, error) {
	return a.topicOffsets(ctx, topics, queryStart)
}

// EndOffsets returns, for each partition of the topics, the offset after the last record that has
// been replicated: the high watermark.
func (a *Admin) EndOffsets(ctx context.Context, topics ...string) (Offsets, error) {
	return a.topicOffsets(ctx, topics, queryEnd)
}

// StableOffsets is [Admin.EndOffsets] for a reader of committed records, who stops at the first
// transaction that is still open.
func (a *Admin) StableOffsets(ctx context.Context, topics ...string) (Offsets, error) {
	return a.topicOffsets(ctx, topics, queryStable)
}

// OffsetsAt returns, for each partition of the topics, the offset of the first record whose
// timestamp is t or later. If there is none, it gives the partition's end.
func (a *Admin) OffsetsAt(ctx context.Context, t time.Time, topics ...string) (Offsets, error) {
	return a.topicOffsets(ctx, topics, queriesAt(t)...)
}

// PartitionOffsetsAt is [Admin.OffsetsAt] for single partitions. Like [Admin.Bounds], it does not wait for one that
// has no leader.
func (a *Admin) PartitionOffsetsAt(ctx context.Context, t time.Time, partitions ...TopicPartition) (Offsets, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	led, failed := a.withLeaders(ctx, distinct(partitions))
	offsets := lastFound(a.listOffsets(ctx, led, failed, queriesAt(t)...))
	return offsets, partial("list the offsets of", failed)
}

// queriesAt asks for the end first, so that a record that arrives between the two queries is not skipped.
func queriesAt(t time.Time) []offsetQuery {
	return []offsetQuery{queryEnd, {timestamp: max(t.UnixMilli(), 0)}}
}

// topicOffsets runs queries in turn.
func (a *Admin) topicOffsets(ctx context.Context, topics []string, queries ...offsetQuery) (Offsets, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	partitions, unknown := a.partitionsOf(ctx, topics)
	failed := map[TopicPartition]error{}
	for topic, err := range unknown {
		failed[TopicPartition{Topic: topic, Partition: -1}] = err
	}
	offsets := lastFound(a.listOffsets(ctx, partitions, failed, queries...))
	return offsets, partial("list the offsets of", failed)
}

// lastFound takes, for each partition, the last answer that has an offset.
func lastFound(answers map[TopicPartition][]int64) Offsets {
	offsets := make(Offsets, len(answers))
	for tp, found := range answers {
		last := len(found) - 1
		for last > 0 && found[last] < 0 {
			last--
		}
		offsets[tp] = found[last]
	}
	return offsets
}

// listOffsets returns each partition's answer to each query. A partition that fails any is left out, and put in failed.
func (a *Admin) listOffsets(ctx context.Context, partitions []TopicPartition, failed map[TopicPartition]error, queries ...offsetQuery) map[TopicPartition][]int64 {
	// One visit to a leader asks everything, so a partition that has none holds up no other's answers.
	found := eachLeader(ctx, a, partitions, failed, func(ctx context.Context, leader transport.Node, led []TopicPartition, out *outcomes[TopicPartition, []int64]) error {
		for i, query := range queries {
			resp, err := ask[*kmsg.ListOffsetsResponse](ctx, a, leader, query.request(led))
			if err != nil {
				return err
			}
			for _, t := range resp.Topics {
				for _, p := range t.Partitions {
					tp := TopicPartition{Topic: t.Topic, Partition: p.Partition}
					if earlier, _ := out.get(tp); len(earlier) == i {
						out.set(tp, append(slices.Grow(earlier, len(queries)-i), p.Offset), cluster.Refusal(p.ErrorCode, nil))
					}
				}
			}
		}
		return nil
	})
	for tp, offsets := range found {
		if len(offsets) < len(queries) {
			failed[tp] = errLeftOut
			delete(found, tp)
		}
	}
	return found
}

func (q offsetQuery) request(partitions []TopicPartition) *kmsg.ListOffsetsRequest {
	req := kmsg.NewPtrListOffsetsRequest()
	req.ReplicaID, req.IsolationLevel = -1, q.isolation
	for topic, numbers := range byTopic(partitions) {
		t := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for _, n := range numbers {
			t.Partitions = append(t.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: n, CurrentLeaderEpoch: -1, Timestamp: q.timestamp})
		}
		req.Topics = append(req.Topics, t)
	}
	return req
}

// Trim deletes the records below an offset in each partition, and returns the new start offsets.
// With the result of [Admin.EndOffsets] it empties topics, and with that of [Admin.OffsetsAt] it
// drops what is old. An offset past the end fails with [ErrOffsetOutOfRange].
func (a *Admin) Trim(ctx context.Context, before Offsets) (Offsets, error) {
	const op = "trim"
	if err := before.check(op); err != nil {
		return nil, err
	}
	ctx, cancel := a.bound(ctx)
	defer cancel()
	partitions, failed := a.existing(ctx, before.Partitions())
	starts := eachLeader(ctx, a, partitions, failed, func(ctx context.Context, leader transport.Node, led []TopicPartition, out *outcomes[TopicPartition, int64]) error {
		req := kmsg.NewPtrDeleteRecordsRequest()
		for topic, numbers := range byTopic(led) {
			t := kmsg.DeleteRecordsRequestTopic{Topic: topic}
			for _, n := range numbers {
				t.Partitions = append(t.Partitions,
					kmsg.DeleteRecordsRequestTopicPartition{Partition: n, Offset: before[TopicPartition{Topic: topic, Partition: n}]})
			}
			req.Topics = append(req.Topics, t)
		}
		resp, err := ask[*kmsg.DeleteRecordsResponse](ctx, a, leader, req)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				out.set(TopicPartition{Topic: t.Topic, Partition: p.Partition}, p.LowWatermark, cluster.Refusal(p.ErrorCode, nil))
			}
		}
		return nil
	})
	return starts, partial(op, failed)
}

// check refuses negative offsets. On the wire they are orders, such as to delete every record.
func (o Offsets) check(op string) error {
	for _, tp := range o.Partitions() {
		if o[tp] < 0 {
			return fmt.Errorf("%s %q: offset %d is negative, so nothing was changed", op, tp, o[tp])
		}
	}
	return nil
}

// eachLeader visits the leaders of partitions at once, and again for those that have moved. It adds
// the partitions that it has no value for to failed.
func eachLeader[V any](ctx context.Context, a *Admin, partitions []TopicPartition, failed map[TopicPartition]error,
	visit func(ctx context.Context, leader transport.Node, led []TopicPartition, out *outcomes[TopicPartition, V]) error,
) map[TopicPartition]V {
	done := outcomesFor[TopicPartition, V](len(partitions))
	routed := make([]cluster.TopicPartition, len(partitions))
	for i, tp := range partitions {
		routed[i] = cluster.TopicPartition(tp)
	}
	errs := a.cluster.EachLeader(ctx, routed,
		func(ctx context.Context, to transport.Target, _ *cluster.Snapshot, routed []cluster.TopicPartition) (map[cluster.TopicPartition]error, error) {
			led := make([]TopicPartition, len(routed))
			for i, tp := range routed {
				led[i] = TopicPartition(tp)
			}
			out, refused := outcomesFor[TopicPartition, V](len(led)), map[cluster.TopicPartition]error{}
			if err := visit(ctx, to.Node, led, out); err != nil {
				return nil, err
			}
			for _, tp := range led {
				if value, err := out.get(tp); err != nil {
					refused[cluster.TopicPartition(tp)] = err
				} else {
					done.set(tp, value, nil)
				}
			}
			return refused, nil
		})
	for tp, err := range errs {
		failed[TopicPartition(tp)] = err
	}
	return done.values
}

func byTopic(partitions []TopicPartition) map[string][]int32 {
	numbers := map[string][]int32{}
	for _, tp := range partitions {
		numbers[tp.Topic] = append(numbers[tp.Topic], tp.Partition)
	}
	return numbers
}
