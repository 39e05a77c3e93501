//go:build !linux

package transport

import "net"

// newEagerWrite returns nil, so every write is left to the connection's own goroutine.
func newEagerWrite(net.Conn) func(parts [][]byte) int { return nil }
