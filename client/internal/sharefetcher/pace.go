package sharefetcher

import (
	"time"

	"github.com/klamm-io/klamm/internal/notify"
)

// horizon is how much work is acquired ahead of the loops. No other member can have those records meanwhile, and
// each that is handed back unread has used up a delivery.
const horizon = 500 * time.Millisecond

// pace is how fast the loops have been since they began.
type pace struct {
	finished  int
	perRecord time.Duration // A moving average.
}

func (p *pace) add(took time.Duration) {
	p.finished++
	p.perRecord += (took - p.perRecord) / time.Duration(min(p.finished, 8))
}

// ahead is how many records should be waiting. It is no more than have been finished, so it doubles with each fetch.
func (f *Fetcher) ahead() int {
	perLoop := min(int(horizon/max(f.pace.perRecord, 1)), f.config.MaxRecords)
	return min(perLoop*len(f.loops), f.pace.finished, f.config.MaxRecords)
}

// fetchSize is how many records to ask of one leader.
func (f *Fetcher) fetchSize() int {
	return max(1, min(f.waiting+max(f.ahead()-f.buffered, 0)/len(f.sources), f.config.MaxRecords))
}

// demand has each leader asked once, so that none is passed over while another keeps the loops busy.
func (f *Fetcher) demand() {
	for _, src := range f.sources {
		if !src.demanded {
			src.demanded = true
			notify.Send(src.wake)
		}
	}
}
