package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"unicode"
)

// Open dials the node at address. The context bounds only the opening, which never takes more than ten seconds.
// The error is a [*Refusal] if asking again would not help.
func (l *Links) Open(ctx context.Context, address string, p Purpose) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(l.running, cancel)()
	raw, err := l.opts.Dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c, err := l.adopt(raw)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = raw.Close() })
	err = c.introduce(address, hello{Purpose: p, From: l.opts.Self()})
	if !keep() {
		err = fmt.Errorf("%s accepted the connection, but did not answer: %w", address, ctx.Err())
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// introduce is the dialer's half of the handshake.
func (c *Conn) introduce(address string, h hello) error {
	a, err := c.ask(h)
	switch {
	case err != nil:
		return fmt.Errorf("%s did not answer as a klamm node does (%w); check that it is one of its Kafka listeners", address, err)
	case a.Refusal != nil:
		return &Refusal{Cause: a.Refusal.Cause, Reason: printable(a.Refusal.Reason), Address: address, Peer: a.From}
	case a.NotNow != "":
		return fmt.Errorf("the node at %s takes no %v link now: %s", address, h.Purpose, printable(a.NotNow))
	}
	c.Peer = a.From
	return nil
}

func (c *Conn) ask(h hello) (a answer, err error) {
	if err := c.Send(h.encode()); err != nil {
		return a, err
	}
	frame, err := c.Receive(MaxHelloBytes)
	if err != nil {
		return a, err
	}
	err = json.Unmarshal(frame, &a)
	return a, err
}

// printable keeps what another node wrote from steering a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

// IsRefusedDial reports whether err says that the host is up and nothing listens at the address.
func IsRefusedDial(err error) bool {
	const refusedOnWindows = syscall.Errno(10061) // WSAECONNREFUSED, which the syscall package lacks.
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, refusedOnWindows)
}
