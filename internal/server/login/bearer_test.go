package login

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/testissuer"
)

type claims = map[string]any

func bearing(token string) sasl.Mechanism {
	return sasl.OAuthBearer(func(context.Context) (sasl.Token, error) {
		return sasl.Token{Value: token, Extensions: map[string]string{"logicalCluster": "lkc-1"}}, nil
	})
}

func fromNow(d time.Duration) int64 { return time.Now().Add(d).Unix() }

func (s *server) signedBy(algorithm jose.SignatureAlgorithm, key any) string {
	s.t.Helper()
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	all := claims{"iss": s.issuer.URL, "aud": testissuer.Audience, "sub": "alice", "exp": fromNow(time.Hour)}
	token, err := jwt.Signed(signer).Claims(all).Serialize()
	if err != nil {
		s.t.Fatal(err)
	}
	return token
}

func TestATokensClaimsAreChecked(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		s.wantIn(bearing(s.issuer.Token("alice", claims{"aud": []string{"x", testissuer.Audience}, "nbf": fromNow(29 * time.Second)})), "alice")
		for _, c := range []struct {
			changes claims
			reason  string
		}{
			{claims{"iss": "https://other.invalid"}, "expected.issuer"},
			{claims{"iss": nil}, "expected.issuer"},
			{claims{"aud": "mail"}, "expected.audience"},
			{claims{"aud": nil}, "expected.audience"},
			{claims{"exp": nil}, "no expiry"},
			{claims{"exp": "never"}, "malformed"},
			{claims{"exp": fromNow(-30 * time.Second)}, "expired at"},
			{claims{"nbf": fromNow(time.Minute)}, "not valid until"},
			{claims{"sub": nil}, "sub.claim.name"},
			{claims{"sub": strings.Repeat("a", maxSubjectBytes+1)}, "sub.claim.name"},
		} {
			token := s.issuer.Token("alice", c.changes)
			if line := s.wantRefused(bearing(token), c.reason); strings.Contains(line, token[strings.LastIndex(token, "."):]) {
				t.Errorf("the log has the token: %s", line)
			}
		}
		s.settings.OAuth.SubjectClaim = "email"
		s.wantIn(bearing(s.issuer.Token("1234", claims{"email": "a@example.com"})), "a@example.com")
		s.wantRefused(bearing(s.issuer.Token("1234", claims{"email": 7})), "sub.claim.name")
	})
}

func TestASessionEndsWithItsTokenOrAtTheLimit(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		for _, c := range []struct{ token, limit, want time.Duration }{
			{time.Hour, 0, time.Hour},
			{time.Hour, time.Minute, time.Minute},
			{time.Second, time.Minute, time.Second},
			{-10 * time.Second, time.Minute, 20 * time.Second}, // What is left of the skew.
		} {
			s.settings.MaxReauth = c.limit
			session := s.wantIn(bearing(s.issuer.Token("alice", claims{"exp": fromNow(c.token)})), "alice")
			if got := time.Until(session.End); got != c.want {
				t.Errorf("a token of %v under a limit of %v gave a session of %v, want %v", c.token, c.limit, got, c.want)
			}
		}
	})
}

func TestOnlyTheIssuersSignatureCounts(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		alice, root := strings.Split(s.issuer.Token("alice", nil), "."), strings.Split(s.issuer.Token("root", nil), ".")
		key := s.keySets[sourceOf(s.settings.OAuth)].current()[0]
		public, _ := key.MarshalJSON()
		_, stranger, _ := ed25519.GenerateKey(nil)
		for _, c := range [][2]string{
			{alice[0] + "." + root[1] + "." + alice[2], "signature is wrong"},
			{base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + root[1] + ".", "not a JWT that is signed"},
			{s.signedBy(jose.HS256, jose.JSONWebKey{Key: public, KeyID: key.KeyID}), "not a JWT that is signed"},
			{s.signedBy(jose.EdDSA, jose.JSONWebKey{Key: stranger, KeyID: key.KeyID}), "signature is wrong"},
			{s.signedBy(jose.EdDSA, stranger), "none of the issuer's keys"},
			{"opaque", "not a JWT that is signed"},
		} {
			s.wantRefused(bearing(c[0]), c[1])
		}
	})
}

func TestAnRSAKeySignsOnlyWithItsOwnAlgorithm(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, minRSABits)
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		s.settings.OAuth.JWKSURL = s.issuer.JWKSURL
		s.issuer.Intercept(func(w http.ResponseWriter, _ *http.Request) {
			_ = json.NewEncoder(w).Encode(claims{"keys": []jose.JSONWebKey{{Key: key.Public(), KeyID: "1", Algorithm: "RS256"}}})
		})
		s.start()
		s.wantIn(bearing(s.signedBy(jose.RS256, jose.JSONWebKey{Key: key, KeyID: "1"})), "alice")
		s.wantIn(bearing(s.signedBy(jose.RS256, key)), "alice") // With no key id.
		s.wantRefused(bearing(s.signedBy(jose.PS256, jose.JSONWebKey{Key: key, KeyID: "1"})), "signature is wrong")
	})
}

func TestARefusedTokenIsAnsweredOnceAndThenNothingHelps(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		message := func(actAs, token string) []byte {
			return []byte("n," + actAs + ",\x01auth=bearer " + token + "\x01\x01")
		}
		good := s.issuer.Token("alice", nil)
		e := s.begin(sasl.NameOAuthBearer)
		if answer, session, err := e.Step(t.Context(), message("", "bad")); string(answer) != `{"status":"invalid_token"}` || session != nil || err != nil {
			t.Fatalf("a bad token gave %q, %v and %v", answer, session, err)
		}
		_, session, err := e.Step(t.Context(), message("", good))
		s.checkRefusal(session, err, "not a JWT")

		s.wantMessageRefused(sasl.NameOAuthBearer, string(message("a=root", good)), "act as")
		if _, session, err := s.begin(sasl.NameOAuthBearer).Step(t.Context(), message("a=alice", good)); session == nil {
			t.Fatalf("acting as oneself gave %v", err)
		}
	})
}

func TestANewKeyWorksAtOnceAndAWithdrawnOneUntilTheRefresh(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		s.issuer.SetLifetime(24 * time.Hour)
		time.Sleep(fetchGap)
		s.issuer.Rotate()
		start, token := time.Now(), bearing(s.issuer.Token("alice", nil))
		s.wantIn(token, "alice")
		wantTaken(t, start, 0, "the first login with a new key")

		s.issuer.Rotate()
		s.issuer.Rotate()
		s.wantIn(token, "alice")
		if n := s.issuer.Requests(s.issuer.JWKSURL); n != 2 {
			t.Errorf("the keys were fetched %d times, want 2", n)
		}
		time.Sleep(time.Hour + time.Second)
		s.wantRefused(token, "none of the issuer's keys")
	})
}

func TestMadeUpKeysCauseFewFetches(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		_, key, _ := ed25519.GenerateKey(nil)
		const logins, apart = 60, 250 * time.Millisecond
		var all sync.WaitGroup
		for i := range logins {
			token := bearing(s.signedBy(jose.EdDSA, jose.JSONWebKey{Key: key, KeyID: fmt.Sprint(i)}))
			all.Go(func() {
				if _, err := s.logIn(token); !errors.Is(err, ErrRefused) {
					t.Errorf("a made-up key gave %v", err)
				}
			})
			time.Sleep(apart)
		}
		all.Wait()
		if n, limit := s.issuer.Requests(s.issuer.JWKSURL), int(logins*apart/fetchGap)+1; n > limit {
			t.Errorf("the keys were fetched %d times, want at most %d", n, limit)
		}
	})
}

func TestAnIssuerThatIsDownRefusesNobody(t *testing.T) {
	for name, trouble := range map[string]http.HandlerFunc{
		"silent":  func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"failing": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		"endless": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, maxDocumentBytes+1)) },
	} {
		synctest.Test(t, func(t *testing.T) {
			s, start := newServer(t), time.Now()
			s.issuer.SetLifetime(24 * time.Hour)
			s.issuer.Intercept(trouble)
			s.start()
			wantTaken(t, start, 0, "starting with an issuer that is ", name)
			token := bearing(s.issuer.Token("alice", nil))
			for range 2 {
				if _, err := s.logIn(token); !errors.Is(err, ErrUndecided) {
					t.Fatalf("an issuer that is %s gave %v", name, err)
				}
			}
			s.issuer.Intercept(nil)
			s.wantIn(token, "alice")
			synctest.Wait()
			if log := s.takeLog(); strings.Count(log, "cannot fetch the keys") != 1 || strings.Count(log, "issuer again") != 1 {
				t.Errorf("want the outage and its end to be logged once each:\n%s", log)
			}

			s.issuer.Intercept(trouble)
			time.Sleep(time.Hour + time.Minute)
			s.wantIn(token, "alice")
		})
	}
}

func TestDiscoveryTrustsOnlyTheIssuersOwnWord(t *testing.T) {
	issuer := testissuer.InMemory(t)
	for document, want := range map[string]string{
		`{"issuer":"https://other.invalid","jwks_uri":"https://other.invalid/keys"}`:  "calls itself",
		`{"issuer":"https://issuer.invalid","jwks_uri":"http://issuer.invalid/keys"}`: "not an https URL",
		`{"issuer":"https://issuer.invalid","jwks_uri":"file:keys.json"}`:             "not an https URL",
		`<html>`: "not JSON",
	} {
		issuer.Intercept(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, document) })
		if _, err := (keySource{issuer: issuer.URL}).fetch(t.Context(), issuer.Client()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", document, err, want)
		}
	}
}

func TestAFileOfKeysYieldsThoseFitForSignatures(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(nil)
	rsaKey := func(id string, bytes int) claims {
		return claims{"kty": "RSA", "kid": id, "e": "AQAB", "n": base64.RawURLEncoding.EncodeToString([]byte(strings.Repeat("\xff", bytes)))}
	}
	document, _ := json.Marshal(claims{"keys": []any{
		jose.JSONWebKey{KeyID: "good", Key: public},
		jose.JSONWebKey{KeyID: "for encryption", Key: public, Use: "enc"},
		jose.JSONWebKey{KeyID: "given away", Key: private},
		jose.JSONWebKey{KeyID: "shared", Key: []byte("secret")},
		claims{"kid": "unknown", "kty": "new"},
		rsaKey("short", 128), rsaKey("long", 256),
	}})
	path := filepath.Join(t.TempDir(), "keys.json")
	if err := os.WriteFile(path, document, 0o600); err != nil {
		t.Fatal(err)
	}
	keys, err := keySource{url: "file:///" + strings.TrimPrefix(filepath.ToSlash(path), "/")}.fetch(t.Context(), nil)
	if err != nil || len(keys) != 2 || !hasKey(keys, "good") || !hasKey(keys, "long") {
		t.Errorf("got the keys %v and the error %v", keys, err)
	}
}
