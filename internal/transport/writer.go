package transport

import (
	"bufio"
	"net"

	"github.com/klamm-io/klamm/internal/tlsio"
)

// gatherBytes is the size up to which small parts are joined for a connection that would write each by itself.
const gatherBytes = 16 << 10

// frameWriter writes one frame at a time, from the parts that it is given.
type frameWriter struct {
	conn   net.Conn
	eager  func(parts [][]byte) int // Nil if conn has no write that never waits.
	gather *bufio.Writer            // Nil if conn joins parts itself.

	head  []byte
	parts [][]byte
	rest  net.Buffers // What is left of parts.
}

func newFrameWriter(conn net.Conn) frameWriter {
	w := frameWriter{conn: conn, eager: newEagerWrite(conn)}
	switch conn.(type) {
	case *net.TCPConn, *tlsio.Conn:
	default:
		w.gather = bufio.NewWriterSize(conn, gatherBytes)
	}
	return w
}

// load sets the next frame, and returns its size.
func (w *frameWriter) load(h header, clientID string, body [][]byte) int {
	bodyBytes := 0
	for _, part := range body {
		bodyBytes += len(part)
	}
	w.head = h.appendTo(w.head[:0], clientID, bodyBytes)
	w.parts = append(append(w.parts[:0], w.head), body...)
	w.rest = w.parts
	return len(w.head) + bodyBytes
}

// try writes what it can without waiting, and reports whether that was the whole frame.
func (w *frameWriter) try() bool {
	if w.eager == nil {
		return false
	}
	n := w.eager(w.rest)
	for len(w.rest) > 0 && n >= len(w.rest[0]) {
		n -= len(w.rest[0])
		w.rest = w.rest[1:]
	}
	if len(w.rest) > 0 {
		w.rest[0] = w.rest[0][n:]
		return false
	}
	clear(w.parts)
	return true
}

// finish writes the rest of the frame, however long that takes.
func (w *frameWriter) finish() error {
	defer clear(w.parts)
	if w.gather == nil {
		return tlsio.WriteBuffers(w.conn, &w.rest)
	}
	if _, err := w.rest.WriteTo(w.gather); err != nil {
		return err
	}
	return w.gather.Flush()
}
