package api

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/controller"
)

// defaultAdminTimeout is the wait of a request that sets none.
const defaultAdminTimeout = 30 * time.Second

// within yields, and returns the context for a wait that a request's timeout bounds.
// With no timeout, Kafka starts a change and reports at once that it timed out. Waiting tells the caller more.
func (c *Call) within(timeoutMillis int32) (context.Context, context.CancelFunc) {
	timeout := defaultAdminTimeout
	if timeoutMillis > 0 {
		timeout = time.Duration(timeoutMillis) * time.Millisecond
	}
	c.Yield()
	return context.WithTimeout(c.Context(), timeout)
}

// askAboutCluster makes a call to the controller, if the client has the right that the table gives for the cluster.
func askAboutCluster[Request, Reply any](
	c *Call, timeoutMillis int32, request Request, ask func(context.Context, Request) (Reply, error),
) (reply Reply, err error) {
	if err := c.permit(auth.Cluster); err != nil {
		return reply, err
	}
	ctx, cancel := c.within(timeoutMillis)
	defer cancel()
	return ask(ctx, request)
}

// askController passes on each of requests that has no error in errs, and waits. It returns an outcome for every
// request, which is zero for those with an error. If the whole call fails, they all get that error.
func askController[Request, Outcome any](
	c *Call, timeoutMillis int32, requests []Request, errs []error,
	ask func(context.Context, []Request) ([]Outcome, error),
) []Outcome {
	outcomes := make([]Outcome, len(requests))
	var passed []Request
	var places []int
	for i, request := range requests {
		if errs[i] == nil {
			passed, places = append(passed, request), append(places, i)
		}
	}
	if len(passed) == 0 {
		return outcomes
	}
	ctx, cancel := c.within(timeoutMillis)
	defer cancel()
	answers, err := ask(ctx, passed)
	for i, place := range places {
		if errs[place] = err; err == nil {
			outcomes[place] = answers[i]
		}
	}
	return outcomes
}

// askEach returns ask's answer for each of n things. It asks about many at once, so that their syncs overlap.
func askEach[Answer any](c *Call, n int, ask func(ctx context.Context, i int) Answer) []Answer {
	c.Yield()
	return askTogether(c.Context(), n, ask)
}

// askTogether is askEach for a call that has yielded.
func askTogether[Answer any](ctx context.Context, n int, ask func(ctx context.Context, i int) Answer) []Answer {
	const maxAtOnce = 64
	if n == 1 {
		return []Answer{ask(ctx, 0)}
	}
	answers := make([]Answer, n)
	var asking errgroup.Group
	asking.SetLimit(maxAtOnce)
	for i := range answers {
		asking.Go(func() error {
			answers[i] = ask(ctx, i)
			return nil
		})
	}
	_ = asking.Wait() // Failures are in the answers.
	return answers
}

// distinct returns the first item with each key, because a reply has one entry for each, and beside it
// an error if the key comes again.
func distinct[Item any, Key comparable](items []Item, key func(Item) Key) (firsts []Item, errs []error) {
	places := make(map[Key]int, len(items))
	for _, item := range items {
		if place, seen := places[key(item)]; seen {
			errs[place] = controller.ErrNamedTwice
			continue
		}
		places[key(item)] = len(firsts)
		firsts, errs = append(firsts, item), append(errs, nil)
	}
	return firsts, errs
}
