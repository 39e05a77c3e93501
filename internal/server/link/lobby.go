package link

import (
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/klamm-io/klamm/internal/server/network"
)

// maxUnproven bounds the callers that have yet to prove that they hold the secret.
const maxUnproven = 512

// lobby holds those callers. It turns nobody away at the door, since then a crowd that stands still would keep out
// a node, which needs only two round trips. Instead another must go.
type lobby struct {
	mu      sync.Mutex
	waiting []*visitor          // The oldest first.
	proven  map[netip.Addr]bool // Hosts from which a node has called.
}

type visitor struct {
	conn net.Conn
	host netip.Addr
}

// enter adds a caller, and closes the connection of another if there are too many.
func (l *lobby) enter(conn net.Conn) (leave func(proven bool)) {
	v := &visitor{conn, network.AddressOf(conn.RemoteAddr())}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == maxUnproven {
		i := l.leastWelcomeLocked()
		_ = l.waiting[i].conn.Close()
		l.waiting = slices.Delete(l.waiting, i, i+1)
	}
	l.waiting = append(l.waiting, v)
	return func(proven bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waiting = slices.DeleteFunc(l.waiting, func(other *visitor) bool { return other == v })
		if proven {
			if len(l.proven) == maxAccepted {
				clear(l.proven)
			}
			l.proven[v.host] = true
		}
	}
}

// leastWelcomeLocked finds the oldest caller from the host that has the most. A host that has a node counts as having
// fewer, so that strangers gain nothing by calling from many addresses.
func (l *lobby) leastWelcomeLocked() (worst int) {
	const allowance = 16 // More links than a node opens at once.
	counts := make(map[netip.Addr]int)
	for _, v := range l.waiting {
		counts[v.host]++
	}
	for host := range counts {
		if l.proven[host] {
			counts[host] -= allowance
		}
	}
	for i, v := range l.waiting {
		if counts[v.host] > counts[l.waiting[worst].host] {
			worst = i
		}
	}
	return worst
}
