package memnet

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"
)

// Host is one run of a program on a named machine. Once it has been killed or switched off, all its calls fail.
type Host struct {
	network *Network
	name    string

	// The network's mutex guards these.
	paused, dead bool
}

// Boot switches the named machine on, if it is off, and returns a new host on it.
func (n *Network) Boot(name string) *Host {
	n.change(func() { delete(n.off, name) })
	return &Host{network: n, name: name}
}

// Listen is like net.Listen for TCP. Port 0 picks a free port, and an empty host means every address.
func (h *Host) Listen(network, address string) (net.Listener, error) {
	addr, err := resolve(address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	n := h.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if h.dead {
		return nil, opError("listen", addr, net.ErrClosed)
	}
	if addr.Port() == 0 {
		addr = n.freePort(addr.Addr())
	}
	if l := n.find(addr); l != nil && !l.closed {
		return nil, opError("listen", addr, syscall.EADDRINUSE)
	}
	l := &listener{host: h, addr: addr}
	l.changed.L = &n.mu
	n.listeners[addr] = l
	return l, nil
}

// Dial is like net.Dialer.DialContext for TCP. It does not wait for the listener to accept.
// It takes a round trip, and hangs while the link is cut in either direction or the other machine is off.
func (h *Host) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	remote, err := resolve(address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	if remote.Addr().IsUnspecified() {
		remote = netip.AddrPortFrom(loopback, remote.Port())
	}
	n := h.network
	n.mu.Lock()
	defer n.mu.Unlock()
	l, err := h.reach(ctx, remote)
	if err != nil {
		return nil, opError("dial", remote, err)
	}
	client, server := newConns(h, l.host, n.freePort(loopback), remote)
	n.conns[client], n.conns[server] = struct{}{}, struct{}{}
	client.reroute()
	l.backlog = append(l.backlog, server)
	l.changed.Signal()
	return client, nil
}

// reach waits for the answer of the machine that has an address. It gives up the network's mutex meanwhile.
func (h *Host) reach(ctx context.Context, remote netip.AddrPort) (*listener, error) {
	n := h.network
	for began := time.Now(); ctx.Err() == nil; {
		l := n.find(remote)
		if h.dead {
			return nil, net.ErrClosed
		} else if l == nil {
			return nil, syscall.ECONNREFUSED
		}
		var answered <-chan time.Time
		there, back := n.path(h, l.host), n.paths[route{l.host.name, h.name}]
		switch wait := there.delay + back.delay - time.Since(began); {
		case there.cut || back.cut:
		case wait > 0:
			answered = time.After(wait)
		case l.closed:
			return nil, syscall.ECONNREFUSED
		default:
			return l, nil
		}
		n.awaitChange(ctx, answered)
	}
	return nil, ctx.Err()
}

// Pause freezes the host, as SIGSTOP does: it accepts and reads nothing, and what it writes stays unsent.
// Its machine still takes connections and fills their buffers.
func (h *Host) Pause() { h.network.change(func() { h.paused = true }) }

// Resume undoes [Host.Pause].
func (h *Host) Resume() { h.network.change(func() { h.paused = false }) }

// Kill ends the host, as SIGKILL does: its peers are reset after what it wrote, and dials are refused.
func (h *Host) Kill() { h.network.change(func() { h.end(syscall.ECONNRESET) }) }

// PowerOff ends the host with no word to anyone, and its machine is silent until the next [Network.Boot].
// After that, a peer is reset when it writes, or else after 15 seconds, as by TCP's keep-alive.
func (h *Host) PowerOff() {
	h.network.change(func() {
		h.network.off[h.name] = true
		h.end(nil)
	})
}

func (h *Host) end(news error) {
	h.dead, h.paused = true, false
	for c := range h.network.conns {
		if c.host == h {
			_ = c.close(news) // It may be closed already.
		}
	}
	for _, l := range h.network.listeners {
		if l.host == h {
			l.closed, l.backlog = true, nil
		}
	}
}

type listener struct {
	host *Host
	addr netip.AddrPort

	// The network's mutex guards the rest.
	changed sync.Cond
	backlog []*conn
	closed  bool
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }

func (l *listener) Accept() (net.Conn, error) {
	l.changed.L.Lock()
	defer l.changed.L.Unlock()
	for len(l.backlog) == 0 || l.host.paused {
		if l.closed {
			return nil, opError("accept", l.addr, net.ErrClosed)
		}
		l.changed.Wait()
	}
	c := l.backlog[0]
	l.backlog[0] = nil
	l.backlog = l.backlog[1:]
	return c, nil
}

// Close also closes the connections that were not accepted.
func (l *listener) Close() error {
	l.changed.L.Lock()
	defer l.changed.L.Unlock()
	if l.closed {
		return opError("close", l.addr, net.ErrClosed)
	}
	for _, c := range l.backlog {
		_ = c.close(io.EOF) // It cannot be closed already.
	}
	l.closed, l.backlog = true, nil
	l.changed.Broadcast()
	return nil
}
