package memnet

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"
)

// bufferBytes is how much can be written to a connection before its peer must read.
const bufferBytes = 256 << 10

type conn struct {
	local, remote netip.AddrPort
	in, out       *stream
}

func newConns(client, server netip.AddrPort) (*conn, *conn) {
	up, down := newStream(), newStream()
	return &conn{client, server, down, up}, &conn{server, client, up, down}
}

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.local) }
func (c *conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.in.read(p)
	return n, c.wrap("read", err)
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.out.write(p)
	return n, c.wrap("write", err)
}

// Close lets the peer read what was written before it sees io.EOF. The peer's writes fail at once.
func (c *conn) Close() error {
	return c.wrap("close", cmp.Or(c.in.close(&c.in.reader), c.out.close(&c.out.writer)))
}

func (c *conn) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *conn) SetReadDeadline(t time.Time) error {
	return c.wrap("set", c.in.setDeadline(&c.in.reader, t))
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	return c.wrap("set", c.out.setDeadline(&c.out.writer, t))
}

func (c *conn) wrap(op string, err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return opError(op, c.remote, err)
}

// stream carries bytes in one direction.
type stream struct {
	mu             sync.Mutex
	changed        sync.Cond
	buf            bytes.Buffer
	reader, writer end
	writing        bool // Keeps the bytes of concurrent writes apart, as a socket does.
}

// end is one side of a stream.
type end struct {
	closed   bool
	deadline time.Time
	timer    *time.Timer
}

func newStream() *stream {
	s := &stream{}
	s.changed.L = &s.mu
	return s
}

// await waits until ready, or until e is closed or past its deadline.
func (s *stream) await(e *end, ready func() bool) error {
	for {
		switch {
		case e.closed:
			return net.ErrClosed
		case !e.deadline.IsZero() && !time.Now().Before(e.deadline):
			return os.ErrDeadlineExceeded
		case ready():
			return nil
		}
		s.changed.Wait()
	}
}

func (s *stream) read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.await(&s.reader, func() bool { return len(p) == 0 || s.buf.Len() > 0 || s.writer.closed }); err != nil {
		return 0, err
	}
	s.changed.Broadcast()
	return s.buf.Read(p)
}

func (s *stream) write(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.await(&s.writer, func() bool { return !s.writing }); err != nil {
		return 0, err
	}
	s.writing = true
	defer func() {
		s.writing = false
		s.changed.Broadcast()
	}()
	for n < len(p) {
		if err := s.await(&s.writer, func() bool { return s.buf.Len() < bufferBytes || s.reader.closed }); err != nil {
			return n, err
		}
		if s.reader.closed {
			return n, syscall.EPIPE
		}
		fits := min(len(p)-n, bufferBytes-s.buf.Len())
		s.buf.Write(p[n : n+fits])
		n += fits
		s.changed.Broadcast()
	}
	return n, nil
}

func (s *stream) close(e *end) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.closed {
		return net.ErrClosed
	}
	e.stopTimer()
	e.closed = true
	s.changed.Broadcast()
	return nil
}

func (s *stream) setDeadline(e *end, t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.closed {
		return net.ErrClosed
	}
	e.stopTimer()
	e.deadline = t
	if wait := time.Until(t); wait > 0 {
		e.timer = time.AfterFunc(wait, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.changed.Broadcast()
		})
	}
	s.changed.Broadcast()
	return nil
}

func (e *end) stopTimer() {
	if e.timer != nil {
		e.timer.Stop()
		e.timer = nil
	}
}
