package node

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/network"
)

// lookupTimeout bounds the search for the addresses of all hosts in max.connections.per.ip.overrides.
const lookupTimeout = 5 * time.Second

// live returns the settings that change at run time, as they stand.
func (n *Node) live(cfg *config.Config) config.Live {
	if image := n.image.Load(); image != nil {
		return cfg.Live(image.DynamicConfig(n.quorum.Identity().NodeID))
	}
	return cfg.Live(config.Dynamic{})
}

// followSettings acts on each change of the run-time settings. That may wait for DNS or a file, which the
// goroutine that publishes images must not.
func (n *Node) followSettings(cfg *config.Config, applied config.Live) {
	for {
		select {
		case <-n.settingsChanged:
			live := n.live(cfg)
			n.updateCertificates(applied, live)
			n.network.SetLimits(n.limitsOf(live))
			applied = live
		case <-n.running.Done():
			return
		}
	}
}

func (n *Node) limitsOf(live config.Live) network.Limits {
	limits := network.Limits{
		HandlerSlots: live.IOThreads,
		Server:       network.ConnectionLimits{Open: live.MaxConnections, Rate: live.MaxConnectionRate},
		Listeners:    make(map[string]network.ConnectionLimits),
		PerAddress:   live.MaxConnectionsPerIP,
		Overrides:    n.resolveOverrides(live.PerIPOverrides),
	}
	for name, l := range live.Listeners {
		limits.Listeners[name] = network.ConnectionLimits{Open: l.MaxConnections, Rate: l.MaxConnectionRate}
	}
	return limits
}

// resolveOverrides gives each address of a host that host's limit. An address that has several takes the lowest.
func (n *Node) resolveOverrides(byHost map[string]int) map[netip.Addr]int {
	ctx, cancel := context.WithTimeout(n.running, lookupTimeout)
	defer cancel()
	byAddress := make(map[netip.Addr]int)
	for host, limit := range byHost {
		addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			n.opts.Logger.Warn("a host in max.connections.per.ip.overrides has no address, so max.connections.per.ip holds for it",
				"host", host, "error", err)
		}
		for _, address := range addresses {
			address = address.Unmap().WithZone("")
			if other, ok := byAddress[address]; !ok || limit < other {
				byAddress[address] = limit
			}
		}
	}
	return byAddress
}
