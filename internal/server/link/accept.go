package link

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"time"
)

// Gate returns why a link for p is not allowed from where it came, or nil. A member is a caller that gave this
// cluster's id, or any cluster's while this node has none: the leader dials a node before that has heard of its admission.
type Gate func(p Purpose, member bool) error

// Accept takes over a connection whose last request, given without its length, had [APIKey]. It returns at once.
func (l *Links) Accept(raw net.Conn, request []byte, gate Gate) {
	h, err := parseHello(request)
	self := l.opts.Self()
	if err == nil {
		err = gate(h.Purpose, h.From.ClusterID != "" && h.From.ClusterID == cmp.Or(self.ClusterID, h.From.ClusterID))
	}
	c, closed := l.adopt(raw)
	if closed != nil {
		return
	}
	c.Peer = h.From

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running.Err() != nil {
		return // Close has the connection.
	}
	a, serve := l.judgeLocked(self, h, err), l.handlers[h.Purpose]
	l.accepted++
	l.goroutines.Go(func() {
		if l.reply(c, a) {
			serve(c)
		}
		_ = c.Close()
		l.mu.Lock()
		l.accepted--
		l.mu.Unlock()
	})
}

func (l *Links) judgeLocked(self Identity, h hello, notAllowed error) answer {
	a := answer{From: self}
	if self.ClusterID != "" && h.From.ClusterID != "" {
		a.Refusal = mismatch(self, h.From)
	}
	switch {
	case a.Refusal != nil:
	case notAllowed != nil:
		a.Refusal = &Refusal{Cause: NotAllowed, Reason: notAllowed.Error()}
	case h.Purpose != Join && h.From.ClusterID == "":
		a.Refusal = &Refusal{Cause: NotAllowed, Reason: "the caller belongs to no cluster, and must join one first"}
	case h.Purpose != Join && self.ClusterID == "":
		a.NotNow = "it belongs to no cluster yet"
	case l.handlers[h.Purpose] == nil:
		a.NotNow = "it is starting, or lacks the role"
	case l.accepted >= maxAccepted:
		a.NotNow = fmt.Sprintf("it has %d links already", maxAccepted)
	}
	return a
}

// reply sends the answer, and reports whether there is now a link.
func (l *Links) reply(c *Conn, a answer) bool {
	if a.Refusal != nil {
		const maxReasonRunes = 250 // The reason may quote the caller, and the answer must fit in its frame.
		a.Refusal.Reason = fmt.Sprintf("%.*s", maxReasonRunes, a.Refusal.Reason)
		l.refusals.Do(func() {
			l.opts.Logger.Warn("refused a link from another node",
				"remote", c.RemoteAddr().String(), "its_node_id", c.Peer.NodeID, "reason", a.Refusal.Reason)
		})
	}
	frame, _ := json.Marshal(a) // Plain data cannot fail.
	// Setting a deadline fails only on a closed connection, whose writes fail anyway.
	_ = c.SetWriteDeadline(time.Now().Add(handshakeTimeout))
	err := c.Send(frame)
	_ = c.SetWriteDeadline(time.Time{})
	return err == nil && a.Refusal == nil && a.NotNow == ""
}
