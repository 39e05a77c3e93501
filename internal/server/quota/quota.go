// Package quota meters what clients use, and says how long they must pause for it. Each quota is a token bucket that
// may go into debt, so a request of any size goes through, and is paid for afterwards. Invariants:
//   - [Client.Take] and [Client.TryTake] grant nothing while a bucket is in debt. So over any time, those who share a
//     bucket get at most its rate, its burst and one request, however many connections they use. [Client.Borrow]
//     adds at most a minute of the rate to that.
//   - A bucket outlives its connections, and is forgotten only when it is full, and so as good as new.
//   - A client with no quota reads no clock. One with a quota allocates nothing, and locks only its own bucket.
//   - There is no goroutine, and no timer but that of a request which waits.
package quota

import (
	"log/slog"
	"math"
	"net/netip"
	"time"

	"golang.org/x/time/rate"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/hosts"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// spanPerBurst sizes the burst. Over the span of all its windows, a client gains a twentieth by having been idle.
const spanPerBurst = 20

// Quotas holds the buckets of one node. It is safe for concurrent use.
type Quotas struct {
	image   func() *metadata.Image
	started time.Time
	// burst is the time for which an idle client may save up its quota. Partitions come in lumps, so for them it is
	// the whole span of the windows (KIP-599).
	burst, mutationBurst time.Duration
	buckets              buckets

	logger   *slog.Logger
	logLines *rate.Limiter
}

// New returns meters for the quotas of the latest image.
func New(cfg config.Quotas, image func() *metadata.Image, logger *slog.Logger) *Quotas {
	return &Quotas{
		image:         image,
		started:       time.Now(),
		burst:         cfg.Window / spanPerBurst * time.Duration(cfg.Windows),
		mutationBurst: cfg.MutationWindow * time.Duration(cfg.MutationWindows),
		buckets:       newBuckets(maxBuckets),
		logger:        logger,
		logLines:      rate.NewLimiter(1, 10),
	}
}

func (q *Quotas) now() time.Duration { return time.Since(q.started) }

// ConnectionRate returns the connections that an address may open in a second, which is +Inf if it has no quota.
func ConnectionRate(image *metadata.Image, addr netip.Addr) float64 {
	if image != nil {
		for _, name := range []string{hosts.Plain(addr).String(), ""} {
			entity := metadata.QuotaEntity{metadata.QuotaIP: {Present: true, Name: name}}
			if limit := image.Quotas().Of(entity)[metadata.ConnectionCreationRate]; limit > 0 {
				return limit
			}
		}
	}
	return math.Inf(1)
}
