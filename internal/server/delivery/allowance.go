package delivery

import (
	"sync"

	"github.com/klamm-io/klamm/internal/server/auth"
)

// allowance is a limit that no one principal can use up for the rest. What is held cannot be taken away, so past
// the limit there is a quarter more, for the principals that hold no more than a sixteenth of it.
type allowance struct {
	limit int

	mu    sync.Mutex
	total int
	held  map[auth.Principal]int
}

func (a *allowance) take(who auth.Principal, n int) bool {
	if n == 0 {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if over := a.total + n - a.limit; over > a.limit/4 || over > 0 && a.held[who]+n > a.limit/16 {
		return false
	}
	if a.held == nil {
		a.held = make(map[auth.Principal]int)
	}
	a.total += n
	a.held[who] += n
	return true
}

func (a *allowance) giveBack(who auth.Principal, n int) {
	if n == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.total -= n
	if a.held[who] -= n; a.held[who] == 0 {
		delete(a.held, who)
	}
}
