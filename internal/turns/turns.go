// Package turns shares a few cores among peers that have proved nothing yet, and whose work is lost unless it is
// done in time. Invariants:
//   - Addresses have equal chances, however many wait at each, so a flood delays others by about one turn.
//   - When more come than can be served, those that are served still finish. In order of arrival none would: each
//     turn would go to the one that is about to run out of time.
package turns

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
)

// maxStreak is how many turns in a row go to work that has begun while other work waits. It is more than one
// handshake needs.
const maxStreak = 4

// Pool gives out turns. It is safe for concurrent use.
type Pool struct {
	mu           sync.Mutex
	free         int
	begun, fresh queue
	streak       int
}

// New returns a pool in which size turns may be had at once.
func New(size int) *Pool { return &Pool{free: size} }

// Take waits for a turn, which the caller must release, or for the end of ctx. begun says that earlier work is lost
// without this turn.
func (p *Pool) Take(ctx context.Context, from netip.Addr, begun bool) error {
	p.mu.Lock()
	if p.free > 0 {
		p.free--
		p.mu.Unlock()
		return nil
	}
	q, granted := &p.fresh, make(chan struct{})
	if begun {
		q = &p.begun
	}
	q.add(from, granted)
	p.mu.Unlock()

	select {
	case <-granted:
		return nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(q.waiting[from], granted); i >= 0 {
		q.remove(from, i)
	} else {
		p.passOnLocked()
	}
	return ctx.Err()
}

// Release ends a turn.
func (p *Pool) Release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.passOnLocked()
}

func (p *Pool) passOnLocked() {
	switch {
	case !p.begun.empty() && (p.fresh.empty() || p.streak < maxStreak):
		p.streak++
		p.begun.grant()
	case !p.fresh.empty():
		p.streak = 0
		p.fresh.grant()
	default:
		p.free++
	}
}

// queue holds a channel for each waiter, which is closed to give it a turn.
type queue struct {
	addresses []netip.Addr
	waiting   map[netip.Addr][]chan struct{} // Oldest first.
}

func (q *queue) empty() bool { return len(q.addresses) == 0 }

func (q *queue) add(from netip.Addr, granted chan struct{}) {
	if q.waiting == nil {
		q.waiting = make(map[netip.Addr][]chan struct{})
	}
	if len(q.waiting[from]) == 0 {
		q.addresses = append(q.addresses, from)
	}
	q.waiting[from] = append(q.waiting[from], granted)
}

// grant serves the newest waiter of any address.
func (q *queue) grant() {
	from := q.addresses[rand.N(len(q.addresses))]
	newest := len(q.waiting[from]) - 1
	close(q.waiting[from][newest])
	q.remove(from, newest)
}

func (q *queue) remove(from netip.Addr, i int) {
	if q.waiting[from] = slices.Delete(q.waiting[from], i, i+1); len(q.waiting[from]) == 0 {
		delete(q.waiting, from)
		q.addresses = slices.DeleteFunc(q.addresses, func(other netip.Addr) bool { return other == from })
	}
}
