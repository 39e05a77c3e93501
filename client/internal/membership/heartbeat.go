package membership

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/transport"
)

// firstBeat is the pause before a generation's first heartbeat. It doubles up to the interval.
// One rebalance often brings another, and a heartbeat is the only way to hear of it,
// or of a partition that another member has let go.
const firstBeat = 100 * time.Millisecond

// keepAlive sends heartbeats whenever the member has a generation. It goes on during a join,
// because a member that still holds partitions must notice if it is cut off.
func (m *Member) keepAlive(ctx context.Context) {
	var (
		seen    standing
		pause   time.Duration
		failure error
	)
	for ctx.Err() == nil {
		if m.session.expire(m.cfg.SessionTimeout) {
			m.logger.Warn("no contact with the group's coordinator for the session timeout; giving up all partitions", "error", failure)
		}
		at, contact := m.session.current()
		if at != seen && at.phase == steady {
			pause = firstBeat
		}
		seen, pause = at, min(max(pause, firstBeat), m.session.heartbeatInterval())
		expiry := contact.Add(m.cfg.SessionTimeout)

		var due <-chan time.Time
		var hurry <-chan struct{}
		if at.generation != assign.NoGeneration {
			due, hurry = time.After(min(pause, time.Until(expiry))), m.hurry
		}
		select {
		case <-due:
		case <-hurry:
			pause = 0
		case <-at.changed:
			continue
		case <-ctx.Done():
			return
		}
		if now, _ := m.session.current(); now == at && time.Now().Before(expiry) {
			failure, pause = m.beat(ctx, at, expiry), 2*pause
		}
	}
}

// beat sends one heartbeat. It waits for a third of the session timeout at most, which leaves
// time to try another connection, or another coordinator.
func (m *Member) beat(ctx context.Context, at standing, expiry time.Time) error {
	sent := time.Now()
	ctx, cancel := context.WithTimeout(ctx, min(m.cfg.SessionTimeout/3, expiry.Sub(sent)))
	defer cancel()
	coordinator, err := m.cluster.Coordinator(ctx, m.cfg.Group)
	if err == nil {
		err = m.protocol.heartbeat(ctx, at)
		if errors.Is(err, context.DeadlineExceeded) {
			m.cluster.Network().Disconnect(transport.Target{Node: coordinator, Purpose: transport.Heartbeat})
		}
	}
	switch {
	case err == nil || errors.Is(err, kerr.RebalanceInProgress):
		m.session.touch(sent)
	case errors.Is(err, kerr.GroupAuthorizationFailed) || errors.Is(err, kerr.TopicAuthorizationFailed):
		m.session.fail(err)
	}
	m.session.heard(at, err)
	return err
}
