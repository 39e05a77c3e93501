package node

import (
	"log/slog"
	"reflect"

	"github.com/klamm-io/klamm/internal/server/certs"
	"github.com/klamm-io/klamm/internal/server/config"
)

// openCertificates reads the keys and the trust of each listener that has TLS, and returns them by its name.
func openCertificates(listeners []config.Listener, logger *slog.Logger) (stores map[string]*certs.Store, err error) {
	stores = make(map[string]*certs.Store)
	for _, l := range listeners {
		if l.TLS == nil {
			continue
		}
		if stores[l.Name], err = certs.Open("listener "+l.Name, l.TLS, logger); err != nil {
			return nil, err
		}
	}
	return stores, nil
}

// updateCertificates gives each listener the stores that were set for it at run time.
func (n *Node) updateCertificates(before, now config.Live) {
	for name, store := range n.certs {
		if cfg := now.Listeners[name].TLS; !reflect.DeepEqual(cfg, before.Listeners[name].TLS) {
			if err := store.Update(cfg); err != nil {
				n.opts.Logger.Error("a listener keeps its certificates, since the new settings cannot be used", "listener", name, "error", err)
			}
		}
	}
}
