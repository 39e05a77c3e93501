package api

import (
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/server/certs"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/login"
	"github.com/klamm-io/klamm/internal/server/network"
	"github.com/klamm-io/klamm/internal/server/stats"
)

// admissionWait is how long a client's request waits for a node that is starting. The connection is then closed,
// so that the client tries another node.
const admissionWait = time.Second

// Reception is the network.Handler of a node. It passes links from other nodes on from the first, because they are
// how the node finds its cluster, and clients' requests only once it has been given a [Server].
type Reception struct {
	config       *config.Config
	links        *link.Links
	logins       *login.Logins
	certs        map[string]*certs.Store // By listener.
	traffic      *stats.Traffic
	failedLogins map[string]*atomic.Int64 // By listener.
	opened       atomic.Uint64
	decided      chan struct{}
	server       *Server // Set before decided is closed.
}

// NewReception returns a reception that has no server yet.
func NewReception(cfg *config.Config, links *link.Links, logins *login.Logins, stores map[string]*certs.Store, traffic *stats.Traffic) *Reception {
	r := &Reception{
		config: cfg, links: links, logins: logins, certs: stores, traffic: traffic, failedLogins: map[string]*atomic.Int64{},
		decided: make(chan struct{}),
	}
	for _, l := range cfg.Listeners {
		r.failedLogins[l.Name] = new(atomic.Int64)
	}
	return r
}

// Admit lets clients through to s or, if that is nil, turns them away with no more waiting. Call it once.
func (r *Reception) Admit(s *Server) {
	r.server = s
	close(r.decided)
	if s != nil {
		r.links.Review() // The metadata is current now, so it tells which of them came in under an old password.
	}
}

func (r *Reception) starting() bool {
	select {
	case <-r.decided:
		return r.server == nil
	default:
		return true
	}
}

func (r *Reception) awaitServer() *Server {
	select {
	case <-r.decided:
		return r.server
	case <-time.After(admissionWait):
		return nil
	}
}

// Open begins the session of a new connection. As in Kafka, a certificate names the client only where SASL does not.
func (r *Reception) Open(info network.ConnInfo) network.Session {
	conn := &connection{reception: r, call: newCall(r.config, info)}
	conn.call.serial = r.opened.Add(1)
	if c := &conn.call; info.TLS != nil && c.Listener.SASL == nil {
		c.Principal, conn.refusal = r.certs[info.Listener].Principal(info.TLS)
		conn.countLogin(conn.refusal)
	}
	return conn
}
