package node

import (
	"crypto/tls"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/certs"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// openLinks decides how the node and its peers prove themselves to each other. It comes before the quorum is open,
// but nothing calls until then.
func (n *Node) openLinks() (err error) {
	cfg := n.opts.Config
	opts := link.Options{Dial: n.opts.Dial, Self: func() link.Identity { return n.quorum.Identity() }, Logger: n.opts.Logger}
	for _, secret := range []config.Secret{cfg.ClusterSecret, cfg.AlternateSecret} {
		if secret != "" {
			opts.Secrets = append(opts.Secrets, secret)
		}
	}
	if len(opts.Secrets) == 0 {
		if opts.ToBrokers, err = n.credentials(cfg.InterBroker); err != nil {
			return err
		}
		if opts.ToControllers, err = n.credentials(cfg.ToControllers); err != nil {
			return err
		}
		committed := func() *metadata.Image { return n.quorum.Committed() }
		isOwn := func(from link.Caller) bool { return n.isOwn(cfg, from) }
		opts.Gate = link.NewGate(cfg, committed, isOwn, n.opts.Logger).Check
		n.warnOfOpenListeners()
	}
	n.links = link.New(opts)
	return nil
}

func (n *Node) credentials(d config.Dialing) (link.Credentials, error) {
	as := link.Credentials{Listener: d.Listener, SASL: mechanismOf(d.Login)}
	if d.TLS == nil {
		return as, nil
	}
	store := n.certs[d.Listener] // Which follows changes at run time.
	if store == nil {
		var err error
		if store, err = certs.Open("listener "+d.Listener, d.TLS, n.opts.Logger); err != nil {
			return as, err
		}
	}
	as.TLS = store.Client
	return as, nil
}

func mechanismOf(l *config.Login) sasl.Mechanism {
	switch {
	case l == nil:
		return nil
	case l.Mechanism == config.Plain:
		return sasl.Plain(l.Username, string(l.Password))
	case l.Mechanism == config.OAuthBearer:
		return sasl.ClientCredentials(l.TokenURL, l.Username, string(l.Password), strings.Fields(l.Scope)...)
	}
	return sasl.SCRAM(l.Mechanism, l.Username, string(l.Password))
}

// isOwn reports whether a caller has the principal that this node would have in its place.
func (n *Node) isOwn(cfg *config.Config, from link.Caller) bool {
	switch on := from.Listener; {
	case isAnonymous(on):
		return true
	case on.SASL == nil:
		return n.certs[on.Name].IsOwn(from.Principal)
	case on.Controller:
		return logsInAs(cfg.ToControllers, from.Principal)
	}
	return logsInAs(cfg.InterBroker, from.Principal)
}

func logsInAs(d config.Dialing, p auth.Principal) bool {
	return d.Login != nil && p == auth.Principal("User:"+d.Login.Username)
}

// isAnonymous reports whether a listener asks nobody who they are.
func isAnonymous(l config.Listener) bool {
	return l.SASL == nil && (l.TLS == nil || l.TLS.ClientAuth == tls.NoClientCert)
}

// warnOfOpenListeners points out a way round the checks that the node makes of its clients.
func (n *Node) warnOfOpenListeners() {
	cfg := n.opts.Config
	checks := cfg.ACLs.Enabled || slices.ContainsFunc(cfg.Listeners, func(l config.Listener) bool { return !isAnonymous(l) })
	if !checks || !link.TakesRemoteLinks(cfg) || cfg.ACLs.Enabled && !slices.Contains(cfg.ACLs.SuperUsers, string(auth.Anonymous)) {
		return
	}
	for _, l := range cfg.Listeners {
		if isAnonymous(l) && (l.Controller || l.Name == cfg.InterBrokerListener) {
			n.opts.Logger.Warn("whoever reaches this listener can act as a node; keep clients from it, or set cluster.secret", "listener", l.Name)
		}
	}
}
