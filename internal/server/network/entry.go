package network

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/hosts"
)

var (
	errOverRate    = errors.New("its address is over its connection_creation_rate quota")
	errNotTLS      = errors.New("it did not begin a TLS handshake on a TLS listener; set security.protocol to SSL or SASL_SSL in the client")
	errNotHandOver = errors.New("it began as another node does, and went on as a client")
)

// entry is a connection's way from being accepted to being served: its quotas, TLS and the time to log in.
type entry struct {
	ticket   ticket
	hold     time.Duration // If set, the connection is closed after this long, unserved.
	deadline *time.Timer   // Set until a connection to a secured listener has logged in.
	// fromNode means that the connection has skipped the queue and TLS, and so may only be handed over.
	fromNode bool
}

// arrive puts a new connection to the quotas.
func (p *Processor) arrive() error {
	s := p.server
	address := hosts.Of(p.socket.conn.RemoteAddr())
	p.entry.ticket = ticket{
		listener: p.listener, address: address, arrived: time.Now(), placed: make(chan struct{}),
		quietFor: p.socket.quietFor, evict: p.abort,
	}
	p.entry.hold = s.rates.holdOf(address, s.opts.RateOf(address))
	return s.quotas.arrive(&p.entry.ticket, p.entry.hold == 0)
}

// enter waits until the connection may be served, and returns the state of its TLS, if it has any.
func (p *Processor) enter() (*tls.ConnectionState, error) {
	e := &p.entry
	if e.hold > 0 {
		p.listener.counts.refused.Add(1)
		notify.Sleep(p.alive, e.hold)
		return nil, errOverRate
	}
	if timeout := p.server.opts.LoginTimeout; p.listener.secured() {
		e.deadline = time.AfterFunc(timeout, func() {
			p.abort(fmt.Errorf("it did not log in within connections.max.login.ms (%v)", timeout))
		})
	}
	if err := p.frames.fill(lengthBytes); err != nil {
		return nil, err
	}
	beginsTLS := isTLS(p.frames.unread())
	if !beginsTLS {
		first, err := p.frames.peek(p.server.opts.MaxRequestBytes)
		if e.fromNode = err == nil && first.key != 0 && first.key == p.server.opts.NodeKey; e.fromNode {
			return nil, nil
		}
	}
	select {
	case <-e.ticket.placed:
	case <-p.alive.Done():
		return nil, ErrEnded
	}
	switch {
	case p.listener.TLS == nil:
		return nil, nil
	case !beginsTLS:
		p.listener.counts.failedHandshakes.Add(1)
		return nil, errNotTLS
	}
	return p.shakeHands()
}

// isTLS reports whether a connection's first bytes are those of a TLS handshake. As a length they are over 350 MiB.
func isTLS(first []byte) bool { return first[0] == 0x16 && first[1] == 0x03 }

func (p *Processor) shakeHands() (*tls.ConnectionState, error) {
	conn, err := serveTLS(p.alive, p.server.handshakes, p.socket.conn, p.entry.ticket.address, p.frames.unread(), p.listener.TLS)
	if err != nil {
		if !errors.Is(err, ErrEnded) {
			p.listener.counts.failedHandshakes.Add(1)
		}
		return nil, cmp.Or(p.alive.Err(), fmt.Errorf("its TLS handshake failed: %w", err))
	}
	p.frames.discard()
	p.socket.stream = conn
	if !p.listener.Login {
		p.loggedIn()
	}
	return new(conn.ConnectionState()), nil
}

func (p *Processor) loggedIn() {
	p.entry.stopDeadline()
	p.socket.claim.guest.Store(false)
	p.server.quotas.loggedIn(&p.entry.ticket)
}

func (e *entry) stopDeadline() {
	if e.deadline != nil {
		e.deadline.Stop()
		e.deadline = nil
	}
}
