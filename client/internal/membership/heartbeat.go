package membership

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/transport"
)

// firstBeat is the pause before a generation's first heartbeat. It doubles up to the interval.
// One rebalance often brings another, and a heartbeat is the only way to hear of it.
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
		seen, pause = at, min(max(pause, firstBeat), m.cfg.HeartbeatInterval)
		expiry := contact.Add(m.cfg.SessionTimeout)

		var due <-chan time.Time
		if at.generation != assign.NoGeneration {
			due = time.After(min(pause, time.Until(expiry)))
		}
		select {
		case <-due:
			if time.Now().Before(expiry) {
				failure, pause = m.beat(ctx, at, expiry), 2*pause
			}
		case <-at.changed:
		case <-ctx.Done():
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
		req := &kmsg.HeartbeatRequest{Group: m.cfg.Group, MemberID: at.id, InstanceID: m.instanceID(), Generation: at.generation}
		_, err = cluster.Call(ctx, m.cluster, m.route(transport.Heartbeat), req, func(r *kmsg.HeartbeatResponse) error {
			return cluster.Refusal(r.ErrorCode, nil)
		})
		if errors.Is(err, context.DeadlineExceeded) {
			m.cluster.Network().Disconnect(transport.Target{Node: coordinator, Purpose: transport.Heartbeat})
		}
	}
	switch {
	case err == nil || errors.Is(err, kerr.RebalanceInProgress):
		m.session.touch(sent)
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		m.session.fail(err)
	}
	m.session.heard(at, err)
	return err
}
