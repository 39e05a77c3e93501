package link

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"time"

	"github.com/klamm-io/klamm/internal/tlsio"
)

// Accept takes over a connection whose last request, given without its length, had [APIKey]. It returns at once.
func (l *Links) Accept(raw net.Conn, request []byte, from Caller) {
	c, err := l.adopt(raw)
	if err != nil {
		return
	}
	request = bytes.Clone(request)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running.Err() != nil {
		return // Close has the connection.
	}
	l.goroutines.Go(func() {
		defer c.Close()
		// Setting a deadline fails only on a closed connection, whose reads and writes fail anyway.
		_ = c.SetDeadline(time.Now().Add(handshakeTimeout))
		switch knocks := bytes.Equal(request, header(knockVersion)); {
		case knocks && l.secret == nil:
			l.refuse(c, distrust("only the caller has a cluster.secret; give every node the same"))
		case !knocks && l.secret != nil:
			l.refuse(c, distrust("the caller lacks its cluster.secret; give every node the same"))
		case !knocks:
			l.serve(c, request, from)
		default:
			if request, ok := l.demandSecret(c); ok {
				l.serve(c, request, Caller{})
			}
		}
	})
}

// demandSecret answers a knock. If the caller proves itself, it returns the hello that follows.
func (l *Links) demandSecret(c *Conn) (request []byte, ok bool) {
	leave := l.lobby.enter(c.socket)
	err := c.answer(answer{})
	if err == nil {
		limit := &io.LimitedReader{R: c.Conn, N: maxProofBytes}
		c.Conn = tlsio.Client(readThrough{c.Conn, limit}, l.secret)
		request, err = c.Receive(MaxHelloBytes)
		limit.N = math.MaxInt64
	}
	if leave(err == nil); errors.Is(err, errOtherSecret) || isAlert(err) {
		l.logRefusal(c, errOtherSecret.Error())
	}
	return request, err == nil
}

// readThrough is a connection whose bytes come through a reader.
type readThrough struct {
	net.Conn
	reader io.Reader
}

func (c readThrough) Read(p []byte) (int, error) { return c.reader.Read(p) }

// serve answers a hello and, if that makes a link, runs its handler.
func (l *Links) serve(c *Conn, request []byte, from Caller) {
	h, err := parseHello(request)
	if err != nil {
		l.refuse(c, err)
		return
	}
	self := l.opts.Self()
	member := h.From.ClusterID != "" && h.From.ClusterID == cmp.Or(self.ClusterID, h.From.ClusterID)
	c.Peer = h.From
	if err := cmp.Or(l.passGate(c, from, h.Purpose, member), checkBelonging(self, h)); err != nil {
		l.refuse(c, err)
		return
	}
	handler, notNow := l.reserve(self, h.Purpose)
	if notNow != "" {
		_ = c.answer(answer{NotNow: notNow}) // The caller will ask again.
		return
	}
	defer l.release()
	if c.answer(answer{From: self}) != nil {
		return
	}
	_ = c.SetDeadline(time.Time{}) // As in Accept.
	if !from.Until.IsZero() {
		defer time.AfterFunc(time.Until(from.Until), func() { _ = c.Close() }).Stop()
	}
	handler(c)
}

// passGate asks the gate, if there is one, and keeps the question for later reviews.
func (l *Links) passGate(c *Conn, from Caller, p Purpose, member bool) error {
	if l.opts.Gate == nil {
		return nil
	}
	check := func() error { return l.opts.Gate(from, p, member) }
	if err := check(); err != nil {
		return err
	}
	l.mu.Lock()
	l.gated[c] = check
	l.mu.Unlock()
	return check() // Or a review could have fallen between the two.
}

// reserve counts a new link and returns its handler, or says why there can be none now.
func (l *Links) reserve(self Identity, p Purpose) (handler func(*Conn), notNow string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case p != Join && self.ClusterID == "":
		return nil, "it belongs to no cluster yet"
	case l.handlers[p] == nil:
		return nil, "it is starting, or lacks the role"
	case l.accepted >= maxAccepted:
		return nil, fmt.Sprintf("it has %d links already", maxAccepted)
	}
	l.accepted++
	return l.handlers[p], ""
}

func (l *Links) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.accepted--
}

// refuse tells a caller why it gets no link, and nothing else.
func (l *Links) refuse(c *Conn, why error) {
	refusal, ok := errors.AsType[*Refusal](why)
	if !ok {
		refusal = &Refusal{Cause: NotAllowed, Reason: why.Error()}
	}
	const maxReasonRunes = 300 // The reason may quote the caller, and the answer must fit in its frame.
	reason := fmt.Sprintf("%.*s", maxReasonRunes, refusal.Reason)
	l.logRefusal(c, reason)
	_ = c.answer(answer{Refusal: &Refusal{Cause: refusal.Cause, Reason: reason}}) // The connection ends either way.
}

func (l *Links) logRefusal(c *Conn, reason string) {
	l.refusals.Do(func() {
		l.opts.Logger.Warn("refused a link from another node", "remote", c.RemoteAddr().String(), "reason", reason)
	})
}

func (c *Conn) answer(a answer) error {
	frame, _ := json.Marshal(a) // Plain data cannot fail.
	return c.Send(frame)
}

// Review closes the links whose callers would no longer pass the gate.
func (l *Links) Review() {
	l.mu.Lock()
	gated := maps.Clone(l.gated)
	l.mu.Unlock()
	for c, check := range gated {
		if err := check(); err != nil {
			l.opts.Logger.Warn("closed a link from another node", "remote", c.socket.RemoteAddr().String(), "reason", err)
			_ = c.Close()
		}
	}
}
