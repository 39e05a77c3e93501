package peer

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/quorum"
	"github.com/klamm-io/klamm/internal/wire"
)

// maxMethodCalls bounds the calls of one method that one broker has under way at another. More wait their turn.
const maxMethodCalls = 4096

// Method is a function that every broker has, and that each can call on any other.
type Method[Request, Reply any] struct {
	brokers *Brokers
	untyped *method
	serve   func(context.Context, Request) (Reply, error)
}

// method is what a link needs of a [Method].
type method struct {
	index  int    // Among the methods of this node.
	name   []byte // Encoded.
	answer func(ctx context.Context, request []byte) (result []byte)
}

// result is what a method sends back.
type result[Reply any] struct {
	Err   error
	Reply Reply
}

// NewMethod adds a method before [Brokers.Start]. It travels under its name, so that never changes. Request and Reply
// are plain data with exported fields, and an error keeps only its Kafka code and its text. serve may wait, but only
// until its context ends, which it does when the caller gives up or is lost.
func NewMethod[Request, Reply any](b *Brokers, name string, serve func(context.Context, Request) (Reply, error)) *Method[Request, Reply] {
	if b.methods[name] != nil {
		panic("peer: two methods are named " + name)
	}
	answer := func(ctx context.Context, request []byte) []byte {
		var req Request
		if _, err := decode(request, &req); err != nil {
			return refusal(wire.Errorf(kerr.InvalidRequest, "broker %d cannot read a call of %s: %v", b.opts.NodeID, name, err))
		}
		reply, err := serve(ctx, req)
		return bounded(encode(nil, result[Reply]{err, reply}))
	}
	b.methods[name] = &method{index: len(b.methods), name: encode(nil, name), answer: answer}
	return &Method[Request, Reply]{brokers: b, untyped: b.methods[name], serve: serve}
}

// Call runs the method on a broker, once. On this broker it is a plain call. If another is fenced, not registered or
// cannot be reached, the error is a NETWORK_EXCEPTION, and the method may or may not have run. So it is too if ctx
// ends first, when the error is its cause.
func (m *Method[Request, Reply]) Call(ctx context.Context, broker int32, req Request) (reply Reply, err error) {
	if broker == m.brokers.opts.NodeID {
		return m.serve(ctx, req)
	}
	const usualBytes = 256
	request := encode(append(make([]byte, 0, usualBytes), m.untyped.name...), req)
	if len(request) > maxMessageBytes {
		return reply, errTooLarge("request", len(request))
	}
	l, err := m.brokers.lineTo(broker)
	if err != nil {
		return reply, err
	}
	answer, err := l.call(ctx, m.untyped, request)
	if err != nil {
		return reply, err
	}
	var r result[Reply]
	if _, err := decode(answer, &r); err != nil {
		return reply, fmt.Errorf("read the answer of broker %d: %w", broker, err)
	}
	if errors.Is(r.Err, quorum.ErrOutcomeUnknown) { // As which a cancelled context travels.
		return reply, errUnreachable(broker, errors.New("it gave up the call"))
	}
	return r.Reply, r.Err
}
