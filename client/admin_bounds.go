package client

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
)

// ErrNoLeader means that a partition has no leader, and so can be neither read nor written.
var ErrNoLeader = refusalOf(kerr.LeaderNotAvailable)

// Bounds are the offsets between which a partition can be read. See [Admin.StartOffsets], [Admin.StableOffsets] and
// [Admin.EndOffsets].
type Bounds struct{ Start, Stable, End int64 }

// Bounds returns the bounds of partitions. Unlike the calls that list the offsets of topics, it does not wait for a
// partition that has no leader, but fails that one with [ErrNoLeader].
func (a *Admin) Bounds(ctx context.Context, partitions ...TopicPartition) (map[TopicPartition]Bounds, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	bounds, failed := a.bounds(ctx, distinct(partitions))
	return bounds, partial("list the offsets of", failed)
}

func (a *Admin) bounds(ctx context.Context, partitions []TopicPartition) (map[TopicPartition]Bounds, map[TopicPartition]error) {
	led, failed := a.withLeaders(ctx, partitions)
	// The stable offset comes last, so that it is below the end only if a transaction holds it there.
	answers := a.listOffsets(ctx, led, failed, queryStart, queryEnd, queryStable)
	bounds := make(map[TopicPartition]Bounds, len(led))
	for tp, found := range answers {
		start, end, stable := found[0], found[1], found[2]
		bounds[tp] = Bounds{Start: start, Stable: stable, End: max(end, stable)}
	}
	return bounds, failed
}

// withLeaders returns the partitions that have one, and why the others cannot be asked.
func (a *Admin) withLeaders(ctx context.Context, partitions []TopicPartition) ([]TopicPartition, map[TopicPartition]error) {
	noLeader := refusal(kerr.LeaderNotAvailable, "the partition has no leader")
	return a.existingIf(ctx, partitions, func(p PartitionInfo) error {
		if p.Leader < 0 {
			return noLeader
		}
		return nil
	})
}
