// Package certs turns a listener's or a dialer's TLS settings into a tls.Config, and a client's certificate into its
// principal. Invariants:
//   - A handshake uses the files as they were at most a second before, unless another is reading them just then.
//     There is no goroutine, so an idle node reads nothing.
//   - A replacement that cannot be used leaves the last good one in place. Keys and trust are replaced independently.
//   - Only the trust store vouches for a client, never the system's authorities. That goes for a resumed session too.
package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/keystore"
	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/config"
)

var errNoKeystore = errors.New("no key store is set; set ssl.keystore.location, or ssl.keystore.key and ssl.keystore.certificate.chain")

// Store holds the keys and the trust of one listener or dialer. It is safe for concurrent use.
type Store struct {
	name    string
	logger  *slog.Logger
	server  *tls.Config // Lasts through reloads, since it holds the keys of session tickets.
	current atomic.Pointer[state]

	turn    chan struct{} // Holds a token while someone replaces current. It guards watcher.
	watcher watcher
}

// state is the settings and what their stores held. It does not change once it is published.
type state struct {
	settings   config.TLS
	rules      rules
	identities []tls.Certificate
	trusted    []*x509.Certificate
	pool       *x509.CertPool // Nil with no trust store.
	server     *tls.Config

	keysRead, trustRead keystore.Snapshot
}

// Open reads the stores. The name, such as a listener's, goes in errors and logs. Only a dialer can do without a key store.
func Open(name string, cfg *config.TLS, logger *slog.Logger) (*Store, error) {
	s := &Store{name: name, logger: logger.With("tls", name), turn: make(chan struct{}, 1)}
	s.server = &tls.Config{DynamicRecordSizingDisabled: true, GetConfigForClient: s.configForClient}
	if err := s.Update(cfg); err != nil {
		return nil, err
	}
	return s, nil
}

// Check reports why a listener could not use the settings, if it could not.
func Check(cfg *config.TLS) error {
	if !cfg.Keystore.IsSet() {
		return errNoKeystore
	}
	_, err := load(cfg)
	return err
}

// Update reads the stores anew, and applies the settings to later handshakes. After an error nothing has changed.
func (s *Store) Update(cfg *config.TLS) error {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	next, err := load(cfg)
	old := s.current.Load()
	if old != nil && old.identities != nil && !cfg.Keystore.IsSet() {
		err = errNoKeystore
	}
	if err != nil {
		return fmt.Errorf("TLS of %s: %w", s.name, err)
	}
	s.watcher.lookedAt = time.Now()
	s.publish(old, next)
	return nil
}

// Principal names the client of a connection, which is anonymous if it has shown no certificate.
// After an error, the client must be refused.
func (s *Store) Principal(conn *tls.ConnectionState) (auth.Principal, error) {
	if conn == nil || len(conn.VerifiedChains) == 0 {
		return auth.Anonymous, nil
	}
	return s.current.Load().principal(conn.VerifiedChains[0][0])
}

// IsOwn reports whether a certificate of the store's own maps to the principal. Anonymous is nobody's own.
func (s *Store) IsOwn(principal auth.Principal) bool {
	current := s.current.Load()
	return principal != auth.Anonymous && slices.ContainsFunc(current.identities, func(identity tls.Certificate) bool {
		own, err := current.principal(identity.Leaf)
		return err == nil && own == principal
	})
}

func (s *state) principal(cert *x509.Certificate) (auth.Principal, error) {
	subject, err := distinguishedName(cert.RawSubject)
	if err != nil {
		return "", err
	}
	name, ok := s.rules.apply(subject)
	if !ok {
		return "", fmt.Errorf("no rule of ssl.principal.mapping.rules matches %q; add one, or end the rules with DEFAULT", subject)
	}
	return auth.Principal("User:" + name), nil
}

func load(cfg *config.TLS) (*state, error) {
	if cfg.ClientAuth != tls.NoClientCert && !cfg.Truststore.IsSet() {
		return nil, errors.New("ssl.client.auth asks for certificates, but no trust store says whose to accept; " +
			"set ssl.truststore.location (the system's authorities are not used, as they would let in anyone)")
	}
	rules, err := parseRules(cfg.PrincipalRules)
	if err != nil {
		return nil, fmt.Errorf("ssl.principal.mapping.rules: %w", err)
	}
	next := &state{settings: *cfg, rules: rules}
	if err := next.readKeys(); err != nil {
		return nil, err
	}
	return next, next.readTrust()
}

// readKeys brings the identities up to date. After an error they are as they were.
func (s *state) readKeys() error {
	if !s.settings.Keystore.IsSet() {
		return nil
	}
	read, err := s.settings.Keystore.ReadKeys()
	if err != nil || read.Equal(s.keysRead) {
		return err
	}
	identities, err := read.Identity()
	if err == nil {
		s.identities, s.keysRead = identities, read
	}
	return err
}

// readTrust does the same for the authorities.
func (s *state) readTrust() error {
	if !s.settings.Truststore.IsSet() {
		return nil
	}
	read, err := s.settings.Truststore.ReadTrust()
	if err != nil || read.Equal(s.trustRead) {
		return err
	}
	trusted, err := read.Trusted()
	if err == nil {
		s.trusted, s.pool, s.trustRead = trusted, keystore.Pool(trusted), read
	}
	return err
}
