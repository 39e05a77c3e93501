package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/tlsio"
	"github.com/klamm-io/klamm/internal/transport"
)

// Credentials are how a node without a cluster secret passes one kind of listener on other nodes, as a client would.
// The zero value is for one that is PLAINTEXT.
type Credentials struct {
	Listener string
	TLS      func(host string) *tls.Config
	SASL     sasl.Mechanism
}

// logIn passes the listener's TLS and SASL, if it has them.
func (o *opening) logIn(as Credentials) error {
	if as.TLS != nil {
		host, _, _ := net.SplitHostPort(o.to.Address) // It has been dialed.
		if err := o.encrypt(tlsio.Client(o.conn.Conn, as.TLS(host))); err != nil {
			return o.explain(as, err)
		}
	}
	if as.SASL == nil {
		return nil
	}
	return o.explain(as, transport.LogIn(o.ctx, o.conn.Conn, "", &paced{Mechanism: as.SASL, opening: o}))
}

// paced is one login. Time that goes on this node's own steps, such as asking for a token, tries nobody's patience.
type paced struct {
	sasl.Mechanism
	opening  *opening
	exchange sasl.Exchange
}

func (p *paced) Start(ctx context.Context) (_ sasl.Exchange, err error) {
	p.opening.watchdog.Stop()
	defer p.opening.advance()
	p.exchange, err = p.Mechanism.Start(ctx)
	return p, err
}

func (p *paced) Step(challenge []byte) ([]byte, bool, error) {
	p.opening.watchdog.Stop()
	defer p.opening.advance()
	return p.exchange.Step(challenge)
}

// explain says what a failure to pass a listener, if there was one, may come of.
func (o *opening) explain(as Credentials, err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case err == nil:
		return nil
	case untrusted || isAlert(err):
		return o.unproven("TLS failed (%s); check ssl.keystore.* and ssl.truststore.* of listener %s on both nodes", printable(err.Error()), as.Listener)
	case errors.Is(err, transport.ErrAuthentication):
		return o.unproven("%s; check the JAAS line of listener %s, and that both nodes know its user", printable(err.Error()), as.Listener)
	case as.TLS != nil || as.SASL != nil:
		return fmt.Errorf("could not log in at %s (%w); check that it is listener %s, and that the nodes agree on its protocol",
			o.to.Address, err, as.Listener)
	}
	return errNoNode(o.to.Address, err)
}

// isAlert reports whether err is the other side's word that TLS has failed. crypto/tls has no type for that.
func isAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}
