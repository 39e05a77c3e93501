package config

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
	TLS                               *TLS // Nil if the listener has no TLS.
}

// Live returns the settings as they stand with those that were made at run time.
func (c *Config) Live(Dynamic) Live {
	live := Live{IOThreads: c.IOThreads, MaxConnections: maxInt, MaxConnectionsPerIP: maxInt, MaxConnectionRate: maxInt, Listeners: map[string]LiveListener{}}
	for _, l := range c.Listeners {
		live.Listeners[l.Name] = LiveListener{maxInt, maxInt, l.TLS}
	}
	return live
}
