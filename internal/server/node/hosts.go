package node

import (
	"context"
	"log/slog"
	"net/netip"
	"time"

	"github.com/klamm-io/klamm/internal/server/hosts"
)

// lookupTimeout bounds a search for the addresses of some hosts.
const lookupTimeout = 5 * time.Second

// hostBook finds the addresses of the hosts in max.connections.per.ip.overrides. It remembers them, so that a lapse
// of DNS neither lifts a host's limit nor shuts the host out.
type hostBook struct {
	lookUp func(ctx context.Context, network, host string) ([]netip.Addr, error)
	logger *slog.Logger
	known  map[string][]netip.Addr
}

// resolve gives each address of a host that host's limit. An address that has several takes the lowest.
func (b *hostBook) resolve(ctx context.Context, byHost map[string]int) map[netip.Addr]int {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	byAddress, known := make(map[netip.Addr]int), make(map[string][]netip.Addr)
	for host, limit := range byHost {
		addresses, err := b.lookUp(ctx, "ip", host)
		if err != nil {
			addresses = b.known[host]
			b.logger.Warn("cannot look up a host in max.connections.per.ip.overrides, so its limit holds only for the addresses that it had",
				"host", host, "addresses", addresses, "error", err)
		}
		known[host] = addresses
		for _, address := range addresses {
			address = hosts.Plain(address)
			if other, ok := byAddress[address]; !ok || limit < other {
				byAddress[address] = limit
			}
		}
	}
	b.known = known
	return byAddress
}
