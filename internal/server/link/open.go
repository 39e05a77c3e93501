package link

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/klamm-io/klamm/internal/tlsio"
)

// Target is a node to dial.
type Target struct {
	Address string
	// Broker says that the address is that of an inter-broker listener, and not of a controller's.
	Broker bool
	// Patience, if set, bounds the dial and the first round trip, and then each further one that security takes.
	Patience time.Duration
}

// Open is [Links.OpenTo] for the kind of listener that links for p usually go to.
func (l *Links) Open(ctx context.Context, address string, p Purpose) (*Conn, error) {
	return l.OpenTo(ctx, Target{Address: address, Broker: p.BetweenBrokers()}, p)
}

// OpenTo dials a node. The context bounds only the opening, which never takes more than ten seconds.
// The error is a [*Refusal] if asking again would not help.
func (l *Links) OpenTo(ctx context.Context, to Target, p Purpose) (*Conn, error) {
	ctx, expire := context.WithCancelCause(ctx)
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	defer expire(nil)
	defer context.AfterFunc(l.running, cancel)()
	to.Patience = cmp.Or(to.Patience, handshakeTimeout)
	watchdog := time.AfterFunc(to.Patience, func() { expire(context.DeadlineExceeded) })
	defer watchdog.Stop()

	raw, err := l.opts.Dial(ctx, "tcp", to.Address)
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("%s did not accept a connection: %w", to.Address, context.Cause(ctx))
	} else if err != nil {
		return nil, err
	}
	c, err := l.adopt(raw)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = raw.Close() })
	err = (&opening{l, ctx, to, c, watchdog}).run(p)
	if !keep() {
		err = fmt.Errorf("%s accepted the connection, but did not answer: %w", to.Address, context.Cause(ctx))
	}
	if err == nil {
		return c, nil
	}
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal.Cause == Unproven {
		l.refused.Do(func() { l.opts.Logger.Warn("could not open a link to another node", "error", err) })
	}
	_ = c.Close()
	return nil, err
}

// opening is the dialer's half of a handshake.
type opening struct {
	*Links
	ctx      context.Context
	to       Target
	conn     *Conn
	watchdog *time.Timer
}

// advance grants time for another round trip.
func (o *opening) advance() { o.watchdog.Reset(o.to.Patience) }

func (o *opening) run(p Purpose) error {
	if o.secret != nil {
		if err := o.proveSecret(); err != nil {
			return err
		}
		return o.introduce(p, o.explainSecret)
	}
	as := o.opts.ToControllers
	if o.to.Broker {
		as = o.opts.ToBrokers
	}
	if err := o.logIn(as); err != nil {
		return err
	}
	return o.introduce(p, func(err error) error { return o.explain(as, err) })
}

func (o *opening) proveSecret() error {
	o.watchdog.Stop()
	if _, err := keyOf(o.opts.Secrets[0]); err != nil { // Now, while the other node is not kept waiting.
		return fmt.Errorf("derive a key from cluster.secret: %w", err)
	}
	o.advance()
	a, err := o.ask(header(knockVersion))
	switch {
	case err != nil:
		return errNoNode(o.to.Address, err)
	case a.Refusal != nil: // Anyone could have sent it, so its cause counts for nothing.
		return o.unproven("%s", printable(a.Refusal.Reason))
	}
	o.advance()
	return o.explainSecret(o.encrypt(tlsio.Server(o.conn.Conn, o.secret)))
}

func (o *opening) explainSecret(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errOtherSecret) || isAlert(err):
		return o.unproven("%v", errOtherSecret)
	}
	return errNoNode(o.to.Address, err)
}

func (o *opening) encrypt(conn *tlsio.Conn) error {
	o.conn.Conn = conn
	defer o.advance()
	return conn.Handshake()
}

// introduce sends the hello. In TLS 1.3 a client learns only then that its certificate was refused.
func (o *opening) introduce(p Purpose, explain func(error) error) error {
	a, err := o.ask(hello{Purpose: p, From: o.opts.Self()}.encode())
	switch {
	case err != nil:
		return explain(err)
	case a.Refusal != nil:
		return &Refusal{Cause: a.Refusal.Cause, Reason: printable(a.Refusal.Reason), Address: o.to.Address}
	case a.NotNow != "":
		return fmt.Errorf("the node at %s takes no %v link now: %s", o.to.Address, p, printable(a.NotNow))
	}
	o.conn.Peer = a.From
	return nil
}

func (o *opening) ask(request []byte) (a answer, err error) {
	if err := o.conn.Send(request); err != nil {
		return a, err
	}
	frame, err := o.conn.Receive(MaxHelloBytes)
	if err != nil {
		return a, err
	}
	err = json.Unmarshal(frame, &a)
	return a, err
}

func (o *opening) unproven(format string, args ...any) error {
	return &Refusal{Cause: Unproven, Reason: fmt.Sprintf(format, args...), Address: o.to.Address}
}

func errNoNode(address string, err error) error {
	return fmt.Errorf("%s did not answer as a klamm node does (%w); check that it is one of its Kafka listeners", address, err)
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
