package profile

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/inspect"
	"github.com/klamm-io/klamm/internal/sasl"
)

// impliesLogin lists the settings that have no use without SASL.
var impliesLogin = []key{user, password, token, tokenURL, scope, issuerCA, mechanism, useSASL}

func (s settings) login(secrets Secrets) (client.SASL, error) {
	if _, wanted := s.first(impliesLogin...); !wanted {
		return client.SASL{}, nil
	}
	oauth, hasOAuth := s.first(token, tokenURL, scope, issuerCA)
	name := strings.ToUpper(strings.ReplaceAll(s[mechanism].text, "_", "-"))
	switch {
	case name == sasl.NameOAuthBearer || name == "" && hasOAuth:
		return s.bearerLogin(secrets)
	case name == "":
		name = sasl.NameSCRAM512
	case inspect.PasswordLogins[name] == nil:
		return client.SASL{}, s[mechanism].errorf("klamm has no mechanism %q; it has SCRAM-SHA-512, SCRAM-SHA-256, PLAIN and OAUTHBEARER", s[mechanism].text)
	case hasOAuth:
		return client.SASL{}, oauth.errorf("it is for OAUTHBEARER, but %s says %s", s[mechanism].origin, name)
	}
	secret, err := s.password(secrets)
	return inspect.PasswordLogins[name](s[user].text, secret), err
}

// password also makes sure that there is a user.
func (s settings) password(secrets Secrets) (string, error) {
	if _, named := s[user]; !named {
		cause, _ := s.first(impliesLogin...)
		return "", cause.errorf("a login needs a user; give --%s or %s", user, user.variable())
	}
	if v, given := s[password]; given {
		return secrets.resolve(v)
	}
	secret, err := secrets.Ask(fmt.Sprintf("Password for %q: ", s[user].text))
	if errors.Is(err, ErrNoTerminal) {
		err = fmt.Errorf("user %q needs a password, and %w; give --%s%s or %s", s[user].text, err, password, fileSuffix, password.variable())
	}
	return secret, err
}

type tokenSource = func(context.Context) (client.OAuthToken, error)

func (s settings) bearerLogin(secrets Secrets) (client.SASL, error) {
	pairs := map[string]string{}
	for pair := range strings.FieldsFuncSeq(s[extensions].text, func(r rune) bool { return r == rune(sasl.Separator[0]) }) {
		name, text, ok := strings.Cut(strings.TrimSpace(pair), "=")
		if pairs[name] = text; !ok {
			return client.SASL{}, s[extensions].errorf("give NAME=VALUE,...")
		}
	}
	open := s.issuedTokens
	if _, given := s[token]; given {
		open = s.givenToken
	}
	source, err := open(secrets)
	if err != nil {
		return client.SASL{}, err
	}
	return client.OAuthBearer(func(ctx context.Context) (client.OAuthToken, error) {
		t, err := source(ctx)
		if _, distrusted := errors.AsType[*tls.CertificateVerificationError](err); distrusted {
			err = client.Permanent(err) // An issuer's certificate will be the same at the next try.
		}
		t.Extensions = pairs
		return t, err
	}), nil
}

// givenToken reads a file again at each login, since an agent may renew it while a command runs.
func (s settings) givenToken(secrets Secrets) (tokenSource, error) {
	v := s[token]
	if other, ok := s.first(tokenURL, user, password, scope, issuerCA); ok {
		return nil, v.errorf("a token is a whole login, so it cannot be used with %s", other.origin)
	}
	first, err := secrets.resolve(v)
	renewable := v.inFile && isRegular(v.text)
	return func(context.Context) (client.OAuthToken, error) {
		if !renewable {
			return client.OAuthToken{Value: first}, nil
		}
		latest, err := secrets.resolve(v)
		return client.OAuthToken{Value: latest}, err
	}, err
}

func (s settings) issuedTokens(secrets Secrets) (tokenSource, error) {
	endpoint, given := s[tokenURL]
	if !given {
		return nil, fmt.Errorf("OAUTHBEARER needs --%s with --%s, or else --%s%s", tokenURL, user, token, fileSuffix)
	}
	if u, err := url.Parse(endpoint.text); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return nil, endpoint.errorf("it must start with https:// or http://, and name a host")
	} else if u.User != nil {
		return nil, endpoint.errorf("it must hold no user or password; give those as --%s and --%s%s", user, password, fileSuffix)
	} else if authorities, given := s[issuerCA]; given && u.Scheme == "http" {
		return nil, authorities.errorf("it is for an issuer with TLS, and %s would send the secret without; use https://", endpoint.origin)
	}
	via, err := s.issuerClient(secrets)
	if err != nil {
		return nil, err
	}
	secret, err := s.password(secrets)
	return sasl.IssuedTokens(via, endpoint.text, s[user].text, secret, strings.Fields(s[scope].text)...), err
}

// issuerClient returns nil if the usual client will do.
func (s settings) issuerClient(secrets Secrets) (*http.Client, error) {
	source, err := s.trustStore(secrets, issuerCA, issuerCAPassword)
	if err != nil || !source.IsSet() {
		return nil, err
	}
	pool, err := source.Authorities()
	if err != nil {
		return nil, s[issuerCA].errorf("%w", err)
	}
	via := sasl.IssuerClient()
	via.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: pool}
	return via, nil
}
