package transport

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
)

const (
	// minFailureAge is the least time for which Ready reports a failed attempt. It is enough for a
	// caller that was woken to see it, and too short for a cause that has since been put right.
	minFailureAge = time.Second
	// maxFailureAge is how long a failure can serve to explain a timeout.
	maxFailureAge = 2 * time.Minute
	// forgetAfter is how long a channel is remembered after it was last able to reconnect.
	forgetAfter = 10 * time.Minute
)

// Selector is a client's set of connections. It opens each on demand and sees it to its end.
type Selector struct {
	cfg     Config
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup

	// mu guards these fields and the state of every channel and connection. No I/O happens under it.
	mu        sync.Mutex
	closed    bool
	channels  map[Target]*channel
	brokers   map[int32]*Traffic
	counts    ConnectionCounts
	lastErr   *Error
	lastErrAt time.Time
}

// channel is the succession of connections to one Target. Its methods need the Selector's mutex.
type channel struct {
	selector *Selector
	to       Target
	stats    *Traffic

	active   bool        // A goroutine is backing off, connecting or serving.
	conn     *connection // Nil until set-up is complete.
	step     Step        // Empty unless set-up is under way.
	failures int         // Attempts that have failed in a row.
	err      *Error      // Why the last attempt failed. Nil if it did not.
	endedAt  time.Time
	retryAt  time.Time
	waiters  []chan<- struct{}
	// suspectLogin says that the broker hung up on a first request, or has since said that it wants a login.
	suspectLogin bool

	dialedAt     time.Time // When the latest attempt began.
	cancelSetUp  context.CancelCauseFunc
	failingSince time.Time // When the first of the failures began.
	shunnedAt    time.Time
	timedOutAt   time.Time // Zero if there has been a connection since.
}

func newSelector(cfg Config) *Selector {
	s := &Selector{cfg: cfg, channels: map[Target]*channel{}, brokers: map[int32]*Traffic{}}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	return s
}

// open returns the channel to a target, connected or on its way. The caller holds mu, and has
// checked that the Selector is not closed.
func (s *Selector) open(to Target) *channel {
	ch := s.channels[to]
	if ch == nil {
		maps.DeleteFunc(s.channels, func(_ Target, old *channel) bool {
			return !old.active && time.Since(old.retryAt) > forgetAfter
		})
		if s.brokers[to.ID] == nil {
			s.brokers[to.ID] = &Traffic{}
		}
		ch = &channel{selector: s, to: to, stats: s.brokers[to.ID]}
		s.channels[to] = ch
	}
	if !ch.active {
		ch.active = true
		delay, timeout := time.Until(ch.retryAt), s.cfg.SetupTimeout.Delay(ch.failures+1)
		s.running.Go(func() { s.ended(ch, s.run(ch, delay, timeout)) })
	}
	return ch
}

// established returns the connection to a target, or why there is none. The caller holds mu.
func (s *Selector) established(to Target) (*connection, error) {
	if s.closed {
		return nil, ErrClosed
	}
	if ch := s.channels[to]; ch != nil && ch.connected() {
		return ch.conn, nil
	}
	return nil, ErrNotReady
}

// run makes one attempt to connect, and serves the connection until it ends.
func (s *Selector) run(ch *channel, delay, timeout time.Duration) *Error {
	if Sleep(s.ctx, delay) != nil {
		return newError(ch.to.Node, StepConnect, ErrClosed)
	}
	sock := &socket{cfg: &s.cfg, node: ch.to.Node, suspectLogin: ch.suspectLogin}
	ctx, setUpEnded := s.watchSetUp(ch)
	err := sock.setUp(ctx, timeout, func(step Step) {
		s.mu.Lock()
		defer s.mu.Unlock()
		ch.step = step
	})
	setUpEnded()

	s.mu.Lock()
	ch.step = ""
	ch.stats.add(sock.setupTraffic)
	s.counts.attempted(err, s.cfg.TLS != nil)
	if err != nil {
		s.mu.Unlock()
		return err
	}
	conn := newConnection(s.ctx, ch, sock)
	ch.conn, ch.err, ch.failures, ch.timedOutAt = conn, nil, 0, time.Time{}
	if s.lastErr != nil && (s.lastErr.Node == ch.to.Node || s.lastErr.ID < 0 && ch.to.ID < 0) {
		s.lastErr = nil
	}
	ch.wake()
	s.mu.Unlock()
	return conn.serve()
}

// ended records and reports the end of an attempt or a connection.
func (s *Selector) ended(ch *channel, err *Error) {
	s.mu.Lock()
	if ch.conn == nil {
		ch.err = err
		if ch.failures++; ch.failures == 1 {
			ch.failingSince = ch.dialedAt
		}
		ch.suspectLogin = ch.suspectLogin && (err.Step != StepLogin || err.permanent)
		s.doubted()
	} else {
		s.counts.Closed++
		// Some brokers hang up on the question too, so it is not asked twice in a row.
		ch.suspectLogin = !ch.suspectLogin && !ch.conn.answered && MaybeSent(err) && dropped(err.Err)
	}
	ch.active, ch.conn, ch.endedAt = false, nil, time.Now()
	if ch.retryAt = ch.endedAt; errors.Is(err, ErrTimeout) {
		ch.timedOutAt = ch.endedAt
	}
	if !err.Local() {
		ch.retryAt = ch.endedAt.Add(s.cfg.ReconnectBackoff.Delay(ch.failures))
		if err.Step != StepIdle {
			s.lastErr, s.lastErrAt = err, ch.endedAt
		}
	}
	level := slog.LevelDebug
	if ch.failures <= 1 && (errors.Is(err, ErrProtocol) || errors.Is(err, ErrAuthentication)) {
		level = slog.LevelWarn
	}
	ch.wake()
	s.mu.Unlock()

	s.cfg.Logger.Log(s.ctx, level, "connection ended", "address", err.Address, "error", err)
	if s.cfg.OnDisconnect != nil {
		s.cfg.OnDisconnect(err)
	}
}

// disconnect closes the established connections that match.
func (s *Selector) disconnect(match func(Target) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for to, ch := range s.channels {
		if ch.conn != nil && match(to) {
			ch.conn.abort(errDisconnected)
		}
	}
}

// lastError returns the latest failure or, if there is none, what a broker has yet to answer.
func (s *Selector) lastError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastErr != nil && time.Since(s.lastErrAt) < maxFailureAge {
		return s.lastErr
	}
	for to, ch := range s.channels {
		step := ch.step
		if ch.conn != nil && !to.Purpose.held() && len(ch.conn.unanswered) > 0 {
			step = StepReceive
		}
		if step != "" {
			return fmt.Errorf("%v: %s: no answer yet", to.Node, step)
		}
	}
	return nil
}

func (s *Selector) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.cancel(ErrClosed)
	s.running.Wait()
}

func (ch *channel) connected() bool { return ch.conn != nil && ch.conn.err == nil }

// recentFailure returns why the last attempt failed, while that is still news.
func (ch *channel) recentFailure() error {
	if ch.err != nil && time.Since(ch.endedAt) < max(minFailureAge, ch.retryAt.Sub(ch.endedAt)) {
		return ch.err
	}
	return nil
}

// await asks for one signal on wake when the channel is ready, or its attempt or connection has ended.
func (ch *channel) await(wake chan<- struct{}) {
	if wake != nil && !slices.Contains(ch.waiters, wake) {
		ch.waiters = append(ch.waiters, wake)
	}
}

func (ch *channel) wake() {
	for _, waiter := range ch.waiters {
		notify.Send(waiter)
	}
	ch.waiters = slices.Delete(ch.waiters, 0, len(ch.waiters))
}
