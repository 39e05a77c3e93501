// Package memnet is a TCP-like network in memory, for tests. Its links can be cut and delayed, and its hosts
// paused, killed and switched off.
//
// Unlike net.Pipe it buffers: a write returns once its bytes fit in the connection's buffer. All waits are
// durable in the sense of testing/synctest, so a bubble's clock advances while its connections are quiet.
// Whatever the faults, a reader gets a prefix of what its peer wrote.
// Errors are those of package net: test them against io.EOF, net.ErrClosed, os.ErrDeadlineExceeded,
// syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EADDRINUSE and syscall.EPIPE.
package memnet

import (
	"context"
	"net"
	"net/netip"
	"sync"
)

// firstFreePort is where the ports that the network picks begin.
const firstFreePort = 20000

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Network has every IP address, and its only host name is localhost. All its hosts share those addresses: an address
// belongs to the last host that listened on it, and every connection seems to come from 127.0.0.1.
type Network struct {
	unnamed *Host

	mu        sync.Mutex
	listeners map[netip.AddrPort]*listener // The closed ones too, which say whose an address is.
	conns     map[*conn]struct{}           // Both ends, until both are closed.
	paths     map[route]path
	off       map[string]bool
	changed   chan struct{} // Closed and replaced at each fault and each repair, if a dial waits for that.
	lastPort  uint16
}

// New returns a network on which nobody listens.
func New() *Network {
	n := &Network{
		listeners: map[netip.AddrPort]*listener{}, conns: map[*conn]struct{}{}, paths: map[route]path{}, off: map[string]bool{},
	}
	n.unnamed = n.Boot("")
	return n
}

// Listen is [Host.Listen] for the host whose name is empty.
func (n *Network) Listen(network, address string) (net.Listener, error) {
	return n.unnamed.Listen(network, address)
}

// Dial is [Host.Dial] for the host whose name is empty.
func (n *Network) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return n.unnamed.Dial(ctx, network, address)
}

// find returns a listener whose address overlaps addr, and an open one if there is any.
func (n *Network) find(addr netip.AddrPort) (found *listener) {
	for at, l := range n.listeners {
		anyHost := at.Addr().IsUnspecified() || addr.Addr().IsUnspecified()
		if at == addr || anyHost && at.Port() == addr.Port() {
			if found = l; !l.closed {
				break
			}
		}
	}
	return found
}

func (n *Network) freePort(ip netip.Addr) netip.AddrPort {
	for {
		n.lastPort = max(n.lastPort+1, firstFreePort)
		addr := netip.AddrPortFrom(ip, n.lastPort)
		if l := n.find(addr); l == nil || l.closed {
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
