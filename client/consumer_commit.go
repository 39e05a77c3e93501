package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/fetcher"
	"github.com/klamm-io/klamm/client/internal/membership"
)

// commitTimeout bounds a commit that the consumer makes by itself.
const commitTimeout = time.Minute

var errNoGroup = errors.New("commit: there is nowhere to store offsets; set ConsumerConfig.Group")

// Commit finishes the messages, and all records before them in their partitions, and stores that in the group.
// With no messages it stores how far each partition is finished, which does not include the record that the loop's
// body is working on. It retries until ctx ends. For a slice of messages, use [CommitAll].
//
// A message never moves a partition's offset back. If the partition is no longer this consumer's, the error matches
// [ErrPartitionLost], and the other partitions are still committed. Do not pass a message that was read before a
// [Consumer.Seek] further back, since it would finish the records in between.
func (c *Consumer) Commit(ctx context.Context, messages ...Committable) error {
	if len(messages) == 0 {
		if err := c.checkCommit(); err != nil {
			return err
		}
		return c.commit(ctx, c.fetcher.Uncommitted)
	}
	ends := map[TopicPartition]int64{}
	for _, m := range messages {
		tp, next := m.after()
		ends[tp] = max(ends[tp], next)
	}
	return c.commitThrough(ctx, ends)
}

// CommitAll is [Consumer.Commit] for a slice of messages, such as a batch. If that is empty it commits nothing.
func CommitAll[K, V any](ctx context.Context, c *Consumer, messages []Message[K, V]) error {
	ends := map[TopicPartition]int64{}
	for i := range messages {
		tp, next := messages[i].after()
		ends[tp] = max(ends[tp], next)
	}
	return c.commitThrough(ctx, ends)
}

// commitThrough finishes each partition up to an offset, and commits that.
func (c *Consumer) commitThrough(ctx context.Context, ends map[TopicPartition]int64) error {
	if err := c.checkCommit(); err != nil {
		return err
	}
	var lost []error
	err := c.commit(ctx, func() (progress []fetcher.Progress) {
		for tp, next := range ends {
			p, uncommitted, err := c.fetcher.Finish(cluster.TopicPartition(tp), next)
			if err != nil {
				lost = append(lost, fmt.Errorf("commit: %w: %w", ErrPartitionLost, err))
			} else if uncommitted {
				progress = append(progress, p)
			}
		}
		return progress
	})
	return errors.Join(append(lost, err)...)
}

func (c *Consumer) checkCommit() error {
	switch {
	case c.member == nil:
		return errNoGroup
	case c.released.Load():
		return fmt.Errorf("commit: %w", ErrClosed)
	}
	return nil
}

// commit stores what choose returns. One commit runs at a time, and chooses only when its turn has come, so that an
// older offset cannot overtake a newer one.
func (c *Consumer) commit(ctx context.Context, choose func() []fetcher.Progress) error {
	if err := c.committing.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("commit: %w", c.cluster.Expired(ctx))
	}
	progress := choose()
	err := c.store(ctx, progress)
	c.committing.Release(1)
	if len(progress) > 0 {
		c.interceptCommit(progress, err)
	}
	return err
}

func (c *Consumer) store(ctx context.Context, progress []fetcher.Progress) error {
	if len(progress) == 0 {
		return nil
	}
	offsets := make(map[cluster.TopicPartition]membership.Offset, len(progress))
	for _, p := range progress {
		offsets[p.Stream.TopicPartition] = membership.Offset(p.Offset)
	}
	failed := c.member.Commit(ctx, offsets)
	for _, p := range progress {
		if failed[p.Stream.TopicPartition] == nil {
			c.fetcher.Committed(p)
		}
	}
	if len(failed) == 0 {
		c.commits.Add(1)
		return nil
	}
	c.failedCommits.Add(1)
	first := slices.MinFunc(slices.Collect(maps.Keys(failed)), cluster.TopicPartition.Compare)
	return fmt.Errorf("commit to group %q failed for %d of %d partitions: topic %q partition %d: %w",
		c.config.Group, len(failed), len(progress), first.Topic, first.Partition, failed[first])
}

func (c *Consumer) commitPeriodically() {
	ticker := time.NewTicker(c.settings.commitInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-c.life.Done():
			return
		}
		ctx, cancel := context.WithTimeout(c.life, commitTimeout)
		err := c.commit(ctx, c.fetcher.Uncommitted)
		cancel()
		switch {
		case err == nil || c.life.Err() != nil:
		case cluster.Denied(err):
			c.fetcher.Fail(err) // Reading on would only add to what comes again.
		default:
			c.logger.Warn("cannot commit finished records", "error", err)
		}
	}
}
