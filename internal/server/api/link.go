package api

import (
	"net"
	"sync"

	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/tlsio"
)

// acceptLink takes a connection off the request path. It may not have passed the listener's TLS or SASL, since a
// node that has the cluster's secret needs neither.
func (conn *connection) acceptLink(raw net.Conn, request []byte) {
	on := conn.call.Listener
	from := link.Caller{Listener: on, Host: conn.call.remote}
	if _, encrypted := raw.(*tlsio.Conn); (on.TLS == nil || encrypted) && (on.SASL == nil || conn.loggedIn()) {
		from.Principal, from.Mechanism, from.Until = conn.call.Principal, conn.mechanism(), conn.sessionEnd()
	}
	if r, session := conn.reception, conn.session; conn.early && session != nil {
		// Once, so that a later change of the password leaves this link open, as it does any other.
		outdated := sync.OnceValue(func() bool { return r.logins.Outdated(session) })
		from.Outdated = func() bool { return !r.starting() && outdated() }
	}
	conn.reception.links.Accept(raw, request, from)
}
