package api

import (
	"context"
	"math"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/delivery"
	"github.com/klamm-io/klamm/internal/wire"
)

// The epochs that open and close a share session.
const openShareSession, closeShareSession = 0, -1

// shareSessions holds a session for each member of a share group that fetches here. Unlike a fetch session, one
// is never evicted, since it holds locks: it ends when its member closes it, or with the connection that used it last.
type shareSessions struct {
	deliveries *delivery.Manager

	mu           sync.Mutex // Also guards the sessions' fields.
	byKey        map[shareSessionKey]*shareSession
	byConnection map[*Call]map[*shareSession]struct{}
}

// shareSessionKey has the principal, so that no other can use, close or occupy a member's session.
type shareSessionKey struct {
	owner         auth.Principal
	group, member string
}

type shareSession struct {
	key        shareSessionKey
	member     *delivery.Member
	nextEpoch  int32
	connection *Call

	// These are of the last request, which may still be running if the next has come on another connection.
	interrupt context.CancelFunc
	finished  chan struct{}
}

func newShareSessions(deliveries *delivery.Manager) *shareSessions {
	return &shareSessions{
		deliveries: deliveries,
		byKey:      make(map[shareSessionKey]*shareSession), byConnection: make(map[*Call]map[*shareSession]struct{}),
	}
}

// serve runs a request in its session, after those that came before it.
func (ss *shareSessions) serve(c *Call, key shareSessionKey, epoch int32, req *delivery.Request) (delivery.Reply, error) {
	c.Yield()
	ctx, interrupt := context.WithCancel(c.Context())
	defer interrupt()
	finished := make(chan struct{})
	defer close(finished)

	ss.mu.Lock()
	s, err := ss.advance(c, key, epoch)
	if err != nil {
		ss.mu.Unlock()
		return delivery.Reply{}, err
	}
	interruptLast, lastFinished := s.interrupt, s.finished
	s.interrupt, s.finished = interrupt, finished
	ss.mu.Unlock()

	if lastFinished != nil {
		interruptLast()
		<-lastFinished
	}
	if epoch == closeShareSession {
		defer s.member.Close()
	}
	return s.member.Serve(ctx, req)
}

// advance finds or opens a request's session, and moves it to its next epoch. The caller holds mu.
// A member that opens its session again keeps its locks, as in Kafka.
func (ss *shareSessions) advance(c *Call, key shareSessionKey, epoch int32) (*shareSession, error) {
	s := ss.byKey[key]
	switch {
	case s == nil && epoch != openShareSession:
		return nil, kerr.ShareSessionNotFound
	case s == nil:
		member, err := ss.deliveries.Join(key.group, key.owner)
		if err != nil {
			return nil, err
		}
		s = &shareSession{key: key, member: member}
		ss.byKey[key] = s
	case epoch == closeShareSession:
		delete(ss.byKey, key)
		ss.attach(s, nil)
		return s, nil
	case epoch != openShareSession && epoch != s.nextEpoch:
		return nil, wire.Errorf(kerr.InvalidShareSessionEpoch, "the share session is at epoch %d, not %d; open it again", s.nextEpoch, epoch)
	}
	s.nextEpoch = epoch%math.MaxInt32 + 1
	ss.attach(s, c)
	return s, nil
}

// attach moves a session to a connection, or with nil to none. The caller holds mu.
func (ss *shareSessions) attach(s *shareSession, c *Call) {
	if s.connection == c {
		return
	}
	delete(ss.byConnection[s.connection], s)
	if s.connection = c; c == nil {
		return
	}
	if ss.byConnection[c] == nil {
		ss.byConnection[c] = make(map[*shareSession]struct{})
	}
	ss.byConnection[c][s] = struct{}{}
}

// disconnect closes the sessions of a connection whose last request has returned.
func (ss *shareSessions) disconnect(c *Call) {
	ss.mu.Lock()
	sessions := ss.byConnection[c]
	delete(ss.byConnection, c)
	for s := range sessions {
		delete(ss.byKey, s.key)
	}
	ss.mu.Unlock()
	for s := range sessions {
		s.member.Close()
	}
}
