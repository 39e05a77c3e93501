package peer

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/wire"
)

// servers holds, by name, what turns each call's request into its answer. Only define writes to it.
var servers = map[string]func(ctx context.Context, c *Controller, request []byte) (answer []byte){}

// define makes a method of the controller callable from other nodes.
func define[Request, Reply any](
	name string, n nature, method func(*controller.Controller, context.Context, Request) (Reply, error),
) call[Request, Reply] {
	servers[name] = func(ctx context.Context, c *Controller, request []byte) []byte {
		var req Request
		if _, err := decode(request, &req); err != nil {
			return refusal(wire.Errorf(kerr.InvalidRequest, "the controller cannot read a call of %s: %v", name, err))
		}
		reply, err := method(c.local, ctx, req)
		return encode(nil, answer[Reply]{Err: err, Index: c.quorum.Image().Index, Reply: reply})
	}
	return call[Request, Reply]{name, n, method}
}

// refusal is an answer that any call can read, since a struct may lack its last fields.
func refusal(err error) []byte { return encode(nil, struct{ Err error }{err}) }

// serve answers the one call of a control link.
func (c *Controller) serve(conn *link.Conn) {
	request, err := conn.Receive(maxMessageBytes)
	if err != nil {
		return
	}
	ctx, abandon := context.WithCancel(context.Background())
	var watch sync.WaitGroup
	watch.Go(func() {
		_, _ = conn.Receive(0) // Nothing more is sent, so this ends with the link.
		abandon()
	})
	_ = conn.Send(c.answer(ctx, request)) // The caller sees any failure.
	_ = conn.Close()
	watch.Wait()
}

func (c *Controller) answer(ctx context.Context, frame []byte) []byte {
	var name string
	request, err := decode(frame, &name)
	if err != nil || servers[name] == nil {
		return refusal(wire.Errorf(kerr.UnsupportedVersion, "the controller has no call %.50q; upgrade it first", name))
	}
	return bounded(servers[name](ctx, c, request))
}

// bounded puts a refusal in place of an answer that is too large to send.
func bounded(answer []byte) []byte {
	if len(answer) > maxMessageBytes {
		return refusal(errTooLarge("reply", len(answer)))
	}
	return answer
}
