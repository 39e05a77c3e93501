package transport

import "syscall"

func setSocketOption(fd uintptr, option, value int) error {
	return syscall.SetsockoptInt(syscall.Handle(fd), syscall.SOL_SOCKET, option, value)
}
