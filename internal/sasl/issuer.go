package sasl

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

const (
	issuerTimeout = 10 * time.Second
	// issuerPause is how long the last outcome stands, so that many connections that retry make few calls.
	issuerPause = time.Second
	// renewAt is the share of a token's life after which a new one is fetched. It is below the share of a session
	// at which clients log in again, so that they do so with a new token.
	renewAt = 0.8
)

// IssuerClient returns an HTTP client for the rare calls to an OAuth issuer. It keeps no connection, and so no
// goroutine. It follows no redirect, which could take a secret elsewhere or fetch keys in the clear.
func IssuerClient() *http.Client {
	return &http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// ClientCredentials returns an OAUTHBEARER mechanism that gets its tokens by the client credentials grant (RFC 6749).
func ClientCredentials(tokenURL, id, secret string, scopes ...string) Mechanism {
	return OAuthBearer(IssuedTokens(nil, tokenURL, id, secret, scopes...))
}

// IssuedTokens returns the source of tokens behind [ClientCredentials]. A nil client means [IssuerClient].
// It uses a token for most of its life, and to the end if the issuer cannot give another.
func IssuedTokens(client *http.Client, tokenURL, id, secret string, scopes ...string) func(context.Context) (Token, error) {
	if client == nil {
		client = IssuerClient()
	}
	c := &tokenCache{
		client: client,
		grant:  clientcredentials.Config{TokenURL: tokenURL, ClientID: id, ClientSecret: secret, Scopes: scopes},
		turn:   make(chan struct{}, 1),
	}
	return c.token
}

type tokenCache struct {
	client *http.Client
	grant  clientcredentials.Config

	turn    chan struct{} // Whoever has filled it owns the fields below.
	value   string
	expires time.Time
	due     time.Time // When to ask the issuer again.
	err     error     // Of the last call.
}

func (c *tokenCache) token(ctx context.Context) (Token, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return Token{}, context.Cause(ctx)
	}
	if !time.Now().Before(c.due) {
		c.renew(ctx)
	}
	if c.err != nil && !time.Now().Before(c.expires) {
		return Token{}, c.err
	}
	return Token{Value: c.value}, nil
}

func (c *tokenCache) renew(ctx context.Context) {
	call, cancel := context.WithTimeout(context.WithValue(ctx, oauth2.HTTPClient, c.client), issuerTimeout)
	defer cancel()
	token, err := c.grant.Token(call)
	now := time.Now()
	if c.err = explainGrant(err); err != nil {
		if ctx.Err() == nil { // One caller that gave up says nothing of the issuer.
			c.due = now.Add(issuerPause)
		}
		return
	}
	c.value, c.expires, c.due = token.AccessToken, token.Expiry, now.Add(issuerPause)
	if !token.Expiry.IsZero() {
		c.due = now.Add(time.Duration(renewAt * float64(token.Expiry.Sub(now))))
	}
}

// explainGrant leaves out the body of the issuer's answer, which may repeat the request and so the secret.
func explainGrant(err error) error {
	answer, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return err
	}
	status := answer.Response.StatusCode
	if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout {
		return fmt.Errorf("the issuer answered with HTTP status %d", status)
	}
	return failed("the issuer answered with HTTP status %d and the error %.64q; check the token URL, the client id, the secret and the scope",
		status, answer.ErrorCode)
}
