package node

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"testing"
)

func TestAHostKeepsItsLimitWhileDNSIsDown(t *testing.T) {
	address := netip.MustParseAddr("192.0.2.1")
	found, failure := []netip.Addr{netip.AddrFrom16(address.As16())}, error(nil)
	hosts := hostBook{
		lookUp: func(context.Context, string, string) ([]netip.Addr, error) { return found, failure },
		logger: slog.New(slog.DiscardHandler),
	}
	for limit := range 3 {
		got := hosts.resolve(t.Context(), map[string]int{"batch": limit, "its-alias": 9})
		if want := (map[netip.Addr]int{address: limit}); !maps.Equal(got, want) {
			t.Errorf("the limits are %v, want %v", got, want)
		}
		found, failure = nil, errors.New("no answer")
	}
}
