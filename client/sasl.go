package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/transport"
)

// SASL is a way to log in, with its credentials. The zero value does not log in. One value may serve many clients.
// However it is printed, it shows no secret.
//
// Each connection logs in when it is made, and again before a broker's limit on its session (KIP-368).
type SASL struct {
	name string
	// credentials is a function, so not even a dump of fields reaches what it holds.
	credentials transport.Credentials
	err         error // Fails the client's constructor.
}

// String names the mechanism.
func (s SASL) String() string { return cmp.Or(s.name, "none") }

// MarshalText names the mechanism.
func (s SASL) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// Plain logs in with PLAIN, which sends the password as it is. Use it with TLS.
func Plain(user, password string) SASL {
	return withPassword(sasl.Plain(user, password), user, password)
}

// SCRAMSHA256 logs in with SCRAM-SHA-256, which does not send the password.
func SCRAMSHA256(user, password string) SASL {
	return withPassword(sasl.SCRAM(sasl.NameSCRAM256, user, password), user, password)
}

// SCRAMSHA512 logs in with SCRAM-SHA-512, which does not send the password.
func SCRAMSHA512(user, password string) SASL {
	return withPassword(sasl.SCRAM(sasl.NameSCRAM512, user, password), user, password)
}

func withPassword(mechanism sasl.Mechanism, user, password string) SASL {
	s := saslOf(mechanism)
	if user == "" || password == "" {
		s.err = fmt.Errorf("%s needs both a user name and a password", s.name)
	}
	return s
}

func saslOf(mechanism sasl.Mechanism) SASL {
	return SASL{name: mechanism.Name(), credentials: func(context.Context) (sasl.Mechanism, error) { return mechanism, nil }}
}

// OAuthToken is a bearer token. Package fmt does not print it. Its fields are:
//
//	Value      string
//	Extensions map[string]string // They go to the broker beside the token (KIP-342).
type OAuthToken = sasl.Token

// OAuthBearer logs in with OAUTHBEARER, which sends a token as it is. Use it with TLS.
//
// It calls token for each login, perhaps from several goroutines at once, so that should keep its token for a while.
// It must give up when ctx ends. An error is retried, unless it is [Permanent].
func OAuthBearer(token func(ctx context.Context) (OAuthToken, error)) SASL {
	if token == nil {
		return SASL{err: errors.New("OAuthBearer needs a function")}
	}
	return saslOf(sasl.OAuthBearer(func(ctx context.Context) (OAuthToken, error) {
		t, err := token(ctx)
		return t, loginError(err)
	}))
}

// OAuthClientCredentials is [OAuthBearer] with tokens from an issuer's token endpoint, by the client credentials grant.
// It renews a token before that expires. An issuer that is down is retried, and one that refuses is [ErrAuthentication].
func OAuthClientCredentials(tokenURL, clientID, clientSecret string, scopes ...string) SASL {
	return OAuthClientCredentialsVia(nil, tokenURL, clientID, clientSecret, scopes...)
}

// OAuthClientCredentialsVia is [OAuthClientCredentials] with an HTTP client of your own, as for a private authority.
func OAuthClientCredentialsVia(via *http.Client, tokenURL, clientID, clientSecret string, scopes ...string) SASL {
	s := saslOf(sasl.OAuthBearer(sasl.IssuedTokens(via, tokenURL, clientID, clientSecret, scopes...)))
	if u, err := url.Parse(tokenURL); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		s.err = errors.New("the token URL must start with https:// or http://, and name a host")
	} else if clientID == "" {
		s.err = errors.New("the OAuth client id is empty")
	}
	return s
}

// RotatingSASL calls current for each login, so that credentials can change while a client runs. The rules for current are
// those for the function of [OAuthBearer]. If the user or the mechanism changes, a broker refuses to renew a
// session, and the client connects afresh.
func RotatingSASL(current func(ctx context.Context) (SASL, error)) SASL {
	if current == nil {
		return SASL{err: errors.New("RotatingSASL needs a function")}
	}
	return SASL{name: "rotating", credentials: func(ctx context.Context) (sasl.Mechanism, error) {
		s, err := current(ctx)
		if err == nil && s.credentials == nil {
			s.err = cmp.Or(s.err, errors.New("the function gave none"))
		}
		if err = cmp.Or(err, Permanent(s.err)); err != nil {
			return nil, fmt.Errorf("get credentials: %w", loginError(err))
		}
		return s.credentials(ctx)
	}}
}

// loginError passes on a program's word that a failure is for good.
func loginError(err error) error {
	if _, ok := errors.AsType[permanentError](err); ok {
		return fmt.Errorf("%w: %w", sasl.ErrFailed, err)
	}
	return err
}
