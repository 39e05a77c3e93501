package replica

import (
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/link"
)

const (
	// newsDelay is how long a new high watermark waits for records to travel with.
	newsDelay = 5 * time.Millisecond
	// maxSubscriptions bounds the fetches on one link. It is well above the partitions that a cluster may have.
	maxSubscriptions = 1 << 20
)

var errTooManySubscriptions = errors.New("too many fetches on one link")

// feed is the leader's end of a replication link: all that this node sends to one follower.
// One goroutine reads the follower's requests, and another writes.
type feed struct {
	manager  *Manager
	conn     *link.Conn
	broker   controller.Sender
	maxBytes int

	prompted, promptedSoon *queue[*subscription]
	applied                chan struct{} // Gets a send when this node's metadata has changed.
	closing, closed        chan struct{}

	subscriptions map[int64]*subscription // The reader's, by slot.

	// These belong to the writer.
	out *frameWriter
	// backlog has the replicas that are catching up. They get what room is left, so they delay no acknowledgement.
	backlog []*subscription
	// parked fetches name an epoch that this node has yet to learn of, or met an error that may pass.
	parked []*subscription
}

// serveFeed serves a follower's link until that fails.
func (m *Manager) serveFeed(conn *link.Conn) {
	in := newFrameReader(conn.Conn, m.opts.Config.SessionTimeout)
	frame, err := in.next()
	if err != nil {
		return
	}
	hello, err := readRequest(&kbin.Reader{Src: frame})
	if err != nil || hello.kind != kindHello {
		return
	}
	f := &feed{
		manager: m, conn: conn, maxBytes: max(int(hello.maxBytes), 1),
		broker:   controller.Sender{Broker: conn.Peer.NodeID, Epoch: hello.brokerEpoch},
		prompted: newQueue[*subscription](), promptedSoon: newQueue[*subscription](),
		applied: make(chan struct{}, 1), closing: make(chan struct{}), closed: make(chan struct{}),
		subscriptions: map[int64]*subscription{}, out: newFrameWriter(conn.Conn),
	}
	defer close(f.closed)
	if m.addFeed(f) {
		defer m.removeFeed(f)
		m.opts.Logger.Debug("a follower's link has ended", "follower", f.broker.Broker, "error", f.run(in))
	}
}

// addFeed makes f the only feed of its follower, and reports whether to serve it.
func (m *Manager) addFeed(f *feed) bool {
	m.mu.Lock()
	old := m.feeds[f.broker.Broker]
	if m.running.Err() != nil || old != nil && old.broker.Epoch > f.broker.Epoch {
		m.mu.Unlock()
		return false
	}
	m.feeds[f.broker.Broker] = f
	m.mu.Unlock()
	if old != nil {
		old.close()
	}
	return true
}

func (m *Manager) removeFeed(f *feed) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.feeds[f.broker.Broker] == f {
		delete(m.feeds, f.broker.Broker)
	}
}

func (f *feed) close() {
	_ = f.conn.Close()
	<-f.closed
}

func (f *feed) run(in *frameReader) error {
	var writer sync.WaitGroup
	var writeErr error
	writer.Go(func() {
		writeErr = f.write()
		_ = f.conn.Close()
	})
	readErr := f.read(in)
	for _, s := range f.subscriptions {
		s.ended.Store(true)
	}
	close(f.closing)
	_ = f.conn.Close()
	writer.Wait()
	f.subscriptions, f.out, f.backlog, f.parked = nil, nil, nil, nil // A partition may point here for long.
	return errors.Join(readErr, writeErr)
}

func (f *feed) read(in *frameReader) error {
	for {
		frame, err := in.next()
		if err != nil {
			return err
		}
		for messages := (kbin.Reader{Src: frame}); len(messages.Src) > 0; {
			r, err := readRequest(&messages)
			if err == nil {
				err = f.handle(&r)
			}
			if err != nil {
				return err
			}
		}
	}
}

func (f *feed) handle(r *request) error {
	s := f.subscriptions[r.slot]
	switch {
	case r.kind == kindFetch && len(f.subscriptions) == maxSubscriptions:
		return errTooManySubscriptions
	case r.kind == kindFetch && s == nil:
		s = &subscription{feed: f, fetch: *r}
		f.subscriptions[r.slot] = s
		s.allowance.Store(r.allowance)
		s.prompt()
	case r.kind == kindStop && s != nil:
		s.ended.Store(true)
		delete(f.subscriptions, r.slot)
	case r.kind == kindProgress && s != nil && s.partition.Load() != nil:
		s.partition.Load().noteProgress(s, r.progress)
		if r.allowance != 0 {
			s.allowance.Store(r.allowance)
			s.prompt()
		}
	default:
		return errMalformed
	}
	return nil
}

func (f *feed) write() error {
	idle := time.NewTicker(f.manager.keepAliveInterval())
	defer idle.Stop()
	soon := time.NewTimer(newsDelay)
	defer soon.Stop()
	for {
		select {
		case <-f.prompted.wake:
		case <-f.promptedSoon.wake:
			soon.Reset(newsDelay)
		case <-soon.C:
			for s := range f.promptedSoon.drain {
				s.prompt()
			}
		case <-f.applied:
			f.unpark()
		case <-idle.C:
			f.unpark()
			if err := f.out.keepAlive(); err != nil {
				return err
			}
		case <-f.closing:
			return nil
		}
		if err := f.round(); err != nil {
			return err
		}
	}
}

// round serves every follower that acknowledgements wait for, and then one frame's worth of the backlog.
func (f *feed) round() error {
	for s := range f.prompted.drain {
		if f.serve(s, false); f.out.full() {
			if err := f.out.flush(); err != nil {
				return err
			}
		}
	}
	for len(f.backlog) > 0 && !f.out.full() {
		s := f.backlog[0]
		f.backlog[0], f.backlog, s.inBacklog = nil, f.backlog[1:], false
		f.serve(s, true)
	}
	if len(f.backlog) > 0 {
		f.backlog[0].prompt()
	}
	return f.out.flush()
}

func (f *feed) serve(s *subscription, fromBacklog bool) {
	if s.ended.Load() || s.partition.Load() == nil && !f.accept(s) {
		return
	}
	p := s.partition.Load()
	switch now := p.standingOf(f.broker.Broker); {
	case p.Err() != nil: // The follower will learn of the next epoch for itself.
	case now.counted || fromBacklog:
		f.out.buf = s.appendNews(f.out.buf, p, now)
	case !s.inBacklog:
		s.inBacklog, f.backlog = true, append(f.backlog, s)
	}
}

// accept answers a new fetch, and reports whether records may follow. A follower that has heard of an election
// before its leader has is kept waiting, so it needs no backoff.
func (f *feed) accept(s *subscription) bool {
	var refusal *reply
	var known bool
	if p := f.manager.current(s.fetch.partition); p != nil && p.Leads() && p.epoch == s.fetch.leaderEpoch && p.log.Err() == nil {
		refusal, known = p.accept(s)
	}
	switch {
	case !known:
		f.park(s)
	case refusal != nil:
		s.ended.Store(true)
		f.out.buf = refusal.appendTo(f.out.buf)
	}
	return known && refusal == nil
}

func (f *feed) park(s *subscription) {
	if !s.isParked {
		s.isParked, f.parked = true, append(f.parked, s)
	}
}

func (f *feed) unpark() {
	for _, s := range f.parked {
		s.isParked = false
		s.prompt()
	}
	f.parked = nil
}
