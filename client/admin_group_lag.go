package client

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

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
	// Committed is -1 if the group has committed nothing here. For a share group it is [ShareOffset.Start].
	Committed int64
	// Lag counts the offsets up to End, from Committed or from Start, whichever is later.
	// Compaction and transactions can leave fewer records than that. For a share group it leaves out the records
	// that have been finished out of order, if the broker says how many they are.
	Lag int64
	// MemberID is empty if the partition is assigned to nobody. In a share group it is one of those that have it.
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
	lags, failed := eachCoordinatorOf(ctx, a, cluster.GroupKey, groups, func(to transport.Node, groups []string, out *outcomes[string, GroupLag]) error {
		return a.readProgress(ctx, to, groups, out)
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

// readProgress returns what a coordinator knows of its groups' lag. A Lag that it does not know is -1.
func (a *Admin) readProgress(ctx context.Context, to transport.Node, groups []string, out *outcomes[string, GroupLag]) error {
	infos, committed, shared := newOutcomes[string, GroupInfo](), newOutcomes[string, Commits](), newOutcomes[string, ShareOffsets]()
	if err := a.describeGroups(ctx, to, groups, infos); err != nil {
		return err
	}
	var consumers, shares []string
	for _, group := range groups {
		switch info, err := infos.get(group); {
		case err != nil:
			out.fail(err, group)
		case info.Type == GroupShare:
			shares = append(shares, group)
		default:
			consumers = append(consumers, group)
		}
	}
	if len(consumers) > 0 {
		a.fetchOffsets(ctx, to, consumers, committed)
	}
	if len(shares) > 0 {
		a.fetchShareOffsets(ctx, to, shares, shared)
	}
	for _, group := range consumers {
		commits, err := committed.get(group)
		out.set(group, newGroupLag(infos.values[group], commits.offsets()), err)
	}
	for _, group := range shares {
		offsets, err := shared.get(group)
		lag := newGroupLag(infos.values[group], offsets.Starts())
		for i, p := range lag.Partitions {
			if offset, ok := offsets[p.TopicPartition()]; ok {
				lag.Partitions[i].Lag = offset.Lag
			}
		}
		out.set(group, lag, err)
	}
	return nil
}

func newGroupLag(info GroupInfo, committed Offsets) GroupLag {
	partitions := map[TopicPartition]PartitionLag{}
	for tp, offset := range committed {
		partitions[tp] = PartitionLag{Topic: tp.Topic, Partition: tp.Partition, Committed: offset, Lag: -1}
	}
	for _, m := range info.Members {
		for _, tp := range m.Assignment {
			offset, ok := committed[tp]
			if !ok {
				offset = -1
			}
			partitions[tp] = PartitionLag{Topic: tp.Topic, Partition: tp.Partition, Committed: offset, Lag: -1, MemberID: m.ID}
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
		if span := max(0, p.End-max(p.Committed, p.Start)); p.Lag < 0 || p.Lag > span {
			p.Lag = span
		}
		g.Total += p.Lag
	}
	return nil
}
