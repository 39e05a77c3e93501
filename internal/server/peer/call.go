package peer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/quorum"
	"github.com/klamm-io/klamm/internal/wire"
)

// maxMessageBytes bounds a request or a reply.
const maxMessageBytes = 64 << 20

// While the leader stays the same, the pause before another try doubles between these bounds.
const (
	minPause = 2 * time.Millisecond
	maxPause = 250 * time.Millisecond
)

// nature says how a call may be treated.
type nature int

const (
	once       nature = iota // A second try could fail because the first worked, or undo a later change.
	repeatable               // It is tried again even if it may have been carried out.
	vital                    // It is repeatable, and never waits behind clients' calls.
)

// call is one of the controller's methods.
type call[Request, Reply any] struct {
	name   string
	nature nature
	method func(*controller.Controller, context.Context, Request) (Reply, error)
}

// answer is what the controller sends back. Index is that of an image which holds its decision.
type answer[Reply any] struct {
	Err   error
	Index uint64
	Reply Reply
}

// notSentError wraps the reason why a request never left this node.
type notSentError struct{ error }

func (e notSentError) Unwrap() error { return e.error }

// do has the leader carry out a request.
func (k call[Request, Reply]) do(ctx context.Context, c *Controller, req Request) (reply Reply, err error) {
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		leader, changed := c.quorum.Leader()
		switch {
		case !leader.Known:
			err = notSentError{errors.New("this node knows of no controller; a majority of the voters must be up")}
		case leader.Self:
			reply, err = k.method(c.local, ctx, req)
		default:
			reply, err = k.forward(ctx, c, leader.Address, changed, req)
		}
		_, notSent := errors.AsType[notSentError](err)
		switch unknown := errors.Is(err, quorum.ErrOutcomeUnknown); {
		case unknown && k.nature == once:
			return reply, errLeaderLost
		case !unknown && !notSent && !errors.Is(err, quorum.ErrNotLeader):
			return reply, err
		}
		select {
		case <-changed:
			pause = minPause
		case <-time.After(pause):
		case <-ctx.Done():
			return reply, fmt.Errorf("%w: %w", wire.Errorf(kerr.RequestTimedOut, "no controller answered in time (%v)", err), context.Cause(ctx))
		}
	}
}

// forward makes a call to another node, and gives it up as soon as the leader changes.
func (k call[Request, Reply]) forward(
	ctx context.Context, c *Controller, address string, changed <-chan struct{}, req Request,
) (reply Reply, err error) {
	request := encode(encode(nil, k.name), req)
	if len(request) > maxMessageBytes {
		return reply, errTooLarge("request", len(request))
	}
	whileLeader, cancel := until(ctx, changed)
	defer cancel()
	if k.nature != vital {
		if err := c.clientCalls.Acquire(whileLeader, 1); err != nil {
			return reply, notSentError{err}
		}
		defer c.clientCalls.Release(1)
	}
	frame, err := c.exchange(whileLeader, address, request)
	if err != nil {
		return reply, err
	}
	var a answer[Reply]
	if _, err := decode(frame, &a); err != nil {
		return reply, fmt.Errorf("read the controller's answer to %s: %w", k.name, err)
	}
	if err := c.quorum.Await(ctx, a.Index); err != nil {
		return reply, err
	}
	return a.Reply, a.Err
}

// exchange sends a request on a link of its own. Calls are rare, and so none can queue behind another, and a leader
// that hangs is seen not to have got the request.
func (c *Controller) exchange(ctx context.Context, address string, request []byte) (answer []byte, err error) {
	conn, err := c.links.Open(ctx, address, link.Control)
	if err != nil {
		return nil, notSentError{err}
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := conn.Send(request); err != nil {
		return nil, notSentError{err} // The other side acts only on a whole frame.
	}
	if answer, err = conn.Receive(maxMessageBytes); err != nil {
		return nil, quorum.ErrOutcomeUnknown
	}
	return answer, nil
}

// until returns a context that also ends when a channel is closed.
func until(parent context.Context, closed <-chan struct{}) (context.Context, func()) {
	ctx, cancel := context.WithCancel(parent)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		select {
		case <-closed:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, func() {
		cancel()
		<-stopped
	}
}

func errTooLarge(what string, size int) error {
	return wire.Errorf(kerr.PolicyViolation, "the %s takes %d bytes between nodes, over the limit of %d; ask for less at a time",
		what, size, maxMessageBytes)
}
