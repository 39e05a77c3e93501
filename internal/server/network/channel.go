package network

import (
	"context"
	"sync"
	"sync/atomic"
)

// maxGuestBudgetBytes has room for hundreds of the largest tokens that issuers make.
const maxGuestBudgetBytes = 16 << 20

// RequestChannel admits the requests of all connections, first in, first out. A request that must wait
// stops its connection from being read, so TCP pushes back and nothing is refused.
//
// A frame is charged to the budget while it is read, and joins the queue when it is whole.
type RequestChannel struct {
	budget   *requestBudget
	guests   *requestBudget // For connections that have yet to log in, so that they hold up no other.
	queue    chan struct{}  // Holds a token for each request that waits for a slot.
	handlers HandlerPool
}

func newRequestChannel(opts *Options) *RequestChannel {
	return &RequestChannel{
		budget:   newRequestBudget(opts.RequestBudgetBytes),
		guests:   newRequestBudget(min(opts.RequestBudgetBytes, maxGuestBudgetBytes)),
		queue:    make(chan struct{}, opts.MaxQueuedRequests),
		handlers: HandlerPool{free: make(chan struct{}, maxHandlerSlots)},
	}
}

func (c *RequestChannel) budgetOf(guest bool) *requestBudget {
	if guest {
		return c.guests
	}
	return c.budget
}

// admit waits for a place in the queue, and then for a handler slot.
func (c *RequestChannel) admit(ctx context.Context) error {
	select {
	case c.queue <- struct{}{}:
		defer func() { <-c.queue }()
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-c.handlers.free:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// maxHandlerSlots is far more requests than a machine can run at once.
const maxHandlerSlots = 1 << 16

// HandlerPool bounds how many requests run at once. It has slots in place of threads: a request runs on
// the goroutine that read it, which saves two hand-overs.
type HandlerPool struct {
	free chan struct{} // Holds a token for each free slot.
	// surplus counts the slots in use that go when they are released, because the pool has shrunk.
	surplus atomic.Int64

	mu   sync.Mutex
	size int
}

// tryAcquire cannot overtake the queue, because a slot that is released goes straight to the first in it.
func (h *HandlerPool) tryAcquire() bool {
	select {
	case <-h.free:
		return true
	default:
		return false
	}
}

func (h *HandlerPool) release() {
	for surplus := h.surplus.Load(); surplus > 0; surplus = h.surplus.Load() {
		if h.surplus.CompareAndSwap(surplus, surplus-1) {
			return
		}
	}
	h.free <- struct{}{}
}

func (h *HandlerPool) resize(size int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	size = min(size, maxHandlerSlots)
	for ; h.size < size; h.size++ {
		h.release()
	}
	for ; h.size > size; h.size-- {
		if !h.tryAcquire() {
			h.surplus.Add(1)
		}
	}
}
