package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
)

func hasTLS(protocol string) bool  { return strings.HasSuffix(protocol, "SSL") }
func hasSASL(protocol string) bool { return strings.HasPrefix(protocol, "SASL_") }

// secureListeners gives each listener the TLS and SASL that its protocol asks for, and works out how to dial others.
func (l *loader) secureListeners() error {
	var errs []error
	for i := range l.Listeners {
		if err := l.secure(&l.Listeners[i]); err != nil {
			errs = append(errs, fmt.Errorf("listener %s: %w", l.Listeners[i].Name, err))
		}
	}
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	var errBrokers, errControllers error
	if l.dialsBrokersAt != "" {
		l.InterBroker, errBrokers = l.dialing(l.dialsBrokersAt, l.interBrokerMechanism)
	}
	l.ToControllers = l.InterBroker
	if len(l.controllerListeners) > 0 {
		l.ToControllers, errControllers = l.dialing(l.controllerListeners[0], l.controllerMechanism)
	}
	if l.dialsBrokersAt == "" {
		l.InterBroker = l.ToControllers
	}
	return errors.Join(errBrokers, errControllers)
}

func (l *loader) secure(listener *Listener) (err error) {
	protocol := l.protocolOf(listener.Name)
	if hasTLS(protocol) {
		if listener.TLS, err = l.resolveTLS(listener.Name); err != nil {
			return err
		}
		if !listener.TLS.Keystore.IsSet() {
			return fmt.Errorf("%s needs a key and a certificate; set ssl.keystore.location, or ssl.keystore.key and ssl.keystore.certificate.chain", protocol)
		}
	}
	if hasSASL(protocol) {
		listener.SASL, err = l.resolveSASL(listener.Name)
	}
	return err
}

// resolveIn fills the fields of keys as they apply in a scope, and remembers that their names have a use.
func (l *loader) resolveIn(s scope, keys []key) {
	resolveAll(s.narrow(keys), layers{static: l.static})
	for _, k := range keys {
		for _, a := range k.broker {
			l.used[a.name] = true
		}
	}
}

func (l *loader) resolveTLS(listener string) (*TLS, error) {
	var t tlsDraft
	s := scope{listener: listener}
	l.resolveIn(s, t.keys())
	t.tidyStores()
	l.noteIfExposed(t.Keystore.Location)

	// KIP-684: clusters ask for certificates on their SSL listeners, and have clients without any on SASL_SSL.
	if own := s.prefix() + clientAuthKey; hasSASL(l.protocolOf(listener)) && !l.IsSet(own) && t.ClientAuth != 0 {
		t.ClientAuth = 0
		l.note(slog.LevelWarn, "as in Kafka, "+clientAuthKey+" does not apply to a SASL_SSL listener; to ask its clients for certificates, set this too", own)
	}
	dropped, added := t.chooseSuites()
	if t.MinVersion > t.MaxVersion {
		return nil, errors.New("ssl.cipher.suites has no suite that klamm offers for ssl.enabled.protocols; add TLS_AES_256_GCM_SHA384 " +
			"for TLSv1.3 or TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384 for TLSv1.2, or remove the setting")
	}
	l.note(slog.LevelWarn, "suites in ssl.cipher.suites are left out, because Go lacks them or holds them weak", dropped...)
	l.note(slog.LevelWarn, "suites that ssl.cipher.suites lacks are offered too, because those of TLS 1.3 are on or off together", added...)
	return &t.TLS, nil
}

// dialing works out how this node reaches a listener of other nodes. mechanism may be empty.
func (l *loader) dialing(listener, mechanism string) (d Dialing, err error) {
	d.Listener = listener
	if l.ClusterSecret != "" {
		return d, nil
	}
	protocol := l.protocolOf(listener)
	own := slices.IndexFunc(l.Listeners, func(own Listener) bool { return own.Name == listener })
	switch {
	case own >= 0:
		d.TLS = l.Listeners[own].TLS
	case hasTLS(protocol):
		d.TLS, err = l.resolveTLS(listener)
	}
	if err == nil && hasSASL(protocol) {
		enabled := mechanisms
		if own >= 0 {
			enabled = l.Listeners[own].SASL.Mechanisms
		}
		d.Login, err = l.resolveLogin(listener, mechanism, enabled)
	}
	if err != nil {
		return d, fmt.Errorf("to reach listener %s of other nodes: %w", listener, err)
	}
	return d, nil
}

func (l *loader) resolveLogin(listener, mechanism string, enabled []string) (*Login, error) {
	switch {
	case mechanism != "" && !slices.Contains(enabled, mechanism) && l.startsAlone():
		return nil, nil
	case mechanism == gssapi:
		return nil, fmt.Errorf("%s; choose another mechanism, or set %s on every node", noKerberos, clusterSecretKey)
	case mechanism != "" && !slices.Contains(enabled, mechanism):
		return nil, fmt.Errorf("this node is to log in with %s, which %s lacks", mechanism, mechanismsKey)
	case mechanism != "":
		enabled = []string{mechanism}
	}
	for _, name := range enabled {
		m, err := l.resolveMechanism(scope{listener, name})
		if err != nil {
			return nil, err
		}
		if login := m.login(name); login != nil {
			return login, nil
		}
	}
	if l.startsAlone() {
		return nil, nil
	}
	needs := `give a username and a password in ` + scope{listener, enabled[0]}.prefix() + jaasKey
	if enabled[0] == OAuthBearer {
		needs = "set sasl.oauthbearer.token.endpoint.url, and sasl.oauthbearer.client.credentials.client.id and .secret"
	}
	return nil, fmt.Errorf("this node has no credentials; %s, or set %s on every node", needs, clusterSecretKey)
}

// login returns the credentials that the settings give this node, or nil.
func (m *mechanismDraft) login(mechanism string) *Login {
	options := m.options(mechanism)
	login := Login{Mechanism: mechanism, Username: options["username"], Password: Secret(options["password"])}
	if mechanism == OAuthBearer {
		login.Username = cmp.Or(m.client.Username, options["clientId"])
		login.Password = cmp.Or(m.client.Password, Secret(options["clientSecret"]))
		login.TokenURL, login.Scope = m.client.TokenURL, cmp.Or(m.client.Scope, options["scope"])
	}
	if login.Username == "" || login.Password == "" || (mechanism == OAuthBearer && login.TokenURL == "") {
		return nil
	}
	return &login
}
