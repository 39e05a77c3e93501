package clienttest

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/memnet"
)

// Relay stands in front of one real broker, and puts its own address in that broker's replies.
// [Call.Serve] forwards a request and waits for the reply. If the broker cannot be reached, or closes
// its connection, the relay closes the client's at its next request.
type Relay struct {
	server
	// Addr is where the relay listens.
	Addr   string
	broker string
}

// NewRelay starts a relay to the broker at an address on the same network.
func NewRelay(t testing.TB, network *memnet.Network, broker string) *Relay {
	t.Helper()
	return NewTLSRelay(t, network, broker, nil)
}

// NewTLSRelay starts a relay that speaks TLS to clients, and plaintext to the broker.
func NewTLSRelay(t testing.TB, network *memnet.Network, broker string, config *tls.Config) *Relay {
	t.Helper()
	r := &Relay{broker: broker}
	r.serve = r.forward
	r.start(t, network)
	r.mu.Lock() // No connection is served before Addr is set.
	defer r.mu.Unlock()
	r.Addr = r.listen("127.0.0.1:0", 0, config).Addr().String()
	return r
}

// Dial connects to the relay, whatever the address.
func (r *Relay) Dial(ctx context.Context, network, _ string) (net.Conn, error) {
	return r.dial(ctx, network, r.Addr)
}

func (r *Relay) forward(call *Call) kmsg.Response {
	resp, err := r.exchange(call)
	if err != nil {
		call.Close()
		return nil
	}
	host, port := split(r.Addr)
	switch resp := resp.(type) {
	case *kmsg.MetadataResponse:
		for i := range resp.Brokers {
			resp.Brokers[i].Host, resp.Brokers[i].Port = host, port
		}
	case *kmsg.DescribeClusterResponse:
		for i := range resp.Brokers {
			resp.Brokers[i].Host, resp.Brokers[i].Port = host, port
		}
	case *kmsg.FindCoordinatorResponse:
		resp.Host, resp.Port = host, port
		for i := range resp.Coordinators {
			resp.Coordinators[i].Host, resp.Coordinators[i].Port = host, port
		}
	}
	return resp
}

func (r *Relay) exchange(call *Call) (kmsg.Response, error) {
	c := call.conn
	if c.upstream == nil {
		upstream, err := r.dial(c.ctx, "tcp", r.broker)
		if err != nil {
			return nil, err
		}
		c.upstream = upstream
		r.closeWith(c.ctx, upstream)
	}
	formatter := kmsg.NewRequestFormatter(kmsg.FormatterClientID(call.ClientID))
	frame := formatter.AppendRequest(make([]byte, 0, len(call.Bytes)), call.Request, call.CorrelationID)
	if _, err := c.upstream.Write(frame); err != nil {
		return nil, err
	}
	if produce, ok := call.Request.(*kmsg.ProduceRequest); ok && produce.Acks == 0 {
		return nil, nil
	}
	frame, err := readFrame(c.upstream, func() {})
	if err != nil {
		return nil, err
	}
	return decodeReply(call.Request, frame)
}

func decodeReply(req kmsg.Request, frame []byte) (kmsg.Response, error) {
	body := kbin.Reader{Src: frame}
	body.Span(8) // The length and the correlation id.
	resp := req.ResponseKind()
	if req.Key() == kmsg.ApiVersions.Int16() {
		if peek := body; peek.Int16() != 0 {
			resp.SetVersion(0) // KIP-511.
		}
	} else if req.IsFlexible() {
		kmsg.SkipTags(&body)
	}
	if err := resp.ReadFrom(body.Src); err != nil {
		return nil, fmt.Errorf("decode %T: %w", resp, err)
	}
	return resp, nil
}
