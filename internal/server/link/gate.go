package link

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// Caller is what a listener knows of a connection that asks for a link.
type Caller struct {
	Listener config.Listener
	Host     netip.Addr
	// Principal is empty unless the caller has passed all that the listener has of TLS and SASL.
	Principal auth.Principal
	Mechanism string // Of its login, if it has one.
	// Until, if set, is when that runs out, and the link with it.
	Until time.Time
	// Outdated is set if the caller logged in while this node was starting, and its metadata may have been old.
	// It reports whether that password has turned out to be an old one.
	Outdated func() bool
}

// Gate decides who may have a link with a node that has no cluster secret.
type Gate struct {
	cfg        *config.Config
	image      func() *metadata.Image
	authorizer *auth.Authorizer
	isOwn      func(Caller) bool
}

// NewGate returns a gate that goes by the users and ACLs in image. isOwn reports whether a caller has the principal that this
// node would have in its place.
func NewGate(cfg *config.Config, image func() *metadata.Image, isOwn func(Caller) bool, logger *slog.Logger) *Gate {
	strict := *cfg
	strict.ACLs.AllowIfNoACL = false // That is for clients' convenience, and a link can do anything.
	return &Gate{cfg, image, auth.NewAuthorizer(&strict, image, logger), isOwn}
}

// Check returns why a caller may not have a link for p, or nil. A member is one that gave this cluster's id, or any
// cluster's while this node has none: the leader dials a node before that has heard of its admission.
func (g *Gate) Check(from Caller, p Purpose, member bool) error {
	switch {
	case !g.cfg.Secured() && from.Host.IsLoopback():
		return nil
	case !TakesRemoteLinks(g.cfg) && g.cfg.Secured():
		return errors.New("it is not set up to take other nodes; give every node the same cluster.secret")
	case from.Principal == "":
		return distrust("the caller has not passed the TLS or SASL of its listener %s; check that the nodes agree on "+
			"that listener's protocol, or give every node the same cluster.secret", from.Listener.Name)
	}
	if err := g.checkListener(from.Listener, p); err != nil {
		return err
	}
	if err := g.checkPrincipal(from); err != nil {
		return err
	}
	if !member && !from.Listener.Controller && from.Principal == auth.Anonymous {
		return errors.New("it has no controller listener, so it takes only nodes that are in its cluster already; " +
			"use the address of a controller listener")
	}
	return nil
}

func (g *Gate) checkListener(on config.Listener, p Purpose) error {
	control := g.cfg.Listeners[len(g.cfg.Listeners)-1] // Controller listeners come last.
	switch {
	case on.Controller:
		return nil
	case control.Controller && !p.BetweenBrokers():
		return fmt.Errorf("listener %s is not for controllers; use the address of its listener %s", on.Name, control.Name)
	case !TakesRemoteLinks(g.cfg):
		return errors.New("it takes other nodes only over loopback; give every node the same cluster.secret")
	case on.Name != g.cfg.InterBrokerListener:
		return fmt.Errorf("listener %s is only for clients; use the address of its listener %s", on.Name, g.cfg.InterBrokerListener)
	}
	return nil
}

func (g *Gate) checkPrincipal(from Caller) error {
	acls := g.cfg.ACLs
	action := auth.Action{
		Principal: from.Principal, Host: from.Host,
		Operation: kmsg.ACLOperationClusterAction, Resource: kmsg.ACLResourceTypeCluster, Name: auth.Cluster,
	}
	switch {
	// Were the nodes' common user to lose its links, no majority would be left to bring it back.
	case g.isDeleted(from) && !g.isOwn(from):
		return distrust("the user %.100q has been deleted; give the caller another login", from.Principal)
	case from.Outdated != nil && from.Outdated():
		return distrust("the caller logged in as %.100q with a password that has been changed; give it the new one", from.Principal)
	case acls.Enabled && !g.authorizer.Allows(action):
		return distrust("the caller's principal %.100q is not a super user, and lacks ClusterAction; add it to super.users on every node", from.Principal)
	case !acls.Enabled && !slices.Contains(acls.SuperUsers, string(from.Principal)) && !g.isOwn(from):
		return distrust("the caller's principal %.100q is neither its own nor a super user; add it to super.users on every node", from.Principal)
	}
	return nil
}

// isDeleted reports whether a caller logged in as one of the cluster's own users, who is now gone.
func (g *Gate) isDeleted(from Caller) bool {
	stored := sasl.Hash(from.Mechanism) != nil || from.Mechanism == config.Plain && len(from.Listener.SASL.PlainUsers) == 0
	image := g.image()
	return stored && image.HasHadUsers() && len(image.User(from.Principal.Name()).Credentials) == 0
}

// TakesRemoteLinks reports whether the settings open the node's listeners to the nodes of other hosts.
func TakesRemoteLinks(cfg *config.Config) bool {
	return cfg.ClusterSecret != "" || len(cfg.Voters)+len(cfg.Bootstrap) > 0 ||
		cfg.IsSet("controller.listener.names") && (!cfg.Broker || cfg.IsSet("inter.broker.listener.name") || cfg.IsSet("security.inter.broker.protocol"))
}
