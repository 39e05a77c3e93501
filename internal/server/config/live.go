package config

import (
	"errors"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

const (
	maxConnectionsKey = "max.connections"
	perIPKey          = "max.connections.per.ip"
	connectionRateKey = "max.connection.creation.rate"
	noLimit           = "2147483647"

	// usualMaxConnections is max.connections where it is not set, and the process may open enough files.
	usualMaxConnections = 65_536
)

// Live is the settings of connections and requests that change while the node runs.
// A count or rate that has no limit is math.MaxInt32.
type Live struct {
	IOThreads           int
	MaxConnections      int
	MaxConnectionsPerIP int
	MaxConnectionRate   int                     // New connections a second.
	PerIPOverrides      map[string]int          // By host name or IP address.
	Listeners           map[string]LiveListener // By name, for every listener.
}

// LiveListener is the part of Live that belongs to one listener.
type LiveListener struct {
	MaxConnections, MaxConnectionRate int
	TLS                               *TLS // Nil if it has none. The Listener's own pointer while the stores are as at the start.
}

func (l *Live) keys() []key {
	return withOwnNames([]key{
		{
			name: "num.io.threads", def: "8", value: number(&l.IOThreads, 1, maxInt),
			doc: "How many requests are worked on at once. One that waits for a sync, for data or for a rebalance does not count. A change at run time may at most halve or double it.",
		},
		{
			name: maxConnectionsKey, optional: true, value: number(&l.MaxConnections, 0, maxInt),
			doc: "The most connections to this node. One more waits for a slot. If it is not set, it is half the files that the process may open, up to 65536; Kafka has no limit then.",
		},
		{
			name: perIPKey, optional: true, value: number(&l.MaxConnectionsPerIP, 0, maxInt),
			doc: "The most connections from one address. One more is closed at once. If it is not set, it is three quarters of `max.connections`. It may be 0 only with overrides.",
		},
		{
			name: perIPKey + ".overrides", value: list{"HOST:COUNT, ...", l.setOverrides},
			doc: "The limits of particular hosts or addresses, in place of `max.connections.per.ip`.",
		},
		{
			name: connectionRateKey, def: noLimit, value: number(&l.MaxConnectionRate, 1, maxInt),
			doc: "The new connections that this node accepts in a second. More wait.",
		},
	})
}

func (l *LiveListener) keys() []key {
	return withOwnNames([]key{
		{
			name: maxConnectionsKey, def: noLimit, ownLimit: true, value: number(&l.MaxConnections, 0, maxInt),
			doc: "The most connections to one listener. The node's limit applies too.",
		},
		{
			name: connectionRateKey, def: noLimit, ownLimit: true, value: number(&l.MaxConnectionRate, 1, maxInt),
			doc: "The new connections that one listener accepts in a second. The node's rate applies too.",
		},
	})
}

var hostForm = regexp.MustCompile(`^[\w.-]+$`)

func (l *Live) setOverrides(items []string) error {
	overrides := map[string]int{}
	for _, item := range items {
		colon := max(strings.LastIndexByte(item, ':'), 0)
		host := strings.Trim(item[:colon], "[] ")
		count, err := strconv.ParseUint(strings.TrimSpace(item[colon+1:]), 10, 31)
		if _, errAddr := netip.ParseAddr(host); err != nil || (errAddr != nil && !hostForm.MatchString(host)) {
			return errors.New("must be HOST:COUNT with commas between, such as 10.0.0.7:500,[::1]:100")
		}
		overrides[host] = int(count)
	}
	l.PerIPOverrides = overrides
	return nil
}

// Live returns the settings as they stand with those that were made at run time.
func (c *Config) Live(dyn Dynamic) Live {
	from := layers{dynamic: dyn, static: c.static}
	live := Live{MaxConnections: min(usualMaxConnections, vfs.DescriptorLimit()/2), MaxConnectionsPerIP: -1, Listeners: map[string]LiveListener{}}
	resolveAll(live.keys(), from)
	if live.MaxConnectionsPerIP < 0 {
		live.MaxConnectionsPerIP = maxInt
		if live.MaxConnections < maxInt {
			live.MaxConnectionsPerIP = max(live.MaxConnections-live.MaxConnections/4, 1)
		}
	}
	for _, listener := range c.Listeners {
		live.Listeners[listener.Name] = liveListener(listener, from)
	}
	return live
}

func liveListener(listener Listener, from layers) LiveListener {
	s, live := scope{listener: listener.Name}, LiveListener{TLS: listener.TLS}
	resolveAll(s.narrow(live.keys()), from)
	if listener.TLS != nil {
		next := *listener.TLS
		resolveAll(s.narrow(next.storeKeys()), from)
		if next.tidyStores(); !next.sameStores(listener.TLS) {
			live.TLS = &next
		}
	}
	return live
}

func (l Live) check() error {
	if l.MaxConnectionsPerIP == 0 && len(l.PerIPOverrides) == 0 {
		return errors.New(perIPKey + " is 0, which lets nobody in; raise it, or name hosts in " + perIPKey + ".overrides")
	}
	return nil
}

// liveScopedKeys are those that change at run time for one listener.
func liveScopedKeys() []key { return append(new(TLS).storeKeys(), new(LiveListener).keys()...) }

func (t *TLS) sameStores(other *TLS) bool {
	return t.Keystore == other.Keystore && t.Truststore == other.Truststore
}
