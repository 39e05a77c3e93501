package fetcher

import (
	"context"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/transport"
)

const (
	// briefWait is the longest that a Fetch waits while it may be holding up a partition that it leaves out.
	briefWait = 20 * time.Millisecond
	// hurryTime is how long a source's Fetches stay brief after one was cut short, which bounds how often that happens.
	hurryTime = time.Second
)

// flight is a Fetch that has not been answered.
type flight struct {
	number   int64 // From 1, among all of the Fetcher's.
	node     transport.Node
	asks     []ask
	maxBytes int
	maxWait  time.Duration
	rack     string

	sent   time.Time
	idle   bool // No partition of it is known to have records, so the broker may hold it for maxWait.
	cancel context.CancelFunc
	cut    bool
}

// launch sends a Fetch for all of a source's fetchable partitions.
func (f *Fetcher) launch(ctx context.Context, p *round, src *source, maxBytes int) {
	f.flights++
	fl := &flight{number: f.flights, node: src.node, asks: src.fetchable, maxBytes: maxBytes, maxWait: f.config.MaxWait, sent: p.now}
	fl.rack = f.rack(p, fl.asks)
	if src.partial || p.now.Before(src.hurriedUntil) {
		fl.maxWait = min(fl.maxWait, briefWait)
	}
	fl.idle = !slices.ContainsFunc(fl.asks, func(a ask) bool { return a.offset < a.stream.highWatermark })
	src.flight = fl
	for _, a := range fl.asks {
		a.stream.flight = fl.number
	}
	ctx, fl.cancel = context.WithCancel(ctx)
	f.tasks.Go(func() {
		defer fl.cancel()
		f.fetch(ctx, src, fl)
	})
}

// cutShort abandons a Fetch that the broker seems to be holding, for the sake of a partition that it leaves out.
// The protocol cannot recall a request, so this costs the connection and the session.
func (src *source) cutShort(p *round) {
	fl := src.flight
	if fl.cut || !fl.idle || fl.maxWait <= briefWait || !p.due(retry{at: fl.sent.Add(briefWait)}) {
		return
	}
	fl.cut, src.hurriedUntil = true, p.now.Add(hurryTime)
	fl.cancel()
}
