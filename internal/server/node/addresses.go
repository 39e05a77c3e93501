package node

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"

	"github.com/klamm-io/klamm/internal/server/api"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

const loopback = "127.0.0.1"

// endpoints returns what the node registers for each listener that serves clients.
func endpoints(sockets []socket) (all []metadata.Endpoint) {
	for _, s := range sockets {
		if !s.config.Controller {
			all = append(all, metadata.Endpoint{Listener: s.config.Name, Host: s.config.AdvertisedHost, Port: int32(s.advertisedPort())})
		}
	}
	return slices.Compact(all)
}

func (s socket) advertisedPort() int { return cmp.Or(s.config.AdvertisedPort, s.port()) }

func (s socket) localAddress() string {
	if address := s.Addr().String(); !isWildcard(hostOf(address)) {
		return address
	}
	return net.JoinHostPort(loopback, strconv.Itoa(s.port()))
}

// controlAddress returns where other nodes reach this one about the metadata.
func controlAddress(cfg *config.Config, sockets []socket) (string, error) {
	if i := slices.IndexFunc(sockets, func(s socket) bool { return s.config.Controller }); i >= 0 {
		return peerAddress(cfg, sockets[i])
	}
	return replicationAddress(cfg, sockets)
}

// replicationAddress returns where followers reach this broker.
func replicationAddress(cfg *config.Config, sockets []socket) (string, error) {
	i := slices.IndexFunc(sockets, func(s socket) bool { return s.config.Name == cfg.InterBrokerListener })
	return peerAddress(cfg, sockets[i])
}

// peerAddress returns where other nodes reach a socket.
func peerAddress(cfg *config.Config, s socket) (address string, err error) {
	host := cmp.Or(s.config.AdvertisedHost, s.config.Host)
	if !s.config.Controller && !api.TakesRemoteLinks(cfg) && !config.IsLoopback(host) {
		address = s.localAddress() // Wherever clients are sent, a node is let in only over loopback.
		if len(cfg.Join) > 0 && !config.IsLoopback(hostOf(address)) {
			return "", fmt.Errorf("other nodes could not reach %s over loopback; listen on localhost or 0.0.0.0, or on every node "+
				"set controller.listener.names and inter.broker.listener.name to listeners on a network that you trust", address)
		}
		return address, nil
	}
	if isWildcard(host) {
		if host, err = ownHost(cfg, s); err != nil {
			return "", fmt.Errorf("find the name at which other nodes can reach listener %s; set advertised.listeners: %w", s.config.Name, err)
		}
	}
	return net.JoinHostPort(host, strconv.Itoa(s.advertisedPort())), nil
}

// ownHost returns a name of this machine that its peers can dial, for a listener that is bound to every address.
func ownHost(cfg *config.Config, s socket) (string, error) {
	for _, voter := range cfg.Voters {
		if voter.NodeID == cfg.NodeID {
			return hostOf(voter.Address), nil
		}
	}
	seeds := slices.Concat(cfg.Bootstrap, cfg.Join)
	for _, voter := range cfg.Voters {
		seeds = append(seeds, voter.Address)
	}
	for _, seed := range seeds {
		if host := hostOf(seed); config.IsLoopback(host) && seed == net.JoinHostPort(host, strconv.Itoa(s.advertisedPort())) {
			return host, nil // Spelt as the settings spell it, so that the node knows itself among them.
		}
	}
	elsewhere := func(address string) bool { return !config.IsLoopback(hostOf(address)) }
	if len(seeds) > 0 && !slices.ContainsFunc(seeds, elsewhere) {
		return loopback, nil
	}
	return os.Hostname()
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address) // The settings have been checked.
	return host
}

func isWildcard(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "" || err == nil && ip.IsUnspecified()
}
