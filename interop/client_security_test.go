package interop

import (
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/testcert"
	"github.com/klamm-io/klamm/internal/testissuer"
)

const clientSession = 1500 * time.Millisecond

// guardedBroker has every kind of listener and login, ACLs, and sessions that soon end. "root" is a super user.
type guardedBroker struct {
	*broker
	tls    *tls.Config
	issuer *testissuer.Issuer
}

// TestClientSecurity runs klamm's own client against one secured broker.
func TestClientSecurity(t *testing.T) {
	if strings.HasPrefix(os.Getenv("KLAMM_TEST_BROKER"), "kafka-2.") {
		t.Skip("Kafka 2 has neither the StandardAuthorizer nor OIDC")
	}
	t.Parallel()
	b := startGuardedBroker(t)
	run := func(name string, scenario func(t *testing.T, b *guardedBroker, name string)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, b, name)
		})
	}
	for _, listener := range []string{rig.SASLPlaintext, rig.SASLSSL} {
		for _, login := range b.logins("secret") {
			run(fmt.Sprintf("renews-%v-on-%s", login, listener), func(t *testing.T, b *guardedBroker, name string) {
				outlastsItsSessions(t, b, name, listener, login)
			})
		}
	}
	run("explains-refusals", explainsRefusals)
	run("administers-acls", administersACLs)
	run("administers-quotas", administersQuotas)
	run("administers-users", administersUsers)
	run("transforms-with-least-rights", transformsWithLeastRights)
}

func startGuardedBroker(t *testing.T) *guardedBroker {
	authority, issuer := testcert.NewAuthority(t), testissuer.Start(t)
	issuer.AddClient("root", "secret")
	process, err := rig.Start(t.Context(), rig.Options{
		Dir: t.TempDir(),
		Settings: map[string]string{
			"connections.max.reauth.ms": fmt.Sprint(clientSession.Milliseconds()), "group.initial.rebalance.delay.ms": "0",
		},
		Security: rig.Security{
			Keystore: testcert.File(t, "broker.pem", authority.Issue(t, pkix.Name{CommonName: "broker"}, "127.0.0.1").PEM(t)),
			Users:    map[string]string{"root": "secret", "worker": "secret"}, ACLs: true, SuperUsers: []string{"User:root"},
			JWKSURL: issuer.JWKSURL, Issuer: issuer.URL, Audience: testissuer.Audience,
		},
	})
	must(t, err)
	stopAtEnd(t, process)
	b := &guardedBroker{&broker{Broker: process}, &tls.Config{RootCAs: authority.Pool()}, issuer}
	b.connect(t)
	return b
}

// logins has each mechanism for "root".
func (b *guardedBroker) logins(password string) []client.SASL {
	return []client.SASL{
		client.Plain("root", password), client.SCRAMSHA256("root", password), client.SCRAMSHA512("root", password),
		client.OAuthClientCredentials(b.issuer.TokenURL, "root", password),
	}
}

func (b *guardedBroker) reach(listener string, login client.SASL) ([]string, client.Connection) {
	connection := client.Connection{SASL: login}
	if listener != rig.SASLPlaintext {
		connection.TLS = b.tls
	}
	return []string{b.Secured[listener]}, connection
}

func adminAt(t *testing.T, brokers []string, connection client.Connection) *client.Admin {
	t.Helper()
	admin, err := client.NewAdmin(client.AdminConfig{Brokers: brokers, Connection: connection, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(admin.Close)
	return admin
}

func (b *guardedBroker) adminAs(t *testing.T, login client.SASL) *client.Admin {
	t.Helper()
	brokers, connection := b.reach(rig.SASLSSL, login)
	return adminAt(t, brokers, connection)
}

func outlastsItsSessions(t *testing.T, b *guardedBroker, name, listener string, login client.SASL) {
	b.createTopic(t, name, 1)
	brokers, connection := b.reach(listener, login)
	producer, err := client.NewProducer(client.ProducerConfig{Brokers: brokers, Connection: connection})
	must(t, err)
	closeAtEnd(t, producer)
	consumer, err := client.NewConsumer(client.ConsumerConfig{Brokers: brokers, Connection: connection, Topics: []string{name}, FetchMaxWait: 2 * clientSession})
	must(t, err)
	closeAtEnd(t, consumer)

	const count = 12
	inBackground(t, func(ctx context.Context) {
		for i := range count {
			producer.Send(ctx, client.Record{Topic: name, Value: fmt.Append(nil, i)})
			if i%4 == 3 && i < count-1 {
				time.Sleep(clientSession) // The producer idles, and the consumer polls.
			}
		}
	})
	for i, m := range take(t, consumer, count) {
		must(t, equal("value", string(m.Value), fmt.Sprint(i)))
	}
	// On a busy machine a request can miss so short a session, so this is no failure.
	t.Log("connections lost:", producer.Stats().Network.Connections.Closed+consumer.Stats().Network.Connections.Closed)
}

func explainsRefusals(t *testing.T, b *guardedBroker, _ string) {
	refused := func(admin *client.Admin, words string) {
		t.Helper()
		_, err := admin.ListTopics(bounded(t))
		mustBe(t, err, client.ErrAuthentication)
		mustMention(t, err, strings.ToLower(words))
	}
	for _, login := range b.logins("wrong")[:3] {
		refused(b.adminAs(t, login), "refused the "+login.String()+" login")
	}
	refused(b.adminAs(t, b.logins("wrong")[3]), "the issuer answered")
	refused(b.adminAs(t, client.OAuthBearer(func(context.Context) (client.OAuthToken, error) {
		return client.OAuthToken{Value: b.issuer.Token("root", map[string]any{"aud": "another"})}, nil
	})), "refused the OAUTHBEARER login")
	refused(b.adminAs(t, client.SASL{}), "connect with SASL, using one of")
	refused(adminAt(t, []string{b.Addr}, client.Connection{SASL: b.logins("secret")[0]}), "connect without SASL")

	// A hang-up proves nothing, so it may be retried until the time is up.
	for words, admin := range map[string]*client.Admin{
		"connect with TLS":    adminAt(t, []string{b.Secured[rig.SASLSSL]}, client.Connection{}),
		"connect without TLS": adminAt(t, []string{b.Secured[rig.SASLPlaintext]}, client.Connection{TLS: b.tls}),
	} {
		eventually(t, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := admin.ListTopics(ctx)
			return equal(fmt.Sprintf("%q says %q", err, words), err != nil && strings.Contains(err.Error(), words), true)
		})
	}
}

func mustPrintAs[T any](t *testing.T, want T) func(T, error) {
	return func(got T, err error) {
		t.Helper()
		must(t, errors.Join(err, equal("result", fmt.Sprint(got), fmt.Sprint(want))))
	}
}

func administersACLs(t *testing.T, b *guardedBroker, name string) {
	ctx, admin, who := bounded(t), b.adminAs(t, b.logins("secret")[0]), "User:"+name
	acls := slices.Concat(
		client.Allow(who, client.ClusterResource(), client.OpDescribe),
		client.Allow(who, client.TopicResource(name[:5]).Prefixed(), client.OpRead, client.OpWrite),
		client.Deny(who, client.TopicResource(name), client.OpWrite),
		client.Allow(who, client.TransactionalIDResource(name), client.OpAll))
	must(t, admin.CreateACLs(ctx, acls...))
	mustPrintAs(t, acls)(admin.ListACLs(ctx, client.ACLFilter{Principal: who}))
	mustPrintAs(t, acls[1:4])(admin.ListACLs(ctx, client.ACLFilter{ResourceType: client.ResourceTopic, ResourceName: name, Pattern: client.PatternMatch}))

	b.createTopic(t, name, 1)
	b.issuer.AddClient(name, "secret")
	subject := b.adminAs(t, client.OAuthClientCredentials(b.issuer.TokenURL, name, "secret"))
	topic, err := subject.DescribeTopic(ctx, name)
	mustPrintAs(t, []client.Operation{client.OpRead, client.OpDescribe})(topic.Operations, err)
	cluster, err := subject.DescribeCluster(ctx)
	mustPrintAs(t, []client.Operation{client.OpDescribe})(cluster.Operations, err)
	mustBe(t, subject.CreateACLs(ctx, acls...), client.ErrClusterAuthorization)

	mustPrintAs(t, acls[3:4])(admin.DeleteACLs(ctx, acls[3].Filter()))
	mustPrintAs(t, slices.Delete(acls, 3, 4))(admin.DeleteACLs(ctx, client.ACLFilter{Principal: who}))
	mustPrintAs[[]client.ACL](t, nil)(admin.ListACLs(ctx, client.ACLFilter{Principal: who}))
}

func administersQuotas(t *testing.T, b *guardedBroker, name string) {
	ctx, admin := bounded(t), b.adminAs(t, b.logins("secret")[1])
	quotas := []client.Quota{
		{Entity: client.QuotaEntity{User: name}, Limits: map[client.QuotaKey]float64{client.QuotaMutationRate: 1}},
		{Entity: client.QuotaEntity{User: name, ClientID: client.QuotaDefault}, Limits: map[client.QuotaKey]float64{client.QuotaFetchRate: 1 << 20}},
		{Entity: client.QuotaEntity{IP: "192.0.2.7"}, Limits: map[client.QuotaKey]float64{client.QuotaConnectionRate: 5}},
	}
	for _, q := range quotas {
		for key, limit := range q.Limits {
			must(t, admin.AlterQuotas(ctx, q.Entity, client.SetQuota(key, limit)))
		}
	}
	mustPrintAs(t, quotas)(admin.DescribeQuotas(ctx, client.QuotaEntity{}))
	must(t, admin.AlterQuotas(ctx, quotas[1].Entity, client.RemoveQuota(client.QuotaFetchRate)))
	mustPrintAs(t, quotas[:1])(admin.DescribeQuotas(ctx, quotas[0].Entity))

	// The first topic uses up more than the burst, so the second is refused and tried again.
	must(t, admin.CreateACLs(ctx, client.Allow("User:"+name, client.TopicResource(name).Prefixed(), client.OpAll)...))
	b.issuer.AddClient(name, "secret")
	limited := b.adminAs(t, client.OAuthClientCredentials(b.issuer.TokenURL, name, "secret"))
	must(t, limited.CreateTopics(ctx, client.TopicSpec{Name: name + "-1", Partitions: 12}, client.TopicSpec{Name: name + "-2", Partitions: 12}))
}

func administersUsers(t *testing.T, b *guardedBroker, name string) {
	ctx, admin := bounded(t), b.adminAs(t, b.logins("secret")[2])
	logIn := func(login client.SASL) error {
		_, err := b.adminAs(t, login).ListTopics(ctx)
		return err
	}
	must(t, admin.SetUser(ctx, name, "pässword"))
	eventually(t, func() error { // A broker may list a user a moment before it lets it in.
		return errors.Join(logIn(client.SCRAMSHA256(name, "pässword")), logIn(client.SCRAMSHA512(name, "pässword")))
	})
	slower := client.Credential{Mechanism: client.MechanismSCRAMSHA512, Iterations: 8192}
	must(t, errors.Join(admin.SetUser(ctx, name, "changed", slower), admin.DeleteUser(ctx, name, client.MechanismSCRAMSHA256)))
	users, err := admin.ListUsers(ctx)
	must(t, err)
	mustPrintAs(t, client.User{Name: name, Credentials: []client.Credential{slower}})(users[0], nil)
	eventually(t, func() error { return logIn(client.SCRAMSHA512(name, "changed")) })
	must(t, admin.DeleteUser(ctx, name))
	mustBe(t, admin.DeleteUser(ctx, name), client.ErrUnknownUser)
}

// transformsWithLeastRights grants each right only once an error has named what it is for.
func transformsWithLeastRights(t *testing.T, b *guardedBroker, name string) {
	in, out, group, id := name+"-in", name+"-out", name+"-group", name+"-id"
	b.createTopic(t, out, 1)
	b.write(t, b.createTopic(t, in, 1), 1)
	brokers, connection := b.reach(rig.SASLSSL, client.SCRAMSHA256("worker", "secret"))
	transformer, err := client.NewTransformer(client.TransformerConfig{
		Consumer: client.ConsumerConfig{Brokers: brokers, Connection: connection, Group: group, Topics: []string{in}},
		Producer: client.ProducerConfig{TransactionalID: id},
	})
	must(t, err)
	closeAtEnd(t, transformer)
	run := func(ctx context.Context) error {
		return transformer.Run(ctx, func(ctx context.Context, tx *client.Transaction, m client.RawMessage) error {
			tx.Send(ctx, client.Record{Topic: out, Value: m.Value})
			return nil
		})
	}
	admin := b.newAdmin(t)
	for _, acl := range slices.Concat(
		client.Allow("User:worker", client.TransactionalIDResource(id), client.OpWrite),
		client.Allow("User:worker", client.TopicResource(in), client.OpRead),
		client.Allow("User:worker", client.GroupResource(group), client.OpRead),
		client.Allow("User:worker", client.TopicResource(out), client.OpWrite),
	) {
		mustMention(t, run(bounded(t)), fmt.Sprintf("%q", acl.Resource.Name))
		must(t, admin.CreateACLs(bounded(t), acl))
	}
	inBackground(t, func(ctx context.Context) {
		for err := run(ctx); errors.Is(err, client.ErrTopicAuthorization); err = run(ctx) {
			time.Sleep(100 * time.Millisecond) // The producer remembers a refusal for a second.
		}
	})
	take(t, b.newConsumer(t, client.ConsumerConfig{Topics: []string{out}}), 1)
}
