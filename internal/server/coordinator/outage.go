package coordinator

import (
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

var errTooFewReplicas = wire.Errorf(kerr.CoordinatorNotAvailable,
	"the coordinator's partition has fewer in-sync replicas than min.insync.replicas; bring its brokers back")

// outage is what a shard knows of the times when the state of the cluster keeps it from serving.
type outage struct {
	short      atomic.Bool // The partition has too few in-sync replicas to take a write.
	recovered  atomic.Bool // It has enough again, and the shard's goroutine has yet to notice.
	turnedAway atomic.Bool // A call was refused since the machine last started its timers afresh.
}

// call submits an input, unless it is sure to fail. A write that failed in the log would cost a reload.
func (s *shard) call(input any, done answer) {
	switch {
	case !s.runtime.inContact():
		s.turnedAway.Store(true)
		done(nil, kerr.NotCoordinator)
	case s.short.Load() && !s.runtime.onlyReads(input):
		s.turnedAway.Store(true)
		done(nil, errTooFewReplicas)
	default:
		s.submit(input, done)
	}
}

func (s *shard) countReplicas(p *metadata.Partition) {
	short := len(p.ISR) < int(p.MinISR)
	if wasShort := s.short.Swap(short); wasShort && !short {
		s.recovered.Store(true)
		s.rouse()
	}
}

// makeUpForOutage ends the pause of a shard that can write again. It also keeps the machine from timing out
// clients that it would not hear: loading again starts every timer afresh, as a move to another node does.
func (s *shard) makeUpForOutage() {
	if s.recovered.Swap(false) {
		s.retry = retry{}
	}
	if s.machine == nil || s.runtime.fixedDeadlines {
		s.turnedAway.Store(false)
	} else if s.due(time.Now()) && (s.turnedAway.Swap(false) || s.short.Load() || !s.runtime.inContact()) {
		s.drop(kerr.CoordinatorLoadInProgress)
	}
}

// due reports whether the machine needs a Tick.
func (s *shard) due(now time.Time) bool {
	deadline := s.machine.Deadline()
	return !deadline.IsZero() && !deadline.After(now)
}
