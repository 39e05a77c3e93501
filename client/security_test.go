package client_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/testissuer"
)

func TestEachClientNeedsJustItsDocumentedRightsAndGoesOnOnceItHasThem(t *testing.T) {
	kinds := map[client.ResourceType]error{
		client.ResourceTopic: client.ErrTopicAuthorization, client.ResourceGroup: client.ErrGroupAuthorization,
		client.ResourceTransactionalID: client.ErrTransactionalIDAuthorization,
	}
	for _, r := range roles {
		for i, lacking := range r.rights {
			t.Run(r.name+" without "+lacking.Resource.String(), func(t *testing.T) {
				securedTest(t, nil, func(t *testing.T, w *securedWorld) {
					w.grant(slices.Delete(slices.Clone(r.rights), i, i+1))
					use, name := r.start(w), strconv.Quote(lacking.Resource.Name)
					wantDenial(t, w.try(use), kinds[lacking.Resource.Type], name)

					// To see the resource gets a client further before it is denied.
					describe := client.Allow(alice, lacking.Resource, client.OpDescribe)
					w.grant(describe)
					time.Sleep(2 * time.Second)
					err, kind := w.try(use), kinds[lacking.Resource.Type]
					if r.name == "producer" { // It cannot even get a producer id.
						kind = client.ErrClusterAuthorization
					}
					wantDenial(t, err, kind, name)

					w.revoke(describe[0])
					w.grant(r.rights)
					time.Sleep(2 * time.Second)
					adminOK(t, w.try(use))
				})
			})
		}
	}
}

func TestAMemberThatLosesItsGroupGoesOnFromItsCommitsOnceItIsLetBack(t *testing.T) {
	for _, protocol := range []client.GroupProtocol{client.ProtocolClassic, client.ProtocolConsumer} {
		securedTest(t, nil, func(t *testing.T, w *securedWorld) {
			w.grant(mayRead, mayJoin)
			w.Produce("in", 0, "a")
			c := closing(client.NewConsumer(w.consumerConfig("g", protocol)))(t)
			for m, err := range c.Records(t.Context()) {
				if err != nil {
					wantDenial(t, err, client.ErrGroupAuthorization, `"g"`)
					break
				}
				adminOK(t, c.Commit(t.Context(), m))
				w.revoke(mayJoin[0])
			}
			w.grant(mayJoin)
			w.Produce("in", 0, "b")
			for m, err := range c.Records(t.Context()) {
				adminOK(t, err)
				adminEqual(t, string(m.Value), "b")
				break
			}
		})
	}
}

func TestEachClientReportsARefusedLoginAndGoesOnWithNewCredentials(t *testing.T) {
	admin := role{"admin", nil, func(w *securedWorld) func(context.Context) error {
		a := w.adminOfLogin()
		return func(ctx context.Context) error { _, err := a.ListTopics(ctx); return err }
	}}
	for _, r := range append(slices.Clone(roles), admin) {
		t.Run(r.name, func(t *testing.T) {
			securedTest(t, nil, func(t *testing.T, w *securedWorld) {
				w.grant(r.rights)
				w.login = client.SASL{}
				wantDenial(t, w.try(r.start(w)), client.ErrAuthentication, "connect with SASL, using one of")

				var password atomic.Pointer[string]
				password.Store(new("wrong"))
				w.login = client.RotatingSASL(func(context.Context) (client.SASL, error) { return client.Plain("alice", *password.Load()), nil })
				use := r.start(w)
				wantDenial(t, w.try(use), client.ErrAuthentication, "refused the PLAIN login")
				password.Store(new("right"))
				time.Sleep(3 * time.Second)
				adminOK(t, w.try(use))
			})
		})
	}
}

func (w *securedWorld) adminOfLogin() *client.Admin {
	a, err := client.NewAdmin(client.AdminConfig{Brokers: []string{saslAddr}, Connection: w.connection(), Logger: slog.New(slog.DiscardHandler)})
	adminOK(w.t, err)
	w.t.Cleanup(a.Close)
	return a
}

func TestSessionsAreRenewedWithNoLossAndNoNewConnection(t *testing.T) {
	securedTest(t, map[string]string{"connections.max.reauth.ms": "3000"}, func(t *testing.T, w *securedWorld) {
		w.grant(mayRead, mayJoin, client.Allow(alice, client.TopicResource("in"), client.OpWrite))
		cfg := w.consumerConfig("g", "")
		cfg.FetchMaxWait = 10 * time.Second
		p, c := closing(client.NewProducer(w.producerConfig("")))(t), closing(client.NewConsumer(cfg))(t)
		const count = 40
		go func() {
			for i := range count {
				time.Sleep(time.Duration(i%10/9)*8*time.Second + 170*time.Millisecond) // Some pauses outlast a session.
				p.Send(t.Context(), client.Record{Topic: "in", Value: []byte(strconv.Itoa(i))})
			}
		}()
		next, closed := 0, int64(0)
		for m, err := range c.Records(t.Context()) {
			adminOK(t, err)
			adminEqual(t, string(m.Value), strconv.Itoa(next))
			if next++; next == count {
				closed = c.Stats().Network.Connections.Closed + p.Stats().Network.Connections.Closed
				break
			}
		}
		adminOK(t, p.Flush(t.Context()))
		adminEqual(t, closed, 0)
	})
}

func TestAnIssuerThatIsDownIsWaitedForAndOneThatRefusesIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, issuer := memnet.New(), testissuer.InMemory(t)
		brokers := clienttest.NewCluster(t, network, 1)
		brokers.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.SASLHandshake || c.Key == kmsg.SASLAuthenticate {
				c.Reply(c.Request.ResponseKind())
			}
		})
		list := func(login client.SASL) error {
			a, err := client.NewAdmin(client.AdminConfig{
				Brokers: brokers.Addrs, Connection: client.Connection{Dial: network.Dial, SASL: login}, Logger: slog.New(slog.DiscardHandler),
			})
			adminOK(t, err)
			defer a.Close()
			_, err = a.ListTopics(t.Context())
			return err
		}
		issuer.AddClient("billing", "right")
		wantDenial(t, list(client.OAuthClientCredentialsVia(issuer.Client(), issuer.TokenURL, "billing", "wrong")), client.ErrAuthentication, "the secret")

		issuer.Intercept(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
		time.AfterFunc(5*time.Second, func() { issuer.Intercept(nil) })
		adminOK(t, list(client.OAuthClientCredentialsVia(issuer.Client(), issuer.TokenURL, "billing", "right")))

		errRevoked := errors.New("revoked")
		err := list(client.OAuthBearer(func(context.Context) (client.OAuthToken, error) {
			return client.OAuthToken{}, client.Permanent(errRevoked)
		}))
		wantDenial(t, err, client.ErrAuthentication, "revoked")
		adminFails(t, err, errRevoked)
	})
}

func TestAPrintedConfigShowsNoSecret(t *testing.T) {
	const secret = "hunter2"
	for _, login := range []client.SASL{
		client.Plain("alice", secret), client.SCRAMSHA256("alice", secret), client.SCRAMSHA512("", secret),
		client.OAuthClientCredentials("https://issuer.example/token", "billing", secret),
	} {
		cfg := client.ProducerConfig{Connection: client.Connection{SASL: login}}
		var out bytes.Buffer
		fmt.Fprintf(&out, "%v %+v %#v", cfg, cfg, cfg)
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "config", cfg, "login", login)
		adminOK(t, json.NewEncoder(&out).Encode(login))
		if strings.Contains(out.String(), secret) || !strings.Contains(out.String(), "SASL:"+login.String()) {
			t.Errorf("printed %s", &out)
		}
	}
}

func TestIncompleteCredentialsFailTheConstructor(t *testing.T) {
	for words, login := range map[string]client.SASL{
		"PLAIN needs both":    client.Plain("alice", ""),
		"SCRAM-SHA-512 needs": client.SCRAMSHA512("", "secret"),
		"OAuthBearer needs":   client.OAuthBearer(nil),
		"RotatingSASL needs":  client.RotatingSASL(nil),
		"the token URL must":  client.OAuthClientCredentials("issuer.example/token", "billing", "secret"),
		"the OAuth client id": client.OAuthClientCredentials("https://issuer.example/token", "", "secret"),
	} {
		_, err := client.NewAdmin(client.AdminConfig{Brokers: []string{saslAddr}, Connection: client.Connection{SASL: login}})
		if err == nil || !strings.Contains(err.Error(), "AdminConfig.Connection.SASL: "+words) {
			t.Errorf("got error %v, want one that says %q", err, words)
		}
	}
}
