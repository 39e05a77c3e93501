package storage

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
)

const (
	// A wait lasts at most half a round. Timers are no finer than minLinger, so a quicker disk never has one.
	minLinger, maxLinger = time.Millisecond, 10 * time.Millisecond
	// After each wait in vain, twice as many rounds go without one, within these bounds.
	minLingerRest, maxLingerRest = 4, 512
	// A round of more bytes than this may be slow for its size alone, and to wait would save none of that time.
	smallRoundBytes = 64 << 10
)

// linger holds a round back on a slow disk until most of the writers that the last one answered have sent again.
// Otherwise they just miss it, and each of their writes waits for two syncs. Writers that do not wait for answers gain
// nothing by that, and for them it soon gives up.
type linger struct {
	appends, awaited atomic.Int64
	arrived          chan struct{}

	// These are the committer's.
	collected  int64            // The appends before the last round.
	took       [4]time.Duration // The latest small rounds. The quickest counts, since one stall makes no slow disk.
	until      time.Time
	rest, left int // Rounds.
}

func (g *linger) noteAppend() {
	if g.appends.Add(1) == g.awaited.Load() {
		notify.Send(g.arrived)
	}
}

// noteRound comes before the round's writers are answered. The round was collected after so many appends.
func (g *linger) noteRound(collected int64, bytes int, took time.Duration) {
	answered := collected - g.collected
	g.collected, g.left = collected, max(0, g.left-1)
	if bytes <= smallRoundBytes || g.took[3] == 0 { // At first, any round is better than none.
		g.took = [...]time.Duration{took, g.took[0], g.took[1], g.took[2]}
	}
	if patience := min(took/2, slices.Min(g.took[:])/2, maxLinger); patience >= minLinger && g.left == 0 {
		g.until = time.Now().Add(patience)
		g.awaited.Store(g.appends.Load() + answered - answered/4)
	}
}

func (g *linger) wait() {
	if g.until.IsZero() {
		return
	}
	due := time.After(time.Until(g.until))
	g.until = time.Time{}
	for g.appends.Load() < g.awaited.Load() {
		select {
		case <-g.arrived:
		case <-due:
			g.rest = min(max(2*g.rest, minLingerRest), maxLingerRest)
			g.left = g.rest
			return
		}
	}
	g.rest /= 2
}
