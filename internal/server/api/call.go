package api

import (
	"context"
	"net"
	"net/netip"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/network"
	"github.com/klamm-io/klamm/internal/server/stats"
	"github.com/klamm-io/klamm/internal/wire"
)

// Call is a request being handled, and the connection that it came on. It is valid until its handler returns.
type Call struct {
	Principal auth.Principal
	ClientID  string
	Listener  config.Listener
	// LocalAddr is the address that the client reached.
	LocalAddr net.Addr

	// These last as long as the connection.
	server       *Server
	serial       uint64 // Rises with each connection that the node accepts.
	listenerKind listenerKind
	remote       netip.Addr
	refused      refusedBatches
	allowed      allowances
	metering

	// These describe the present request.
	api      *api
	stats    *stats.API // Those of api, or of a step of a login.
	header   wire.RequestHeader
	request  *network.Request
	deferred bool
	lane     lane // In which it has a place, or nil.
}

// Context ends when the node stops or the client has gone.
func (c *Call) Context() context.Context { return c.request.Context() }

// Yield gives back the call's handler slot. A handler calls it before it waits for anything.
func (c *Call) Yield() {
	c.stopClock()
	c.leaveLane()
	c.request.Yield()
}

// ClientHost returns the client's address as Kafka prints it.
func (c *Call) ClientHost() string { return "/" + c.remote.String() }
