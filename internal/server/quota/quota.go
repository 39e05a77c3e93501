// Package quota says how long a client must pause for what it has used. Every request passes through
// one [Throttler].
package quota

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
)

// Usage is what one request cost.
type Usage struct {
	Principal auth.Principal
	ClientID  string
	API       kmsg.Key
	// RecordBytes is the size of the records that were produced or fetched.
	RecordBytes int
}

// Throttler records a usage, and returns how long the client's connection must stay muted for it.
// It is safe for concurrent use and never waits.
type Throttler func(Usage) time.Duration

// Unlimited is the throttler of a node that has no quotas.
func Unlimited(Usage) time.Duration { return 0 }
