package nodetest

import (
	"net"
	"testing"
)

// NewConn speaks over a connection to any node, and closes it when the test ends.
func NewConn(t testing.TB, conn net.Conn) *Conn {
	t.Cleanup(func() { _ = conn.Close() })
	return &Conn{Conn: conn, t: t}
}
