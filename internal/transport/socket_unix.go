//go:build unix

package transport

import "syscall"

func setSocketOption(fd uintptr, option, value int) error {
	return syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, option, value)
}
