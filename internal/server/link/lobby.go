package link

import (
	"net"
	"net/netip"
	"sync"

	"github.com/klamm-io/klamm/internal/server/hosts"
)

const (
	// maxUnproven bounds the callers that have yet to prove that they hold the secret.
	maxUnproven = 512
	// nodeAllowance is more links than a node opens at once. So many callers do not count against a host from which a
	// node has called, and so strangers gain nothing by calling from many addresses.
	nodeAllowance = 16
)

// lobby holds the unproven callers. It turns nobody away at the door, since then a crowd that stands still would keep
// out a node, which needs only two round trips. Instead the oldest of the busiest host must go.
type lobby struct {
	mu         sync.Mutex
	waiting    hosts.Crowd[*visitor]
	allowances map[netip.Addr]int
}

type visitor struct {
	conn net.Conn
	host netip.Addr
}

// enter adds a caller, and closes the connection of another if there are too many.
func (l *lobby) enter(conn net.Conn) (leave func(proven bool)) {
	v := &visitor{conn, hosts.Of(conn.RemoteAddr())}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting.Len() == maxUnproven {
		out := l.waiting.Busiest(l.allowances)[0]
		_ = out.conn.Close()
		l.waiting.Remove(out.host, out)
	}
	l.waiting.Add(v.host, v)
	return func(proven bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waiting.Remove(v.host, v)
		if !proven {
			return
		}
		if l.allowances == nil || len(l.allowances) == maxAccepted {
			l.allowances = make(map[netip.Addr]int)
		}
		l.allowances[v.host] = nodeAllowance
	}
}
