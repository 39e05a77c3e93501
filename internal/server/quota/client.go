package quota

import (
	"context"
	"math"
	"time"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

const (
	// recheckEvery is how soon a request that waits notices a change to its quota.
	recheckEvery = time.Second
	// maxCredit is the debt past which nothing is lent. Few clients would sit out a longer pause and still deliver.
	maxCredit = time.Minute
	// reportEvery spaces the lines of the log about one bucket.
	reportEvery = time.Minute
	// maxLoggedNameBytes shortens the names that clients choose.
	maxLoggedNameBytes = 200
)

// Client is the quotas of one connection, and is for one goroutine. The zero value has none.
//
// Amounts are in the unit of their key, times a second: bytes, partitions, or what [Percent] gives. For a key that
// does not apply, everything is granted at once.
type Client struct {
	quotas    *Quotas
	known     *metadata.Quotas // From which the meters were made.
	principal auth.Principal
	clientID  string
	meters    *[clientKeys]meter // Nil while the cluster has no quotas.
}

// meter is a client's way to one bucket.
type meter struct {
	key metadata.QuotaKey
	rule
	burst  float64
	bucket *bucket // Nil until it is used.
}

// Percent converts the time that a request ran to the unit of request_percentage.
func Percent(ran time.Duration) float64 { return 100 * ran.Seconds() }

// Identify gives c the quotas that now apply to a principal and a client id. It is cheap unless any of those changed.
func (q *Quotas) Identify(c *Client, principal auth.Principal, clientID string) {
	latest := q.image().Quotas()
	if latest == c.known && (c.meters == nil || principal == c.principal && clientID == c.clientID) {
		return
	}
	*c = Client{quotas: q, known: latest, principal: principal, clientID: clientID}
	if latest.Len() == 0 {
		return
	}
	c.meters = new([clientKeys]meter)
	for i, rule := range rulesFor(latest, c.principal.Name(), clientID) {
		key, burst := metadata.QuotaKey(i), q.burst
		if key == metadata.ControllerMutationRate {
			burst = q.mutationBurst
		}
		c.meters[key] = meter{key: key, rule: rule, burst: rule.rate * burst.Seconds()}
	}
}

// Has reports whether a quota applies.
func (c *Client) Has(key metadata.QuotaKey) bool { return c.meters != nil && c.meters[key].rate > 0 }

// lock returns the bucket of a key that applies, locked and up to date.
func (c *Client) lock(key metadata.QuotaKey) *bucket {
	m, now := &c.meters[key], c.quotas.now()
	for ; ; m.bucket = nil {
		if m.bucket == nil {
			m.bucket = c.quotas.buckets.find(m, now)
		}
		b := m.bucket
		if b.mu.Lock(); !b.forgotten {
			b.rate, b.burst = m.rate, m.burst
			b.refill(now)
			return b
		}
		b.mu.Unlock()
	}
}

// skim charges an amount that leaves the bucket nearly full, and reports whether it did. That needs no refill, and so
// no clock, which is most of what a quota costs a client that keeps within it. It adds at most 1% to a burst.
func (m *meter) skim(amount float64) (charged bool) {
	b := m.bucket
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if charged = !b.forgotten && b.waiters == 0 && b.burst == m.burst && b.tokens-amount >= 0.99*b.burst; charged {
		b.tokens = min(b.tokens-amount, b.burst)
	}
	return charged
}

// Charge records what was used in any case, or gives back an amount below zero. Like the other methods, it returns
// the pause after which the client's next request would not have to wait.
func (c *Client) Charge(key metadata.QuotaKey, amount float64) (pause time.Duration) {
	if !c.Has(key) || c.meters[key].skim(amount) {
		return 0
	}
	b := c.lock(key)
	defer b.mu.Unlock()
	b.tokens -= amount
	return b.backlog()
}

// TryTake charges an amount, unless the bucket is in debt or others wait for it.
func (c *Client) TryTake(key metadata.QuotaKey, amount float64) (pause time.Duration, taken bool) {
	if !c.Has(key) || c.meters[key].skim(amount) {
		return 0, true
	}
	b := c.lock(key)
	defer b.mu.Unlock()
	if !b.free() {
		return max(b.backlog(), time.Millisecond), false
	}
	b.tokens -= amount
	return b.backlog(), true
}

// Borrow charges an amount out of turn, unless the bucket is over maxCredit in debt.
func (c *Client) Borrow(key metadata.QuotaKey, amount float64) (pause time.Duration, lent bool) {
	if !c.Has(key) {
		return 0, true
	}
	b := c.lock(key)
	defer b.mu.Unlock()
	if lent = b.debt() <= maxCredit; lent {
		b.tokens -= amount
	}
	return b.backlog(), lent
}

// Take charges an amount when those who came before have had theirs and the debt is paid. If ctx ends first, it
// charges nothing.
func (c *Client) Take(ctx context.Context, key metadata.QuotaKey, amount float64) (pause time.Duration, err error) {
	for c.Has(key) {
		b := c.lock(key)
		b.waiters, b.wanted = b.waiters+1, b.wanted+amount
		b.mu.Unlock()
		if pause, taken := c.wait(ctx, key, b, amount); taken {
			return pause, nil
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
	}
	return 0, nil
}

// wait keeps a place in a bucket's line until it can pay, ctx ends, or the client's quota is no longer that bucket.
func (c *Client) wait(ctx context.Context, key metadata.QuotaKey, b *bucket, amount float64) (pause time.Duration, taken bool) {
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
		taken = c.awaitCredit(ctx, key, b)
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiters, b.wanted = b.waiters-1, b.wanted-amount; b.waiters == 0 {
		b.wanted = 0 // Or errors of rounding would add up.
	}
	if taken {
		b.tokens -= amount
	}
	return b.backlog(), taken
}

func (c *Client) awaitCredit(ctx context.Context, key metadata.QuotaKey, b *bucket) bool {
	for {
		if c.quotas.Identify(c, c.principal, c.clientID); !c.Has(key) {
			return false
		}
		current := c.lock(key)
		debt := current.debt()
		current.mu.Unlock()
		if current != b || debt == 0 {
			return current == b
		}
		select {
		case <-time.After(min(debt, recheckEvery)):
		case <-ctx.Done():
			return false
		}
	}
}

// Portion returns how much a request that can choose its size should take: little enough that the rate stays even,
// and that those who wait are soon served.
func (c *Client) Portion(key metadata.QuotaKey) int {
	if !c.Has(key) {
		return math.MaxInt32
	}
	b := c.lock(key)
	defer b.mu.Unlock()
	return int(min(max(b.burst/2/float64(1+b.waiters), 1), math.MaxInt32))
}

// Report tells the operator that the client is being throttled, unless the log has lately said so.
func (c *Client) Report(key metadata.QuotaKey, pause time.Duration) {
	if !c.Has(key) {
		return
	}
	b := c.lock(key)
	due := b.filledAt >= b.quietUntil && c.quotas.logLines.Allow()
	if due {
		b.quietUntil = b.filledAt + reportEvery
	}
	b.mu.Unlock()
	if m := &c.meters[key]; due {
		c.quotas.logger.Info("throttling a client that is over its quota", "user", shorten(c.principal.Name()), "client_id", shorten(c.clientID),
			"quota", key.String(), "limit", m.rate, "set_for", m.entity.String(), "pause", pause)
	}
}

func shorten(name string) string { return name[:min(len(name), maxLoggedNameBytes)] }
