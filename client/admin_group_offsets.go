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
	"github.com/klamm-io/klamm/client/internal/membership"
	"github.com/klamm-io/klamm/internal/transport"
)

// lastOffsetsByName is the last version of OffsetFetch and OffsetCommit that names topics, not their ids.
const lastOffsetsByName = 9

// A Commit is what a group has stored for one partition.
type Commit struct {
	Offset int64
	// Metadata is the application's own. Kafka Streams keeps its stream time there.
	Metadata string
}

// Commits has a group's [Commit] for each of some partitions.
type Commits map[TopicPartition]Commit

func (c Commits) offsets() Offsets {
	offsets := make(Offsets, len(c))
	for tp, commit := range c {
		offsets[tp] = commit.Offset
	}
	return offsets
}

// CommittedOffsets returns where a group will go on reading, for each partition that it has committed.
// It is empty for a group that does not exist.
func (a *Admin) CommittedOffsets(ctx context.Context, group string) (Offsets, error) {
	commits, err := a.Commits(ctx, group)
	if err != nil {
		return nil, err
	}
	return commits[group].offsets(), nil
}

// Commits is [Admin.CommittedOffsets] for several groups, and with the metadata of each offset.
func (a *Admin) Commits(ctx context.Context, groups ...string) (map[string]Commits, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	commits, failed := eachCoordinator(ctx, a, groups, func(to transport.Node, groups []string, out *outcomes[string, Commits]) error {
		a.fetchOffsets(ctx, to, groups, out)
		return nil
	})
	return commits, partial("read the offsets of group", failed)
}

// fetchOffsets takes one request from Kafka 3.0 on (KIP-709), and one for each group before that.
func (a *Admin) fetchOffsets(ctx context.Context, to transport.Node, groups []string, out *outcomes[string, Commits]) {
	fetch := func(groups ...string) (all bool) {
		req := &kmsg.OffsetFetchRequest{Group: groups[0]}
		for _, group := range groups {
			req.Groups = append(req.Groups, kmsg.OffsetFetchRequestGroup{Group: group, MemberEpoch: -1})
		}
		resp, err := ask[*kmsg.OffsetFetchResponse](ctx, a, to, transport.Request{Request: req, Min: 2, Max: lastOffsetsByName})
		if err != nil {
			out.fail(err, groups...)
			return true
		}
		if resp.Version < 8 {
			resp.Groups = []kmsg.OffsetFetchResponseGroup{membership.SoleGroup(resp)}
			resp.Groups[0].Group = groups[0]
		}
		for _, g := range resp.Groups {
			commits, code := Commits{}, g.ErrorCode
			for _, t := range g.Topics {
				for _, p := range t.Partitions {
					if code = cmp.Or(code, p.ErrorCode); p.Offset >= 0 {
						commits[TopicPartition{Topic: t.Topic, Partition: p.Partition}] = Commit{p.Offset, orEmpty(p.Metadata)}
					}
				}
			}
			out.set(g.Group, commits, cluster.Refusal(code, nil))
		}
		return resp.Version >= 8
	}
	if !fetch(groups...) {
		concurrently(groups[1:], func(group string) { fetch(group) })
	}
}

// SetOffsets moves a group to the given offsets, and creates the group if need be. Its other
// partitions stay where they are. While the group has members it fails with [ErrGroupNotEmpty].
func (a *Admin) SetOffsets(ctx context.Context, group string, offsets Offsets) error {
	commits := make(Commits, len(offsets))
	for tp, offset := range offsets {
		commits[tp] = Commit{Offset: offset}
	}
	return a.SetCommits(ctx, group, commits)
}

// SetCommits is [Admin.SetOffsets] with metadata for each offset.
func (a *Admin) SetCommits(ctx context.Context, group string, commits Commits) error {
	op, offsets := fmt.Sprintf("set the offset of group %q in", group), commits.offsets()
	if err := offsets.check(op); err != nil {
		return err
	}
	return a.changeOffsets(ctx, op, group, offsets.Partitions(), func(ctx context.Context, to transport.Node, open []TopicPartition, report func(string, int32, error)) error {
		req := &kmsg.OffsetCommitRequest{Group: group, Generation: -1, RetentionTimeMillis: -1}
		for topic, numbers := range byTopic(open) {
			t := kmsg.OffsetCommitRequestTopic{Topic: topic}
			for _, n := range numbers {
				commit := commits[TopicPartition{Topic: topic, Partition: n}]
				t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{
					Partition: n, Offset: commit.Offset, LeaderEpoch: -1, Metadata: &commit.Metadata,
				})
			}
			req.Topics = append(req.Topics, t)
		}
		resp, err := ask[*kmsg.OffsetCommitResponse](ctx, a, to, transport.Request{Request: req, Min: 2, Max: lastOffsetsByName})
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				err := cluster.Refusal(p.ErrorCode, nil)
				if errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.RebalanceInProgress) {
					err = refusal(kerr.NonEmptyGroup, "the group has members; stop them first")
				}
				report(t.Topic, p.Partition, err)
			}
		}
		return nil
	})
}

// DeleteOffsets makes a group forget partitions. It fails with [ErrGroupNotEmpty] for those of a
// topic that a member subscribes to.
func (a *Admin) DeleteOffsets(ctx context.Context, group string, partitions ...TopicPartition) error {
	op := fmt.Sprintf("delete the offset of group %q in", group)
	return a.changeOffsets(ctx, op, group, partitions, func(ctx context.Context, to transport.Node, open []TopicPartition, report func(string, int32, error)) error {
		req := &kmsg.OffsetDeleteRequest{Group: group}
		for topic, numbers := range byTopic(open) {
			t := kmsg.OffsetDeleteRequestTopic{Topic: topic}
			for _, n := range numbers {
				t.Partitions = append(t.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: n})
			}
			req.Topics = append(req.Topics, t)
		}
		resp, err := ask[*kmsg.OffsetDeleteResponse](ctx, a, to, req)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				err := cluster.Refusal(p.ErrorCode, nil)
				if errors.Is(err, kerr.GroupSubscribedToTopic) {
					err = refusal(kerr.NonEmptyGroup, "members subscribe to the topic; stop them first")
				}
				report(t.Topic, p.Partition, err)
			}
		}
		return cluster.Refusal(resp.ErrorCode, nil)
	})
}

// changeOffsets has send make attempts at a group's coordinator, and report on each partition.
func (a *Admin) changeOffsets(ctx context.Context, op, group string, partitions []TopicPartition,
	send func(ctx context.Context, to transport.Node, open []TopicPartition, report func(topic string, partition int32, err error)) error,
) error {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	_, failed := persist(ctx, a, partitions, func(open []TopicPartition, out *outcomes[TopicPartition, struct{}]) {
		to, err := a.findCoordinators(ctx, []string{group}).get(group)
		if err != nil {
			out.fail(err, open...)
			return
		}
		err = send(ctx, to, open, func(topic string, partition int32, err error) {
			out.set(TopicPartition{Topic: topic, Partition: partition}, struct{}{}, err)
		})
		if err != nil {
			out.fail(err, open...)
		}
		_, err = out.get(open[0])
		a.doubtCoordinator(to, err)
	})
	return partial(op, failed)
}

// GroupLag says how far behind a group is.
type GroupLag struct {
	GroupInfo
	// Partitions are those that the group has committed or been assigned, in order.
	Partitions []PartitionLag
	// Total is the sum of their Lag.
	Total int64
}

// PartitionLag says how far behind a group is in one partition.
type PartitionLag struct {
	Topic      string
	Partition  int32
	Start, End int64
	// Committed is -1 if the group has committed nothing here.
	Committed int64
	// Lag counts the offsets up to End, from Committed or from Start, whichever is later.
	// Compaction and transactions can leave fewer records than that.
	Lag int64
	// MemberID is empty if the partition is assigned to nobody.
	MemberID string
}

// TopicPartition names the partition.
func (p PartitionLag) TopicPartition() TopicPartition {
	return TopicPartition{Topic: p.Topic, Partition: p.Partition}
}

// Lag returns how far behind each group is, in the order given. Partitions that no longer exist are
// left out. A group is also left out, and reported in the error, if the end of any other is unknown.
func (a *Admin) Lag(ctx context.Context, groups ...string) ([]GroupLag, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	lags, failed := eachCoordinator(ctx, a, groups, func(to transport.Node, groups []string, out *outcomes[string, GroupLag]) error {
		infos, committed := newOutcomes[string, GroupInfo](), newOutcomes[string, Commits]()
		if err := a.describeGroups(ctx, to, groups, infos); err != nil {
			return err
		}
		a.fetchOffsets(ctx, to, groups, committed)
		for _, group := range groups {
			info, infoErr := infos.get(group)
			commits, commitsErr := committed.get(group)
			out.set(group, newGroupLag(info, commits.offsets()), cmp.Or(infoErr, commitsErr))
		}
		return nil
	})
	var partitions []TopicPartition
	for _, lag := range lags {
		for _, p := range lag.Partitions {
			partitions = append(partitions, p.TopicPartition())
		}
	}
	// The ends are read after the commits, so that no commit lies beyond them.
	partitions, unknown := a.existing(ctx, distinct(partitions))
	bounds := a.listOffsets(ctx, partitions, unknown, queryStart, queryEnd)
	for group, lag := range lags {
		if err := lag.measure(bounds[0], bounds[1], unknown); err != nil {
			failed[group] = err
			delete(lags, group)
		} else {
			lags[group] = lag
		}
	}
	return inOrder(groups, lags), partial("measure the lag of group", failed)
}

func newGroupLag(info GroupInfo, committed Offsets) GroupLag {
	partitions := map[TopicPartition]PartitionLag{}
	for tp, offset := range committed {
		partitions[tp] = PartitionLag{Topic: tp.Topic, Partition: tp.Partition, Committed: offset}
	}
	for _, m := range info.Members {
		for _, tp := range m.Assignment {
			offset, ok := committed[tp]
			if !ok {
				offset = -1
			}
			partitions[tp] = PartitionLag{Topic: tp.Topic, Partition: tp.Partition, Committed: offset, MemberID: m.ID}
		}
	}
	return GroupLag{GroupInfo: info, Partitions: inOrder(slices.SortedFunc(maps.Keys(partitions), TopicPartition.Compare), partitions)}
}

func (g *GroupLag) measure(starts, ends Offsets, unknown map[TopicPartition]error) error {
	g.Partitions = slices.DeleteFunc(g.Partitions, func(p PartitionLag) bool { return isUnknownTopic(unknown[p.TopicPartition()]) })
	for i := range g.Partitions {
		p := &g.Partitions[i]
		if err := unknown[p.TopicPartition()]; err != nil {
			return fmt.Errorf("list the offsets of %q: %w", p.TopicPartition(), err)
		}
		p.Start, p.End = starts[p.TopicPartition()], ends[p.TopicPartition()]
		p.Lag = max(0, p.End-max(p.Committed, p.Start))
		g.Total += p.Lag
	}
	return nil
}
