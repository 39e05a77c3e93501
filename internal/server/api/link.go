package api

import (
	"net"

	"github.com/klamm-io/klamm/internal/server/link"
)

// acceptLink takes a connection off the request path.
func (conn *connection) acceptLink(raw net.Conn, request []byte) {
	c := &conn.call
	from := link.Caller{Listener: c.Listener, Host: c.remote}
	if c.Listener.TLS == nil && c.Listener.SASL == nil {
		from.Principal = c.Principal
	}
	conn.reception.links.Accept(raw, request, from)
}
