package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

// maxPartitionsPerChange keeps a request below the 10,000 records that Kafka's controller writes at once.
const maxPartitionsPerChange = 5000

// DescribePartitions is [Admin.DescribeTopics], or [Admin.ListTopics] if no topic is named, with the Eligible and
// LastKnown replicas filled in. A broker that is too old to know of those leaves them empty. It takes a request for
// every 2,000 partitions or so.
func (a *Admin) DescribePartitions(ctx context.Context, topics ...string) ([]TopicInfo, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	out, err := a.describePages(ctx, distinct(topics))
	switch unsupported := errors.Is(err, ErrUnsupportedVersion); {
	case unsupported && len(topics) == 0:
		return a.ListTopics(ctx)
	case unsupported:
		return a.DescribeTopics(ctx, topics...)
	case err != nil:
		return nil, fmt.Errorf("describe partitions: %w", err)
	case len(topics) == 0:
		topics = slices.Sorted(maps.Keys(out.values))
	}
	for _, name := range topics {
		if _, err := out.get(name); err != nil {
			out.fail(err, name)
			delete(out.values, name)
		}
	}
	return inOrder(topics, out.values), partial("describe topic", out.failed)
}

func (a *Admin) describePages(ctx context.Context, topics []string) (*outcomes[string, TopicInfo], error) {
	req, out := kmsg.NewPtrDescribeTopicPartitionsRequest(), newOutcomes[string, TopicInfo]()
	for _, name := range topics {
		req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
	}
	for {
		resp, err := cluster.Call[*kmsg.DescribeTopicPartitionsResponse](ctx, a.cluster, cluster.AnyBroker(), req, nil)
		if err != nil {
			return nil, err
		}
		readPage(resp, out)
		next, last := resp.NextCursor, req.Cursor
		if next == nil {
			return out, nil
		}
		if last != nil && cmp.Or(cmp.Compare(next.Topic, last.Topic), cmp.Compare(next.Partition, last.Partition)) <= 0 {
			return nil, fmt.Errorf("%w: the broker's cursor does not move on", ErrProtocol)
		}
		req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: next.Topic, Partition: next.Partition}
	}
}

// readPage adds to the topics, of which an earlier page may have had the first partitions.
func readPage(resp *kmsg.DescribeTopicPartitionsResponse, out *outcomes[string, TopicInfo]) {
	for _, t := range resp.Topics {
		name := orEmpty(t.Topic)
		info := TopicInfo{Name: name, ID: t.TopicID, Internal: t.IsInternal, Partitions: out.values[name].Partitions}
		for _, p := range t.Partitions {
			info.Partitions = append(info.Partitions, PartitionInfo{
				Partition: p.Partition, Leader: p.LeaderID, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, InSync: p.ISR,
				Offline: p.OfflineReplicas, Eligible: p.EligibleLeaderReplicas, LastKnown: p.LastKnownELR,
			})
		}
		out.set(name, info, topicRefusal(t.ErrorCode, nil))
	}
}

// Reassignment is a move of a partition's replicas that is under way.
type Reassignment struct {
	// Replicas has both those that are being added and those that are being removed.
	Replicas, Adding, Removing []int32
}

// Target returns the replicas that the partition will end with.
func (r Reassignment) Target() []int32 {
	return slices.DeleteFunc(slices.Clone(r.Replicas), func(id int32) bool { return slices.Contains(r.Removing, id) })
}

// ListReassignments returns the moves that are under way.
func (a *Admin) ListReassignments(ctx context.Context) (map[TopicPartition]Reassignment, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	req := kmsg.NewPtrListPartitionReassignmentsRequest()
	req.TimeoutMillis = controllerTimeout(ctx)
	resp, err := cluster.Call(ctx, a.cluster, cluster.Controller(), req, func(r *kmsg.ListPartitionReassignmentsResponse) error {
		return cluster.Refusal(r.ErrorCode, r.ErrorMessage)
	})
	if err != nil {
		return nil, fmt.Errorf("list reassignments: %w", err)
	}
	moves := map[TopicPartition]Reassignment{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			moves[TopicPartition{Topic: t.Topic, Partition: p.Partition}] = Reassignment{p.Replicas, p.AddingReplicas, p.RemovingReplicas}
		}
	}
	return moves, nil
}

// Reassign starts to move each partition to the given replicas, preferred leader first, in place of any move that
// is under way. The cluster copies the records, and drops an old replica only once the new ones are in sync.
// It does not wait for that: see [Admin.ListReassignments].
func (a *Admin) Reassign(ctx context.Context, targets map[TopicPartition][]int32) error {
	for tp, replicas := range targets {
		if len(replicas) == 0 { // On the wire, that could cancel a move.
			return fmt.Errorf("reassign %q: it needs at least one replica", tp)
		}
	}
	return partial("reassign", a.reassign(ctx, slices.Collect(maps.Keys(targets)), targets))
}

// CancelReassignments puts partitions back on the replicas that they had before their moves began.
// One that is not moving, perhaps because it has just arrived, is left alone.
func (a *Admin) CancelReassignments(ctx context.Context, partitions ...TopicPartition) error {
	failed := a.reassign(ctx, partitions, nil)
	maps.DeleteFunc(failed, func(_ TopicPartition, err error) bool { return errors.Is(err, kerr.NoReassignmentInProgress) })
	return partial("cancel the reassignment of", failed)
}

func (a *Admin) reassign(ctx context.Context, partitions []TopicPartition, targets map[TopicPartition][]int32) map[TopicPartition]error {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	_, failed := changePartitions(ctx, a, partitions, func(topics []topicPartitions, out *outcomes[TopicPartition, bool]) error {
		req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
		req.AllowReplicationFactorChange = true
		for _, t := range topics {
			topic := kmsg.AlterPartitionAssignmentsRequestTopic{Topic: t.name}
			for _, n := range t.numbers {
				topic.Partitions = append(topic.Partitions, kmsg.AlterPartitionAssignmentsRequestTopicPartition{
					Partition: n, Replicas: targets[TopicPartition{Topic: t.name, Partition: n}],
				})
			}
			req.Topics = append(req.Topics, topic)
		}
		resp, err := askController[*kmsg.AlterPartitionAssignmentsResponse](ctx, a, req)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				out.set(TopicPartition{Topic: t.Topic, Partition: p.Partition}, true, cluster.Refusal(p.ErrorCode, p.ErrorMessage))
			}
		}
		return cluster.Refusal(resp.ErrorCode, resp.ErrorMessage)
	})
	return failed
}

// Election is a way of choosing a partition's leader.
type Election int8

const (
	// PreferredElection hands a partition to its first replica, if that is in sync. It loses nothing.
	PreferredElection Election = iota
	// UncleanElection gives a partition that has no leader to a live replica, even one that lacks acknowledged
	// records. Those are then lost for good.
	UncleanElection
)

// ElectLeaders holds an election in each partition that needs one, and returns those that got a new leader by it.
// The list may lack some if a reply was lost.
func (a *Admin) ElectLeaders(ctx context.Context, election Election, partitions ...TopicPartition) ([]TopicPartition, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	elected, failed := changePartitions(ctx, a, partitions, func(topics []topicPartitions, out *outcomes[TopicPartition, bool]) error {
		req := kmsg.NewPtrElectLeadersRequest()
		req.ElectionType = int8(election)
		for _, t := range topics {
			req.Topics = append(req.Topics, kmsg.ElectLeadersRequestTopic{Topic: t.name, Partitions: t.numbers})
		}
		resp, err := askController[*kmsg.ElectLeadersResponse](ctx, a, req)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				tp := TopicPartition{Topic: t.Topic, Partition: p.Partition}
				if p.ErrorCode == kerr.ElectionNotNeeded.Code {
					out.set(tp, false, nil)
				} else {
					out.set(tp, true, cluster.Refusal(p.ErrorCode, p.ErrorMessage))
				}
			}
		}
		return cluster.Refusal(resp.ErrorCode, nil)
	})
	maps.DeleteFunc(elected, func(_ TopicPartition, changed bool) bool { return !changed })
	return slices.SortedFunc(maps.Keys(elected), TopicPartition.Compare), partial("elect a leader of", failed)
}

// topicPartitions is some partitions of one topic, as requests list them.
type topicPartitions struct {
	name    string
	numbers []int32
}

// changePartitions makes a change to partitions that does no harm if it is repeated. Send asks the controller
// once about some of them, and its error counts for them all.
func changePartitions(ctx context.Context, a *Admin, partitions []TopicPartition,
	send func([]topicPartitions, *outcomes[TopicPartition, bool]) error,
) (map[TopicPartition]bool, map[TopicPartition]error) {
	sorted := slices.SortedFunc(slices.Values(partitions), TopicPartition.Compare)
	return persist(ctx, a, sorted, func(open []TopicPartition, out *outcomes[TopicPartition, bool]) {
		for some := range slices.Chunk(open, maxPartitionsPerChange) {
			var topics []topicPartitions
			for i, tp := range some {
				if i == 0 || tp.Topic != some[i-1].Topic {
					topics = append(topics, topicPartitions{name: tp.Topic})
				}
				last := &topics[len(topics)-1]
				last.numbers = append(last.numbers, tp.Partition)
			}
			if err := send(topics, out); err != nil {
				out.fail(err, some...)
			}
		}
		if len(out.failed) > 0 {
			a.cluster.Refresh() // The controller may have moved.
		}
	})
}
