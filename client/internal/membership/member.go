// Package membership keeps a consumer in its group, by the classic protocol or one in which the
// coordinator assigns (KIP-848, KIP-932), and commits and fetches the group's offsets.
//
// One goroutine joins, and tells a [Listener] what comes of it. Another sends heartbeats, so a slow
// listener does not end the session. Invariants:
//   - The listener has given a partition up before the member stops claiming it.
//   - A commit goes out only for a partition that has been the member's ever since Commit was
//     called, so a late commit cannot undo the work of the next owner.
//   - A partition that another member may have by now is reported as lost, not as revoked.
package membership

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/transport"
)

// ErrLost is the outcome of a commit for a partition that is no longer the member's.
var ErrLost = errors.New("the partition no longer belongs to this consumer")

const (
	// patience is how long a step may go on failing before the log hears of it.
	patience = 10 * time.Second
	// leaveTimeout bounds the goodbye. Without one the group only notices later.
	leaveTimeout = 5 * time.Second
)

var backoff = transport.Backoff{Base: 100 * time.Millisecond, Max: 5 * time.Second}

// Protocol is a way of being in a group.
type Protocol int8

// The protocols.
const (
	Classic  Protocol = iota
	Consumer          // KIP-848.
	Share             // KIP-932.
)

// protocol is the part of a member that depends on its Protocol.
type protocol interface {
	// round brings the member's partitions up to date, joining if need be, and returns when they may be out of date.
	round(ctx context.Context) error
	heartbeat(ctx context.Context, at standing) error
	leave(ctx context.Context, id string) error
}

// Config holds the settings of a [Member]. It has no defaults.
type Config struct {
	Group    string
	Protocol Protocol
	// MemberID comes from [NewMemberID]. Under Classic the coordinator chooses one instead.
	MemberID string
	// InstanceID, unless it is empty, makes the member static (KIP-345).
	InstanceID string
	// The subscription is Topics, and the topics that match Pattern and are not internal.
	Topics  []string
	Pattern *regexp.Regexp
	// Assignors, in order of preference, are for Classic. ServerAssignor is for Consumer, and may be empty.
	Assignors      []assign.Assignor
	ServerAssignor string
	Rack           string

	// Unless the protocol is Classic, the coordinator has a session timeout of its own, which it does not tell, and
	// sets the interval. These then only bound how long the member goes without an answer, and without asking.
	SessionTimeout, RebalanceTimeout, HeartbeatInterval time.Duration
	Logger                                              *slog.Logger
}

// Member is one member of a group. It is safe for concurrent use.
type Member struct {
	cluster  *cluster.Cluster
	cfg      Config
	listener Listener
	logger   *slog.Logger
	session  *session
	protocol protocol
	hurry    chan struct{} // Asks for a heartbeat at once.

	ctx     context.Context
	stop    context.CancelFunc
	start   sync.Once
	again   chan struct{} // Asks for another try after a denial.
	stopped chan struct{}

	missing map[string]bool // Topics whose absence has been logged. It belongs to the goroutine that joins.
}

// New returns a Member that has not yet joined. Until it does, it commits as one outside the group.
func New(c *cluster.Cluster, cfg Config, l Listener) *Member {
	m := &Member{
		cluster: c, cfg: cfg, listener: l, logger: cfg.Logger.With("group", cfg.Group), session: newSession(cfg.HeartbeatInterval),
		stopped: make(chan struct{}), again: make(chan struct{}, 1), hurry: make(chan struct{}, 1), missing: map[string]bool{},
	}
	if cfg.Protocol == Classic {
		m.protocol = &classic{Member: m}
	} else {
		m.protocol = &guided{Member: m}
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	return m
}

// Start begins to join the group, and does not wait. A member that a denial has stopped tries again.
func (m *Member) Start() {
	notify.Send(m.again)
	m.start.Do(func() {
		m.session.open()
		go func() {
			defer close(m.stopped)
			m.cluster.RunUntilFinal(m.ctx, m.again, m.run, func(err error) {
				m.session.fail(err)
				m.reportLost()
				m.listener.Failed(m.explain(err))
			})
		}()
	})
}

// Close stops the member and leaves the group, without a word to the listener. A static member
// keeps its place, so that it finds its partitions again if it is back within the session timeout.
func (m *Member) Close(ctx context.Context) error {
	m.stop()
	m.start.Do(func() { close(m.stopped) })
	var err error
	select {
	case <-m.stopped:
		if id := m.session.close(); id != "" {
			err = m.leave(ctx, id)
		}
	case <-ctx.Done():
		if m.session.close() != "" {
			err = cluster.Expired(ctx, nil)
		}
	}
	if err != nil {
		return fmt.Errorf("leave group %q: %w", m.cfg.Group, err)
	}
	return nil
}

// run goes from one round to the next, until Close or an error that will not pass.
func (m *Member) run() error {
	m.session.forgetFailure()
	ctx, cancel := context.WithCancel(m.ctx)
	var heart sync.WaitGroup
	defer heart.Wait()
	defer cancel()
	heart.Go(func() { m.keepAlive(ctx) })
	defer m.cluster.Hold(m.cfg.Topics...)()
	if m.cfg.Pattern != nil {
		defer m.cluster.HoldAll()()
	}

	for failures := 0; ctx.Err() == nil; {
		err := m.protocol.round(ctx)
		if fatal := m.session.failure(); fatal != nil {
			return fatal
		}
		switch {
		case err == nil || errors.Is(err, context.Canceled):
			failures = 0
			continue
		case errors.Is(err, kerr.RebalanceInProgress) || isExpulsion(err):
			m.logger.Debug("joining the group again", "cause", err)
		case errors.Is(err, transport.ErrTimeout) || errors.Is(err, kerr.UnknownServerError) || transport.Retriable(err):
			m.logger.Warn("cannot join the group yet; still trying", "error", err)
		default:
			return err
		}
		m.reportLost()
		if failures++; failures > 1 {
			_ = transport.Sleep(ctx, backoff.Delay(failures-1)) // The loop's condition sees why it ended.
		}
	}
	return ctx.Err()
}

func (m *Member) leave(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	err := m.protocol.leave(ctx, id)
	if errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.FencedInstanceID) {
		return nil // It is out already.
	}
	return err
}

// explain adds the remedy to an error that has stopped the member.
func (m *Member) explain(err error) error {
	var remedy string
	switch {
	case errors.Is(err, kerr.FencedInstanceID):
		remedy = fmt.Sprintf(" (another consumer has joined with InstanceID %q; give each its own)", m.cfg.InstanceID)
	case errors.Is(err, kerr.UnreleasedInstanceID):
		remedy = fmt.Sprintf(" (a running consumer has InstanceID %q; give each its own)", m.cfg.InstanceID)
	case errors.Is(err, kerr.UnsupportedVersion) && m.cfg.Protocol == Consumer:
		remedy = " (ProtocolConsumer needs Kafka 4.0 or later with group.version 1; use ProtocolClassic)"
	case errors.Is(err, kerr.UnsupportedVersion) && m.cfg.Protocol == Share:
		remedy = " (share groups need Kafka 4.1 or later with share.version 1)"
	case errors.Is(err, kerr.GroupIDNotFound):
		remedy = " (the name is taken by a group that this kind of member cannot join)"
	case errors.Is(err, kerr.InconsistentGroupProtocol) && m.cfg.Protocol == Classic:
		var names []string
		for _, a := range m.cfg.Assignors {
			names = append(names, a.Name)
		}
		remedy = fmt.Sprintf(" (this consumer offers %q; Assignors needs one that all the other members offer, and the group must not be a share group)", names)
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		remedy = " (a member needs the right to Read the group)"
	case errors.Is(err, kerr.InvalidSessionTimeout):
		remedy = fmt.Sprintf(" (SessionTimeout is %v)", m.cfg.SessionTimeout)
	}
	return fmt.Errorf("group %q: %w%s", m.cfg.Group, err, remedy)
}

func (m *Member) route(purpose transport.Purpose) cluster.Route {
	return cluster.GroupCoordinator(m.cfg.Group, purpose)
}

func (m *Member) instanceID() *string { return unlessEmpty(&m.cfg.InstanceID) }

func unlessEmpty(s *string) *string {
	if *s == "" {
		return nil
	}
	return s
}
