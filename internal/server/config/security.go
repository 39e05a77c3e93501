package config

import (
	"crypto/tls"
	"time"

	"github.com/klamm-io/klamm/internal/keystore"
)

// TLS is the ssl.* settings of one listener.
type TLS struct {
	Keystore, Truststore   keystore.Source // The zero value is none.
	ClientAuth             tls.ClientAuthType
	MinVersion, MaxVersion uint16
	CipherSuites           []uint16 // For TLS 1.2. Nil leaves them to Go.
	VerifyHost             bool     // A node that dials checks the host name in the certificate.
	PrincipalRules         string   // ssl.principal.mapping.rules, not yet parsed.
}

// The SASL mechanisms that klamm has.
const (
	Plain       = "PLAIN"
	SCRAMSHA256 = "SCRAM-SHA-256"
	SCRAMSHA512 = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
)

// SASL is the sasl.* settings of one listener.
type SASL struct {
	Mechanisms      []string          // At least one.
	PlainUsers      map[string]Secret // The user_NAME options of PLAIN's JAAS line.
	OAuth           OAuth             // Filled only if Mechanisms has OAUTHBEARER.
	MaxReauth       time.Duration     // 0 if a session never ends.
	MaxReceiveBytes int               // The largest request before a login.

	ReauthByMechanism map[string]time.Duration // Where it is not MaxReauth.
}

// ReauthOf returns how long a login with the mechanism lasts, or 0 for ever.
func (s *SASL) ReauthOf(mechanism string) time.Duration {
	if d, ok := s.ReauthByMechanism[mechanism]; ok {
		return d
	}
	return s.MaxReauth
}

// OAuth says which tokens a listener takes. At least one of Issuer and JWKSURL is set.
type OAuth struct {
	Issuer             string
	JWKSURL            string // An http, https or file URL. If it is empty, OIDC discovery on Issuer gives it.
	Audiences          []string
	SubjectClaim       string
	ClockSkew, Refresh time.Duration
}

// Dialing is how a node without a cluster secret reaches one kind of listener on other nodes.
type Dialing struct {
	Listener string
	TLS      *TLS   // Nil if the listener has no TLS.
	Login    *Login // Nil if it has no SASL, or if the node has no credentials and names no other node.
}

// A Login is the credentials that a node gives to others. For OAUTHBEARER, Username and Password are the client's
// id and secret.
type Login struct {
	Mechanism, Username string
	Password            Secret
	TokenURL, Scope     string
}

// ACLs is the settings of the authorizer.
type ACLs struct {
	Enabled, AllowIfNoACL bool
	SuperUsers            []string // Each is TYPE:NAME.
}

// Quotas is how many windows, of what length, a rate is measured over.
type Quotas struct {
	Windows         int
	Window          time.Duration
	MutationWindows int
	MutationWindow  time.Duration
}

// Secured reports whether the node tells its callers apart in any way: a listener has TLS or SASL, or ACLs are on.
func (c *Config) Secured() bool {
	for _, l := range c.Listeners {
		if l.TLS != nil || l.SASL != nil {
			return true
		}
	}
	return c.ACLs.Enabled
}
