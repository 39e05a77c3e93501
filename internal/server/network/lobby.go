package network

import (
	"errors"
	"net/netip"
	"slices"
	"time"
)

// lobbyGrace is how long a connection in a full lobby is safe from newcomers of its own address. Without it, a
// crowd behind one address would push each other out before any could finish.
const lobbyGrace = time.Second

var errLobbyFull = errors.New("too many connections are logging in or waiting for max.connections, and its address has the most")

// lobbyLimit keeps those that have yet to log in from taking the places of those that could.
func lobbyLimit(maxConnections int) int { return min(max(maxConnections/4, 256), 4096) }

// lobby holds the connections that have proved nothing yet: they wait for a place, or have still to log in.
type lobby struct {
	size      int
	byAddress map[netip.Addr][]*ticket // Oldest first.
}

func (l *lobby) add(t *ticket) {
	t.inLobby = true
	l.size++
	l.byAddress[t.address] = append(l.byAddress[t.address], t)
}

func (l *lobby) remove(t *ticket) {
	if !t.inLobby {
		return
	}
	t.inLobby = false
	l.size--
	others := slices.DeleteFunc(l.byAddress[t.address], func(other *ticket) bool { return other == t })
	if l.byAddress[t.address] = others; len(others) == 0 {
		delete(l.byAddress, t.address)
	}
}

// busiest returns the connections of the address that has the most or, of several such, the oldest.
func (l *lobby) busiest() (most []*ticket) {
	for _, tickets := range l.byAddress {
		if len(tickets) > len(most) || len(tickets) == len(most) && tickets[0].arrived.Before(most[0].arrived) {
			most = tickets
		}
	}
	return most
}

// givesWayTo returns who must leave a full lobby for a newcomer, or nil if the newcomer must. It is the oldest of
// the address that has the most, so a flood crowds out only itself.
func (l *lobby) givesWayTo(newcomer *ticket) *ticket {
	if oldest := l.busiest()[0]; oldest.address != newcomer.address || newcomer.arrived.Sub(oldest.arrived) >= lobbyGrace {
		return oldest
	}
	return nil
}
