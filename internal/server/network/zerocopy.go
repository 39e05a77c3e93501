//go:build linux || darwin

package network

import (
	"errors"
	"io"
	"net"
	"syscall"
)

// zeroCopy sends file ranges with sendfile. It gives the position in each call, so that any number of
// connections can share a file, which io.Copy does not allow.
type zeroCopy struct {
	socket     syscall.RawConn // Nil if the connection is not plain TCP.
	progressed func()

	// The range being sent, and the callbacks that send it, which are bound once to save allocations.
	file       int
	pos        int64
	left       int
	withFile   func(fd uintptr)
	withSocket func(fd uintptr) (done bool)
}

func newZeroCopy(conn net.Conn, progressed func()) *zeroCopy {
	z := &zeroCopy{progressed: progressed}
	if tcp, ok := conn.(*net.TCPConn); ok {
		z.socket, _ = tcp.SyscallConn() // Nil if it fails.
	}
	z.withSocket = z.sendUntilFull
	z.withFile = func(fd uintptr) {
		z.file = int(fd)
		_ = z.socket.Write(z.withSocket) // A failure shows in z.left.
	}
	return z
}

// send returns how many bytes it sent. The caller must copy the rest.
func (z *zeroCopy) send(file io.ReaderAt, pos int64, size int) int {
	osFile, ok := file.(syscall.Conn)
	if !ok || z.socket == nil {
		return 0
	}
	raw, err := osFile.SyscallConn()
	if err != nil {
		return 0
	}
	z.pos, z.left = pos, size
	_ = raw.Control(z.withFile)
	return size - z.left
}

// sendUntilFull returns false to be called again when the socket has room.
func (z *zeroCopy) sendUntilFull(socket uintptr) (done bool) {
	for z.left > 0 {
		// Linux moves the position and macOS does not. macOS can send some bytes and also fail.
		pos := z.pos
		n, err := syscall.Sendfile(int(socket), z.file, &pos, z.left)
		if n > 0 {
			z.pos += int64(n)
			z.left -= n
			z.progressed()
		}
		switch {
		case errors.Is(err, syscall.EAGAIN):
			return z.left == 0
		case errors.Is(err, syscall.EINTR):
		case err != nil || n == 0:
			return true
		}
	}
	return true
}
