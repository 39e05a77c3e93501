// Package hosts tells peers apart by their IP addresses.
package hosts

import (
	"net"
	"net/netip"
)

// Of returns a peer's IP address in its [Plain] form, or the zero address if it has none.
func Of(peer net.Addr) netip.Addr {
	parsed, _ := netip.ParseAddrPort(peer.String())
	return Plain(parsed.Addr())
}

// Plain returns the one form in which limits, quotas and ACLs know an address: with no zone, and IPv4 as itself and
// not within IPv6.
func Plain(address netip.Addr) netip.Addr { return address.Unmap().WithZone("") }
