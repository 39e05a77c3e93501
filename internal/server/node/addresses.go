package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/link"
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

// addresses are where other nodes reach this one: about the metadata and, if it is a broker, for records.
type addresses struct{ control, replication string }

// findAddresses may go by where the node's peers were, which its folder knows.
func (n *Node) findAddresses() (found addresses, err error) {
	cfg := n.opts.Config
	if i := slices.IndexFunc(n.sockets, func(s socket) bool { return cfg.Broker && s.config.Name == cfg.InterBrokerListener }); i >= 0 {
		if found.replication, err = n.peerAddress(n.sockets[i]); err != nil {
			return found, err
		}
	}
	found.control = found.replication
	if i := slices.IndexFunc(n.sockets, func(s socket) bool { return s.config.Controller }); i >= 0 {
		found.control, err = n.peerAddress(n.sockets[i])
	}
	if err == nil && config.IsLoopback(hostOf(found.control)) && slices.ContainsFunc(cfg.Join, isElsewhere) && cfg.ClusterSecret != "" {
		err = fmt.Errorf("cluster.join (--join) names another host, whose node could not reach this one at %s; listen on 0.0.0.0, "+
			"or on an address that it can reach", found.control)
	}
	return found, err
}

// peerAddress returns where other nodes reach a socket.
func (n *Node) peerAddress(s socket) (address string, err error) {
	cfg, host := n.opts.Config, cmp.Or(s.config.AdvertisedHost, s.config.Host)
	closed := !s.config.Controller && !link.TakesRemoteLinks(cfg)
	switch {
	case closed && len(cfg.Join) > 0 && cfg.Secured():
		return "", errors.New("cluster.join (--join) needs a way for the nodes to trust each other; give every node the same cluster.secret")
	case closed && len(cfg.Join) > 0 && !config.IsLoopback(host) && isElsewhere(s.localAddress()):
		return "", fmt.Errorf("other nodes could not reach %s over loopback; listen on localhost or 0.0.0.0, "+
			"or give every node the same cluster.secret", s.localAddress())
	case (closed || n.opts.local) && !config.IsLoopback(host):
		return s.localAddress(), nil // Wherever clients are sent, nodes come over loopback.
	case isWildcard(host):
		if host, err = n.ownHost(s); err != nil {
			return "", fmt.Errorf("find the name at which other nodes can reach listener %s; set advertised.listeners: %w", s.config.Name, err)
		}
	}
	return net.JoinHostPort(host, strconv.Itoa(s.advertisedPort())), nil
}

// ownHost returns a name of this machine that its peers can dial, for a listener that is bound to every address.
func (n *Node) ownHost(s socket) (string, error) {
	cfg := n.opts.Config
	seeds := slices.Concat(cfg.Bootstrap, cfg.Join)
	for _, voter := range cfg.Voters {
		if voter.NodeID == cfg.NodeID {
			return hostOf(voter.Address), nil
		}
		seeds = append(seeds, voter.Address)
	}
	for _, seed := range seeds {
		if host := hostOf(seed); config.IsLoopback(host) && seed == net.JoinHostPort(host, strconv.Itoa(s.advertisedPort())) {
			return host, nil // Spelt as the settings spell it, so that the node knows itself among them.
		}
	}
	switch {
	case len(seeds) > 0 && !slices.ContainsFunc(seeds, isElsewhere):
		return loopback, nil
	case cfg.ClusterSecret != "" && len(cfg.Voters)+len(cfg.Bootstrap) == 0:
		return ownIP(n.running, slices.Concat(seeds, n.dir.Peers)) // Nothing says that the others can look this host up.
	}
	return os.Hostname()
}

// ownIP returns the address from which this machine would call one of its peers, or else its first on any network.
func ownIP(ctx context.Context, peers []string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	for _, peer := range peers {
		if route, err := new(net.Dialer).DialContext(ctx, "udp", peer); err == nil { // It sends nothing.
			_ = route.Close()
			if own := route.LocalAddr().String(); isElsewhere(own) {
				return hostOf(own), nil
			}
		}
	}
	all, err := net.InterfaceAddrs()
	host := loopback
	for _, addr := range all {
		if own, ok := addr.(*net.IPNet); ok && own.IP.IsGlobalUnicast() {
			if own.IP.To4() != nil {
				return own.IP.String(), nil
			}
			host = own.IP.String()
		}
	}
	return host, err
}

func isElsewhere(address string) bool { return !config.IsLoopback(hostOf(address)) }

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address) // The settings have been checked.
	return host
}

func isWildcard(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "" || err == nil && ip.IsUnspecified()
}
