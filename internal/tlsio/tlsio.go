// Package tlsio is crypto/tls for connections that move a lot of data. By itself, that makes a record of each
// write however small, a system call of each record, which holds at most 16 KiB, and a read of each record too.
package tlsio

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"sync"
)

const (
	// recordBytes is the most that one TLS record carries.
	recordBytes = 16 << 10
	// batchBytes is the most that one write to the socket carries.
	batchBytes = 256 << 10
)

var (
	recordPool = sync.Pool{New: func() any { return new([recordBytes]byte) }}
	batchPool  = sync.Pool{New: func() any { return new([batchBytes]byte) }}
)

// Conn is a TLS connection. One goroutine at a time may read it, and one may write.
type Conn struct {
	*tls.Conn
	socket batcher
}

// Client is [tls.Client].
func Client(raw net.Conn, cfg *tls.Config) *Conn { return wrap(tls.Client, raw, cfg) }

// Server is [tls.Server].
func Server(raw net.Conn, cfg *tls.Config) *Conn { return wrap(tls.Server, raw, cfg) }

func wrap(side func(net.Conn, *tls.Config) *tls.Conn, raw net.Conn, cfg *tls.Config) *Conn {
	c := &Conn{socket: batcher{Conn: raw}}
	c.Conn = side(&c.socket, cfg)
	return c
}

// Close closes the socket at once. It sends no closing alert, which could wait for the peer: frames have
// lengths, so neither side can take a cut for an end.
func (c *Conn) Close() error { return c.socket.Close() }

// Read waits for one record, and adds those that came with it. So its caller sees at once all the requests that
// a peer has sent ahead, as it does without TLS, and can answer them together.
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		return n, err
	}
	c.socket.drained = true
	defer func() { c.socket.drained = false }()
	for err == nil && n < len(p) {
		var more int
		more, err = c.Conn.Read(p[n:])
		n += more
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = nil
	}
	return n, err
}

// Write writes all of p, or fails. After a failure the connection is of no more use.
func (c *Conn) Write(p []byte) (int, error) {
	if len(p) <= recordBytes {
		return c.Conn.Write(p)
	}
	if err := c.writeParts([][]byte{p}); err != nil {
		return 0, err
	}
	return len(p), nil
}

// WriteBuffers writes the parts as if they were one, to a [Conn] or any other connection. It consumes them.
func WriteBuffers(conn net.Conn, parts *net.Buffers) error {
	c, ok := conn.(*Conn)
	if !ok {
		_, err := parts.WriteTo(conn)
		return err
	}
	defer func() { *parts = nil }()
	return c.writeParts(*parts)
}

func (c *Conn) writeParts(parts [][]byte) error {
	if err := c.Handshake(); err != nil { // Its messages must not be held back.
		return err
	}
	c.socket.hold()
	err := c.writeRecords(parts)
	return cmp.Or(err, c.socket.release())
}

// writeRecords fills each record but the last. It copies only the bytes of records that span parts.
func (c *Conn) writeRecords(parts [][]byte) error {
	record := recordPool.Get().(*[recordBytes]byte)
	defer recordPool.Put(record)
	filled := 0
	for _, part := range parts {
		for len(part) > 0 {
			next := part[:len(part)-len(part)%recordBytes]
			if filled == 0 && len(next) > 0 {
				part = part[len(next):]
			} else {
				n := copy(record[filled:], part)
				if part, filled = part[n:], filled+n; filled < recordBytes {
					break
				}
				next, filled = record[:], 0
			}
			if _, err := c.Conn.Write(next); err != nil {
				return err
			}
		}
	}
	_, err := c.Conn.Write(record[:filled])
	return err
}

// batcher is the socket as crypto/tls sees it. Between hold and release it gathers records.
type batcher struct {
	net.Conn
	drained bool // Reads time out at once, which crypto/tls survives in the middle of a record too.

	// A reader writes too, though seldom: an alert, or the answer to a change of keys.
	mu     sync.Mutex
	batch  *[batchBytes]byte // Nil unless it holds.
	filled int
}

func (b *batcher) Read(p []byte) (int, error) {
	if b.drained {
		return 0, os.ErrDeadlineExceeded
	}
	return b.Conn.Read(p)
}

func (b *batcher) hold() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.batch = batchPool.Get().(*[batchBytes]byte)
}

// Write takes one record.
func (b *batcher) Write(record []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.batch == nil {
		return b.Conn.Write(record)
	}
	if len(record) > batchBytes-b.filled {
		if err := b.flushLocked(); err != nil {
			return 0, err
		}
	}
	b.filled += copy(b.batch[b.filled:], record)
	return len(record), nil
}

func (b *batcher) release() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.flushLocked()
	batchPool.Put(b.batch)
	b.batch = nil
	return err
}

func (b *batcher) flushLocked() (err error) {
	if b.filled > 0 {
		_, err = b.Conn.Write(b.batch[:b.filled])
		b.filled = 0
	}
	return err
}
