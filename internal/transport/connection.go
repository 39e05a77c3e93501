package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
)

// inFlight is a request whose outcome is not yet known.
type inFlight struct {
	header
	call             *Call
	noReply          bool
	bytes            int
	wait             time.Duration
	sentAt, deadline time.Time
}

// connection is a socket that is ready for requests.
type connection struct {
	*socket
	ch *channel
	// writer belongs to whoever set writing, or to writeLoop once it is handed over.
	writer   frameWriter
	handOver chan struct{}
	stirred  chan struct{}   // Signals, while paused, that the connection may have fallen quiet.
	ctx      context.Context // Its end closes the socket.
	cancel   context.CancelFunc

	mu             *sync.Mutex // The Selector's.
	written        sync.Cond
	writing        inFlight   // Its call is nil between frames.
	unanswered     []inFlight // Oldest first. It includes writing, if that expects a reply.
	completing     bool       // A call has left unanswered, but keeps its place until Done returns.
	paused         bool       // For a new login.
	outlasting     bool       // The newest call may be held past the session, so one behind it could be read too late.
	answered       bool       // There has been a reply since set-up.
	lastActive     time.Time
	throttledUntil time.Time
	excusedUntil   time.Time   // The latest reply, or the end of a throttle. Silence counts from then.
	timer          *time.Timer // One timer serves all deadlines, and is seldom moved.
	timerAt        time.Time   // Zero while the timer is not set.
	err            *Error      // The first reason for closing.
}

func newConnection(ctx context.Context, ch *channel, s *socket) *connection {
	c := &connection{
		socket: s, ch: ch, mu: &ch.selector.mu,
		writer: newFrameWriter(s.stream), handOver: make(chan struct{}, 1), stirred: make(chan struct{}, 1), lastActive: time.Now(),
	}
	c.written.L = c.mu
	c.ctx, c.cancel = context.WithCancel(ctx)
	return c
}

// serve runs the connection until it ends, fails the calls that are left, and returns why it ended.
func (c *connection) serve() *Error {
	context.AfterFunc(c.ctx, c.close)
	var writer, renewer sync.WaitGroup
	defer renewer.Wait()
	writer.Go(c.writeLoop)
	if !c.session.endless() {
		renewer.Go(c.keepLoggedIn)
	}
	c.tick()
	var err error
	for err == nil {
		err = c.receive()
	}

	c.mu.Lock()
	if c.ch.selector.closed {
		err = ErrClosed
	}
	c.abort(err)
	for c.writing.call != nil {
		c.written.Wait()
	}
	failed := c.unanswered
	c.unanswered = nil
	if c.timer != nil {
		c.timer.Stop()
	}
	c.mu.Unlock()

	close(c.handOver)
	writer.Wait()
	c.close()
	for i, f := range failed {
		outcome := *c.err
		outcome.permanent = outcome.permanent && i == 0 // The others were only behind the one at fault.
		c.complete(f.call, &outcome)
	}
	return c.err
}

// abort closes the connection. The caller holds mu.
func (c *connection) abort(cause error) {
	step := StepIdle
	switch {
	case len(c.unanswered) > 1 || len(c.unanswered) == 1 && c.unanswered[0].call != c.writing.call:
		step = StepReceive
	case c.writing.call != nil:
		step = StepSend
	}
	if errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
		cause = fmt.Errorf("the broker closed the connection: %w", cause)
	}
	if c.err == nil {
		c.err = newError(c.node, step, cause)
	}
	c.cancel()
}

// load is the number of calls that count against the in-flight limit. The caller holds mu.
func (c *connection) load() int {
	if c.completing {
		return len(c.unanswered) + 1
	}
	return len(c.unanswered)
}

// ready reports whether a request may start. The caller holds mu.
func (c *connection) ready() bool {
	if c.paused || c.outlasting && len(c.unanswered) > 0 {
		return false
	}
	return c.err == nil && c.writing.call == nil && c.throttledUntil.IsZero() && c.load() < c.cfg.MaxInFlight
}

func (c *connection) wakeIfReady() {
	if c.paused {
		notify.Send(c.stirred)
	} else if c.ready() {
		c.ch.wake()
	}
}
