package testcluster

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
)

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// gateway relays real connections on loopback to the same addresses in memory. It keeps a port while its node is
// down, so that no other program can take it, and then resets the connections that it cannot pass on.
type gateway struct {
	dial    dialFunc
	running context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
}

func newGateway(dial dialFunc) *gateway {
	g := &gateway{dial: dial}
	g.running, g.stop = context.WithCancel(context.Background())
	return g
}

// open listens on a free port, and returns the address.
func (g *gateway) open() (string, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", fmt.Errorf("listen on loopback: %w", err)
	}
	g.closeAtStop(listener)
	g.workers.Go(func() {
		for {
			outside, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			g.workers.Go(func() { g.relay(outside) })
		}
	})
	return listener.Addr().String(), nil
}

func (g *gateway) relay(outside *net.TCPConn) {
	defer outside.Close()
	inside, err := g.dial(g.running, "tcp", outside.LocalAddr().String())
	if err != nil {
		_ = outside.SetLinger(0)
		return
	}
	defer g.closeAtStop(outside)()
	defer g.closeAtStop(inside)()
	var requests sync.WaitGroup
	defer requests.Wait()
	requests.Go(func() {
		_, _ = io.Copy(inside, outside)
		_ = inside.Close()
	})
	_, _ = io.Copy(outside, inside)
	_ = outside.Close()
}

func (g *gateway) closeAtStop(c io.Closer) (forget func() bool) {
	return context.AfterFunc(g.running, func() { _ = c.Close() })
}

func (g *gateway) close() {
	g.stop()
	g.workers.Wait()
}
