package quorum

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// A Raft link carries messages one way. Its first frame is the sender's [greeting], and each later one begins with its
// kind. The receiver returns an empty frame for each ping and each part, so either end finds out within a session that
// the other is gone, however long a message takes.
const (
	framePing    byte = iota
	framePart         // Of a message that goes on in the next frame.
	frameMessage      // A whole message, or the end of one.

	maxPartBytes    = 256 << 10
	maxMessageBytes = 1 << 30
	maxQueued       = 1024 // Messages for one node.
	pingTicks       = sessionTicks / 3
)

// errOtherFolder means that the node that was dialed has left its address to another.
var errOtherFolder = errors.New("another data folder answers there")

// sender keeps a link open to one address, and sends a node's messages over it.
type sender struct {
	*Quorum
	to    uint64
	at    link.Target
	queue chan *raftpb.Message
	wake  chan struct{} // Cuts short the rest between dials.
	stop  context.CancelFunc
}

func (c *core) startSender(to uint64, at link.Target) *sender {
	ctx, stop := context.WithCancel(c.ctx)
	s := &sender{c.Quorum, to, at, make(chan *raftpb.Message, maxQueued), make(chan struct{}, 1), stop}
	c.helpers.Go(func() { s.run(ctx) })
	return s
}

func (s *sender) offer(m *raftpb.Message) bool {
	select {
	case s.queue <- m:
		return true
	default:
		return false
	}
}

func (s *sender) run(ctx context.Context) {
	for pace := s.newBackoff(); ; {
		conn, err := s.dial(ctx, s.at, link.Raft)
		if err == nil && raftID(conn.Peer.Directory) != s.to {
			err = errors.Join(errOtherFolder, conn.Close())
		}
		if err == nil {
			s.post(ctx, func(c *core) error { return c.onConnected(s, conn.Peer.Incarnation) })
			if s.pump(ctx, conn) {
				pace = s.newBackoff()
			}
		}
		for len(s.queue) > 0 {
			<-s.queue
		}
		refusal, refused := errors.AsType[*link.Refusal](err)
		s.post(ctx, func(c *core) error {
			if refused && refusal.Cause == link.OlderLineage {
				return refusal
			}
			gone := refused && refusal.Cause != link.Unproven // One that distrusts this node may well be alive, with its lease.
			return c.onDisconnected(s, gone || link.IsRefusedDial(err) || errors.Is(err, errOtherFolder))
		})
		if !pace.rest(ctx, s.wake) {
			return
		}
	}
}

// dial opens a link. It soon gives up, since a new attempt gets through a healed network sooner than an old one.
func (q *Quorum) dial(ctx context.Context, at link.Target, purpose link.Purpose) (*link.Conn, error) {
	at.Patience = q.ticks(electionTicks)
	return q.opts.Links.OpenTo(ctx, at, purpose)
}

// targetAt says how to dial a member, which may be nil if it is not known. Addresses in the settings are those of
// controllers, so that is the better guess.
func targetAt(address string, member *metadata.Member) link.Target {
	return link.Target{Address: address, Broker: member != nil && !member.Controller}
}

// pump sends until the link fails, closes it, and reports whether it ever worked.
func (s *sender) pump(ctx context.Context, conn *link.Conn) (worked bool) {
	ctx, fail := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() {
		<-ctx.Done()
		_ = conn.Close()
	})
	helpers.Go(func() {
		defer fail()
		for {
			if _, err := s.receiveFrame(conn, 0); err != nil {
				return
			}
			worked = true
		}
	})

	pings := time.NewTicker(s.ticks(pingTicks))
	defer pings.Stop()
	err := errors.Join(sendJSON(conn, s.greeting()), conn.Send([]byte{framePing}))
	for err == nil {
		select {
		case m := <-s.queue:
			err = sendMessage(conn, m)
		case <-pings.C:
			err = conn.Send([]byte{framePing})
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	fail()
	helpers.Wait()
	return worked
}

func sendMessage(conn *link.Conn, m *raftpb.Message) error {
	rest, err := proto.Marshal(m)
	for ; err == nil && len(rest) > maxPartBytes; rest = rest[maxPartBytes:] {
		err = conn.Send(slices.Concat([]byte{framePart}, rest[:maxPartBytes]))
	}
	if err != nil {
		return err
	}
	return conn.Send(slices.Concat([]byte{frameMessage}, rest))
}

func (q *Quorum) receiveFrame(conn *link.Conn, maxBytes int) ([]byte, error) {
	// This fails only on a closed connection, whose reads fail anyway.
	_ = conn.SetReadDeadline(time.Now().Add(q.ticks(sessionTicks)))
	return conn.Receive(maxBytes)
}

// receive serves a Raft link from another node.
func (q *Quorum) receive(conn *link.Conn) {
	defer context.AfterFunc(q.running, func() { _ = conn.Close() })()
	_, from, err := q.receiveGreeting(conn)
	if err != nil || !q.view.isServing() || q.introduce(q.running, from) != nil {
		return
	}
	for {
		m, err := q.receiveMessage(conn)
		if err != nil || !isWellFormed(m, from.member.RaftID) ||
			!q.post(q.running, func(c *core) error { return c.step(from, m) }) {
			return
		}
	}
}

func (q *Quorum) receiveMessage(conn *link.Conn) (*raftpb.Message, error) {
	var message []byte
	for {
		frame, err := q.receiveFrame(conn, 1+maxPartBytes)
		if err != nil {
			return nil, err
		}
		if len(frame) == 0 || frame[0] > frameMessage || len(message)+len(frame) > maxMessageBytes {
			return nil, fmt.Errorf("a frame of %d bytes is not part of a Raft message", len(frame))
		}
		if message = append(message, frame[1:]...); frame[0] == frameMessage {
			m := new(raftpb.Message)
			return m, proto.Unmarshal(message, m)
		}
		_ = conn.SetWriteDeadline(time.Now().Add(q.ticks(sessionTicks))) // As for reads.
		if err := conn.Send(nil); err != nil {
			return nil, err
		}
	}
}

// backoff paces attempts: the first is repeated at once, and later ones ever more slowly.
type backoff struct{ next, limit time.Duration }

func (q *Quorum) newBackoff() *backoff { return &backoff{limit: q.ticks(electionTicks / 2)} }

// rest waits for the next attempt, or for wake, and reports whether ctx is still live.
func (b *backoff) rest(ctx context.Context, wake <-chan struct{}) bool {
	timer := time.NewTimer(b.next)
	defer timer.Stop()
	b.next = min(max(2*b.next, time.Millisecond), b.limit)
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
