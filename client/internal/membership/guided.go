package membership

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/transport"
)

// Member epochs with a meaning of their own.
const (
	joinEpoch        = 0
	leaveEpoch       = -1
	staticLeaveEpoch = -2
)

// guided is the protocol in which the coordinator assigns: KIP-848, and its simpler form for share groups.
// Heartbeats bring a target, each round moves the member's partitions towards it, and the next heartbeat says so.
type guided struct {
	*Member
	// known is the claim that the coordinator has, or nil if that is in doubt.
	// It belongs to the goroutine that sends heartbeats.
	known *claim
}

// NewMemberID returns an id for a member to keep all its life (KIP-1082), in the form of Kafka's UUIDs.
func NewMemberID() string {
	var id [16]byte
	rand.Read(id[:])
	return base64.RawURLEncoding.EncodeToString(id[:])
}

func (m *guided) round(ctx context.Context) error {
	m.reportLost()
	at, _ := m.session.current()
	sizes, err := m.subscribe(ctx, m.cfg.Pattern != nil && at.generation == assign.NoGeneration)
	if err != nil {
		return err
	}
	ctx, interrupt := context.WithCancel(ctx)
	defer interrupt()
	topics := slices.Sorted(maps.Keys(sizes))
	at, changed := m.session.beginRound(interrupt, topics)
	m.reportLost()
	if at.generation == assign.NoGeneration {
		return m.join(ctx, topics)
	}
	if changed {
		notify.Send(m.hurry)
	}

	snapshot := m.cluster.Snapshot()
	surplus, resolved := m.session.reconcile(snapshot)
	if len(surplus) > 0 {
		m.revoke(surplus)
		notify.Send(m.hurry) // Their next owners are waiting.
		return nil
	}
	if err := m.announce(ctx); err != nil {
		return err
	}
	if !resolved {
		m.cluster.Refresh()
	}
	return m.watch(ctx, snapshot, sizes, resolved)
}

// watch returns when the subscription or the target changes, or there may be names for the rest of the target.
func (m *guided) watch(ctx context.Context, snapshot *cluster.Snapshot, subscribed map[string]int32, resolved bool) error {
	var refresh <-chan time.Time
	if m.cfg.Pattern != nil {
		refresh = time.Tick(topicRefresh)
	}
	for {
		if errors.Is(snapshot.Err, transport.ErrClosed) {
			return transport.ErrClosed
		}
		if sizes, err := m.subscription(snapshot); err != nil || !sameTopics(sizes, subscribed) {
			return err
		}
		select {
		case <-snapshot.Changed():
			if snapshot = m.cluster.Snapshot(); !resolved {
				return nil
			}
		case <-refresh:
			m.cluster.Refresh()
		case <-ctx.Done():
			return nil
		}
	}
}

// join enters the group with no partitions. A static member whose last run crashed is refused until that run's
// session is over, and the group's timeout may be longer than ours.
func (m *guided) join(ctx context.Context, topics []string) error {
	giveUp := time.Now().Add(2 * m.cfg.SessionTimeout)
	for attempt := 1; ; attempt++ {
		err := m.tryJoin(ctx, topics)
		if err == nil {
			return nil
		}
		if !errors.Is(err, kerr.UnreleasedInstanceID) || time.Now().After(giveUp) {
			return fmt.Errorf("join: %w", err)
		}
		if attempt == 1 {
			m.logger.Warn("the group has a member with this instance id; waiting for its session to end", "instance", m.cfg.InstanceID)
		}
		_ = m.Member.leave(ctx, m.cfg.MemberID) // That member may be this one, from a join whose reply was lost.
		if err := transport.Sleep(ctx, backoff.Delay(attempt)); err != nil {
			return err
		}
	}
}

func (m *guided) tryJoin(ctx context.Context, topics []string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := m.cluster.Coordinator(ctx, m.cfg.Group); err != nil {
		return err
	}
	m.session.named(m.cfg.MemberID) // From here on the group may have the member, so Close has to leave.
	sent := time.Now()
	reply, err := m.exchange(ctx, m.route(transport.Heartbeat), joinEpoch, &claim{topics: topics})
	if err != nil {
		if ctx.Err() == nil {
			m.session.named("")
		}
		return err
	}
	m.session.admitted(reply, sent)
	m.logger.Info("joined the group", "member", m.cfg.MemberID, "epoch", reply.epoch)
	return nil
}

// heartbeat leaves the claim out if the coordinator has it. Once a reply may have been lost it sends it, which makes
// the coordinator accept the previous epoch and repeat the target.
func (m *guided) heartbeat(ctx context.Context, at standing) error {
	route, now, known := m.route(transport.Heartbeat), m.session.claim(), m.known
	m.known = nil
	var reply direction
	var err error
	brief := known != nil && known.equal(now)
	if brief {
		reply, err = m.exchange(ctx, route.Once(), at.generation, nil)
	}
	if !brief || transport.Retriable(err) {
		reply, err = m.exchange(ctx, route, at.generation, now)
	}
	if errors.Is(err, kerr.GroupIDNotFound) { // The group has been deleted, or has turned classic, without the member.
		return cluster.Refusal(kerr.UnknownMemberID.Code, nil)
	}
	if err != nil {
		return err
	}
	m.known = now
	if m.session.directed(at, reply) && !m.session.claim().equal(now) {
		notify.Send(m.hurry)
	}
	return nil
}

func (m *guided) leave(ctx context.Context, _ string) error {
	epoch := int32(leaveEpoch)
	if m.cfg.InstanceID != "" {
		epoch = staticLeaveEpoch
	}
	_, err := m.exchange(ctx, m.route(transport.Heartbeat), epoch, nil)
	return err
}
