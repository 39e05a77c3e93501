package sharefetcher

import (
	"math"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/transport"
)

// idleGrace is how long unread records are kept for another loop, since handing them back uses up a delivery.
const idleGrace = time.Second

// source is the member's dealings with one leader. Its goroutine makes one request at a time, and holds the
// Fetcher's mutex, which guards the fields, except while it waits.
type source struct {
	fetcher *Fetcher
	node    transport.Node
	wake    chan struct{}

	assigned  map[partition]bool
	inSession map[address]partition
	epoch     int32 // Of the next request. It is zero if there is no session.
	demanded  bool  // A fetch is wanted, even if no loop is waiting by the time that it can be sent.
	ending    bool  // The session is to be closed, for the sake of the records that this releases.

	leases        []*lease
	bufferedBytes int
	acks, sent    []ack
	acksDueAt     time.Time

	setbacks int // Requests in a row that were in vain.
	retryAt  time.Time
	troubled bool // The last request was.
}

// source returns the source for a leader, and starts it if need be.
func (f *Fetcher) source(node transport.Node) *source {
	src := f.sources[node]
	if src == nil {
		src = &source{fetcher: f, node: node, wake: make(chan struct{}, 1), assigned: map[partition]bool{}, inSession: map[address]partition{}}
		f.sources[node] = src
		f.tasks.Go(src.run)
	}
	return src
}

func (src *source) run() {
	f := src.fetcher
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.ctx.Err() == nil {
		now := time.Now()
		src.tidy(now)
		if src.epoch == 0 && (f.closing || len(src.assigned) == 0) {
			break
		}
		if src.step(now) {
			f.changed.Broadcast()
		} else {
			src.sleep(src.nextDue(now))
		}
	}
	src.loseSession(transport.ErrClosed)
	delete(f.sources, src.node)
	f.changed.Broadcast()
}

// tidy forgets the leases that are over, and decides whether the session is still of use.
func (src *source) tidy(now time.Time) {
	f := src.fetcher
	resting := f.closing || len(f.loops) == 0 && now.Sub(f.idleSince) >= idleGrace
	for _, l := range src.leases {
		if l.check(now) != nil || !resting {
			continue
		}
		if _, ok := src.inSession[l.address()]; !ok {
			l.pass(math.MaxInt64, Release, now)
		}
		l.drop()
	}
	src.leases = slices.DeleteFunc(src.leases, func(l *lease) bool { return l.lost != nil || len(l.unread) == 0 && len(l.hands) == 0 })
	src.acks = slices.DeleteFunc(src.acks, func(a ack) bool {
		if a.lease.check(now) != nil {
			f.failed(a, a.lease.lost)
			f.changed.Broadcast()
		}
		return a.lease.lost != nil
	})
	src.ending = src.epoch != 0 && (src.ending || resting || len(src.assigned) == 0 && len(src.leases) == 0)
}

// step makes the most urgent request, and reports whether there was any.
func (src *source) step(now time.Time) bool {
	f := src.fetcher
	hungry := f.err == nil && len(f.loops) > 0 && len(src.assigned) > 0 && !src.ending &&
		src.bufferedBytes < f.config.MaxBytes && (src.demanded || f.waiting > 0 && f.buffered == 0)
	switch {
	case src.ending && len(src.acks) == 0:
		src.closeSession()
	case now.Before(src.retryAt):
		return false
	case slices.ContainsFunc(src.leases, func(l *lease) bool { return l.renewable() && !now.Before(l.renewAt) }):
		src.renew(now)
	case hungry && !slices.ContainsFunc(src.acks, src.strays):
		src.fetch()
	case len(src.acks) > 0 && (hungry || src.ending || !now.Before(src.acksDueAt) || anyThrough(src.acks, f.flushed)):
		src.acknowledge()
	default:
		return false
	}
	return true
}

// strays reports whether an acknowledgement cannot ride on a fetch, which would put its partition in the session.
func (src *source) strays(a ack) bool { return !src.assigned[a.lease.partition] }

// renewable reports whether the locks are to be renewed when they are due.
func (l *lease) renewable() bool {
	return l.unrenewable == nil && l.renewAt.Sub(l.progressAt) < l.source.fetcher.config.MaxHold
}

// nextDue returns the next time at which there may be something to do, or zero.
func (src *source) nextDue(now time.Time) (next time.Time) {
	consider := func(at time.Time) {
		if at.After(now) && (next.IsZero() || at.Before(next)) {
			next = at
		}
	}
	consider(src.retryAt)
	consider(src.fetcher.idleSince.Add(idleGrace))
	if len(src.acks) > 0 {
		consider(src.acksDueAt)
	}
	for _, l := range src.leases {
		consider(l.renewAt)
		consider(l.expiresAt)
	}
	return next
}

func (src *source) sleep(until time.Time) {
	f := src.fetcher
	f.mu.Unlock()
	defer f.mu.Lock()
	var due <-chan time.Time
	if !until.IsZero() {
		due = time.After(time.Until(until))
	}
	select {
	case <-due:
	case <-src.wake:
	case <-f.ctx.Done():
	}
}

// setback delays the next request. It counts once for each request.
func (src *source) setback(err error) {
	f := src.fetcher
	if f.lastErr = err; src.troubled {
		return
	}
	src.troubled = true
	src.setbacks++
	src.retryAt = time.Now().Add(f.config.Backoff.Delay(src.setbacks))
	if src.setbacks == setbacksUntilWarning {
		f.config.Logger.Warn("requests to a leader keep failing; still trying", "broker", src.node.ID, "error", err)
	}
}

// setbacksUntilWarning is enough to ride out an election.
const setbacksUntilWarning = 10
