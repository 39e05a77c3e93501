package network

import (
	"errors"
	"sync"
	"sync/atomic"
)

// freeReplyBytes is the reply memory that a connection may hold without being charged.
const freeReplyBytes = 16 << 10

var errStalledReader = errors.New("it was the slowest to read its replies, or had waited longest for one, " +
	"when the memory for replies ran out; if that load is normal, raise queued.max.response.bytes")

// replyBudget bounds the memory of replies that have not been written yet, and of the requests that wait for
// theirs. Its size is known only once it exists, so waiting would save nothing: when the budget is exceeded, the
// connections that have gone longest without taking any bytes are closed, and first those that have yet to log in.
// One reply alone may exceed it.
type replyBudget struct {
	limit int64
	ticks atomic.Int64 // Orders the progress of claims.

	mu      sync.Mutex
	used    int64
	holders map[*replyClaim]struct{}
}

// replyClaim is one connection's part of the budget.
type replyClaim struct {
	evict        func(reason error)
	bytes        atomic.Int64
	lastProgress atomic.Int64
	guest        atomic.Bool // Set while the connection has yet to log in.

	// The budget's mutex guards the rest.
	charged int64
	evicted bool
}

func newReplyBudget(limit int64) *replyBudget {
	return &replyBudget{limit: limit, holders: make(map[*replyClaim]struct{})}
}

// add changes what c holds by delta.
func (b *replyBudget) add(c *replyClaim, delta int) {
	after := c.bytes.Add(int64(delta))
	if max(after, after-int64(delta)) <= freeReplyBytes {
		return
	}
	for _, victim := range b.settle(c) {
		victim.evict(errStalledReader)
	}
}

// progressed notes that the peer of c has taken some bytes.
func (b *replyBudget) progressed(c *replyClaim) {
	if c.bytes.Load() > freeReplyBytes {
		c.lastProgress.Store(b.ticks.Add(1))
	}
}

// settle charges c for what it now holds, and returns the claims that must go to make room.
func (b *replyBudget) settle(c *replyClaim) (victims []*replyClaim) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.charged == 0 {
		b.progressed(c) // Its wait starts now.
	}
	before := c.charged
	b.charge(c, max(c.bytes.Load()-freeReplyBytes, 0))
	for c.charged > before && b.used > b.limit && len(b.holders) > 1 {
		victim := b.slowest()
		victim.evicted = true
		b.charge(victim, 0)
		victims = append(victims, victim)
	}
	return victims
}

func (b *replyBudget) charge(c *replyClaim, bytes int64) {
	if bytes == 0 || c.evicted {
		bytes = 0
		delete(b.holders, c)
	} else {
		b.holders[c] = struct{}{}
	}
	b.used += bytes - c.charged
	c.charged = bytes
}

func (b *replyBudget) slowest() (slowest *replyClaim) {
	for c := range b.holders {
		if slowest == nil || c.goesBefore(slowest) {
			slowest = c
		}
	}
	return slowest
}

func (c *replyClaim) goesBefore(other *replyClaim) bool {
	if guest := c.guest.Load(); guest != other.guest.Load() {
		return guest
	}
	return c.lastProgress.Load() < other.lastProgress.Load()
}
