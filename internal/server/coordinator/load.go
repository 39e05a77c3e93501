package coordinator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	// loadPatience is how long calls wait for a shard that is loading. Most loads take far less
	// than the pause that a client makes after COORDINATOR_LOAD_IN_PROGRESS.
	loadPatience = time.Second
	// The pause before a failed shard loads again doubles from one of these to the other.
	minRetryPause, maxRetryPause = 50 * time.Millisecond, 30 * time.Second
)

var errDamaged = wire.Errorf(kerr.CoordinatorNotAvailable, "the coordinator cannot read its partition; see the broker's log")

// retry paces the loads of a shard that keeps failing.
type retry struct {
	at     time.Time
	pause  time.Duration
	logged string // The last failure, which is not logged again.
}

func (r *retry) postpone() {
	r.pause = min(max(2*r.pause, minRetryPause), maxRetryPause)
	r.at = time.Now().Add(r.pause)
}

// fail drops the shard because of cause, and answers calls with refusal until it has loaded again.
func (s *shard) fail(refusal error, message string, cause error) {
	switch {
	case s.ctx.Err() != nil || errors.Is(cause, kerr.NotLeaderForPartition):
		refusal = kerr.NotCoordinator // The term is over, and nothing is wrong.
	case errors.Is(cause, kerr.NotEnoughReplicas):
		refusal = errTooFewReplicas
	case cause.Error() != s.retry.logged:
		s.retry.logged = cause.Error()
		s.runtime.logger.Error(message, "topic", s.runtime.topic, "partition", s.partition, "error", cause)
	}
	s.drop(refusal)
	s.retry.postpone()
}

// tryLoad loads the shard, unless it is too soon after a failure, and reports whether it is loaded.
func (s *shard) tryLoad() bool {
	if time.Now().Before(s.retry.at) {
		return false
	}
	loaded := make(chan error, 1)
	s.runtime.goroutines.Go(func() { loaded <- s.load() })
	var err error
	select {
	case err = <-loaded:
	case <-time.After(loadPatience):
		s.refuse(kerr.CoordinatorLoadInProgress)
		err = <-loaded
	}
	if err != nil {
		s.fail(errDamaged, "the coordinator cannot read this partition, so what it holds is unavailable until it is repaired", err)
		return false
	}
	s.accept()
	return true
}

// load replays the whole log. That includes what is not yet committed, which will be, or else the term ends.
func (s *shard) load() error {
	select {
	case s.runtime.loadSlots <- struct{}{}:
		defer func() { <-s.runtime.loadSlots }()
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
	log, err := s.runtime.openLog(s.runtime.topic, s.partition)
	if err != nil {
		return err
	}
	if log.LeaderEpoch() != s.leaderEpoch {
		return kerr.NotLeaderForPartition
	}
	m, offsets := s.runtime.newMachine(), log.Offsets()
	for batch, err := range log.Batches(offsets.Start) {
		if err == nil {
			err = s.replay(m, batch)
		}
		if err != nil {
			return err
		}
	}
	s.log, s.machine, s.end, s.unwatch = log, m, offsets.End, log.Watch(s.wake)
	s.loaded, s.unload = context.WithCancel(s.ctx)
	return nil
}

func (s *shard) replay(m machine.Machine, batch record.Batch) error {
	if err := batch.CheckCRC(); err != nil {
		return fmt.Errorf("batch at offset %d: %w", batch.BaseOffset(), err)
	}
	if batch.IsControl() {
		if marker, ok := batch.Marker(); ok {
			applyMarker(m, marker)
		}
		return nil
	}
	apply := m.Replay
	if m, ok := m.(machine.Transactional); ok && batch.IsTransactional() {
		apply = func(r record.Record) error { return m.ReplayPending(batch.ProducerID(), r) }
	}
	for r, err := range s.runtime.coder.Records(batch) {
		if err != nil {
			return err
		}
		if err := apply(r); err != nil {
			return fmt.Errorf("record at offset %d: %w", r.Offset, err)
		}
	}
	return s.ctx.Err()
}
