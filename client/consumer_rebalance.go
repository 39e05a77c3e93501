package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/fetcher"
	"github.com/klamm-io/klamm/client/internal/membership"
)

// groupListener applies the group's decisions to a consumer.
type groupListener struct{ c *Consumer }

func (l groupListener) Assigned(ctx context.Context, committed map[cluster.TopicPartition]membership.Offset) {
	l.c.assign(ctx, committed, l.c.config.Start.at)
}

func (l groupListener) Revoked(ctx context.Context, partitions []cluster.TopicPartition, lost bool) {
	l.c.revoke(ctx, partitions, lost)
}

func (l groupListener) Failed(err error) { l.c.fetcher.Fail(err) }

// assign adds partitions. Those with no committed offset begin at start.
func (c *Consumer) assign(ctx context.Context, committed map[cluster.TopicPartition]membership.Offset, start fetcher.Position) {
	if c.handover.Acquire(ctx, 1) != nil {
		return
	}
	defer c.handover.Release(1)
	if c.config.OnAssigned != nil {
		defer c.fetcher.Suspend(ctx)()
	}
	if c.closed.Load() {
		return
	}
	offsets := make(map[cluster.TopicPartition]fetcher.Offset, len(committed))
	added := make([]cluster.TopicPartition, 0, len(committed))
	for tp, offset := range committed {
		offsets[tp], added = fetcher.Offset(offset), append(added, tp)
	}
	c.fetcher.Assign(offsets, start)
	c.discovery.Load().end(nil)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)() // Close has no need of this hook, and must wait for it.
	_ = c.runHook(ctx, "OnAssigned", c.config.OnAssigned, added)
}

// revoke gives up partitions once the loop's body has returned.
func (c *Consumer) revoke(ctx context.Context, partitions []cluster.TopicPartition, lost bool) {
	if c.handover.Acquire(ctx, 1) != nil {
		return
	}
	defer c.handover.Release(1)
	if c.released.Load() {
		return
	}
	if lost {
		c.logger.Warn("the group has dropped this member, so its uncommitted records will come again", "group", c.config.Group)
		c.unassign(ctx, partitions) // At once, so that the body cannot commit to them.
	}
	defer c.fetcher.Suspend(ctx)()
	if lost {
		c.drainWork(ctx, partitions, true)
		_ = c.runHook(ctx, "OnLost", c.config.OnLost, partitions)
		return
	}
	if err := c.release(ctx, partitions); err != nil {
		c.logger.Warn("gave up partitions without a commit, so some records will come again", "error", err)
		if c.closed.Load() {
			c.releaseErr = err
		}
	}
}

// releaseAll gives up every partition, for Close.
func (c *Consumer) releaseAll(ctx context.Context) error {
	if c.handover.Acquire(ctx, 1) != nil {
		c.released.Store(true)
		return fmt.Errorf("commit and give up partitions: %w", cluster.Expired(ctx, nil))
	}
	defer c.handover.Release(1)
	defer c.released.Store(true)
	return errors.Join(c.releaseErr, c.release(ctx, c.fetcher.Assignment()))
}

// release finishes with partitions that are still this consumer's, commits them, and drops them.
func (c *Consumer) release(ctx context.Context, partitions []cluster.TopicPartition) error {
	if len(partitions) == 0 {
		return nil
	}
	defer c.unassign(ctx, partitions)
	c.drainWork(ctx, partitions, false)
	if err := c.runHook(ctx, "OnRevoked", c.config.OnRevoked, partitions); err != nil || c.settings.commitInterval == 0 {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	return c.commit(limited, c.fetcher.Uncommitted)
}

// unassign drops partitions, and waits for a commit that may have chosen them earlier. If that were still being
// retried when the member rejoins, it could overwrite the offsets of their next owner.
func (c *Consumer) unassign(ctx context.Context, partitions []cluster.TopicPartition) {
	c.fetcher.Unassign(partitions)
	if c.committing.Acquire(ctx, 1) == nil {
		c.committing.Release(1)
	}
}

func (c *Consumer) drainWork(ctx context.Context, partitions []cluster.TopicPartition, lost bool) {
	if drain := c.drain.Load(); drain != nil {
		(*drain)(ctx, publicPartitions(partitions), lost)
	}
}

// runHook calls a hook, which may be nil. Its failure ends the loop.
func (c *Consumer) runHook(ctx context.Context, name string, hook func(context.Context, []TopicPartition) error, partitions []cluster.TopicPartition) error {
	if hook == nil {
		return nil
	}
	sorted := publicPartitions(slices.SortedFunc(slices.Values(partitions), cluster.TopicPartition.Compare))
	err := callHook(func() error { return hook(ctx, sorted) })
	if err != nil {
		err = fmt.Errorf("%s: %w", name, err)
		c.fetcher.Fail(err)
	}
	return err
}
