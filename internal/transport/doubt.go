package transport

import (
	"context"
	"fmt"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
)

const (
	// OverdueAfter is how long a broker may be silent before it is in doubt. That is far less than a request's
	// timeout, because doubt costs only a look at the cluster through another broker.
	OverdueAfter = time.Second
	// shunTime is how long [NetworkClient.Shun] lasts.
	shunTime = 5 * time.Second
)

// A Doubt is a connection whose broker may be dead, hung or cut off.
type Doubt struct {
	Target
	// Since is when the trouble began.
	Since time.Time
	// Overdue says that a request, or an attempt to connect, is still waiting. Otherwise such an attempt has failed.
	Overdue bool
}

// Doubts returns the connections that are in doubt now.
func (c *NetworkClient) Doubts() []Doubt {
	c.selector.mu.Lock()
	defer c.selector.mu.Unlock()
	return c.selector.doubts(time.Now())
}

// Curtail gives what a connection is waiting for only until it is overdue, and no longer until it times out.
// It is for a broker whose work is known to have gone to another.
func (c *NetworkClient) Curtail(to Target) {
	c.selector.mu.Lock()
	defer c.selector.mu.Unlock()
	switch ch := c.selector.channels[to]; {
	case ch == nil:
	case ch.connected():
		ch.conn.curtail()
	case ch.setUpOverdue(time.Now()):
		ch.cancelSetUp(fmt.Errorf("%w after %v", ErrTimeout, time.Since(ch.dialedAt).Round(time.Millisecond)))
	}
}

// Shun makes [NetworkClient.LeastLoaded] prefer other brokers for a while. It is for one whose answers are of no
// help, as when it is cut off from the rest of its cluster.
func (c *NetworkClient) Shun(node Node) {
	c.selector.mu.Lock()
	defer c.selector.mu.Unlock()
	if ch := c.selector.channels[Target{Node: node}]; ch != nil {
		ch.shunnedAt = time.Now()
	}
}

// doubts needs the caller to hold mu.
func (s *Selector) doubts(now time.Time) (doubts []Doubt) {
	for to, ch := range s.channels {
		switch {
		case ch.connected():
			if oldest := ch.conn.oldestOpen(); oldest != nil && !now.Before(ch.conn.overdueAt(oldest)) {
				doubts = append(doubts, Doubt{to, ch.conn.overdueAt(oldest).Add(-OverdueAfter), true})
			}
		case ch.failures > 0 && (ch.active || ch.recentFailure() != nil):
			doubts = append(doubts, Doubt{to, ch.failingSince, ch.setUpOverdue(now)})
		case ch.setUpOverdue(now):
			doubts = append(doubts, Doubt{to, ch.dialedAt, true})
		}
	}
	return doubts
}

// suspects gives 2 for each address with a connection in doubt, and 1 for one where the client lately gave up waiting.
// The caller holds mu.
func (s *Selector) suspects(now time.Time) map[string]int {
	suspects := map[string]int{}
	for to, ch := range s.channels {
		if now.Sub(ch.timedOutAt) < maxFailureAge {
			suspects[to.Address] = 1
		}
	}
	for _, d := range s.doubts(now) {
		suspects[d.Address] = 2
	}
	return suspects
}

// doubted tells the owner that [NetworkClient.Doubts] may have grown.
func (s *Selector) doubted() { notify.Send(s.cfg.Doubted) }

// watchSetUp returns the context of an attempt to connect, and the function to call when that has ended.
func (s *Selector) watchSetUp(ch *channel) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(s.ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	ch.dialedAt, ch.cancelSetUp = time.Now(), cancel
	overdue := time.AfterFunc(OverdueAfter, s.doubted)
	return ctx, func() {
		overdue.Stop()
		cancel(nil)
	}
}

func (ch *channel) setUpOverdue(now time.Time) bool {
	return ch.step != "" && now.Sub(ch.dialedAt) >= OverdueAfter
}

// oldestOpen returns the call whose outcome comes next, or nil. The caller holds mu.
func (c *connection) oldestOpen() *inFlight {
	switch {
	case len(c.unanswered) > 0:
		return &c.unanswered[0]
	case c.writing.call != nil:
		return &c.writing
	}
	return nil
}

// overdueAt is when the broker will have been silent for too long about a call. Only a Fetch is excused for the time
// that it may be held: for other requests that is a limit, and seldom reached. The caller holds mu.
func (c *connection) overdueAt(f *inFlight) time.Time {
	since := f.sentAt
	if since.Before(c.excusedUntil) {
		since = c.excusedUntil
	}
	if c.ch.to.Purpose == Fetch {
		since = since.Add(f.wait)
	}
	return since.Add(OverdueAfter)
}

// curtail brings forward the deadlines of the calls in flight. The caller holds mu.
func (c *connection) curtail() {
	for i := range c.unanswered {
		if f := &c.unanswered[i]; c.overdueAt(f).Before(f.deadline) {
			f.deadline = c.overdueAt(f)
			c.wakeAt(f.deadline)
		}
	}
}
