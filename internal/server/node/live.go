package node

import (
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/network"
)

// live returns the settings that change at run time, as they stand. A node that is starting goes by its own copy of
// the metadata, or it would trust an authority that was withdrawn, and show its peers a key that they no longer take.
func (n *Node) live(cfg *config.Config) config.Live {
	image := n.image.Load()
	if image == nil {
		image = n.quorum.Committed()
	}
	return cfg.Live(image.DynamicConfig(n.quorum.Identity().NodeID))
}

// watchSettings acts on each change of the run-time settings. That may wait for DNS or a file, which the
// goroutine that publishes images must not.
func (n *Node) watchSettings(cfg *config.Config, applied config.Live, hosts *hostBook) {
	for {
		select {
		case <-n.settingsChanged:
			live := n.live(cfg)
			n.updateCertificates(applied, live)
			n.network.SetLimits(n.limitsOf(live, hosts))
			applied = live
		case <-n.running.Done():
			return
		}
	}
}

func (n *Node) limitsOf(live config.Live, hosts *hostBook) network.Limits {
	limits := network.Limits{
		HandlerSlots: live.IOThreads,
		Server:       network.ConnectionLimits{Open: live.MaxConnections, Rate: live.MaxConnectionRate},
		Listeners:    make(map[string]network.ConnectionLimits),
		PerAddress:   live.MaxConnectionsPerIP,
		Overrides:    hosts.resolve(n.running, live.PerIPOverrides),
	}
	for name, l := range live.Listeners {
		limits.Listeners[name] = network.ConnectionLimits{Open: l.MaxConnections, Rate: l.MaxConnectionRate}
	}
	return limits
}
