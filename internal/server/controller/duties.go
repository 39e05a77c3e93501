package controller

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

// fenceRetryDelay follows a fencing that could not be committed.
const fenceRetryDelay = 250 * time.Millisecond

// run does the controller's duties for as long as each term lasts in which this node leads.
func (c *Controller) run(ctx context.Context) {
	for ctx.Err() == nil {
		term, end := context.WithCancel(ctx)
		var duties sync.WaitGroup
		leader, changed := c.quorum.Leader()
		if leader.Self {
			duties.Go(func() { c.fenceTheDead(term) })
			duties.Go(func() { c.tend(term) })
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
		end()
		duties.Wait()
	}
}

func (c *Controller) fenceTheDead(ctx context.Context) {
	for {
		var retry <-chan time.Time
		down, changed := c.quorum.Down()
		if len(down) > 0 && c.fence(ctx) != nil {
			retry = time.After(fenceRetryDelay)
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

func (c *Controller) fence(ctx context.Context) error {
	fenced, tally, err := decide(ctx, c, func(d *draft) ([]int32, error) {
		down, _ := c.quorum.Down() // A node may have come back while this waited its turn.
		return d.fence(down), nil
	})
	if len(fenced) > 0 {
		level := slog.LevelWarn
		if tally.changed == 0 {
			level = slog.LevelInfo // They had handed over their work.
		}
		c.logger.Log(ctx, level, "fenced brokers", "brokers", fenced, "reason", "dead, or silent for broker.session.timeout.ms",
			"new_leaders", tally.elected, "left_leaderless", tally.vacated)
	}
	return err
}

func (c *Controller) isDown(node int32) bool {
	down, _ := c.quorum.Down()
	return slices.Contains(down, node)
}

// awaitUp gives the quorum the time to notice a node whose call has overtaken its heartbeats.
func (c *Controller) awaitUp(ctx context.Context, node int32) {
	ctx, cancel := context.WithTimeout(ctx, c.config.SessionTimeout)
	defer cancel()
	for {
		down, changed := c.quorum.Down()
		if !slices.Contains(down, node) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// tend grows topics and returns leadership to preferred replicas. What fails is tried again at the next check.
// One broker needs neither, so a lone node sets no timer.
func (c *Controller) tend(ctx context.Context) {
	var (
		check   <-chan time.Time
		waiting map[PartitionID]int32
	)
	c.growTopics(ctx) // It also brings the image up to this term.
	for {
		if check == nil && c.quorum.Image().BrokerCount() > 1 {
			check = time.After(c.config.LeaderImbalanceCheckInterval)
		}
		select {
		case <-ctx.Done():
			return
		case <-c.regrow:
		case <-check:
			if check = nil; c.config.AutoLeaderRebalance {
				waiting = c.returnLeadership(ctx, waiting)
			}
		}
		if drafts(c.quorum.Image(), (*draft).growTopics) {
			c.growTopics(ctx)
		}
	}
}

// drafts reports whether a decision would change anything, without troubling the quorum.
func drafts(image *metadata.Image, decision func(*draft)) bool {
	d := newDraft(image)
	decision(d)
	return len(d.records) > 0
}

func (c *Controller) growTopics(ctx context.Context) {
	if tally := c.perform(ctx, (*draft).growTopics); tally.changed > 0 {
		c.logger.Info("adding replicas", "reason", "more brokers can hold them", "partitions", tally.changed)
	}
}

// returnLeadership elects the preferred replicas that were waiting at the last check, and returns those that wait now.
func (c *Controller) returnLeadership(ctx context.Context, waited map[PartitionID]int32) map[PartitionID]int32 {
	if len(waited) > 0 {
		if tally := c.perform(ctx, func(d *draft) { d.returnLeadership(waited) }); tally.elected > 0 {
			c.logger.Info("elected leaders", "reason", "their preferred replicas are in sync", "partitions", tally.elected)
		}
	}
	return waitingToLead(c.quorum.Image())
}

// perform commits a duty, and returns what it did: nothing, if it failed.
func (c *Controller) perform(ctx context.Context, duty func(*draft)) tally {
	_, tally, _ := decide(ctx, c, func(d *draft) (None, error) {
		duty(d)
		return None{}, nil
	})
	return tally
}

// waitingToLead returns the partition epoch of each partition whose preferred replica could lead, and does not.
func waitingToLead(image *metadata.Image) map[PartitionID]int32 {
	waiting := map[PartitionID]int32{}
	for topic := range image.Topics() {
		for n := range topic.Partitions {
			if p := &topic.Partitions[n]; p.Leader != p.Replicas[0] && slices.Contains(p.ISR, p.Replicas[0]) {
				waiting[PartitionID{topic.ID, int32(n)}] = p.PartitionEpoch
			}
		}
	}
	return waiting
}

// returnLeadership passes over a partition that has changed while it waited: its replica may have been out of sync.
func (d *draft) returnLeadership(waited map[PartitionID]int32) {
	for topic := range d.image.Topics() {
		for n := range topic.Partitions {
			if epoch, ok := waited[PartitionID{topic.ID, int32(n)}]; ok && epoch == topic.Partitions[n].PartitionEpoch {
				d.edit(topic, int32(n), func(s *state) { s.lead(s.Replicas[0]) })
			}
		}
	}
}
