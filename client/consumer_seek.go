package client

import (
	"context"
	"fmt"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/fetcher"
)

// Position is a place from which to read a partition. The zero value is [FromEarliest].
type Position struct{ at fetcher.Position }

// FromEarliest is the oldest record that the partition still has.
func FromEarliest() Position { return Position{} }

// FromLatest is the end of the partition, so that only records written from then on are read. The end is
// where the first open transaction begins, unless [ConsumerConfig.ReadUncommitted] is set.
func FromLatest() Position { return Position{fetcher.Latest()} }

// FromOffset is the record at an offset, or the next one if compaction has removed it.
// An offset that is outside the log leads to a [DataLossError].
func FromOffset(offset int64) Position { return Position{fetcher.At(offset)} }

// FromTime is the first record whose timestamp is t or later, or the end of the partition if there is none.
func FromTime(t time.Time) Position { return Position{fetcher.Since(t)} }

// Seek moves the partitions, and nothing if none is given. It drops what was buffered of them, and the
// next commit stores the new place, even if that is further back. It returns once the brokers have said which
// offsets the position stands for; if ctx ends before that, the partitions still move.
//
// A member of a group has no partitions before its first loop, so it seeks from [ConsumerConfig.OnAssigned] or later.
// Any other consumer may seek at once.
func (c *Consumer) Seek(ctx context.Context, to Position, partitions ...TopicPartition) error {
	if len(partitions) == 0 {
		return nil
	}
	return c.seek(ctx, to.at, func() []cluster.TopicPartition { return internalPartitions(partitions) })
}

// SeekAll is [Consumer.Seek] for all the partitions that are assigned.
func (c *Consumer) SeekAll(ctx context.Context, to Position) error {
	return c.seek(ctx, to.at, c.fetcher.Assignment)
}

// seek asks which partitions to move only once the consumer knows its own.
func (c *Consumer) seek(ctx context.Context, to fetcher.Position, which func() []cluster.TopicPartition) error {
	err := to.Check()
	if err == nil {
		err = c.awaitDiscovery(ctx)
	}
	if err == nil {
		if partitions := which(); len(partitions) > 0 {
			err = c.fetcher.Seek(ctx, to, partitions)
		} else {
			err = fmt.Errorf("%w: it has none at present; seek from OnAssigned, or set ConsumerConfig.Start", ErrNotAssigned)
		}
	}
	if err != nil {
		return fmt.Errorf("seek: %w", err)
	}
	return nil
}

// awaitDiscovery waits until a consumer that is no member of a group knows its partitions.
func (c *Consumer) awaitDiscovery(ctx context.Context) error {
	if c.closed.Load() {
		return ErrClosed
	}
	if c.config.joins() {
		return nil
	}
	d := c.discovery.Load()
	c.fetcher.ForgetDenial()
	c.start()
	select {
	case <-d.done:
		return d.err
	case <-c.life.Done():
		return ErrClosed
	case <-ctx.Done():
		return c.cluster.Expired(ctx)
	}
}
