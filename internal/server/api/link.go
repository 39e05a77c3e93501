package api

import (
	"errors"
	"fmt"
	"net"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/link"
)

// acceptLink takes a connection off the request path.
func (conn *connection) acceptLink(raw net.Conn, request []byte) {
	c, r := &conn.call, conn.reception
	r.links.Accept(raw, request, link.Caller{Gate: func(p link.Purpose, member bool) error {
		if c.remote.IsLoopback() {
			return nil
		}
		return checkRemoteLink(r.config, c.Listener, p, member)
	}})
}

// checkRemoteLink returns why another host may not open a link on a listener, or nil. Nodes do not authenticate
// each other, so only an operator's settings open a listener to them.
func checkRemoteLink(cfg *config.Config, on config.Listener, p link.Purpose, member bool) error {
	control := cfg.Listeners[len(cfg.Listeners)-1] // Controller listeners come last.
	switch {
	case on.Controller:
		return nil
	case control.Controller && !p.BetweenBrokers():
		return fmt.Errorf("listener %s is not for controllers; use the address of its listener %s", on.Name, control.Name)
	case !TakesRemoteLinks(cfg):
		return errors.New("it takes other nodes only over loopback; on every node, set controller.listener.names and " +
			"inter.broker.listener.name to listeners on a network that you trust")
	case on.Name != cfg.InterBrokerListener:
		return fmt.Errorf("listener %s is only for clients; use the address of its listener %s", on.Name, cfg.InterBrokerListener)
	case !member:
		return errors.New("it has no controller listener, so it takes only nodes that are in its cluster already; " +
			"use the address of a controller listener")
	}
	return nil
}

// TakesRemoteLinks reports whether the settings open the inter-broker listener to the nodes of other hosts.
func TakesRemoteLinks(cfg *config.Config) bool {
	return len(cfg.Voters)+len(cfg.Bootstrap) > 0 ||
		cfg.IsSet("controller.listener.names") && cfg.IsSet("inter.broker.listener.name")
}
