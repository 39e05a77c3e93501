package config

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

// A BrokerEdit is a request to change the run-time settings of a broker or, if Broker is negative, of the cluster.
type BrokerEdit struct {
	Broker  int32
	Replace bool // All that it has are dropped first.
	Changes []Change
}

// CheckEdit makes the checks that need more than the controller knows: this node's folder, listeners and static values.
// dyn is that of the edit's broker. It returns the TLS settings that the edit touches, whose stores the caller must try.
func (c *Config) CheckEdit(dyn Dynamic, edit BrokerEdit) (map[string]*TLS, error) {
	if edit.Broker < 0 {
		dyn.Broker = nil
	}
	next := dyn
	inherited, edited := dyn.Cluster, &next.Broker
	if edit.Broker < 0 {
		inherited, edited = nil, &next.Cluster
	}
	if edit.Replace {
		*edited = nil
	}
	var err error
	if *edited, err = c.AlterBroker(inherited, *edited, edit.Changes); err != nil {
		return nil, err
	}
	before, after := c.Live(dyn), c.Live(next)
	if err := cmp.Or(c.checkFolders(edit.Broker, edit.Changes), withCode(kerr.InvalidRequest, cmp.Or(after.check(), checkResize(before.IOThreads, after.IOThreads)))); err != nil {
		return nil, err
	}
	return c.touchedStores(edit, before, after)
}

func checkResize(from, to int) error {
	if to < from/2 || to-from > from {
		return fmt.Errorf("num.io.threads would go from %d to %d, but one change may at most halve or double it", from, to)
	}
	return nil
}

// IsStoreKey reports whether a run-time setting is one of a listener's key store or trust store.
func IsStoreKey(name string) bool {
	s, base := splitScope(name)
	return s.listener != "" && strings.HasPrefix(base, "ssl.")
}

func (c *Config) touchedStores(edit BrokerEdit, before, after Live) (map[string]*TLS, error) {
	touched := map[string]*TLS{}
	for _, change := range edit.Changes {
		s, _ := splitScope(change.Name)
		if s.listener == "" || change.Op == kmsg.IncrementalAlterConfigOpDelete {
			continue
		}
		listener, exists := after.Listeners[s.listener]
		switch isStore := IsStoreKey(change.Name); {
		case isStore && edit.Broker < 0:
			return nil, wire.Errorf(kerr.InvalidRequest, "%s cannot be a default of the cluster; set it for one broker", change.Name)
		case isStore && edit.Broker != c.NodeID:
			return nil, wire.Errorf(kerr.InvalidRequest, "only broker %d can try its key and trust stores; ask that broker to change %s", edit.Broker, change.Name)
		case !exists && c.Broker && (edit.Broker == c.NodeID || edit.Broker < 0):
			return nil, wire.Errorf(kerr.InvalidRequest, "%s would have no effect, because broker %d has no listener %s", change.Name, c.NodeID, s.listener)
		case isStore && listener.TLS == nil:
			return nil, wire.Errorf(kerr.InvalidRequest, "%s would have no effect, because listener %s has no TLS", change.Name, s.listener)
		case isStore: // Even with the same value, which is how scripts announce a renewed file.
			touched[s.listener] = listener.TLS
		}
	}
	for name, listener := range after.Listeners {
		if was := before.Listeners[name].TLS; edit.Broker == c.NodeID && was != nil && !was.sameStores(listener.TLS) {
			touched[name] = listener.TLS
		}
	}
	return touched, nil
}
