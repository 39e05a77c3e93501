package network

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// While frames wait for the budget, a peer must send 1/paceDivisor of what it holds in each paceInterval.
const (
	paceInterval = 500 * time.Millisecond
	paceDivisor  = 16
)

var errStalledSender = errors.New("it stalled inside a request while others waited for memory; " +
	"if its link is just slow, raise queued.max.request.bytes")

// requestBudget bounds the memory of the frames that do not fit in their connection's own buffer.
//
// A length prefix is only a promise, so it is believed only while memory is plentiful. Otherwise a frame's
// buffer grows as its bytes arrive. Frames that each hold a part could then wait for one another for ever,
// so one of them at a time may overdraw the budget.
type requestBudget struct {
	limit int64

	mu        sync.Mutex
	used      int64
	holders   map[*requestClaim]struct{}
	waiters   []*requestClaim
	overdrawn *requestClaim
	paceCheck *time.Timer // Set while there are waiters.
}

// requestClaim is one connection's part of the budget.
type requestClaim struct {
	evict func(reason error)
	// due is how much the peer must still send before the next check of its pace.
	due atomic.Int64
	// receiving is set while the frame waits for its peer, and not for the server.
	receiving atomic.Bool

	// The budget's mutex guards the rest.
	held, wanted int64
	granted      chan struct{}
	onNotice     bool // Whether due was set by the last check.
}

func newRequestBudget(limit int64) *requestBudget {
	return &requestBudget{limit: limit, holders: make(map[*requestClaim]struct{})}
}

// tryAdvance grants c bytes that have yet to arrive, if they are a small part of a budget that is half free.
func (b *requestBudget) tryAdvance(c *requestClaim, bytes int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if bytes > b.limit/8 || b.used+bytes > b.limit/2 || len(b.waiters) > 0 {
		return false
	}
	c.wanted = bytes
	return b.grant(c)
}

// grow waits until c holds total bytes. After an error the caller must still release c.
func (b *requestBudget) grow(ctx context.Context, c *requestClaim, total int64) error {
	granted := b.request(c, total)
	if granted == nil {
		return nil
	}
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// request returns nil if it could grant the bytes at once, or else a channel that closes when it has.
func (b *requestBudget) request(c *requestClaim, total int64) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	c.wanted = total - c.held
	if (len(b.waiters) == 0 || b.overdrawn == c) && b.grant(c) {
		return nil
	}
	c.granted = make(chan struct{})
	// Frames that have begun go first, or all the memory would end up in frames that cannot finish.
	at := len(b.waiters)
	for c.held > 0 && at > 0 && b.waiters[at-1].held == 0 {
		at--
	}
	b.waiters = slices.Insert(b.waiters, at, c)
	granted := c.granted
	b.grantWaiters()
	if b.paceCheck == nil && len(b.waiters) > 0 {
		b.giveNotice()
	}
	return granted
}

// release takes back all that c holds or waits for.
func (b *requestBudget) release(c *requestClaim) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.granted != nil {
		b.waiters = slices.DeleteFunc(b.waiters, func(w *requestClaim) bool { return w == c })
	}
	if b.overdrawn == c {
		b.overdrawn = nil
	}
	b.used -= c.held
	c.held, c.granted, c.onNotice = 0, nil, false
	delete(b.holders, c)
	b.grantWaiters()
}

func (b *requestBudget) grant(c *requestClaim) bool {
	if b.used+c.wanted > b.limit {
		if b.overdrawn != nil && b.overdrawn != c {
			return false
		}
		b.overdrawn = c
	}
	b.used += c.wanted
	c.held += c.wanted
	c.onNotice = false
	b.holders[c] = struct{}{}
	return true
}

func (b *requestBudget) grantWaiters() {
	for len(b.waiters) > 0 && b.grant(b.waiters[0]) {
		c := b.waiters[0]
		close(c.granted)
		c.granted, b.waiters[0] = nil, nil
		b.waiters = b.waiters[1:]
	}
	if len(b.waiters) == 0 && b.paceCheck != nil && b.paceCheck.Stop() {
		b.paceCheck = nil
	}
}

// giveNotice sets what each holder must receive before the next check.
func (b *requestBudget) giveNotice() {
	for c := range b.holders {
		c.onNotice = true
		c.due.Store(c.held / paceDivisor)
	}
	b.paceCheck = time.AfterFunc(paceInterval, func() {
		for _, c := range b.checkPace() {
			c.evict(errStalledSender)
		}
	})
}

func (b *requestBudget) checkPace() (stalled []*requestClaim) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.paceCheck = nil
	if len(b.waiters) == 0 {
		return nil
	}
	for c := range b.holders {
		if c.onNotice && c.receiving.Load() && c.due.Load() > 0 {
			stalled = append(stalled, c)
		}
	}
	b.giveNotice()
	return stalled
}
