package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

// restingInterval is both brokers' default for the heartbeats of a KIP-848 group in which nothing happens.
const restingInterval = 5 * time.Second

// consumerGroup is a KIP-848 group, as its members see it.
type consumerGroup struct {
	topic   string
	members *errgroup.Group
	ended   <-chan struct{} // By a member's failure, or with the trial.
	leaving chan struct{}
	resting sync.WaitGroup // Counts the members that are not yet at rest.

	mu      sync.Mutex
	owned   []bool
	shares  []int         // By member.
	held    int           // The sum of those.
	settled chan struct{} // Closed, and then nil, when every partition has an owner and all shares are even.
}

// newConsumerGroup creates the trial's topic, and connects members that have yet to join.
func (t *trial) newConsumerGroup(ctx context.Context, members, partitions int) (*consumerGroup, []*conn, error) {
	if err := t.prepareTopic(ctx, partitions); err != nil {
		return nil, nil, err
	}
	conns, err := t.dialMembers(ctx, members)
	group, ctx := errgroup.WithContext(ctx)
	return &consumerGroup{
		topic: t.topic, members: group, ended: ctx.Done(), leaving: make(chan struct{}), owned: make([]bool, partitions),
	}, conns, err
}

// add has members join all at once, and returns when the group has settled.
func (g *consumerGroup) add(conns []*conn) error {
	g.mu.Lock()
	first, settled := len(g.shares), make(chan struct{})
	g.shares, g.settled = append(g.shares, make([]int, len(conns))...), settled
	g.mu.Unlock()
	for i, c := range conns {
		g.resting.Add(1)
		g.members.Go(func() error { return g.takePart(c, first+i) })
	}
	select {
	case <-settled:
		return nil
	case <-g.ended:
		return errors.New("the group has not settled")
	}
}

func (g *consumerGroup) leave() error {
	close(g.leaving)
	return g.members.Wait()
}

// exchange has a member give up what it had for what it is given, which nobody else may own.
func (g *consumerGroup) exchange(member int, had, given []int32) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, p := range had {
		g.owned[p] = false
	}
	for _, p := range given {
		if g.owned[p] {
			return fmt.Errorf("partition %d has two owners", p)
		}
		g.owned[p] = true
	}
	g.shares[member], g.held = len(given), g.held+len(given)-len(had)
	if g.settled != nil && g.held == len(g.owned) && slices.Max(g.shares)-slices.Min(g.shares) <= 1 {
		close(g.settled)
		g.settled = nil
	}
	return nil
}

// takePart is a member until the group leaves. Like a stock client, it confirms a new assignment at once, and otherwise
// keeps to the interval that it is told.
func (g *consumerGroup) takePart(c *conn, member int) error {
	atRest, resting := sync.OnceFunc(g.resting.Done), false
	defer atRest()
	req := &kmsg.ConsumerGroupHeartbeatRequest{
		Group: g.topic, MemberID: newMemberID(), RebalanceTimeoutMillis: 300_000,
		SubscribedTopicNames: []string{g.topic}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	var has []int32
	for {
		resp, err := call[*kmsg.ConsumerGroupHeartbeatResponse](c, req)
		if err := errors.Join(err, codeError(kmsg.ConsumerGroupHeartbeat, resp.ErrorCode)); err != nil || req.MemberEpoch < 0 {
			return err
		}
		req.MemberEpoch, req.RebalanceTimeoutMillis, req.SubscribedTopicNames, req.Topics = resp.MemberEpoch, -1, nil, nil
		if given, confirmed := assigned(resp); confirmed != nil && !slices.Equal(has, given) {
			if err := g.exchange(member, has, given); err != nil {
				return err
			}
			has, req.Topics = given, confirmed
			continue
		}
		interval := time.Duration(resp.HeartbeatIntervalMillis) * time.Millisecond
		switch {
		case resting:
			atRest()
		case interval >= restingInterval && g.hasSettled():
			resting, interval = true, rand.N(interval) // Members that have started together fall out of step in time.
		}
		select {
		case <-time.After(interval):
		case <-g.leaving:
			if err := g.exchange(member, has, nil); err != nil {
				return err
			}
			req.MemberEpoch = -1
		case <-g.ended:
			return errors.New("the member was stopped")
		}
	}
}

func (g *consumerGroup) hasSettled() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.settled == nil
}

// assigned returns the partitions that a reply gives, and the list that confirms them, which is nil if it has no news.
func assigned(resp *kmsg.ConsumerGroupHeartbeatResponse) (given []int32, confirmed []kmsg.ConsumerGroupHeartbeatRequestTopic) {
	if resp.Assignment == nil {
		return nil, nil
	}
	confirmed = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	for _, t := range resp.Assignment.Topics {
		given = slices.Sorted(slices.Values(t.Partitions))
		confirmed = append(confirmed, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: given})
	}
	return given, confirmed
}
