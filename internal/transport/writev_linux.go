package transport

import (
	"net"
	"syscall"
	"unsafe"
)

// maxIovecs is the kernel's limit on the parts of one writev.
const maxIovecs = 1024

// newEagerWrite returns a function that writes as much as conn will take without waiting, or nil
// if conn has no such write. It reports no error: the blocking write of the rest meets it again.
func newEagerWrite(conn net.Conn) func(parts [][]byte) int {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	var (
		iovecs  []syscall.Iovec
		written int
	)
	writev := func(fd uintptr) (done bool) {
		n, _, errno := syscall.Syscall(syscall.SYS_WRITEV, fd, uintptr(unsafe.Pointer(&iovecs[0])), uintptr(len(iovecs)))
		if errno == 0 {
			written = int(n)
		}
		return true
	}
	return func(parts [][]byte) int {
		iovecs, written = iovecs[:0], 0
		for _, part := range parts[:min(len(parts), maxIovecs)] {
			iovec := syscall.Iovec{Base: unsafe.SliceData(part)}
			iovec.SetLen(len(part))
			iovecs = append(iovecs, iovec)
		}
		_ = raw.Write(writev)
		clear(iovecs)
		return written
	}
}
