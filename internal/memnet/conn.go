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

// keepAlive is how long a connection that is only read takes to learn that its peer's machine has rebooted.
// It is the default of package net.
const keepAlive = 15 * time.Second

// conn is one end of a connection, and holds all that is on its way to that end.
type conn struct {
	host          *Host
	peer          *conn
	local, remote netip.AddrPort

	mu                 *sync.Mutex // Shared by both ends. It may be taken under the network's.
	readable, writable sync.Cond
	reading, writing   deadline
	busy               bool // Keeps the bytes of concurrent writes apart, as a socket does.
	closed             bool
	forgotten          bool // Closed by a loss of power, so the peer was not told.
	paused             bool
	path               path // From the peer.

	buf     bytes.Buffer
	arrived int      // The start of buf that may be read.
	flights []flight // The rest of it.
	ended   error    // What follows the last byte, once that has arrived.
	landing *time.Timer
}

// flight is a write, or the end of the connection, that has not yet arrived.
type flight struct {
	bytes int
	end   error
	due   time.Time
}

func newConns(from, to *Host, local, remote netip.AddrPort) (client, server *conn) {
	mu := new(sync.Mutex)
	client = &conn{host: from, local: local, remote: remote, mu: mu}
	server = &conn{host: to, local: remote, remote: local, mu: mu, peer: client}
	client.peer = server
	client.readable.L, client.writable.L, server.readable.L, server.writable.L = mu, mu, mu, mu
	return client, server
}

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.local) }
func (c *conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }

func (c *conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.await(&c.readable, &c.reading, func() bool { return !c.paused && (len(p) == 0 || c.arrived > 0 || c.ended != nil) })
	if err == nil && c.arrived == 0 && len(p) > 0 {
		err = c.ended
	}
	if err != nil {
		return 0, c.wrap("read", err)
	}
	n := copy(p, c.buf.Next(min(len(p), c.arrived)))
	c.arrived -= n
	c.peer.writable.Broadcast()
	return n, nil
}

func (c *conn) Write(p []byte) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.await(&c.writable, &c.writing, func() bool { return !c.busy }); err != nil {
		return 0, c.wrap("write", err)
	}
	c.busy = true
	defer func() {
		c.busy = false
		c.writable.Broadcast()
	}()
	for n < len(p) {
		err := c.await(&c.writable, &c.writing, func() bool { return c.peer.buf.Len() < bufferBytes || c.ended != nil })
		if err == nil && c.ended != nil {
			err = syscall.EPIPE
		}
		if err != nil {
			return n, c.wrap("write", err)
		}
		fits := min(len(p)-n, bufferBytes-c.peer.buf.Len())
		c.peer.buf.Write(p[n : n+fits])
		c.send(flight{bytes: fits})
		c.probe()
		n += fits
	}
	return n, nil
}

// Close lets the peer read what was written before it sees io.EOF. The peer's writes fail once that has arrived.
func (c *conn) Close() error {
	c.host.network.mu.Lock()
	defer c.host.network.mu.Unlock()
	return c.wrap("close", c.close(io.EOF))
}

// close needs the network's mutex. The peer is sent end, or nothing at all if that is nil.
func (c *conn) close(end error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	c.closed, c.forgotten = true, end == nil
	c.reading.stop()
	c.writing.stop()
	c.wake()
	if c.forgotten {
		c.peer.dropFlights()
	} else {
		c.send(flight{end: end})
	}
	if c.peer.closed {
		delete(c.host.network.conns, c)
		delete(c.host.network.conns, c.peer)
	}
	return nil
}

func (c *conn) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *conn) SetReadDeadline(t time.Time) error  { return c.setDeadline(&c.readable, &c.reading, t) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.writable, &c.writing, t) }

func (c *conn) setDeadline(waiters *sync.Cond, d *deadline, t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.wrap("set", net.ErrClosed)
	}
	d.at = t
	waiters.Broadcast()
	return nil
}

// await waits until ready, or until c is closed or past the deadline.
func (c *conn) await(waiters *sync.Cond, d *deadline, ready func() bool) error {
	for {
		switch {
		case c.closed:
			return net.ErrClosed
		case !d.at.IsZero() && !time.Now().Before(d.at):
			return os.ErrDeadlineExceeded
		case ready():
			return nil
		}
		d.arm(waiters)
		waiters.Wait()
	}
}

func (c *conn) wake() {
	c.readable.Broadcast()
	c.writable.Broadcast()
}

func (c *conn) send(f flight) {
	if delay := c.peer.path.delay; delay > 0 {
		f.due = time.Now().Add(delay)
	}
	c.peer.flights = append(c.peer.flights, f)
	c.peer.land()
}

// land lets in the flights that are due, in order, and sets a timer for the next.
func (c *conn) land() {
	landed := 0
	for ; landed < len(c.flights) && !c.path.cut; landed++ {
		f := c.flights[landed]
		if !f.due.IsZero() && time.Now().Before(f.due) {
			c.landLater(time.Until(f.due))
			break
		}
		c.arrived += f.bytes
		if f.end != nil {
			c.end(f.end)
		}
		c.readable.Broadcast()
	}
	c.flights = append(c.flights[:0], c.flights[landed:]...)
}

func (c *conn) landLater(wait time.Duration) {
	if c.landing == nil {
		c.landing = after(wait, c.mu, c.land)
	} else {
		c.landing.Reset(wait)
	}
}

func (c *conn) dropFlights() {
	c.buf.Truncate(c.arrived)
	c.flights = nil
}

func (c *conn) end(err error) {
	c.ended = cmp.Or(c.ended, err)
	c.wake()
}

// probe is a packet to the peer. A machine that has rebooted answers it with a reset.
func (c *conn) probe() {
	if c.peer.forgotten && !c.path.cut && !c.peer.path.cut {
		c.end(syscall.ECONNRESET)
	}
}

// reroute applies the state of the network, whose mutex it needs, to both ends.
func (c *conn) reroute() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range []*conn{c, c.peer} {
		e.path, e.paused = e.host.network.path(e.peer.host, e.host), e.host.paused
	}
	c.land()
	c.wake()
	if c.peer.buf.Len() > 0 {
		c.probe()
	} else if c.peer.forgotten {
		after(keepAlive, c.mu, c.probe)
	}
}

func (c *conn) reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropFlights()
	c.end(syscall.ECONNRESET)
}

func (c *conn) wrap(op string, err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return opError(op, c.remote, err)
}

// deadline has a timer only once a call has had to wait, because most never do.
type deadline struct {
	at    time.Time
	timer *time.Timer
	fires time.Time
}

func (d *deadline) arm(waiters *sync.Cond) {
	if d.at.IsZero() || d.fires.After(time.Now()) && !d.fires.After(d.at) { // A waiter that wakes early arms it again.
		return
	}
	if d.fires = d.at; d.timer == nil {
		d.timer = after(time.Until(d.at), waiters.L, waiters.Broadcast)
	} else {
		d.timer.Reset(time.Until(d.at))
	}
}

func (d *deadline) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

// after calls f under a lock once the time has passed.
func after(wait time.Duration, lock sync.Locker, f func()) *time.Timer {
	return time.AfterFunc(wait, func() {
		lock.Lock()
		defer lock.Unlock()
		f()
	})
}
