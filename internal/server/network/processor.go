package network

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/klamm-io/klamm/internal/notify"
)

// Processor serves one connection. Its goroutine reads the requests, runs them, and writes the replies
// that are ready at once. Replies that must wait go through its replyQueue.
type Processor struct {
	server   *Server
	listener *Listener
	entry    entry
	session  Session
	socket   *socket
	frames   frameReader
	owed     replyQueue
	peer     peerWatch
	idle     idleWatch

	alive    context.Context // Ends when no more requests are to be read.
	kill     context.CancelFunc
	waits    context.Context // Ends with alive, or when the peer has gone.
	endWaits context.CancelFunc

	bareBytes int // If set, the next frame has no header, and this is its limit.
	request   Request
	held      *replyBuffer // Ready replies, kept back only while the next request can run without a wait.
}

func newProcessor(s *Server, listener *Listener, conn net.Conn) *Processor {
	p := &Processor{server: s, listener: listener}
	p.alive, p.kill = context.WithCancel(s.running)
	p.waits, p.endWaits = context.WithCancel(p.alive)
	p.socket = &socket{conn: conn, stream: conn, server: s, alive: p.alive, claim: replyClaim{evict: p.abort}}
	p.socket.claim.guest.Store(listener.Login)
	p.socket.touch()
	p.frames = frameReader{
		socket:     p.socket,
		claim:      requestClaim{evict: p.abort},
		beforeWait: p.flush,
		own:        make([]byte, ownBufferBytes),
	}
	p.owed = replyQueue{
		server: s,
		socket: p.socket,
		abort:  p.abort,
		wake:   make(chan struct{}, 1),
		shrunk: make(chan struct{}, 1),
	}
	p.peer = peerWatch{frames: &p.frames, gone: p.endWaits}
	p.idle = idleWatch{server: s, socket: p.socket, busy: p.peer.isWaiting, expire: func() { p.abort(nil) }}
	return p
}

func (p *Processor) run() {
	p.idle.start()
	p.report(p.serve())
	p.endRequest()
	p.flush()
	p.owed.close()
	p.peer.stop()
	p.idle.stop()
	p.entry.stopDeadline()
	p.server.quotas.leave(&p.entry.ticket) // First, so that a peer that sees the close finds its place free.
	p.abort(nil)
	p.report(p.closeSession())
}

// abort closes the connection at once, whatever it is owed. Any goroutine may call it.
func (p *Processor) abort(reason error) {
	p.report(reason)
	p.kill()
	p.socket.close()
	p.owed.wakeUp()
}

func (p *Processor) report(reason error) {
	if reason != nil && !errors.Is(reason, ErrEnded) && !errors.Is(reason, context.Canceled) {
		p.server.log.closing(p.listener.Name, p.socket.conn.RemoteAddr(), reason)
	}
}

func (p *Processor) closeSession() (err error) {
	defer catchPanic(&err)
	if p.session != nil {
		p.session.Close()
	}
	return nil
}

func (p *Processor) serve() (err error) {
	defer catchPanic(&err)
	state, err := p.enter()
	if err != nil {
		return err
	}
	p.session = p.server.opts.Handler.Open(ConnInfo{p.listener.Name, p.socket.conn.LocalAddr(), p.entry.ticket.address, state})
	for p.alive.Err() == nil {
		if err := p.beginRequest(); err != nil {
			return err
		}
		if err := p.session.Handle(&p.request); err != nil {
			return err
		}
		muteFor := p.request.muteFor
		p.endRequest()
		if muteFor > 0 {
			p.flush()
			notify.Sleep(p.alive, muteFor)
		}
	}
	return nil
}

// beginRequest reads the next request, and waits until it may run.
func (p *Processor) beginRequest() error {
	size, class, err := p.classify()
	if err != nil {
		return err
	}
	if err := p.awaitTurn(class); err != nil {
		return err
	}
	p.frames.budget = p.server.requests.budgetOf(p.socket.claim.guest.Load())
	frame, err := p.frames.take(p.alive, size)
	if err != nil {
		return err
	}
	if class.HandOver != nil {
		return p.handOver(class.HandOver, frame)
	}
	if class.DecodedBytes != nil {
		if err := p.frames.chargeMore(p.alive, class.DecodedBytes(size)); err != nil {
			return err
		}
	}
	if err := p.acquireSlot(); err != nil {
		return err
	}
	r := &p.request
	r.Frame, r.processor, r.hasSlot = frame, p, true
	return nil
}

// classify waits for the next frame to begin, and returns its size and how to admit it.
func (p *Processor) classify() (size int, class Class, err error) {
	if limit := p.bareBytes; limit > 0 {
		p.bareBytes = 0
		size, err = p.frames.peekBare(limit)
		return size, class, err
	}
	next, err := p.frames.peek(p.server.opts.MaxRequestBytes)
	if err != nil {
		return 0, class, err
	}
	switch class, err = p.session.Classify(next.key, next.version); {
	case err != nil:
	case p.entry.fromNode && class.HandOver == nil:
		err = errNotHandOver
	case class.MaxBytes > 0 && next.size > class.MaxBytes:
		err = fmt.Errorf("a request of %d bytes is over the limit of %d for API key %d; send smaller requests",
			next.size, class.MaxBytes, next.key)
	}
	return next.size, class, err
}

// handOver gives the connection away, and ends the processor. No reply is owed, since the request had its turn.
func (p *Processor) handOver(to func(net.Conn, []byte), frame []byte) error {
	if !p.frames.empty() {
		return errors.New("it did not wait for the answer to a request that changes the protocol")
	}
	if p.socket.release() {
		to(p.socket.stream, frame)
	}
	return ErrEnded
}

// awaitTurn waits for as many of the earlier replies as a request of this class must.
func (p *Processor) awaitTurn(class Class) error {
	if class.Pipelined {
		if p.owed.full() {
			p.flush()
			p.owed.waitWhile((*replyQueue).full)
		}
		return p.alive.Err()
	}
	p.flush()
	p.owed.waitWhile((*replyQueue).busy)
	// A peer that has gone may have left writes that need no reply, but nothing else is worth serving.
	if p.socket.broken.Load() {
		return ErrEnded
	}
	return p.alive.Err()
}

func (p *Processor) acquireSlot() error {
	if p.server.requests.handlers.tryAcquire() {
		return nil
	}
	p.flush()
	return p.server.requests.admit(p.alive)
}

// endRequest gives back all that the request holds, however far it got, and queues its deferred reply.
func (p *Processor) endRequest() {
	p.request.ReleaseSlot()
	p.frames.release()
	if p.request.yielded {
		p.server.replies.add(&p.socket.claim, -p.request.kept)
		p.socket.touch()
		p.peer.end()
	}
	switch r := &p.request; {
	case r.deferred.deferred != nil:
		r.deferred.span = r.span
		p.owe(&r.deferred)
	case r.replied:
		p.server.answered(&r.span, p.heldReplies())
	case r.span.Timed():
		r.span.End(p.server.now())
	}
	p.request = Request{}
}
