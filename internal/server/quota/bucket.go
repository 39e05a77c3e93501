package quota

import (
	"hash/maphash"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

const (
	// maxBuckets bounds the buckets that clients can cause by their choice of names.
	maxBuckets = 100_000
	// maxPause bounds one pause. The debt stays, and the next request waits for the rest of it.
	maxPause = 5 * time.Minute
	// Full buckets are forgotten when another is made, but only so often, since that looks at them all.
	sweepEvery, sweepEveryWhenFull = time.Minute, time.Second
)

// bucket is the account of those who share a quota.
type bucket struct {
	// turn is held by the first of the requests that wait. The others queue for it in order.
	turn chan struct{}

	mu          sync.Mutex
	rate, burst float64 // Tokens a second, and the most that are kept.
	tokens      float64 // Below zero for a debt.
	filledAt    time.Duration
	waiters     int
	wanted      float64 // By the waiters.
	quietUntil  time.Duration
	forgotten   bool
}

func (b *bucket) refill(now time.Duration) {
	if now > b.filledAt {
		b.tokens, b.filledAt = b.tokens+b.rate*(now-b.filledAt).Seconds(), now
	}
	b.tokens = min(b.tokens, b.burst)
}

// debt returns the time until the first waiter may go.
func (b *bucket) debt() time.Duration { return b.timeToEarn(-b.tokens) }

// backlog returns the time until a request that came now could go.
func (b *bucket) backlog() time.Duration { return b.timeToEarn(b.wanted - b.tokens) }

// timeToEarn rounds up to the milliseconds of a throttle time, so that a client that obeys one finds its debt paid.
func (b *bucket) timeToEarn(tokens float64) time.Duration {
	const roundingError = 1e-6
	millis := math.Ceil(tokens/b.rate*1000 - roundingError)
	return time.Duration(min(max(millis, 0), float64(maxPause.Milliseconds()))) * time.Millisecond
}

// free reports whether a request may go at once, and would overtake nobody.
func (b *bucket) free() bool { return b.waiters == 0 && b.debt() == 0 }

// forgetIfIdle reports whether the bucket is as good as new, and if so tells those who still point to it.
func (b *bucket) forgetIfIdle(now time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refill(now)
	b.forgotten = b.waiters == 0 && b.tokens == b.burst && now >= b.quietUntil
	return b.forgotten
}

// buckets finds the bucket of a rule. It keeps only a hash of the names, which may be long.
type buckets struct {
	limit int
	seed  maphash.Seed

	mu      sync.Mutex
	byOwner map[uint64]*bucket
	sweptAt time.Duration
}

// owner is whose a bucket is.
type owner struct {
	key    metadata.QuotaKey
	entity metadata.QuotaEntity
	crowd  bool // It is for all who match the entity and found no room for their own.
}

func newBuckets(limit int) buckets {
	return buckets{limit: limit, seed: maphash.MakeSeed(), byOwner: map[uint64]*bucket{}}
}

// find makes the bucket if there is none. Past the limit, newcomers under the same rule share one.
func (s *buckets) find(m *meter, now time.Duration) *bucket {
	id := maphash.Comparable(s.seed, owner{key: m.key, entity: m.sharers})
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byOwner[id] == nil && !s.makeRoom(now) {
		id = maphash.Comparable(s.seed, owner{key: m.key, entity: m.entity, crowd: true})
	}
	if s.byOwner[id] == nil {
		s.byOwner[id] = &bucket{turn: make(chan struct{}, 1), rate: m.rate, burst: m.burst, tokens: m.burst, filledAt: now}
	}
	return s.byOwner[id]
}

func (s *buckets) makeRoom(now time.Duration) bool {
	if since := now - s.sweptAt; since >= sweepEvery || since >= sweepEveryWhenFull && len(s.byOwner) >= s.limit {
		maps.DeleteFunc(s.byOwner, func(_ uint64, b *bucket) bool { return b.forgetIfIdle(now) })
		s.sweptAt = now
	}
	return len(s.byOwner) < s.limit
}
