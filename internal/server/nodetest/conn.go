package nodetest

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Conn is a connection that sends requests exactly as they are given, and retries nothing.
type Conn struct {
	net.Conn
	t testing.TB
	// sent and received count the requests and the replies, and so are their correlation ids.
	sent, received int32
}

// Dial opens a connection to the node.
func (m *Machine) Dial() *Conn {
	m.t.Helper()
	conn, err := m.Net.Dial(m.t.Context(), "tcp", Addr)
	if err != nil {
		m.t.Fatal(err)
	}
	return NewConn(m.t, conn)
}

// NewConn speaks over a connection to any node, and closes it when the test ends.
func NewConn(t testing.TB, conn net.Conn) *Conn {
	t.Cleanup(func() { _ = conn.Close() })
	return &Conn{Conn: conn, t: t}
}

// Send writes a request at the version that is set in it.
func (c *Conn) Send(req kmsg.Request) {
	c.t.Helper()
	if _, err := c.Write(new(kmsg.RequestFormatter).AppendRequest(nil, req, c.sent)); err != nil {
		c.t.Fatalf("send %T: %v", req, err)
	}
	c.sent++
}

// Receive reads the next reply, which must be to req.
func (c *Conn) Receive(req kmsg.Request) (kmsg.Response, error) {
	var size [4]byte
	if _, err := io.ReadFull(c, size[:]); err != nil {
		return nil, err
	}
	frame := kbin.Reader{Src: make([]byte, binary.BigEndian.Uint32(size[:]))}
	if _, err := io.ReadFull(c, frame.Src); err != nil {
		return nil, err
	}
	if id := frame.Int32(); id != c.received {
		return nil, fmt.Errorf("got the reply to request %d, want that to %d", id, c.received)
	}
	c.received++
	if req.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&frame)
	}
	resp := req.ResponseKind()
	return resp, resp.ReadFrom(frame.Src)
}

// Reply is [Conn.Receive] for a reply of type R, and fails the test if there is none.
func Reply[R kmsg.Response](c *Conn, req kmsg.Request) R {
	c.t.Helper()
	resp, err := c.Receive(req)
	if err != nil {
		c.t.Fatalf("receive the reply to %T v%d: %v", req, req.GetVersion(), err)
	}
	return resp.(R)
}

// Ask sends a request and returns its reply.
func Ask[R kmsg.Response](c *Conn, req kmsg.Request) R {
	c.t.Helper()
	c.Send(req)
	return Reply[R](c, req)
}
