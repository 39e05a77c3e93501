package certs

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"time"
)

const (
	lookInterval    = time.Second
	warningInterval = 24 * time.Hour
	maxWarningLead  = 30 * 24 * time.Hour
)

// watcher remembers what a store has done, so that it neither reads nor logs too often.
type watcher struct {
	lookedAt, warnedAt        time.Time
	keysFailure, trustFailure string
}

// fresh returns the state for a handshake, after a look at the files if one is due. It goes by their content, because
// a swapped symbolic link or a copy need not change a size or a time. It never waits for another's look.
func (s *Store) fresh() *state {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
		if time.Since(s.watcher.lookedAt) >= lookInterval {
			s.look()
		}
	default:
	}
	return s.current.Load()
}

func (s *Store) look() {
	old := s.current.Load()
	next := *old
	s.report(&s.watcher.keysFailure, next.readKeys())
	s.report(&s.watcher.trustFailure, next.readTrust())
	s.publish(old, &next)
	s.watcher.lookedAt = time.Now()
}

// report logs a failure unless it is the same as the last.
func (s *Store) report(last *string, err error) {
	switch {
	case err == nil:
		*last = ""
	case err.Error() != *last:
		*last = err.Error()
		s.logger.Warn("cannot reload a store, so the last good one stays in use", "error", err)
	}
}

// publish puts next in the place of old, which is nil at first, and tells the operator what is new.
func (s *Store) publish(old, next *state) {
	next.server = next.serverConfig()
	s.current.Store(next)
	if old != nil && next.identities != nil && !next.keysRead.Equal(old.keysRead) {
		leaf := next.identities[0].Leaf
		s.logger.Info("reloaded the key store", "store", next.settings.Keystore, "subject", leaf.Subject.String(), "expires", leaf.NotAfter)
		s.watcher.warnedAt = time.Time{}
	}
	if old != nil && next.trusted != nil && !next.trustRead.Equal(old.trustRead) {
		s.logger.Info("reloaded the trust store", "store", next.settings.Truststore, "certificates", len(next.trusted))
		s.watcher.warnedAt = time.Time{}
	}
	if time.Since(s.watcher.warnedAt) >= warningInterval {
		s.warnOfExpiry(next)
	}
}

func (s *Store) warnOfExpiry(current *state) {
	for _, identity := range current.identities {
		s.warnIfExpiring(firstToExpire(identity), current.settings.Keystore)
	}
	// An old authority beside its successor is no cause for alarm.
	if current.trusted != nil {
		s.warnIfExpiring(slices.MaxFunc(current.trusted, byExpiry), current.settings.Truststore)
	}
}

// warnIfExpiring waits for the last quarter of a short life, since cert-manager and certbot renew with a third left.
func (s *Store) warnIfExpiring(cert *x509.Certificate, store any) {
	left := time.Until(cert.NotAfter)
	if left > min(maxWarningLead, cert.NotAfter.Sub(cert.NotBefore)/4) {
		return
	}
	message := "a certificate expires soon; replace it, which needs no restart"
	if left < 0 {
		message = "a certificate has expired; replace it, which needs no restart"
	}
	s.logger.Warn(message, "store", store, "subject", cert.Subject.String(), "expires", cert.NotAfter)
	s.watcher.warnedAt = time.Now()
}

func firstToExpire(identity tls.Certificate) *x509.Certificate {
	first := identity.Leaf
	for _, der := range identity.Certificate[1:] {
		if cert, err := x509.ParseCertificate(der); err == nil && byExpiry(cert, first) < 0 {
			first = cert
		}
	}
	return first
}

func byExpiry(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }
