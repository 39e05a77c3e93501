package login

import (
	"crypto/ed25519"
	"log/slog"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/testissuer"
)

func FuzzNoMessagesLogInWithoutThePassword(f *testing.F) {
	f.Add("n,a=al=2Cice,n=al=2Cice,r=abc,tokenauth=false", "c=biws,r=NONCE,p=AAAA")
	f.Add("n,,n=alice,r=abc", "c=biws,r=abcNONCE,p="+encode(strings.Repeat("\x00", 32)))
	f.Add("alice\x00alice\x00guess", "")
	password := string(sasl.NewSalt())
	credential, _ := derive(scram256, password, []byte("salt"), 1)
	image, _, _ := metadata.Empty().Apply(1, &metadata.SaltKeyRecord{Key: "key"},
		&metadata.UserRecord{User: metadata.User{Name: "alice", Credentials: []metadata.Credential{credential}}})
	logins := New(Options{Config: new(config.Config), Image: func() *metadata.Image { return image }, Logger: slog.New(slog.DiscardHandler)})
	f.Cleanup(logins.Close)
	listener := config.Listener{SASL: &config.SASL{PlainUsers: map[string]config.Secret{"alice": config.Secret(password)}}}
	f.Fuzz(func(t *testing.T, first, second string) {
		for _, mechanism := range []string{sasl.NamePlain, scram256} {
			e := logins.Begin(Attempt{Listener: listener, Mechanism: mechanism})
			challenge, session, err := e.Step(t.Context(), []byte(first))
			if err == nil && session == nil {
				nonce, _, _ := strings.Cut(string(challenge[len("r="):]), ",")
				_, session, err = e.Step(t.Context(), []byte(strings.Replace(second, "NONCE", nonce, 1)))
			}
			if session != nil || err == nil {
				t.Fatalf("%s gave %+v and %v", mechanism, session, err)
			}
		}
	})
}

func FuzzNoBearerMessageForgesASignature(f *testing.F) {
	f.Add("n,a=alice,\x01host=h\x01auth=Bearer " + testissuer.InMemory(f).Token("alice", nil) + "\x01\x01")
	f.Add("n,,\x01auth=Bearer eyJhbGciOiJFZERTQSJ9.e30.AAAA\x01\x01")
	public, _, _ := ed25519.GenerateKey(nil)
	f.Fuzz(func(t *testing.T, message string) {
		_, token, err := parseBearerMessage(message)
		if err != nil {
			return
		}
		if _, _, err := checkSignature(token, []jose.JSONWebKey{{Key: public}}); err == nil {
			t.Fatalf("the token %q passed", token)
		}
	})
}

func FuzzParseKeys(f *testing.F) {
	f.Add(`{"keys":[{"kty":"OKP","crv":"Ed25519","x":"` + strings.Repeat("B", 43) + `"},{"kty":"RSA","e":"AQAB","n":"AQAB"},{"kty":"oct","k":"AQAB"},null]}`)
	f.Fuzz(func(t *testing.T, document string) {
		keys, _ := parseKeys([]byte(document))
		for _, key := range keys {
			if !key.IsPublic() {
				t.Fatalf("kept a %T", key.Key)
			}
		}
	})
}
