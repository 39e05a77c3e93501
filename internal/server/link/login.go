package link

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/tlsio"
)

// maxLoginReplyBytes is far more than any mechanism needs.
const maxLoginReplyBytes = 64 << 10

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
	o.watchdog.Stop() // An issuer of tokens is no measure of the path to the node.
	exchange, err := as.SASL.Start(o.ctx)
	if o.advance(); err != nil {
		return fmt.Errorf("log in to %s with %s: %w", o.to.Address, as.SASL.Name(), err)
	}
	if err = o.chooseMechanism(as.SASL.Name()); err == nil {
		err = sasl.Run(exchange, o.authenticate)
	}
	return o.explain(as, err)
}

func (o *opening) chooseMechanism(name string) error {
	var resp kmsg.SASLHandshakeResponse
	if err := o.request(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: name}, &resp); err != nil || resp.ErrorCode == 0 {
		return err
	}
	return fmt.Errorf("%w: it takes no %s, only %.100q", sasl.ErrFailed, name, resp.SupportedMechanisms)
}

func (o *opening) authenticate(message []byte) ([]byte, error) {
	var resp kmsg.SASLAuthenticateResponse
	if err := o.request(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: message}, &resp); err != nil || resp.ErrorCode == 0 {
		return resp.SASLAuthBytes, err
	}
	reason := cmp.Or(resp.ErrorMessage, &kerr.TypedErrorForCode(resp.ErrorCode).Message)
	return nil, fmt.Errorf("%w: %.200s", sasl.ErrFailed, printable(*reason))
}

// request makes one round trip of Kafka's protocol, in a version whose headers have no tags.
func (o *opening) request(req kmsg.Request, resp kmsg.Response) error {
	const correlationBytes = 4
	if _, err := o.conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, req, 0)); err != nil {
		return err
	}
	frame, err := o.conn.Receive(maxLoginReplyBytes)
	if err != nil {
		return err
	}
	o.advance()
	resp.SetVersion(req.GetVersion())
	return resp.ReadFrom(frame[min(correlationBytes, len(frame)):])
}

// explain says what a failure to pass a listener, if there was one, may come of.
func (o *opening) explain(as Credentials, err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case err == nil:
		return nil
	case untrusted || isAlert(err):
		return o.unproven("TLS failed (%s); check ssl.keystore.* and ssl.truststore.* of listener %s on both nodes", printable(err.Error()), as.Listener)
	case errors.Is(err, sasl.ErrFailed):
		return o.unproven("%s %v; check the JAAS line of listener %s, and that both nodes know its user", as.SASL.Name(), err, as.Listener)
	case as.TLS != nil || as.SASL != nil:
		return fmt.Errorf("%s did not answer as listener %s would (%w); check the address, and that the nodes agree on that listener's protocol",
			o.to.Address, as.Listener, err)
	}
	return errNoNode(o.to.Address, err)
}

// isAlert reports whether err is the other side's word that TLS has failed. crypto/tls has no type for that.
func isAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}
