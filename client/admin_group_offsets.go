package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"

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
// It is empty for a group that does not exist, and for a share group: see [Admin.ShareOffsets].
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
	commits, failed := eachCoordinatorOf(ctx, a, cluster.GroupKey, groups, func(to transport.Node, groups []string, out *outcomes[string, Commits]) error {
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
	return changeOffsets(ctx, a, op, group, offsets.Partitions(), func(ctx context.Context, to transport.Node, open []TopicPartition, report func(TopicPartition, error)) error {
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
				report(TopicPartition{Topic: t.Topic, Partition: p.Partition}, err)
			}
		}
		return nil
	})
}

// DeleteOffsets makes a group forget partitions. It fails with [ErrGroupNotEmpty] for those of a
// topic that a member subscribes to.
func (a *Admin) DeleteOffsets(ctx context.Context, group string, partitions ...TopicPartition) error {
	op := fmt.Sprintf("delete the offset of group %q in", group)
	return changeOffsets(ctx, a, op, group, partitions, func(ctx context.Context, to transport.Node, open []TopicPartition, report func(TopicPartition, error)) error {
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
				report(TopicPartition{Topic: t.Topic, Partition: p.Partition}, err)
			}
		}
		return cluster.Refusal(resp.ErrorCode, nil)
	})
}

// changeOffsets has send make attempts at a group's coordinator, and report on each partition or topic.
func changeOffsets[K string | TopicPartition](ctx context.Context, a *Admin, op, group string, keys []K,
	send func(ctx context.Context, to transport.Node, open []K, report func(K, error)) error,
) error {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	_, failed := persist(ctx, a, keys, func(open []K, out *outcomes[K, struct{}]) {
		to, err := a.coordinatorsOf(ctx, cluster.GroupKey, []string{group}).get(group)
		if err != nil {
			out.fail(err, open...)
			return
		}
		err = send(ctx, to, open, func(key K, err error) { out.set(key, struct{}{}, err) })
		if err != nil {
			out.fail(err, open...)
		}
		_, err = out.get(open[0])
		a.suspectCoordinator(to, err)
	})
	return partial(op, failed)
}
