package interop

import (
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/testcert"
	"github.com/klamm-io/klamm/internal/testissuer"
	"github.com/klamm-io/klamm/interop/clients"
)

const (
	// Kafka refuses renewals less than a second apart, and some clients renew a second early.
	shortSession = 2500 * time.Millisecond
	shortIdle    = 1500 * time.Millisecond
	password     = "open-sesame"
)

// guest is what a stock client can do at a secured listener.
type guest struct {
	oauth  bool
	renews bool // KIP-368
	// reconnects says that it is also left idle until the broker hangs up, which klamm does with no TLS close_notify.
	reconnects bool
	// refused and denied match its errors for a wrong password and for a missing right.
	refused, denied string
	// badToken says that it reports the broker's word for a token that is refused.
	badToken bool
	// doubledNonce says that its SCRAM repeats its own nonce, which Kafka refuses and klamm takes.
	doubledNonce bool
}

var guests = map[string]guest{
	"java":            {oauth: true, renews: true, reconnects: true, badToken: true, refused: "SaslAuthenticationException", denied: "TopicAuthorizationException"},
	"confluent-kafka": {oauth: true, renews: true, reconnects: true, badToken: true, refused: "code=_AUTHENTICATION", denied: "TOPIC_AUTHORIZATION_FAILED"},
	"franz-go":        {oauth: true, renews: true, badToken: true, refused: "SASL_AUTHENTICATION_FAILED", denied: "TOPIC_AUTHORIZATION_FAILED"},
	"sarama":          {oauth: true, renews: true, refused: "SASL Authentication failed", denied: "not authorized to access this topic"},
	"kafkajs":         {oauth: true, renews: true, refused: "KafkaJSSASLAuthenticationError", denied: "Topic authorization failed"},
	// It tries a refused login again until its time is up.
	"kafka-python": {oauth: true, renews: true, denied: "TopicAuthorizationFailedError"},
	// It looks for a topic in the list of all, which leaves out what it may not describe.
	"kafka-go": {refused: "SASL Authentication Failed", denied: "Unknown Topic Or Partition"},
	"kcat":     {doubledNonce: true, refused: "SASL authentication error", denied: "Topic authorization failed"},
}

func (g guest) mechanisms() []string {
	names := []string{clients.Plain}
	if !g.doubledNonce || !rig.TestingKafka() {
		names = append(names, clients.SCRAM256, clients.SCRAM512)
	}
	if g.oauth {
		names = append(names, clients.OAuthBearer)
	}
	return names
}

// realm is who a test's brokers trust. Each guest is a user, with rights to the topics and groups that begin with its name.
type realm struct {
	authority     *testcert.Authority
	authorityFile string
	issuer        *testissuer.Issuer
}

func newRealm(t *testing.T) *realm {
	r := &realm{authority: testcert.NewAuthority(t), issuer: testissuer.Start(t)}
	r.authorityFile = testcert.File(t, "authority.pem", r.authority.PEM())
	for name := range guests {
		r.issuer.AddClient(name, password)
	}
	return r
}

func (r *realm) identity(t *testing.T, name string) string {
	return testcert.File(t, name+".pem", r.authority.Issue(t, pkix.Name{CommonName: name}, "127.0.0.1").PEM(t))
}

// startBroker starts a lone broker with every kind of listener, where "root" is a super user.
// One that closes idle connections closes the test's too, so the test repeats what it asks of these brokers.
func (r *realm) startBroker(t *testing.T, more map[string]string) *broker {
	users := map[string]string{"root": password}
	for name := range guests {
		users[name] = password
	}
	settings := map[string]string{
		"ssl.client.auth": "required", "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/", "group.initial.rebalance.delay.ms": "0",
	}
	maps.Copy(settings, more)
	process, err := rig.Start(t.Context(), rig.Options{Dir: t.TempDir(), Settings: settings, Security: rig.Security{
		Keystore: r.identity(t, "broker"), Truststore: r.authorityFile, Users: users, ACLs: true, SuperUsers: []string{"User:root"},
		JWKSURL: r.issuer.JWKSURL, Issuer: r.issuer.URL, Audience: testissuer.Audience,
	}})
	must(t, err)
	stopAtEnd(t, process)
	b := &broker{Broker: process}
	b.connect(t)
	for name := range guests {
		b.grantLeastRights(t, name)
	}
	return b
}

// grantLeastRights gives a user what the manual lists for producing, and for consuming in a group.
func (b *broker) grantLeastRights(t *testing.T, user string) {
	t.Helper()
	allow := func() *kadm.ACLBuilder {
		return kadm.NewACLs().Allow("User:" + user).AllowHosts("*").ResourcePatternType(kadm.ACLPatternPrefixed)
	}
	for _, acls := range []*kadm.ACLBuilder{
		allow().Topics(user+".").Operations(kadm.OpRead, kadm.OpWrite), allow().Groups(user + ".").Operations(kadm.OpRead),
	} {
		eventually(t, func() error {
			results, err := b.admin.CreateACLs(bounded(t), acls)
			for _, result := range results {
				err = errors.Join(err, result.Err)
			}
			return err
		})
	}
}

// trip is a visit to a broker, with the pattern of the error that must end it, if one must.
type trip struct {
	clients.Visit
	to      *broker
	failure string
}

func (r *realm) trip(t *testing.T, to *broker, user, protocol, mechanism string) trip {
	v := clients.Visit{
		Addr: to.Secured[protocol], Topic: strings.Join([]string{user, protocol, mechanism}, "."), Count: 3,
		Protocol: protocol, Authority: r.authorityFile,
		Mechanism: mechanism, User: user, Password: password, TokenURL: r.issuer.TokenURL, Token: r.issuer.Token(user, nil),
	}
	if protocol == rig.SSL {
		v.Identity = r.identity(t, user)
	}
	return trip{Visit: v, to: to}
}

// lasting spreads the trip's records over some time.
func (tr trip) lasting(d time.Duration, count int) trip {
	tr.Count, tr.PauseMillis = count, int(d.Milliseconds())/(count-1)
	return tr
}

// withBadToken has the client show, or be issued, a token that is meant for another service.
func (r *realm) withBadToken(t *testing.T, tr trip, g guest) trip {
	token := r.issuer.Token(tr.User, map[string]any{"aud": "another"})
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"access_token": %q}`, token)
	}))
	t.Cleanup(endpoint.Close)
	tr.Topic, tr.Token, tr.TokenURL, tr.failure = tr.Topic+".wrong", token, endpoint.URL, g.refused+".*invalid_token"
	return tr
}

// trips has each way in which a guest can log in, and some ways to fail.
func (r *realm) trips(t *testing.T, home, idle *broker, user string, g guest) []trip {
	trips := []trip{r.trip(t, home, user, rig.SSL, "")}
	for _, protocol := range []string{rig.SASLPlaintext, rig.SASLSSL} {
		for _, mechanism := range g.mechanisms() {
			good := r.trip(t, home, user, protocol, mechanism)
			if g.renews {
				good = good.lasting(2*shortSession+shortSession/5, 12)
			}
			trips = append(trips, good)
			if mechanism != clients.OAuthBearer && g.refused != "" {
				bad := good
				bad.Topic, bad.Password, bad.failure = good.Topic+".wrong", "wrong", g.refused
				trips = append(trips, bad)
			}
		}
	}
	forbidden := trips[0]
	forbidden.Topic, forbidden.failure = "forbidden", g.denied
	trips = append(trips, forbidden)
	if g.badToken {
		trips = append(trips, r.withBadToken(t, r.trip(t, home, user, rig.SASLSSL, clients.OAuthBearer), g))
	}
	if g.reconnects {
		trips = append(trips, r.trip(t, idle, user, rig.SSL, "").lasting(3*shortIdle, 3))
	}
	return trips
}

func (tr trip) check(t *testing.T, failure string) error {
	switch {
	case tr.failure != "" && !regexp.MustCompile(tr.failure).MatchString(failure):
		return fmt.Errorf("got error %q, want one that matches %q", failure, tr.failure)
	case tr.failure != "":
		return nil
	case failure != "":
		return errors.New(failure)
	}
	var offsets kadm.OffsetResponses
	eventually(t, func() (err error) {
		offsets, err = tr.to.admin.FetchOffsets(bounded(t), tr.Topic)
		return err
	})
	// A client that is not idempotent may have sent a record twice.
	if committed, _ := offsets.Lookup(tr.Topic, 0); committed.At < int64(tr.Count) {
		return fmt.Errorf("it committed offset %d after %d records", committed.At, tr.Count)
	}
	return nil
}

func (tr trip) createTopic(t *testing.T) {
	eventually(t, func() error {
		_, err := tr.to.admin.CreateTopic(bounded(t), 1, -1, nil, tr.Topic)
		if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return err
		}
		return tr.to.hasPartitions(t, tr.Topic, 1)
	})
}

func host(t *testing.T, kind clients.Kind, trips []trip) {
	var visits []clients.Visit
	for _, tr := range trips {
		if tr.failure == "" {
			tr.createTopic(t)
		}
		visits = append(visits, tr.Visit)
	}
	client, err := kind.New(t.Context(), "")
	must(t, err)
	failures, err := client.(clients.Visitor).Visit(bounded(t), visits)
	must(t, errors.Join(err, equal("results", len(failures), len(trips))))
	for i, tr := range trips {
		if err := tr.check(t, failures[i]); err != nil {
			t.Errorf("%s at %s: %v", tr.Topic, tr.Addr, err)
		}
	}
	// On a busy machine a request can miss so short a session, so this is no failure.
	t.Log("sessions that klamm ended:", strings.Count(trips[0].to.WholeLog(), "User:"+kind.Name+`\" has expired`))
}

func TestStockClientsLogIn(t *testing.T) {
	r := newRealm(t)
	steady := r.startBroker(t, nil)
	renewing := r.startBroker(t, map[string]string{"connections.max.reauth.ms": fmt.Sprint(shortSession.Milliseconds())})
	idle := r.startBroker(t, map[string]string{"connections.max.idle.ms": fmt.Sprint(shortIdle.Milliseconds())})

	var running sync.WaitGroup // They mostly wait, so -parallel need not hold them back.
	for _, kind := range clients.All() {
		g, ok := guests[kind.Name]
		if !ok {
			continue
		}
		home := steady
		if g.renews {
			home = renewing
		}
		running.Go(func() {
			t.Run(kind.Name, func(t *testing.T) { host(t, kind, r.trips(t, home, idle, kind.Name, g)) })
		})
	}
	running.Wait()
}
