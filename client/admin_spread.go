package client

import (
	"context"
	"sync"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// spreadTimeout bounds the wait for every broker to hear of a change.
const spreadTimeout = 10 * time.Second

// A hearing asks one broker whether it shows a change.
type hearing func(ctx context.Context, broker cluster.Route) (heard bool, err error)

// awaitSpread waits until every broker that answers has heard of a change to a subject.
// A slow broker earns only a warning, since it cannot undo a change that has been made.
func (a *Admin) awaitSpread(ctx context.Context, subject string, ask hearing) {
	ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
	defer cancel()
	var polls sync.WaitGroup
	for _, broker := range a.cluster.Snapshot().Brokers {
		polls.Go(func() {
			if !awaitHearing(ctx, cluster.Attempt(broker.Node), ask) {
				a.logger.Warn("a broker has not yet heard of a change to "+subject, "broker", broker.ID)
			}
		})
	}
	polls.Wait()
}

func awaitHearing(ctx context.Context, broker cluster.Route, ask hearing) bool {
	pace := transport.Backoff{Base: 5 * time.Millisecond, Max: 500 * time.Millisecond}
	for polls := 1; ; polls++ {
		switch heard, err := ask(ctx, broker); {
		case err != nil:
			return ctx.Err() == nil // A broker that is down misleads nobody, and one that will not say cannot be waited for.
		case heard:
			return true
		case transport.Sleep(ctx, pace.Delay(polls)) != nil:
			return false
		}
	}
}
