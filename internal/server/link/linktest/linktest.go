// Package linktest accepts links on a bare listener, for the tests of packages that have no node around them.
package linktest

import (
	"context"
	"net"
	"sync"

	"github.com/klamm-io/klamm/internal/server/link"
)

// Serve passes every connection of listener to links, whoever it is from. The function that it returns closes the
// listener, so that dials are refused, and leaves open the links that were made. It may be called more than once.
func Serve(links *link.Links, listener net.Listener) (stop func()) {
	running, cancel := context.WithCancel(context.Background())
	var goroutines sync.WaitGroup
	goroutines.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			goroutines.Go(func() { accept(running, links, conn) })
		}
	})
	return func() {
		cancel()
		_ = listener.Close()
		goroutines.Wait()
	}
}

func accept(ctx context.Context, links *link.Links, conn net.Conn) {
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	request, err := (&link.Conn{Conn: conn}).Receive(link.MaxHelloBytes)
	if !keep() || err != nil {
		_ = conn.Close()
		return
	}
	links.Accept(conn, request, link.Caller{})
}
