package node

import (
	"net"
	"net/netip"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/network"
	"github.com/klamm-io/klamm/internal/server/quota"
)

// acceptConnections starts the network layer on the node's sockets.
func (n *Node) acceptConnections() {
	cfg := n.opts.Config
	live, hosts := n.live(cfg), &hostBook{lookUp: net.DefaultResolver.LookupNetIP, logger: n.opts.Logger}
	n.updateCertificates(cfg.Live(config.Dynamic{}), live)
	n.network = network.NewServer(network.Options{
		Handler:            n.reception,
		Logger:             n.opts.Logger,
		Traffic:            n.traffic,
		NodeKey:            link.APIKey,
		LoginTimeout:       cfg.LoginTimeout,
		RateOf:             func(address netip.Addr) float64 { return quota.ConnectionRate(n.image.Load(), address) },
		RateWindow:         cfg.Quotas.Window,
		MaxQueuedRequests:  cfg.QueuedMaxRequests,
		MaxRequestBytes:    cfg.SocketRequestMaxBytes,
		RequestBudgetBytes: cfg.QueuedMaxRequestBytes,
		ReplyBudgetBytes:   cfg.QueuedMaxResponseBytes,
		IdleTimeout:        cfg.ConnectionsMaxIdle,
		SendBufferBytes:    cfg.SocketSendBufferBytes,
		ReceiveBufferBytes: cfg.SocketReceiveBufferBytes,
	}, n.limitsOf(live, hosts))
	for _, s := range n.sockets {
		n.network.Serve(n.listenerOf(s.config), s.Listener)
	}
	n.settingsWatcher.Go(func() { n.watchSettings(cfg, live, hosts) })
}

func (n *Node) listenerOf(l config.Listener) network.Listener {
	cfg := n.opts.Config
	listener := network.Listener{
		Name:     l.Name,
		Login:    l.SASL != nil,
		ForNodes: len(cfg.Listeners) > 1 && (l.Controller || l.Name == cfg.InterBrokerListener && link.TakesRemoteLinks(cfg)),
	}
	if l.TLS != nil {
		listener.TLS = n.certs[l.Name].Server()
	}
	return listener
}
