package link

import (
	"net"
	"testing"
)

type visit struct {
	net.Conn
	host   uint16
	closed bool
}

func (v *visit) RemoteAddr() net.Addr {
	return &net.TCPAddr{IP: net.IPv4(10, 0, byte(v.host>>8), byte(v.host)), Port: 5000}
}

func (v *visit) Close() error {
	v.closed = true
	return nil
}

func TestACrowdDoesNotPushANodeOutOfTheLobby(t *testing.T) {
	for name, c := range map[string]struct {
		hostOf func(i uint16) uint16
		known  bool
	}{
		"a newcomer, and a crowd from one host": {func(uint16) uint16 { return 2 }, false},
		"a member, and a crowd from many":       {func(i uint16) uint16 { return 2 + i }, true},
	} {
		l, node := new(lobby), &visit{host: 1}
		l.enter(node)(c.known)
		l.enter(node)
		for i := range uint16(maxUnproven + 50) {
			l.enter(&visit{host: c.hostOf(i)})
		}
		if node.closed || l.waiting.Len() != maxUnproven {
			t.Errorf("%s: %d wait, and the node was put out: %t", name, l.waiting.Len(), node.closed)
		}
	}
}
