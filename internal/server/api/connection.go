package api

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/network"
	"github.com/klamm-io/klamm/internal/wire"
)

// connection is the network.Session of one client. It reuses its Call for every request.
type connection struct {
	reception *Reception
	call      Call // Has no server until the first request is let through.
	loginState
	refusal error // Why the client may ask for nothing, if its certificate names no principal.
}

func newCall(cfg *config.Config, info network.ConnInfo) Call {
	listener := cfg.Listeners[slices.IndexFunc(cfg.Listeners, func(l config.Listener) bool { return l.Name == info.Listener })]
	return Call{
		Principal:    auth.Anonymous,
		Listener:     listener,
		LocalAddr:    info.Local,
		listenerKind: kindOf(listener),
		remote:       info.Host,
	}
}

// Classify decides, before a request is read, whether the client may send it now.
func (conn *connection) Classify(key, version int16) (network.Class, error) {
	conn.inLogin = conn.isLogin(kmsg.Key(key))
	switch {
	case conn.refusal != nil:
		return network.Class{}, conn.refusal
	case key == link.APIKey:
		return network.Class{MaxBytes: link.MaxHelloBytes, HandOver: conn.acceptLink}, nil
	case conn.inLogin:
		return conn.classifyLogin(kmsg.Key(key), version)
	}
	if err := conn.checkSession(kmsg.Key(key)); err != nil {
		return network.Class{}, err
	}
	return conn.lookUp(key, version)
}

// lookUp finds the request's row in the table.
func (conn *connection) lookUp(key, version int16) (network.Class, error) {
	c := &conn.call
	if c.server == nil {
		if c.server = conn.reception.awaitServer(); c.server == nil {
			return network.Class{}, network.ErrEnded
		}
	}
	c.api = c.server.apis.find(kmsg.Key(key))
	a := c.api
	if a == nil || !a.servedOn(c.listenerKind) {
		return network.Class{}, fmt.Errorf("API key %d (%s) is not served", key, wire.NameForKey(key))
	}
	switch c.stats = a.stats; {
	case !a.serves(version) && a.key != kmsg.ApiVersions:
		return network.Class{}, fmt.Errorf("%s v%d is not served, only v%d to v%d; let the client negotiate its versions",
			a.name(), version, a.minVersion, a.maxVersion)
	case conn.awaitsLogin():
		return network.Class{MaxBytes: min(a.maxBytes, c.Listener.SASL.MaxReceiveBytes)}, nil
	}
	class := network.Class{MaxBytes: a.maxBytes, Pipelined: a.pipelined}
	if a.key != kmsg.Produce { // It alone is decoded in place.
		class.DecodedBytes = wire.MaxDecodedBytes
	}
	return class, nil
}

// Handle serves the request that was last classified.
func (conn *connection) Handle(r *network.Request) error {
	c := &conn.call
	c.request, c.deferred = r, false
	if conn.bare {
		return conn.authenticateBare(r.Frame)
	}
	r.Count(c.stats)
	header, clientID, body, err := wire.ParseRequest(r.Frame)
	c.header = header
	switch {
	case !conn.inLogin && !c.api.serves(header.Version):
		c.refuseAPIVersions() // Even if the header, which may be of a later kind, made no sense.
		return nil
	case err != nil:
		return err
	case conn.inLogin:
		return conn.serveLogin(body)
	case conn.awaitsLogin() && len(body) > maxGreetingBytes:
		return fmt.Errorf("its ApiVersions request has %d bytes, and the limit before a login is %d", len(body), maxGreetingBytes)
	}
	if c.ClientID != string(clientID) {
		c.ClientID = string(clientID)
	}
	defer c.leaveLane()
	return c.api.serve(c.server, c, body)
}

// Close ends the connection's share sessions.
func (conn *connection) Close() {
	if c := &conn.call; c.server != nil {
		c.server.shareSessions.disconnect(c)
	}
}
