package sasl_test

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/testissuer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// converse gives a client some answers, in which NONCE stands for its own, and returns what it sent.
func converse(ctx context.Context, m sasl.Mechanism, answers ...string) (sent []string, _ error) {
	e, err := m.Start(ctx)
	if err != nil {
		return nil, err
	}
	err = sasl.Run(e, func(message []byte) ([]byte, error) {
		if sent = append(sent, string(message)); len(sent) > len(answers) {
			return nil, errors.New("no more answers")
		}
		_, nonce, _ := strings.Cut(sent[0], ",r=")
		return []byte(strings.ReplaceAll(answers[len(sent)-1], "NONCE", nonce)), nil
	})
	return sent, err
}

func bearing(token string, extensions map[string]string) sasl.Mechanism {
	return sasl.OAuthBearer(func(context.Context) (sasl.Token, error) {
		return sasl.Token{Value: token, Extensions: extensions}, nil
	})
}

func TestWhatClientsSend(t *testing.T) {
	const token = "n,,\x01auth=Bearer t\x01\x01"
	for _, c := range []struct {
		client        sasl.Mechanism
		answers, want []string
		err           error
	}{
		{sasl.Plain("a", "b"), []string{""}, []string{"\x00a\x00b"}, nil},
		{bearing("t", map[string]string{"b": "2", "a": "1 ="}), []string{""}, []string{"n,,\x01auth=Bearer t\x01a=1 =\x01b=2\x01\x01"}, nil},
		{bearing("t", nil), []string{`{"status":"invalid_token"}`, ""}, []string{token, "\x01"}, sasl.ErrFailed},
	} {
		if sent, err := converse(t.Context(), c.client, c.answers...); !slices.Equal(sent, c.want) || !errors.Is(err, c.err) {
			t.Errorf("%s sent %q and gave %v, want %q and %v", c.client.Name(), sent, err, c.want, c.err)
		}
	}
}

func TestCredentialsThatCannotBeSentFailUnquoted(t *testing.T) {
	for i, m := range []sasl.Mechanism{
		sasl.Plain("", "secret"), sasl.Plain("a", "secret\x00"), sasl.Plain("a", ""),
		sasl.SCRAM("SCRAM-SHA-1", "a", "secret"), sasl.SCRAM(sasl.NameSCRAM256, "", "secret"),
		bearing("", nil), bearing("secret\n", nil), bearing("t", map[string]string{"auth": "secret"}),
		bearing("t", map[string]string{"a": "secret\x01"}), bearing("t", map[string]string{"a-b": "secret"}),
	} {
		_, err := m.Start(t.Context())
		if printed := fmt.Sprintf("%v %+v %#v", err, m, sasl.Token{Value: "secret"}); !errors.Is(err, sasl.ErrFailed) || strings.Contains(printed, "secret") {
			t.Errorf("case %d gave %s", i, printed)
		}
	}
}

func TestSCRAMDoesNotTrustTheServer(t *testing.T) {
	const fair = "r=NONCEx,s=c2FsdA==,i=4096"
	client := sasl.SCRAM(sasl.NameSCRAM256, "a", "b")
	for want, answers := range map[string][]string{
		"too few iterations": {"r=NONCEx,s=c2FsdA==,i=1"},
		"the limit is 1000":  {"r=NONCEx,s=c2FsdA==,i=+2000000000"},
		"the limit is 4096":  {fair + strings.Repeat(",", 5000)},
		"nonce":              {"r=x,s=c2FsdA==,i=4096"},
		"validation failed":  {fair, "v=c2FsdA=="},
		"did not prove":      {fair, ""},
		`\x1b[2J`:            {fair, "e=\x1b[2J"},
	} {
		if _, err := converse(t.Context(), client, answers...); !errors.Is(err, sasl.ErrFailed) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gave %v, want %q", answers, err, want)
		}
	}
}

func FuzzNoServerPassesSCRAMWithoutThePassword(f *testing.F) {
	f.Add("r=NONCEx,s=c2FsdA==,i=4096", "v=")
	client := sasl.SCRAM(sasl.NameSCRAM256, "a", "b")
	f.Fuzz(func(t *testing.T, first, second string) {
		if _, err := converse(t.Context(), client, first, second); !errors.Is(err, sasl.ErrFailed) {
			t.Fatalf("the login gave %v", err)
		}
	})
}

func TestSaltPasswordIsPBKDF2(t *testing.T) {
	const want = "c5e478d59288c841aa530db6845c4c8d962893a001ce4e11a4963873aa98134a"
	if got, err := sasl.SaltPassword(sasl.NameSCRAM256, "password", []byte("salt"), 4096); hex.EncodeToString(got) != want {
		t.Errorf("got %x and %v, want %s", got, err, want)
	}
	if _, err := sasl.SaltPassword(sasl.NamePlain, "password", []byte("salt"), 4096); err == nil {
		t.Error("PLAIN salted a password")
	}
}

func TestATokenIsSharedRenewedEarlyAndKeptThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issuer := testissuer.InMemory(t)
		issuer.AddClient("app", "secret")
		issuer.SetLifetime(100 * time.Second)
		source := sasl.IssuedTokens(issuer.Client(), issuer.TokenURL, "app", "secret")
		after := func(d time.Duration) string {
			time.Sleep(d)
			token, err := source(t.Context())
			if err != nil {
				t.Error(err)
			}
			return token.Value
		}
		var all sync.WaitGroup
		for range 10 {
			all.Go(func() { after(0) })
		}
		all.Wait()
		first := after(79 * time.Second)
		if n := issuer.Requests(issuer.TokenURL); n != 1 {
			t.Fatalf("the issuer was asked %d times, want once", n)
		}
		second := after(time.Second)
		issuer.Intercept(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
		if second == first || after(99*time.Second) != second {
			t.Error("want a new token after 80 s, and that one until it expires")
		}

		time.Sleep(time.Second)
		before := issuer.Requests(issuer.TokenURL)
		for range 10 {
			if _, err := source(t.Context()); err == nil || errors.Is(err, sasl.ErrFailed) {
				t.Fatalf("with no token and no issuer, got %v; want an error that may pass", err)
			}
		}
		if n := issuer.Requests(issuer.TokenURL) - before; n != 1 {
			t.Errorf("an issuer that is down was asked %d times at once", n)
		}
	})
}

func TestAnIssuersRefusalIsFinalAndHidesTheSecret(t *testing.T) {
	issuer := testissuer.Start(t)
	issuer.AddClient("app", "s3 cr+t")
	if _, err := converse(t.Context(), sasl.ClientCredentials(issuer.TokenURL, "app", "s3 cr+t", "read"), ""); err != nil {
		t.Fatal(err)
	}
	for i, answer := range []http.HandlerFunc{
		nil,
		func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, "bad "+r.FormValue("client_secret"), http.StatusBadRequest)
		},
		func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, issuer.JWKSURL, http.StatusTemporaryRedirect)
		},
	} {
		issuer.Intercept(answer)
		_, err := sasl.ClientCredentials(issuer.TokenURL, "app", "hunter2").Start(t.Context())
		if !errors.Is(err, sasl.ErrFailed) || strings.Contains(err.Error(), "hunter2") || issuer.Requests(issuer.JWKSURL) > 0 {
			t.Errorf("case %d gave %v", i, err)
		}
	}
}
