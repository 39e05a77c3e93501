package network

import "syscall"

// cork holds back packets that are not full, so that headers travel with the records around them.
func (z *zeroCopy) cork() { z.control(func(fd uintptr) { setCork(fd, 1) }) }

// uncork sends what cork held back.
func (z *zeroCopy) uncork() { z.control(func(fd uintptr) { setCork(fd, 0) }) }

func (z *zeroCopy) control(f func(fd uintptr)) {
	if z.socket != nil {
		_ = z.socket.Control(f) // It fails only if the socket is closed.
	}
}

// setCork changes only how bytes are packed, so a failure does no harm.
func setCork(fd uintptr, on int) {
	_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_CORK, on)
}
