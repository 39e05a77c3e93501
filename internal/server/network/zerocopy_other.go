//go:build !linux && !darwin

package network

import (
	"io"
	"net"
)

// zeroCopy sends nothing on this system, so every file range is copied.
type zeroCopy struct{}

func newZeroCopy(net.Conn, func()) *zeroCopy { return &zeroCopy{} }

func (*zeroCopy) send(io.ReaderAt, int64, int) int { return 0 }
func (*zeroCopy) cork()                            {}
func (*zeroCopy) uncork()                          {}
