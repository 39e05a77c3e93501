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

// FromLatest is the end of the partition, so that only records written from then on are read.
func FromLatest() Position { return Position{fetcher.Latest()} }

// FromOffset is the record at an offset, or the next one if compaction has removed it.
// An offset that is outside the log leads to a [DataLossError].
func FromOffset(offset int64) Position { return Position{fetcher.At(offset)} }

// FromTime is the first record whose timestamp is t or later, or the end of the partition if there is none.
func FromTime(t time.Time) Position { return Position{fetcher.Since(t)} }

// Seek moves the partitions, or all that are assigned if none is given. It drops what was buffered of them, and the
// next commit stores the new place, even if that is further back. It returns once the brokers have said which
// offsets the position stands for; if ctx ends before that, the partitions still move.
//
// A member of a group has no partitions before its first loop, so it seeks from [ConsumerConfig.OnAssigned] or later.
// Any other consumer may seek at once.
func (c *Consumer) Seek(ctx context.Context, to Position, partitions ...TopicPartition) error {
	if err := c.seek(ctx, to.at, internalPartitions(partitions)); err != nil {
		return fmt.Errorf("seek: %w", err)
	}
	return nil
}

func (c *Consumer) seek(ctx context.Context, to fetcher.Position, partitions []cluster.TopicPartition) error {
	if err := to.Check(); err != nil {
		return err
	}
	if err := c.awaitDiscovery(ctx); err != nil {
		return err
	}
	if len(partitions) == 0 {
		if partitions = c.fetcher.Assignment(); len(partitions) == 0 {
			return fmt.Errorf("%w: it has none at present; seek from OnAssigned, or set ConsumerConfig.Start", ErrNotAssigned)
		}
	}
	return c.fetcher.Seek(ctx, to, partitions)
}

// awaitDiscovery waits until a consumer that is no member of a group knows its partitions.
func (c *Consumer) awaitDiscovery(ctx context.Context) error {
	if c.closed.Load() {
		return ErrClosed
	}
	if c.config.joins() {
		return nil
	}
	c.start()
	select {
	case <-c.discovered:
		return c.discoveryErr
	case <-c.life.Done():
		return ErrClosed
	case <-ctx.Done():
		return cluster.Expired(ctx, c.cluster.Network().LastError())
	}
}
