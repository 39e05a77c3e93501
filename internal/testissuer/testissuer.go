// Package testissuer is an OpenID Connect issuer for tests: discovery, a key set, and tokens for the client
// credentials grant. It makes its own keys, and signs with ES256.
package testissuer

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Audience is the audience of tokens, unless their claims say otherwise.
const Audience = "kafka"

// Issuer is safe for use by many goroutines.
type Issuer struct {
	// URL is the issuer's name, as its tokens give it, and the base of discovery.
	URL               string
	JWKSURL, TokenURL string

	tb testing.TB

	mu        sync.Mutex
	keys      []jose.JSONWebKey // The last one signs.
	secrets   map[string]string // By client id.
	lifetime  time.Duration
	requests  map[string]int // By path.
	intercept http.HandlerFunc
}

// Start returns an issuer that listens on loopback until the test ends.
func Start(tb testing.TB) *Issuer {
	server := httptest.NewUnstartedServer(nil)
	i := newIssuer(tb, "http://"+server.Listener.Addr().String())
	server.Config.Handler = http.HandlerFunc(i.serve)
	server.Start()
	tb.Cleanup(server.Close)
	return i
}

// InMemory returns an issuer that only [Issuer.Client] reaches, for a synctest bubble.
func InMemory(tb testing.TB) *Issuer { return newIssuer(tb, "https://issuer.invalid") }

func newIssuer(tb testing.TB, base string) *Issuer {
	i := &Issuer{
		URL: base, JWKSURL: base + "/keys", TokenURL: base + "/token",
		tb: tb, secrets: map[string]string{}, lifetime: time.Hour, requests: map[string]int{},
	}
	i.Rotate()
	return i
}

// Client returns an HTTP client that calls the issuer with no socket.
func (i *Issuer) Client() *http.Client { return &http.Client{Transport: direct{i}} }

type direct struct{ issuer *Issuer }

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	d.issuer.serve(w, r.Clone(r.Context()))
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return w.Result(), nil
}

// AddClient lets a client get tokens, whose subject is its id.
func (i *Issuer) AddClient(id, secret string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.secrets[id] = secret
}

// SetLifetime sets how long later tokens last. It is an hour at first.
func (i *Issuer) SetLifetime(d time.Duration) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.lifetime = d
}

// Rotate signs later tokens with a new key. The key set keeps the one before it, and drops the others.
func (i *Issuer) Rotate() {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		i.tb.Fatal(err)
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	key := jose.JSONWebKey{Key: private, KeyID: rand.Text(), Algorithm: string(jose.ES256), Use: "sig"}
	i.keys = append(i.keys[max(len(i.keys)-1, 0):], key)
}

// Intercept has h answer every request, as an issuer that is down or slow would. Nil ends that.
func (i *Issuer) Intercept(h http.HandlerFunc) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.intercept = h
}

// Requests returns how many requests there have been for one of the issuer's URLs.
func (i *Issuer) Requests(url string) int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.requests[url[len(i.URL):]]
}

// Token returns a signed token for a subject. Its claims are valid ones, changed by those given: nil removes a claim.
func (i *Issuer) Token(subject string, changes map[string]any) string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.sign(subject, changes)
}

func (i *Issuer) sign(subject string, changes map[string]any) string {
	now := time.Now()
	claims := map[string]any{
		"iss": i.URL, "sub": subject, "aud": Audience, "iat": now.Unix(), "exp": now.Add(i.lifetime).Unix(), "jti": rand.Text(),
	}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	key := jose.SigningKey{Algorithm: jose.ES256, Key: i.keys[len(i.keys)-1]}
	signer, err := jose.NewSigner(key, new(jose.SignerOptions).WithType("JWT"))
	if err != nil {
		i.tb.Errorf("make a signer: %v", err)
		return ""
	}
	token, err := jwt.Signed(signer).Claims(claims).Serialize()
	if err != nil {
		i.tb.Errorf("sign a token: %v", err)
	}
	return token
}

func (i *Issuer) serve(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	i.requests[r.URL.Path]++
	intercept := i.intercept
	i.mu.Unlock()
	if intercept != nil {
		intercept(w, r)
		return
	}
	_ = r.ParseForm() // A form that cannot be read holds no grant.
	status, body := i.answer(r)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The caller may have gone.
}

func (i *Issuer) answer(r *http.Request) (status int, body any) {
	i.mu.Lock()
	defer i.mu.Unlock()
	switch i.URL + r.URL.Path {
	case i.URL + "/.well-known/openid-configuration":
		return http.StatusOK, map[string]any{"issuer": i.URL, "jwks_uri": i.JWKSURL, "token_endpoint": i.TokenURL}
	case i.JWKSURL:
		var set jose.JSONWebKeySet
		for _, key := range i.keys {
			set.Keys = append(set.Keys, key.Public())
		}
		return http.StatusOK, set
	case i.TokenURL:
		return i.grant(r)
	}
	return http.StatusNotFound, map[string]any{"error": "not_found"}
}

func (i *Issuer) grant(r *http.Request) (status int, body any) {
	id, ok := i.authenticate(r)
	if !ok {
		return http.StatusUnauthorized, map[string]any{"error": "invalid_client"}
	}
	if r.PostForm.Get("grant_type") != "client_credentials" {
		return http.StatusBadRequest, map[string]any{"error": "unsupported_grant_type"}
	}
	claims := map[string]any{}
	if scope := r.PostForm.Get("scope"); scope != "" {
		claims["scope"] = scope
	}
	return http.StatusOK, map[string]any{
		"access_token": i.sign(id, claims), "token_type": "Bearer", "expires_in": int(i.lifetime.Seconds()),
	}
}

// authenticate takes a client's credentials in each form that clients send: some escape those in the header, as
// RFC 6749 says, and some do not.
func (i *Issuer) authenticate(r *http.Request) (id string, ok bool) {
	user, password, _ := r.BasicAuth()
	unescape := func(s string) string {
		s, _ = url.QueryUnescape(s)
		return s
	}
	for _, pair := range [][2]string{
		{user, password},
		{unescape(user), unescape(password)},
		{r.PostForm.Get("client_id"), r.PostForm.Get("client_secret")},
	} {
		if secret, known := i.secrets[pair[0]]; known && secret == pair[1] {
			return pair[0], true
		}
	}
	return "", false
}
