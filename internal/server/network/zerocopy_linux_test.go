package network

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

func TestFilesForThisHostAreNotPaced(t *testing.T) {
	for before, want := range map[string]string{"bbr": "reno", "cubic": "cubic"} {
		t.Run(before, func(t *testing.T) {
			listener := must(net.Listen("tcp", "127.0.0.1:0"))
			defer listener.Close()
			conn := must(net.Dial("tcp", listener.Addr().String()))
			defer conn.Close()
			var err error
			wantEqual(t, "error", must(conn.(*net.TCPConn).SyscallConn()).Control(func(fd uintptr) {
				err = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, before)
			}), nil)
			if err != nil {
				t.Skipf("the kernel does not offer it: %v", err)
			}
			var got string
			newZeroCopy(conn, nil).control(func(fd uintptr) {
				got = must(unix.GetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION))
			})
			wantEqual(t, "congestion control", got, want)
		})
	}
}
