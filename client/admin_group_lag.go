package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// GroupLag says how far behind a group is.
type GroupLag struct {
	GroupInfo
	// Partitions are those that the group has committed or been assigned, in order.
	Partitions []PartitionLag
	// Total is the sum of their Lag, and Oldest the earliest of their Oldest, as far as those are known.
	Total  int64
	Oldest time.Time
}

// PartitionLag says how far behind a group is in one partition.
type PartitionLag struct {
	Topic     string
	Partition int32
	// Start, Stable and End are the partition's [Bounds].
	Start, Stable, End int64
	// Committed is -1 if the group has committed nothing here. For a share group it is [ShareOffset.Start].
	Committed int64
	// Lag counts the offsets from the first record that the group has not finished up to End. It is 0 if only
	// transaction markers and aborted records are left. Compaction and transactions can leave fewer records than
	// offsets. For a share group it leaves out the records that have been finished out of order, if the broker says
	// how many they are.
	Lag int64
	// Oldest is the timestamp of that first record, so its age is the lag in time. It is zero if Lag is.
	Oldest time.Time
	// MemberID is empty if the partition is assigned to nobody. In a share group it is one of those that have it.
	MemberID string
	// Err is why the partition's bounds are unknown, such as [ErrNoLeader]. They and Lag are then -1.
	Err error
	// OldestErr is why Oldest is unknown although there is lag, such as [ErrTopicAuthorization] without the right
	// to read. Lag may then count markers and aborted records.
	OldestErr error
}

// TopicPartition names the partition.
func (p PartitionLag) TopicPartition() TopicPartition {
	return TopicPartition{Topic: p.Topic, Partition: p.Partition}
}

// Lag returns how far behind each group is, in records and in time, in the order given. Partitions that no longer
// exist are left out. A group with a [PartitionLag.Err] is returned, and is reported in the error too.
//
// It does not wait for a partition that has no leader. Each of its three steps has a share of the time, so that a
// broker that does not answer costs only what that broker knows.
//
// klamm tells the records' timestamps. From other brokers it fetches a batch at each distinct offset that has lag, up
// to 32 MiB from each broker, starting with the partition in which each group is furthest behind.
func (a *Admin) Lag(ctx context.Context, groups ...string) ([]GroupLag, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()

	step, cancel := shareOfTime(ctx, 3)
	defer cancel()
	found, failed := eachCoordinatorOf(step, a, cluster.GroupKey, groups, func(to transport.Node, groups []string, out *outcomes[string, GroupLag]) error {
		return a.readProgress(step, to, groups, out)
	})
	lags := inOrder(groups, found)

	// The ends are read after the commits, so that no commit lies beyond them.
	step, cancel = shareOfTime(ctx, 2)
	defer cancel()
	bounds, unknown := a.bounds(step, partitionsOfGroups(lags))
	for i := range lags {
		if err := lags[i].measure(bounds, unknown); err != nil {
			failed[lags[i].Name] = err
		}
	}

	next := a.nextRecords(ctx, unfinished(lags), bounds)
	for i := range lags {
		lags[i].date(next)
	}
	return lags, partial("measure the lag of group", failed)
}

// shareOfTime gives the first of some steps its part of the time until the deadline, which ctx must have.
func shareOfTime(ctx context.Context, steps time.Duration) (context.Context, context.CancelFunc) {
	deadline, _ := ctx.Deadline()
	return context.WithTimeout(ctx, time.Until(deadline)/steps)
}

func partitionsOfGroups(lags []GroupLag) []TopicPartition {
	var partitions []TopicPartition
	for _, lag := range lags {
		partitions = slices.Grow(partitions, len(lag.Partitions))
		for _, p := range lag.Partitions {
			partitions = append(partitions, p.TopicPartition())
		}
	}
	slices.SortFunc(partitions, TopicPartition.Compare)
	return slices.Compact(partitions)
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
	owners := map[TopicPartition]string{}
	for _, m := range info.Members {
		for _, tp := range m.Assignment {
			owners[tp] = m.ID
		}
	}
	partitions := slices.AppendSeq(slices.Collect(maps.Keys(committed)), maps.Keys(owners))
	slices.SortFunc(partitions, TopicPartition.Compare)
	partitions = slices.Compact(partitions)
	lag := GroupLag{GroupInfo: info, Partitions: slices.Grow([]PartitionLag(nil), len(partitions))}
	for _, tp := range partitions {
		offset, ok := committed[tp]
		if !ok {
			offset = -1
		}
		lag.Partitions = append(lag.Partitions, PartitionLag{Topic: tp.Topic, Partition: tp.Partition, Committed: offset, Lag: -1, MemberID: owners[tp]})
	}
	return lag
}

// measure counts offsets. It returns why the first partition that cannot be measured cannot.
func (g *GroupLag) measure(bounds map[TopicPartition]Bounds, unknown map[TopicPartition]error) (err error) {
	g.Partitions = slices.DeleteFunc(g.Partitions, func(p PartitionLag) bool { return isUnknownTopic(unknown[p.TopicPartition()]) })
	for i := range g.Partitions {
		p := &g.Partitions[i]
		if p.Err = unknown[p.TopicPartition()]; p.Err != nil {
			p.Start, p.Stable, p.End, p.Lag = -1, -1, -1, -1
			if err == nil {
				err = fmt.Errorf("list the offsets of %q: %w", p.TopicPartition(), p.Err)
			}
			continue
		}
		b := bounds[p.TopicPartition()]
		p.Start, p.Stable, p.End = b.Start, b.Stable, b.End
		if span := max(0, p.End-p.place().offset); p.Lag < 0 || p.Lag > span {
			p.Lag = span
		}
	}
	return err
}

// place is where the group has yet to read from.
func (p *PartitionLag) place() place {
	return place{p.TopicPartition(), max(p.Committed, p.Start)}
}

// unfinished returns the distinct places that have lag: each group's worst, then each group's second worst, and so on.
func unfinished(lags []GroupLag) []place {
	var byRank [][]place
	for _, g := range lags {
		var behind []*PartitionLag
		for i := range g.Partitions {
			if p := &g.Partitions[i]; p.Lag > 0 {
				behind = append(behind, p)
			}
		}
		slices.SortStableFunc(behind, func(x, y *PartitionLag) int { return cmp.Compare(y.Lag, x.Lag) })
		for rank, p := range behind {
			if rank == len(byRank) {
				byRank = append(byRank, nil)
			}
			byRank[rank] = append(byRank[rank], p.place())
		}
	}
	return distinct(slices.Concat(byRank...))
}

// date finishes what measure began, with the first unfinished record of each partition.
func (g *GroupLag) date(next *outcomes[place, nextRecord]) {
	for i := range g.Partitions {
		p := &g.Partitions[i]
		if p.Lag <= 0 {
			continue
		}
		switch r, err := next.get(p.place()); {
		case err != nil:
			p.OldestErr = err
		case r.offset < 0 || r.offset >= p.End: // One that came since the end was read is not part of this lag.
			p.Lag = 0
		case r.timestamp < 0:
			p.Lag, p.OldestErr = min(p.Lag, p.End-r.offset), errNoTimestamp
		default:
			p.Lag, p.Oldest = min(p.Lag, p.End-r.offset), time.UnixMilli(r.timestamp)
			if g.Oldest.IsZero() || p.Oldest.Before(g.Oldest) {
				g.Oldest = p.Oldest
			}
		}
		g.Total += p.Lag
	}
}

var errNoTimestamp = errors.New("the record has no timestamp")
