package memnet

import (
	"context"
	"time"
)

// route is one direction of the link between two machines.
type route struct{ from, to string }

// path is the state of a route.
type path struct {
	cut   bool
	delay time.Duration
}

// Cut silently holds all that one machine sends to another, until [Network.Heal]. The other direction still works.
func (n *Network) Cut(from, to string) { n.alter(from, to, func(p *path) { p.cut = true }) }

// Heal undoes [Network.Cut]: connections go on, and what was held arrives.
func (n *Network) Heal(from, to string) { n.alter(from, to, func(p *path) { p.cut = false }) }

// Delay sets how long the bytes that one machine sends to another take to arrive.
func (n *Network) Delay(from, to string, d time.Duration) {
	n.alter(from, to, func(p *path) { p.delay = d })
}

// Reset breaks every connection between two machines, and drops what is on its way.
func (n *Network) Reset(a, b string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		if r := (route{c.peer.host.name, c.host.name}); r == (route{a, b}) || r == (route{b, a}) {
			c.reset()
		}
	}
}

func (n *Network) alter(from, to string, alter func(*path)) {
	n.change(func() {
		p := n.paths[route{from, to}]
		alter(&p)
		n.paths[route{from, to}] = p
	})
}

// change calls f, and tells all who wait.
func (n *Network) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
	for c := range n.conns {
		c.reroute()
	}
	for _, l := range n.listeners {
		l.changed.Broadcast()
	}
	if n.changed != nil {
		close(n.changed)
		n.changed = nil
	}
}

// awaitChange gives up the mutex until the next change, the timeout or the end of the context.
func (n *Network) awaitChange(ctx context.Context, timeout <-chan time.Time) {
	if n.changed == nil {
		n.changed = make(chan struct{})
	}
	changed := n.changed
	n.mu.Unlock()
	defer n.mu.Lock()
	select {
	case <-changed:
	case <-timeout:
	case <-ctx.Done():
	}
}

func (n *Network) path(from, to *Host) path {
	p := n.paths[route{from.name, to.name}]
	p.cut = p.cut || from.paused || n.off[from.name] || n.off[to.name]
	return p
}
