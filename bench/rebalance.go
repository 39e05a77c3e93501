package main

import (
	"context"
	"errors"
	"time"
)

var (
	consumerForms = twice("KIP-848 group forms", elapsed)
	consumerGrows = twice("KIP-848 group gains one", elapsed)
)

// rebalance times members that all start at once, until each has its even share.
func rebalance(ctx context.Context, t *trial) error {
	const members, partitions = 100, 1000
	g, conns, err := t.newConsumerGroup(ctx, members, partitions)
	if err != nil {
		return err
	}
	start := time.Now()
	if err = g.add(conns); err == nil {
		t.record(settleTime, since(start))
	}
	return errors.Join(err, g.leave())
}

// consumerRebalances forms a group, and has one more member join once that is at rest. That takes long
// and follows the heartbeats more than the size, so only the larger group does it.
func consumerRebalances(ctx context.Context, t sizedTrial) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	g, conns, err := t.newConsumerGroup(ctx, t.count+1, t.count*partitionsOfMember)
	if err != nil {
		return err
	}
	err = t.timeOnce(consumerForms, func() error { return g.add(conns[:t.count]) })
	if err == nil && t.size == memberCounts[1] {
		if t.scale >= 1 { // A shrunk run is a quick one.
			g.resting.Wait()
		}
		err = t.timeOnce(consumerGrows, func() error { return g.add(conns[t.count:]) })
	}
	return errors.Join(err, g.leave())
}
