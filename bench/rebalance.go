package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

const settlingMembers, settlingPartitions = 100, 1000

// ownership is who holds each partition of a consumer group, as the members see it.
type ownership struct {
	settled chan struct{} // Closed when each member has its even share.

	mu    sync.Mutex
	owned [settlingPartitions]bool
	even  int // How many members have their share.
}

// exchange has a member give up what it had for what it is given.
func (o *ownership) exchange(had, given []int32) error {
	const share = settlingPartitions / settlingMembers
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.even == settlingMembers {
		return nil // The members are leaving.
	}
	if err := handOver(o.owned[:], had, given); err != nil {
		return err
	}
	if len(had) == share {
		o.even--
	}
	if len(given) == share {
		o.even++
	}
	if o.even == settlingMembers {
		close(o.settled)
	}
	return nil
}

// handOver frees the partitions that a member had, and takes those that it is given, which nobody else may own.
func handOver(owned []bool, had, given []int32) error {
	for _, p := range had {
		owned[p] = false
	}
	for _, p := range given {
		if owned[p] {
			return fmt.Errorf("partition %d has two owners", p)
		}
		owned[p] = true
	}
	return nil
}

// takePart is a member of a KIP-848 group until that has settled. Like a stock client, it confirms a new
// assignment at once, and otherwise keeps to the interval that it is told.
func (c *conn) takePart(ctx context.Context, topic string, o *ownership) error {
	req := &kmsg.ConsumerGroupHeartbeatRequest{
		Group: topic, MemberID: newMemberID(), RebalanceTimeoutMillis: 300_000,
		SubscribedTopicNames: []string{topic}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	var has []int32
	for {
		resp, err := call[*kmsg.ConsumerGroupHeartbeatResponse](c, req)
		if err := errors.Join(err, codeError(kmsg.ConsumerGroupHeartbeat, resp.ErrorCode)); err != nil || req.MemberEpoch < 0 {
			return err
		}
		req.MemberEpoch, req.RebalanceTimeoutMillis, req.SubscribedTopicNames, req.Topics = resp.MemberEpoch, -1, nil, nil
		if given, confirmed := assigned(resp); confirmed != nil && !slices.Equal(has, given) {
			if err := o.exchange(has, given); err != nil {
				return err
			}
			has, req.Topics = given, confirmed
			continue
		}
		select {
		case <-time.After(time.Duration(resp.HeartbeatIntervalMillis) * time.Millisecond):
		case <-o.settled:
			req.MemberEpoch = -1
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// rebalance times members that all start at once, until each has its even share.
func rebalance(ctx context.Context, t *trial) (err error) {
	if err := t.prepareTopic(ctx, settlingPartitions); err != nil {
		return err
	}
	if _, err := t.admin.committedOffset(ctx, t.topic, t.topic); err != nil {
		return err
	}
	conns := make([]*conn, settlingMembers)
	for i := range conns {
		if conns[i], err = t.dial(ctx); err != nil {
			return err
		}
	}
	if err := t.settle(false); err != nil {
		return err
	}
	o := &ownership{settled: make(chan struct{})}
	members, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for _, c := range conns {
		members.Go(func() error { return c.takePart(ctx, t.topic, o) })
	}
	select {
	case <-o.settled:
		t.record(settleTime, since(start))
	case <-ctx.Done():
	}
	return members.Wait()
}
