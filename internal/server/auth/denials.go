package auth

import (
	"log/slog"
	"strings"
	"sync"
	"time"
)

// Clients retry, and choose the names that they ask for. So a window has one line for each distinct denial, and only
// so many, of which one principal cannot use up all.
const (
	denialWindow         = time.Minute
	maxDenialLines       = 100
	maxDenialLinesEach   = 20
	maxLoggedDenialBytes = 256 // Of a resource's name.
)

// denialLog tells the operator of the requests that were refused.
type denialLog struct {
	logger *slog.Logger

	mu        sync.Mutex
	windowEnd time.Time
	logged    map[Action]bool
	lines     map[Principal]int
	unlogged  int // Since the last line.
}

// LogDenial records that a request was refused for want of a right. It is not for what a list merely leaves out.
func (a *Authorizer) LogDenial(action Action, api string) {
	action.Name = action.Name[:min(len(action.Name), maxLoggedDenialBytes)]
	if unlogged, ok := a.denials.admit(action); ok {
		a.denials.logger.Info("denied by the ACLs", "principal", action.Principal, "host", action.Host, "api", api,
			"operation", action.Operation, "resource", action.Resource, "name", action.Name, "not_logged_before", unlogged)
	}
}

// admit reports whether a denial gets a line, and if so how many have had none since the last.
func (l *denialLog) admit(action Action) (unlogged int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now := time.Now(); !now.Before(l.windowEnd) {
		l.windowEnd, l.logged, l.lines = now.Add(denialWindow), map[Action]bool{}, map[Principal]int{}
	}
	if l.logged[action] || len(l.logged) == maxDenialLines || l.lines[action.Principal] == maxDenialLinesEach {
		l.unlogged++
		return 0, false
	}
	action.Name = strings.Clone(action.Name) // Or it could keep a whole request alive.
	l.logged[action] = true
	l.lines[action.Principal]++
	unlogged, l.unlogged = l.unlogged, 0
	return unlogged, true
}
