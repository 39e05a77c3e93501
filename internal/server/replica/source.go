package replica

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/transport"
)

// pauseDelay is how soon a follower that its throttle has held back tries again.
const pauseDelay = 10 * time.Millisecond

var retryBackoff = transport.Backoff{Base: 10 * time.Millisecond, Max: 500 * time.Millisecond}

// source is the follower's end of a replication link: all that this node fetches from one run of one leader.
// One goroutine dials and writes, and another reads.
type source struct {
	manager *Manager
	leader  controller.Sender
	stop    context.CancelFunc

	// Those that are paused wait for the throttle, and those that failed for longer.
	prompted, paused, failed *queue[*following]

	lastSlot int64 // The writer's.

	mu      sync.Mutex
	members map[*following]struct{}
	slots   map[int64]*following
}

// sourceFor returns the source for a leader's latest registration. Only Apply calls it.
func (m *Manager) sourceFor(leader int32) *source {
	run, address := controller.Sender{Broker: leader}, ""
	if broker := m.Image().Broker(leader); broker != nil {
		run.Epoch, address = broker.Epoch, broker.ReplicationAddress
	}
	if s := m.sources[run]; s != nil {
		return s
	}
	ctx, stop := context.WithCancel(m.running)
	s := &source{
		manager: m, leader: run, stop: stop,
		prompted: newQueue[*following](), paused: newQueue[*following](), failed: newQueue[*following](),
		members: map[*following]struct{}{}, slots: map[int64]*following{},
	}
	m.sources[run] = s
	m.workers.Go(func() { s.run(ctx, address) })
	return s
}

// dropIdleSources closes the links over which nothing is fetched any more. Only Apply calls it.
func (m *Manager) dropIdleSources() {
	for run, s := range m.sources {
		s.mu.Lock()
		if len(s.members) == 0 {
			s.stop()
			delete(m.sources, run)
		}
		s.mu.Unlock()
	}
}

func (s *source) run(ctx context.Context, address string) {
	const failuresBeforeWarning = 10 // A leader that has died is replaced long before.
	for failures := 1; ; failures++ {
		began := time.Now()
		err := s.session(ctx, address)
		if time.Since(began) > 2*s.manager.opts.Config.SessionTimeout && !errors.Is(err, errUnreachable) {
			failures = 1
		}
		if failures == failuresBeforeWarning && ctx.Err() == nil {
			s.manager.opts.Logger.Warn("cannot fetch from a leader; still trying", "leader", s.leader.Broker, "error", err)
		}
		if !notify.Sleep(ctx, retryBackoff.Delay(failures)) {
			return
		}
	}
}

var errUnreachable = errors.New("no link")

// session fetches over one link until that fails.
func (s *source) session(ctx context.Context, address string) error {
	patience := s.manager.opts.Config.SessionTimeout
	dialing, cancel := context.WithTimeout(ctx, patience)
	conn, err := s.manager.opts.Links.Open(dialing, address, link.Replication)
	cancel()
	if err != nil {
		return fmt.Errorf("%w: %w", errUnreachable, err)
	}
	if conn.Peer.NodeID != s.leader.Broker {
		return errors.Join(fmt.Errorf("%w: node %d is at %s", errUnreachable, conn.Peer.NodeID, address), conn.Close())
	}
	ctx, fail := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { fail(s.read(newFrameReader(conn.Conn, patience))) })
	helpers.Go(func() {
		<-ctx.Done()
		_ = conn.Close()
	})
	fail(s.write(ctx, newFrameWriter(conn.Conn)))
	helpers.Wait()
	return context.Cause(ctx)
}

func (s *source) write(ctx context.Context, out *frameWriter) error {
	m := s.manager
	hello := request{kind: kindHello, brokerEpoch: m.self().Epoch, maxBytes: int32(m.opts.Config.ReplicaFetchMaxBytes)}
	out.buf = hello.appendTo(out.buf)
	if err := out.flush(); err != nil {
		return err
	}
	s.forgetFetches()
	idle := time.NewTicker(m.keepAliveInterval())
	defer idle.Stop()
	pause := time.NewTimer(pauseDelay)
	defer pause.Stop()
	for {
		var err error
		select {
		case <-s.prompted.wake:
			for f := range s.prompted.drain {
				out.buf = f.appendRequests(out.buf)
			}
			err = out.flush()
		case <-s.paused.wake:
			pause.Reset(pauseDelay)
		case <-pause.C:
			for f := range s.paused.drain {
				f.prompt()
			}
		case <-idle.C:
			for f := range s.failed.drain {
				f.mend()
				f.prompt()
			}
			err = out.keepAlive()
		case <-ctx.Done():
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// forgetFetches has every partition ask again, on a new link.
func (s *source) forgetFetches() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.slots)
	for f := range s.members {
		f.prompt()
	}
}

func (s *source) read(in *frameReader) error {
	for {
		frame, err := in.next()
		if err != nil {
			return err
		}
		for messages := (kbin.Reader{Src: frame}); len(messages.Src) > 0; {
			r, err := readReply(&messages)
			if err != nil {
				return err
			}
			if f := s.inSlot(r.slot); f != nil {
				f.handle(&r)
			}
		}
	}
}

func (s *source) add(f *following) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.members[f] = struct{}{}
}

func (s *source) remove(f *following) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.members, f)
}

func (s *source) inSlot(slot int64) *following {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.slots[slot]
}

func (s *source) takeSlot(f *following) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastSlot++
	s.slots[s.lastSlot] = f
	return s.lastSlot
}

func (s *source) freeSlot(slot int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.slots, slot)
}
