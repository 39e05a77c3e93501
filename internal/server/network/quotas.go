package network

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/server/hosts"
)

// Limits are the bounds that can change while a [Server] runs. Lowering one closes no connection.
type Limits struct {
	// HandlerSlots is how many requests may run at once (num.io.threads).
	HandlerSlots int
	// Server bounds all listeners together, and Listeners those that it names.
	Server    ConnectionLimits
	Listeners map[string]ConnectionLimits
	// PerAddress bounds the connections of each address that is not in Overrides (max.connections.per.ip).
	PerAddress int
	Overrides  map[netip.Addr]int
}

// ConnectionLimits bound the connections that are open (max.connections), and those that are accepted in a second
// (max.connection.creation.rate).
type ConnectionLimits struct{ Open, Rate int }

// Unlimited is a count or a rate that bounds nothing.
const Unlimited = math.MaxInt32

func (l *Limits) ofListener(name string) ConnectionLimits {
	if own, ok := l.Listeners[name]; ok {
		return own
	}
	return ConnectionLimits{Unlimited, Unlimited}
}

func (l *Limits) ofAddress(address netip.Addr) int {
	if own, ok := l.Overrides[address]; ok {
		return own
	}
	return l.PerAddress
}

var errDisplaced = errors.New("max.connections was reached, and its place went to a newcomer: one on a listener for nodes, " +
	"or one from an address with fewer that have yet to log in")

// ConnectionQuotas counts connections, and gives each a place when there is room for it.
type ConnectionQuotas struct {
	mu         sync.Mutex
	limits     Limits
	byAddress  map[netip.Addr]int // Those that wait too.
	byListener map[string]int
	placed     map[*ticket]struct{}
	waiting    []*ticket // For a place, oldest first.
	lobby      hosts.Crowd[*ticket]
}

// ticket is one connection as the quotas know it.
type ticket struct {
	listener *Listener
	address  netip.Addr
	arrived  time.Time
	placed   chan struct{} // Closed once it has a place.
	quietFor func() time.Duration
	evict    func(reason error) // Does not block, or call the quotas.

	// The quotas' mutex guards the rest.
	counted bool
}

func newConnectionQuotas() *ConnectionQuotas {
	return &ConnectionQuotas{
		byAddress:  make(map[netip.Addr]int),
		byListener: make(map[string]int),
		placed:     make(map[*ticket]struct{}),
	}
}

func (q *ConnectionQuotas) setLimits(limits Limits) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limits = limits
	q.placeWaitersLocked()
}

// arrive counts a new connection, or refuses it. If it wants a place, it gets one now or waits its turn.
func (q *ConnectionQuotas) arrive(t *ticket, wantsPlace bool) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if limit := q.limits.ofAddress(t.address); q.byAddress[t.address] >= limit {
		return fmt.Errorf("its address is at its limit of %d connections; close some, or raise max.connections.per.ip", limit)
	}
	defer q.placeWaitersLocked() // Whoever is put out may leave a place.
	var fits bool
	var displaced *ticket
	if wantsPlace {
		fits, displaced = q.roomForLocked(t)
	}
	if !fits || t.listener.secured() {
		if err := q.enterLobbyLocked(t); err != nil {
			return err
		}
	}
	if displaced != nil && displaced.counted { // The lobby may have put out the same one.
		q.evictLocked(displaced, errDisplaced)
	}
	t.counted = true
	q.byAddress[t.address]++
	if fits {
		q.placeLocked(t)
	} else if wantsPlace {
		q.waiting = append(q.waiting, t)
	}
	return nil
}

// leave frees all that a connection holds. Further calls do nothing.
func (q *ConnectionQuotas) leave(t *ticket) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.forgetLocked(t)
	q.placeWaitersLocked()
}

func (q *ConnectionQuotas) evictLocked(t *ticket, reason error) {
	q.forgetLocked(t)
	t.evict(reason)
}

func (q *ConnectionQuotas) forgetLocked(t *ticket) {
	if !t.counted {
		return
	}
	t.counted = false
	if q.byAddress[t.address]--; q.byAddress[t.address] == 0 {
		delete(q.byAddress, t.address)
	}
	q.lobby.Remove(t.address, t)
	if _, ok := q.placed[t]; ok {
		delete(q.placed, t)
		q.byListener[t.listener.Name]--
	} else if i := slices.Index(q.waiting, t); i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
}

func (q *ConnectionQuotas) placeLocked(t *ticket) {
	q.placed[t] = struct{}{}
	q.byListener[t.listener.Name]++
	if !t.listener.secured() {
		q.lobby.Remove(t.address, t)
	}
	close(t.placed)
}

func (q *ConnectionQuotas) placeWaitersLocked() {
	q.waiting = slices.DeleteFunc(q.waiting, func(t *ticket) bool {
		fits := !q.serverFullLocked() && !q.listenerFullLocked(t.listener)
		if fits {
			q.placeLocked(t)
		}
		return fits
	})
}

func (q *ConnectionQuotas) serverFullLocked() bool { return len(q.placed) >= q.limits.Server.Open }

func (q *ConnectionQuotas) listenerFullLocked(l *Listener) bool {
	return q.byListener[l.Name] >= q.limits.ofListener(l.Name).Open
}

// roomForLocked reports whether a newcomer may have a place, and whose if none is free.
func (q *ConnectionQuotas) roomForLocked(t *ticket) (fits bool, from *ticket) {
	listenerFull := q.listenerFullLocked(t.listener)
	if !listenerFull && !q.serverFullLocked() {
		return true, nil
	}
	// The margin keeps two addresses from taking one place from each other in turn.
	if crowd := q.lobby.Busiest(nil); len(crowd) > len(q.lobby.From(t.address))+1 {
		for _, other := range crowd {
			if _, placed := q.placed[other]; placed && (!listenerFull || other.listener.Name == t.listener.Name) {
				return true, other
			}
		}
	}
	if !listenerFull && t.listener.ForNodes {
		from = q.leastNeedyClientLocked()
	}
	return from != nil, from
}

// leastNeedyClientLocked returns the client that has been quiet longest, and if it can one that has not logged in.
func (q *ConnectionQuotas) leastNeedyClientLocked() (least *ticket) {
	for t := range q.placed {
		switch inLobby, leastInLobby := q.lobby.Has(t), q.lobby.Has(least); {
		case t.listener.ForNodes:
		case least == nil, inLobby && !leastInLobby, inLobby == leastInLobby && t.quietFor() > least.quietFor():
			least = t
		}
	}
	return least
}
