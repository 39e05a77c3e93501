package transport

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// dialStagger is the head start that a broker gets before the next is dialled too, so that an
// address that swallows packets does not cost a whole set-up timeout.
const dialStagger = 500 * time.Millisecond

// LeastLoaded returns the best of some nodes for a request that any of them can answer, once it
// has a General connection. It fails when each has failed once. If the cause of a failure is
// permanent, the others get only their head start. Nodes that are shunned or in doubt come last.
// There must be at least one node.
func (c *NetworkClient) LeastLoaded(ctx context.Context, nodes []Node) (Node, error) {
	ranked := c.selector.rank(nodes)
	if ranked[0].tier <= tierBusy {
		return ranked[0].node, nil
	}
	type outcome struct {
		node Node
		err  error
	}
	outcomes := make(chan outcome, len(ranked))
	var dials sync.WaitGroup
	defer dials.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var failure error
	for pending := 0; pending > 0 || len(ranked) > 0; {
		if len(ranked) > 0 {
			node := ranked[0].node
			ranked, pending = ranked[1:], pending+1
			dials.Go(func() { outcomes <- outcome{node, c.Connect(ctx, Target{Node: node})} })
		}
		var headStart <-chan time.Time
		if len(ranked) > 0 || failure != nil && !Retriable(failure) {
			headStart = time.After(dialStagger)
		}
		select {
		case o := <-outcomes:
			if o.err == nil || ctx.Err() != nil || errors.Is(o.err, ErrClosed) {
				return o.node, o.err
			}
			if pending--; failure == nil || Retriable(failure) {
				failure = o.err
			}
		case <-headStart:
			if len(ranked) == 0 && failure != nil && !Retriable(failure) {
				return Node{}, failure
			}
		}
	}
	return Node{}, failure
}

// The tiers of a candidate, best first.
const (
	tierReady = iota
	tierBusy
	tierConnecting
	tierDisconnected
	tierBackingOff
)

type candidate struct {
	node       Node
	suspicion  int
	shunnedAt  time.Time // Zero unless it is still shunned.
	tier, load int
	triedAt    time.Time
}

// rank puts the best node first. Ties are in random order.
func (s *Selector) rank(nodes []Node) []candidate {
	ranked, now := make([]candidate, len(nodes)), time.Now()
	s.mu.Lock()
	suspects := s.suspects(now)
	for i, j := range rand.Perm(len(nodes)) {
		ranked[i] = candidate{node: nodes[j], tier: tierDisconnected}
		if ch := s.channels[Target{Node: nodes[j]}]; ch != nil {
			ranked[i] = ch.candidate(now)
		}
		ranked[i].suspicion = suspects[nodes[j].Address]
	}
	s.mu.Unlock()
	slices.SortStableFunc(ranked, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.suspicion, b.suspicion), a.shunnedAt.Compare(b.shunnedAt),
			cmp.Compare(a.tier, b.tier), cmp.Compare(a.load, b.load), a.triedAt.Compare(b.triedAt))
	})
	return ranked
}

func (ch *channel) candidate(now time.Time) candidate {
	c := candidate{node: ch.to.Node}
	if now.Sub(ch.shunnedAt) < shunTime {
		c.shunnedAt = ch.shunnedAt
	}
	switch {
	case ch.connected() && ch.conn.ready():
		c.tier, c.load = tierReady, ch.conn.load()
	case ch.connected():
		c.tier, c.load = tierBusy, ch.conn.load()
	case now.Before(ch.retryAt):
		c.tier, c.triedAt = tierBackingOff, ch.retryAt
	case ch.active && ch.conn == nil:
		c.tier = tierConnecting
	default:
		c.tier, c.triedAt = tierDisconnected, ch.endedAt
	}
	return c
}
