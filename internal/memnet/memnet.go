// Package memnet is a TCP-like network in memory, for tests.
//
// Unlike net.Pipe it buffers: a write returns once its bytes fit in the connection's buffer. All waits are
// durable in the sense of testing/synctest, so a bubble's clock advances while its connections are quiet.
// Errors are those of package net: test them against io.EOF, net.ErrClosed, os.ErrDeadlineExceeded,
// syscall.ECONNREFUSED, syscall.EADDRINUSE and syscall.EPIPE.
package memnet

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"syscall"
)

// firstFreePort is where the ports that the network picks begin.
const firstFreePort = 20000

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Network is one machine that has every IP address. Its only host name is localhost.
type Network struct {
	mu        sync.Mutex
	listeners map[netip.AddrPort]*listener
	lastPort  uint16
}

// New returns a network on which nobody listens.
func New() *Network {
	return &Network{listeners: make(map[netip.AddrPort]*listener)}
}

// Listen is like net.Listen for TCP. Port 0 picks a free port, and an empty host means every address.
func (n *Network) Listen(network, address string) (net.Listener, error) {
	addr, err := resolve(address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if addr.Port() == 0 {
		addr = n.freePort(addr.Addr())
	}
	if n.find(addr) != nil {
		return nil, opError("listen", addr, syscall.EADDRINUSE)
	}
	l := &listener{network: n, addr: addr}
	l.changed.L = &n.mu
	n.listeners[addr] = l
	return l, nil
}

// Dial is like net.Dialer.DialContext for TCP. It does not wait for the listener to accept.
func (n *Network) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	remote, err := resolve(address)
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	if remote.Addr().IsUnspecified() {
		remote = netip.AddrPortFrom(loopback, remote.Port())
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.find(remote)
	if l == nil {
		return nil, opError("dial", remote, syscall.ECONNREFUSED)
	}
	client, server := newConns(n.freePort(loopback), remote)
	l.backlog = append(l.backlog, server)
	l.changed.Signal()
	return client, nil
}

// find returns a listener whose address overlaps addr.
func (n *Network) find(addr netip.AddrPort) *listener {
	for at, l := range n.listeners {
		anyHost := at.Addr().IsUnspecified() || addr.Addr().IsUnspecified()
		if at == addr || anyHost && at.Port() == addr.Port() {
			return l
		}
	}
	return nil
}

func (n *Network) freePort(ip netip.Addr) netip.AddrPort {
	for {
		n.lastPort = max(n.lastPort+1, firstFreePort)
		if addr := netip.AddrPortFrom(ip, n.lastPort); n.find(addr) == nil {
			return addr
		}
	}
}

func resolve(address string) (netip.AddrPort, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return netip.AddrPort{}, err
	}
	switch host {
	case "":
		host = netip.IPv6Unspecified().String()
	case "localhost":
		host = loopback.String()
	}
	if _, err := netip.ParseAddr(host); err != nil {
		return netip.AddrPort{}, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
	}
	return netip.ParseAddrPort(net.JoinHostPort(host, port))
}

func opError(op string, addr netip.AddrPort, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Addr: net.TCPAddrFromAddrPort(addr), Err: err}
}

type listener struct {
	network *Network
	addr    netip.AddrPort

	// The network's mutex guards the rest.
	changed sync.Cond
	backlog []*conn
	closed  bool
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }

func (l *listener) Accept() (net.Conn, error) {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	for len(l.backlog) == 0 {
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
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	if l.closed {
		return opError("close", l.addr, net.ErrClosed)
	}
	for _, c := range l.backlog {
		_ = c.Close() // It cannot be closed already.
	}
	l.closed, l.backlog = true, nil
	delete(l.network.listeners, l.addr)
	l.changed.Broadcast()
	return nil
}
