package config

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/jaas"
)

const (
	serverSection  = "KafkaServer"
	kerberosModule = "com.sun.security.auth.module.Krb5LoginModule"
)

// loginModules is the class that goes with each mechanism.
var loginModules = map[string]string{
	Plain:       securityPackage + "plain.PlainLoginModule",
	SCRAMSHA256: securityPackage + "scram.ScramLoginModule",
	SCRAMSHA512: securityPackage + "scram.ScramLoginModule",
	OAuthBearer: securityPackage + "oauthbearer.OAuthBearerLoginModule",
}

func (l *loader) resolveSASL(listener string) (s *SASL, err error) {
	s = &SASL{ReauthByMechanism: map[string]time.Duration{}}
	l.resolveIn(scope{listener: listener}, s.keys())
	if s.Mechanisms, err = l.chooseMechanisms(listener, s.Mechanisms); err != nil {
		return nil, err
	}
	var shared mechanismDraft
	l.resolveIn(scope{listener: listener}, shared.keys())
	s.MaxReauth = shared.maxReauth
	for _, name := range s.Mechanisms {
		m, err := l.resolveMechanism(scope{listener, name})
		if err != nil {
			return nil, err
		}
		if m.maxReauth != s.MaxReauth {
			s.ReauthByMechanism[name] = m.maxReauth
		}
		l.noteIdleOptions(scope{listener, name}, m.options(name))
		switch name {
		case Plain:
			s.PlainUsers, err = plainUsers(m.options(Plain))
		case OAuthBearer:
			s.OAuth, err = m.oauth, m.checkOAuth()
		}
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// chooseMechanisms returns those that a listener offers, given those that are listed for it.
func (l *loader) chooseMechanisms(listener string, listed []string) ([]string, error) {
	errKerberos := fmt.Errorf("%s; set %s to some of %s", noKerberos, mechanismsKey, strings.Join(mechanisms, ", "))
	switch {
	case slices.Equal(listed, []string{gssapi}):
		return nil, errKerberos
	case slices.Contains(listed, gssapi):
		l.note(slog.LevelWarn, "clients must log in with one of the other mechanisms, because "+noKerberos, mechanismsKey)
		return slices.DeleteFunc(listed, func(name string) bool { return name == gssapi }), nil
	case len(listed) > 0:
		return listed, nil
	}
	plain, errPlain := l.resolveMechanism(scope{listener, Plain})
	bearer, errBearer := l.resolveMechanism(scope{listener, OAuthBearer})
	switch {
	case errPlain != nil:
		return nil, errPlain
	case errBearer != nil:
		return nil, errBearer
	case l.kerberos || slices.ContainsFunc(plain.modules, func(m jaas.Module) bool { return m.Class == kerberosModule }):
		return nil, errKerberos // The settings count on Kafka's default.
	}
	chosen := []string{SCRAMSHA256, SCRAMSHA512}
	if plain.options(Plain) != nil {
		chosen = append(chosen, Plain)
	}
	if bearer.oauth.Issuer+bearer.oauth.JWKSURL != "" {
		chosen = append(chosen, OAuthBearer)
	}
	return chosen, nil
}

func (l *loader) resolveMechanism(s scope) (*mechanismDraft, error) {
	m := &mechanismDraft{}
	l.resolveIn(s, m.keys())
	if s.mechanism == OAuthBearer {
		l.resolveIn(s, m.oauthKeys())
	}
	if own := s.prefix() + jaasKey; l.static[own] != "" {
		if m.options(s.mechanism) == nil {
			return nil, fmt.Errorf("%s must name %s, because %s", own, loginModules[s.mechanism], noJava)
		}
		return m, checkModules(m.modules)
	}
	section, err := l.jaasSection(s.listener)
	if err != nil {
		return nil, err
	}
	if section != nil {
		m.modules = section
	}
	return m, checkModules(m.modules)
}

// jaasSection returns the modules that the JAAS file has for a listener, or nil. Only a node that uses SASL reads the
// file, since the variable that names it may be meant for Kafka's tools.
func (l *loader) jaasSection(listener string) ([]jaas.Module, error) {
	if l.jaasFile == "" {
		return nil, nil
	}
	text, err := l.readSecretFile(l.jaasFile)
	if err != nil {
		return nil, fmt.Errorf("read the JAAS file: %w", err)
	}
	sections, err := jaas.ParseFile(text)
	if err != nil {
		return nil, fmt.Errorf("the JAAS file %q: %w", l.jaasFile, err)
	}
	for _, wanted := range []string{listener + "." + serverSection, serverSection} {
		for _, name := range slices.Sorted(maps.Keys(sections)) {
			if strings.EqualFold(name, wanted) {
				return sections[name], l.checkExpanded(sections[name])
			}
		}
	}
	l.note(slog.LevelWarn, "the JAAS file has no "+serverSection+" section for a listener", listener)
	return nil, nil
}

// checkExpanded refuses what Java would replace by a system property.
func (l *loader) checkExpanded(modules []jaas.Module) error {
	for _, m := range modules {
		if m.Class != kerberosModule && slices.ContainsFunc(slices.Collect(maps.Values(m.Options)), placeholder.MatchString) {
			return fmt.Errorf("the JAAS file %q holds a ${...} placeholder, which klamm does not expand there; write the value itself, or use %s", l.jaasFile, jaasKey)
		}
	}
	return nil
}

func checkModules(modules []jaas.Module) error {
	known := slices.Collect(maps.Values(loginModules))
	for _, m := range modules {
		if !slices.Contains(known, m.Class) && m.Class != kerberosModule {
			return fmt.Errorf("the JAAS module %.200q cannot be honoured, because %s; use such as %s", m.Class, noJava, loginModules[SCRAMSHA256])
		}
		if strings.EqualFold(m.Options["tokenauth"], "true") {
			return errors.New("the JAAS option tokenauth cannot be honoured, because " + noTokens)
		}
	}
	return nil
}

// options returns those of the mechanism's module, or nil if there is no such module.
func (m *mechanismDraft) options(mechanism string) map[string]string {
	for _, module := range m.modules {
		if module.Class == loginModules[mechanism] {
			return module.Options
		}
	}
	return nil
}

func plainUsers(options map[string]string) (map[string]Secret, error) {
	users := map[string]Secret{}
	for option, password := range options {
		if name, ok := strings.CutPrefix(option, "user_"); ok {
			if name == "" || password == "" {
				return nil, errors.New(`a user in PLAIN's JAAS entry lacks a name or a password; write each as user_NAME="PASSWORD"`)
			}
			users[name] = Secret(password)
		}
	}
	return users, nil
}

// noteIdleOptions warns of the JAAS options that people count on in vain.
func (l *loader) noteIdleOptions(s scope, options map[string]string) {
	for option := range options {
		switch {
		case strings.HasPrefix(option, "user_") && s.mechanism != Plain:
			l.note(slog.LevelWarn, "as in Kafka, user_NAME in a JAAS entry makes a user only for PLAIN; for SCRAM, set "+firstUsersKey, s.listener)
		case strings.HasPrefix(option, "ssl."):
			l.note(slog.LevelWarn, "ssl.* in a JAAS entry has no effect; an issuer's certificate is checked against the system's authorities", s.listener)
		}
	}
}

func (m *mechanismDraft) checkOAuth() error {
	const prefix = "sasl.oauthbearer."
	switch o := m.oauth; {
	case o.Issuer == "" && o.JWKSURL == "":
		return errors.New("OAUTHBEARER needs an issuer, since klamm takes no unsecured tokens; set " + prefix + "expected.issuer")
	case o.Issuer == "" && !m.anyIssuer:
		return errors.New("OAUTHBEARER would take the tokens of any issuer that shares the keys; set " + prefix + "expected.issuer, or " + prefix + "allow.unverified.issuer=true")
	case len(o.Audiences) == 0 && !m.anyAudience:
		return errors.New("OAUTHBEARER would take tokens that were issued for other services; set " + prefix + "expected.audience, or " + prefix + "allow.unverified.audience=true")
	case o.SubjectClaim == "":
		return errors.New(prefix + "sub.claim.name is empty; name a claim, or remove the setting")
	case o.JWKSURL == "":
		if _, err := webAddress(new(string), "https", "http").set(o.Issuer); err != nil {
			return errors.New(prefix + "expected.issuer is not a URL at which its keys could be discovered; set " + prefix + "jwks.endpoint.url")
		}
	}
	return nil
}
