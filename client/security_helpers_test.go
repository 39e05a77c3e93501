package client_test

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

const (
	saslAddr = "127.0.0.1:9094"
	alice    = "User:alice"
)

// securedWorld is a node with ACLs and the topics "in" and "out". Its admin is a super user, on a listener with no login.
type securedWorld struct {
	*nodetest.Machine
	t     *testing.T
	admin *client.Admin
	login client.SASL // Of the clients that it makes. At first it is alice's.
}

func securedTest(t *testing.T, more map[string]string, test func(*testing.T, *securedWorld)) {
	t.Helper()
	settings := map[string]string{
		"listeners":               "PLAINTEXT://" + nodetest.Addr + ",SASL_PLAINTEXT://" + saslAddr,
		"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		"listener.name.sasl_plaintext.plain.sasl.jaas.config": `org.apache.kafka.common.security.plain.PlainLoginModule required user_alice="right";`,
		"authorizer.class.name":                               "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:ANONYMOUS",
		"group.initial.rebalance.delay.ms": "0", "offsets.topic.num.partitions": "1",
		"transaction.state.log.num.partitions": "1", "share.coordinator.state.topic.num.partitions": "1",
	}
	maps.Copy(settings, more)
	synctest.Test(t, func(t *testing.T) {
		w := &securedWorld{Machine: nodetest.Start(t, settings), t: t, login: client.Plain("alice", "right")}
		w.admin = adminOn(t, []string{nodetest.Addr}, w.Net)
		adminOK(t, w.admin.CreateTopics(t.Context(), client.TopicSpec{Name: "in"}, client.TopicSpec{Name: "out"}))
		test(t, w)
	})
}

func (w *securedWorld) connection() client.Connection {
	return client.Connection{Dial: w.Net.Dial, SASL: w.login}
}

func (w *securedWorld) grant(acls ...[]client.ACL) {
	w.t.Helper()
	adminOK(w.t, w.admin.CreateACLs(w.t.Context(), slices.Concat(acls...)...))
}

func (w *securedWorld) revoke(acl client.ACL) {
	w.t.Helper()
	deleted, err := w.admin.DeleteACLs(w.t.Context(), acl.Filter())
	adminOK(w.t, err)
	adminEqual(w.t, deleted, []client.ACL{acl})
}

// closing has the test close a client that has just been made.
func closing[C interface{ Close(context.Context) error }](c C, err error) func(*testing.T) C {
	return func(t *testing.T) C {
		t.Helper()
		adminOK(t, err)
		t.Cleanup(func() {
			ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
			defer cancel()
			_ = c.Close(ctx) // The test may have taken its rights away.
		})
		return c
	}
}

func (w *securedWorld) producerConfig(transactionalID string) client.ProducerConfig {
	return client.ProducerConfig{
		Brokers: []string{saslAddr}, Connection: w.connection(), Logger: slog.New(slog.DiscardHandler), TransactionalID: transactionalID,
	}
}

func (w *securedWorld) consumerConfig(group string, protocol client.GroupProtocol) client.ConsumerConfig {
	return client.ConsumerConfig{
		Brokers: []string{saslAddr}, Connection: w.connection(), Logger: slog.New(slog.DiscardHandler),
		Topics: []string{"in"}, Group: group, Protocol: protocol,
	}
}

// A role is a kind of client with the rights that Kafka documents for it.
type role struct {
	name   string
	rights []client.ACL
	// start makes the client, and returns one use of it. "in" has a new record before each.
	start func(*securedWorld) func(context.Context) error
}

var (
	mayWrite    = client.Allow(alice, client.TopicResource("out"), client.OpWrite)
	mayRead     = client.Allow(alice, client.TopicResource("in"), client.OpRead)
	mayJoin     = client.Allow(alice, client.GroupResource("g"), client.OpRead)
	mayTransact = client.Allow(alice, client.TransactionalIDResource("x"), client.OpWrite)

	roles = []role{
		{"producer", mayWrite, startProducing},
		{"transactional producer", slices.Concat(mayWrite, mayTransact), startTransacting},
		{"lone consumer", mayRead, startConsuming("", "")},
		{"classic consumer", slices.Concat(mayRead, mayJoin), startConsuming("g", client.ProtocolClassic)},
		{"guided consumer", slices.Concat(mayRead, mayJoin), startConsuming("g", client.ProtocolConsumer)},
		{"share consumer", slices.Concat(mayRead, mayJoin), startSharing},
		{"transformer", slices.Concat(mayRead, mayJoin, mayWrite, mayTransact), startTransforming},
	}
)

func startProducing(w *securedWorld) func(context.Context) error {
	p := closing(client.NewProducer(w.producerConfig("")))(w.t)
	return func(ctx context.Context) error {
		_, err := p.Send(ctx, client.Record{Topic: "out"}).Wait(ctx)
		return err
	}
}

func startTransacting(w *securedWorld) func(context.Context) error {
	p := closing(client.NewTransactionalProducer(w.producerConfig("x")))(w.t)
	return func(ctx context.Context) error {
		return p.Transact(ctx, func(tx *client.Transaction) error {
			tx.Send(ctx, client.Record{Topic: "out"})
			return nil
		})
	}
}

func startConsuming(group string, protocol client.GroupProtocol) func(*securedWorld) func(context.Context) error {
	return func(w *securedWorld) func(context.Context) error {
		c := closing(client.NewConsumer(w.consumerConfig(group, protocol)))(w.t)
		return func(ctx context.Context) error {
			for m, err := range c.Records(ctx) {
				if err != nil || group == "" {
					return err
				}
				return c.Commit(ctx, m)
			}
			return nil
		}
	}
}

func startSharing(w *securedWorld) func(context.Context) error {
	adminOK(w.t, w.admin.AlterGroupConfigs(w.t.Context(), "g", client.SetConfig("share.auto.offset.reset", "earliest")))
	c := closing(client.NewShareConsumer(client.ShareConsumerConfig{
		Brokers: []string{saslAddr}, Connection: w.connection(), Logger: slog.New(slog.DiscardHandler), Group: "g", Topics: []string{"in"},
	}))(w.t)
	return func(ctx context.Context) error {
		for m, err := range c.Records(ctx) {
			if err != nil {
				return err
			}
			return errors.Join(m.Accept(), c.Flush(ctx))
		}
		return nil
	}
}

func startTransforming(w *securedWorld) func(context.Context) error {
	tr := closing(client.NewTransformer(client.TransformerConfig{Consumer: w.consumerConfig("g", ""), Producer: w.producerConfig("x")}))(w.t)
	commits := func() int64 { s, _ := tr.Stats(); return s.Commits }
	return func(ctx context.Context) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		before := commits()
		go func() {
			for ctx.Err() == nil && commits() == before {
				time.Sleep(100 * time.Millisecond)
			}
			stop()
		}()
		defer time.Sleep(100 * time.Millisecond) // For that goroutine to end.
		err := tr.Run(ctx, func(ctx context.Context, tx *client.Transaction, _ client.RawMessage) error {
			tx.Send(ctx, client.Record{Topic: "out"})
			return nil
		})
		if errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
}

// try makes one use of a client, and allows it far less time than any of the client's own limits.
func (w *securedWorld) try(use func(context.Context) error) error {
	w.Produce("in", 0, "v")
	ctx, cancel := context.WithTimeout(w.t.Context(), 8*time.Second)
	defer cancel()
	return use(ctx)
}

func wantDenial(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || errors.Is(err, client.ErrTimeout) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got error %v, want a prompt %v that says %s", err, kind, words)
	}
}
