package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/transport"
)

const (
	// watchShare is the pause between refreshes while a broker is in doubt, as a divisor of how long it has been so.
	// A failover is thus seen at most a tenth later than it happened, and a long outage costs few requests.
	watchShare = 10
	// futileRounds is how many refreshes in a row may bring no news before another broker is asked.
	futileRounds = 3
)

// watchInterval returns the pause between refreshes while the cluster may be about to replace a broker that is in
// doubt. It returns false if there is no such broker, or no other to ask.
func (c *Cluster) watchInterval() (pause time.Duration, watching bool) {
	brokers, backoff := c.Snapshot().Brokers, c.cfg.RetryBackoff
	pause = max(backoff.Base, backoff.Max)
	for _, d := range c.network.Doubts() {
		if _, listed := brokers[d.ID]; listed && c.hasChoice() || !listed && d.ID >= 0 && d.Overdue {
			pause, watching = min(pause, max(time.Since(d.Since)/watchShare, backoff.Base/2)), true
		}
	}
	return pause, watching
}

// hasChoice reports whether there is more than one broker to ask.
func (c *Cluster) hasChoice() bool { return len(c.Snapshot().Brokers) > 1 || len(c.bootstrap) > 1 }

// curtailUnlisted stops the waiting for brokers that the cluster has fenced.
func (c *Cluster) curtailUnlisted() {
	brokers := c.Snapshot().Brokers
	for _, d := range c.network.Doubts() {
		if _, listed := brokers[d.ID]; d.ID >= 0 && !listed {
			c.network.Curtail(d.Target)
		}
	}
}

// anyBroker returns a connected broker. If none of those known can be reached, they may all have
// moved, so it goes back to the bootstrap list (KIP-899).
func (c *Cluster) anyBroker(ctx context.Context) (transport.Node, error) {
	c.mu.Lock()
	givenUp := c.rebootstrap
	c.mu.Unlock()
	var (
		node transport.Node
		err  error
	)
	known := c.Snapshot().nodes()
	if len(known) > 0 && !givenUp {
		node, err = c.network.LeastLoaded(ctx, append(known, c.reserves(known)...))
	}
	if len(known) == 0 || givenUp || err != nil && ctx.Err() == nil && c.cfg.RebootstrapAfter >= 0 {
		node, err = c.network.LeastLoaded(ctx, c.bootstrap)
	}
	if err == nil && node.ID < 0 {
		c.Refresh() // Learn the other brokers, so as not to depend on this one.
	}
	return node, err
}

// reserves returns the other bootstrap addresses if every known broker is in doubt. One that is silent could take
// a whole timeout to fail.
func (c *Cluster) reserves(known []transport.Node) []transport.Node {
	doubts := c.network.Doubts()
	sound := func(n transport.Node) bool {
		return !slices.ContainsFunc(doubts, func(d transport.Doubt) bool { return d.Node == n })
	}
	if c.cfg.RebootstrapAfter < 0 || slices.ContainsFunc(known, sound) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.bootstrap), func(b transport.Node) bool {
		return slices.ContainsFunc(known, func(n transport.Node) bool { return n.Address == b.Address })
	})
}

// askAny sends a request that is safe to repeat, and that any broker can answer, beginning with node. Each time that
// a broker is overdue it turns to the best one again, with twice the patience. It returns the last that it asked.
func (c *Cluster) askAny(ctx context.Context, node transport.Node, req kmsg.Request) (transport.Node, kmsg.Response, error) {
	for patience := transport.OverdueAfter; ; patience *= 2 {
		if patience >= c.cfg.Transport.RequestTimeout/2 || !c.hasChoice() {
			resp, err := c.network.Do(ctx, transport.Target{Node: node}, req)
			return node, resp, err
		}
		attempt, cancel := context.WithTimeout(ctx, patience)
		resp, err := c.network.Do(attempt, transport.Target{Node: node}, req)
		overdue := err != nil && attempt.Err() != nil && ctx.Err() == nil
		if cancel(); !overdue {
			return node, resp, err
		}
		c.network.Shun(node)
		if node, err = c.anyBroker(ctx); err != nil {
			return node, nil, err
		}
	}
}
