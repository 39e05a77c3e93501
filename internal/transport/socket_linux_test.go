package transport

import (
	"net"
	"syscall"
	"testing"
)

func TestSocketOptions(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	s := &socket{cfg: &Config{SendBufferBytes: 20_000, ReceiveBufferBytes: 30_000}, node: Node{Address: l.Addr().String()}}
	if err := s.dial(t.Context()); err != nil {
		t.Fatal(err)
	}
	defer s.close()
	raw, err := s.stream.(*net.TCPConn).SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct{ level, option, want int }{
		"TCP_NODELAY":  {syscall.IPPROTO_TCP, syscall.TCP_NODELAY, 1},
		"SO_KEEPALIVE": {syscall.SOL_SOCKET, syscall.SO_KEEPALIVE, 1},
		"SO_SNDBUF":    {syscall.SOL_SOCKET, syscall.SO_SNDBUF, 40_000}, // Linux reports sizes doubled.
		"SO_RCVBUF":    {syscall.SOL_SOCKET, syscall.SO_RCVBUF, 60_000},
	} {
		got := -1
		_ = raw.Control(func(fd uintptr) { got, _ = syscall.GetsockoptInt(int(fd), c.level, c.option) })
		if got != c.want {
			t.Errorf("%s = %d, want %d", name, got, c.want)
		}
	}
}
