package network

import (
	"context"

	"github.com/klamm-io/klamm/internal/notify"
)

// RequestChannel admits the requests of all connections, first in, first out. A request that must wait
// stops its connection from being read, so TCP pushes back and nothing is refused.
//
// A frame is charged to the budget while it is read, and joins the queue when it is whole.
type RequestChannel struct {
	budget   *requestBudget
	queue    chan struct{} // Holds a token for each request that waits for a slot.
	handlers HandlerPool
}

func newRequestChannel(opts *Options) *RequestChannel {
	return &RequestChannel{
		budget:   newRequestBudget(opts.RequestBudgetBytes),
		queue:    make(chan struct{}, opts.MaxQueuedRequests),
		handlers: HandlerPool{slots: make(chan struct{}, opts.HandlerSlots)},
	}
}

// admit waits for a place in the queue, and then for a handler slot.
func (c *RequestChannel) admit(ctx context.Context) error {
	if err := put(ctx, c.queue); err != nil {
		return err
	}
	defer func() { <-c.queue }()
	return put(ctx, c.handlers.slots)
}

// HandlerPool bounds how many requests run at once. It has slots in place of threads: a request runs on
// the goroutine that read it, which saves two hand-overs.
type HandlerPool struct {
	slots chan struct{} // Holds a token for each running request.
}

// tryAcquire cannot overtake the queue, because a slot that is released goes straight to the first in it.
func (h HandlerPool) tryAcquire() bool { return notify.Send(h.slots) }

func (h HandlerPool) release() { <-h.slots }

func put(ctx context.Context, ch chan<- struct{}) error {
	select {
	case ch <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
