package network

import (
	"errors"
	"time"
)

// lobbyGrace is how long a connection in a full lobby is safe from newcomers of its own address. Without it, a
// crowd behind one address would push each other out before any could finish.
const lobbyGrace = time.Second

var errLobbyFull = errors.New("too many connections are logging in or waiting for max.connections, and its address has the most")

// lobbyLimit keeps those that have yet to log in from taking the places of those that could.
func lobbyLimit(maxConnections int) int { return min(max(maxConnections/4, 256), 4096) }

// enterLobbyLocked counts a connection among those that have proved nothing yet: they wait for a place, or have still
// to log in. If the lobby is full, the oldest of the address that has the most must leave, or else the newcomer.
func (q *ConnectionQuotas) enterLobbyLocked(t *ticket) error {
	if q.lobby.Len() >= lobbyLimit(q.limits.Server.Open) {
		oldest := q.lobby.Busiest(nil)[0]
		if oldest.address == t.address && t.arrived.Sub(oldest.arrived) < lobbyGrace {
			return errLobbyFull
		}
		q.evictLocked(oldest, errLobbyFull)
	}
	q.lobby.Add(t.address, t)
	return nil
}

// loggedIn takes a connection that has a place out of the lobby.
func (q *ConnectionQuotas) loggedIn(t *ticket) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lobby.Remove(t.address, t)
}
