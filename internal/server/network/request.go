package network

import (
	"context"
	"time"

	"github.com/klamm-io/klamm/internal/server/stats"
	"github.com/klamm-io/klamm/internal/wire"
)

// Request is one frame being handled. It and its Frame are valid only until Handle returns.
type Request struct {
	// Frame is the header and the body, without the length prefix. The handler may write to it.
	// Yield sets it to nil, so that a long wait need not keep it; slices that were taken from it stay valid.
	Frame []byte
	// KeptBytes is roughly the memory that the handler keeps while it waits. It is set before Yield, which
	// counts it as a reply that is owed, so that the connection may be closed if such memory runs out.
	KeptBytes int

	processor *Processor
	hasSlot   bool
	yielded   bool
	kept      int // KeptBytes as it was charged.
	replied   bool
	deferred  owedReply
	muteFor   time.Duration
	span      stats.Span
}

// Count counts the request as one of an API's, and times it from its arrival. A handler calls it first, if at all.
func (r *Request) Count(api *stats.API) {
	s := r.processor.server
	s.opts.Traffic.Arrive(api, r.processor.socket.lastRead, &r.span)
	s.mark(&r.span, stats.Local)
}

// Context ends when the server stops or the connection fails, and soon after the peer has gone if the
// request has yielded. It is for ending waits: a request that need not wait should be served regardless.
func (r *Request) Context() context.Context { return r.processor.waits }

// Alive is like Context, but outlasts the peer: a write that needs no reply is served even if its sender has gone.
func (r *Request) Alive() context.Context { return r.processor.alive }

// Yield gives back the request's handler slot and its budget, and sends the replies that were held for it.
// A handler calls it before it waits for anything. Further calls only count KeptBytes anew.
func (r *Request) Yield() {
	p := r.processor
	if more := r.KeptBytes - r.kept; more != 0 {
		r.kept = r.KeptBytes
		p.server.replies.add(&p.socket.claim, more)
	}
	if r.yielded {
		return
	}
	r.yielded, r.Frame = true, nil
	r.ReleaseSlot()
	p.frames.disown()
	if !r.replied { // Otherwise the handler has the buffer.
		p.flush()
	}
	p.peer.begin()
}

// ReleaseSlot gives back the request's handler slot, and nothing else. It is for a handler that has long work to do
// on its frame, and bounds by other means how many do so at once.
func (r *Request) ReleaseSlot() {
	if r.hasSlot {
		r.hasSlot = false
		r.processor.server.requests.handlers.release()
		r.processor.server.mark(&r.span, stats.Waiting)
	}
}

// Reply returns the buffer to append the reply to.
func (r *Request) Reply() *wire.Buffer {
	r.replied = true
	return &r.processor.heldReplies().Buffer
}

// Defer answers the request with d, in its turn, once d is ready or the timeout has passed. Meanwhile
// later pipelined requests are served. heldBytes is roughly the memory that d keeps until it is finished.
func (r *Request) Defer(d Deferred, timeout time.Duration, heldBytes int) {
	r.deferred.deferred, r.deferred.deadline, r.deferred.heldBytes = d, r.processor.server.now()+timeout, heldBytes
}

// LoggedIn ends the connection's time limit for logging in. Further calls do nothing.
func (r *Request) LoggedIn() { r.processor.loggedIn() }

// ExpectBare says that the connection's next frame has no header, and at most maxBytes. It is not classified.
func (r *Request) ExpectBare(maxBytes int) { r.processor.bareBytes = maxBytes }

// Mute stops the connection's next request from being read for d. This request's reply is not delayed.
func (r *Request) Mute(d time.Duration) { r.muteFor = d }
