package client_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// transactionWorld is a consumerWorld whose producers go through the relay, which can hide version 2 of the protocol.
type transactionWorld struct {
	*consumerWorld
	version2 bool
}

// transactionTest runs a test under each version of the protocol.
func transactionTest(t *testing.T, partitions int32, test func(*testing.T, *transactionWorld)) {
	t.Helper()
	t.Run("version 1", func(t *testing.T) { transactionTestOf(t, false, partitions, test) })
	t.Run("version 2", func(t *testing.T) { transactionTestOf(t, true, partitions, test) })
}

func transactionTestOf(t *testing.T, version2 bool, partitions int32, test func(*testing.T, *transactionWorld)) {
	t.Helper()
	consumerTest(t, partitions, func(t *testing.T, consumers *consumerWorld) {
		w := &transactionWorld{consumers, version2}
		w.on(kmsg.ApiVersions, func(int, *clienttest.Call) {})
		test(t, w)
	})
}

// on shows hook each request of a kind from now on, counted from 1, in place of any earlier hook.
func (w *transactionWorld) on(key kmsg.Key, hook func(n int, c *clienttest.Call)) {
	before := w.relay.Count(key)
	w.relay.Intercept(func(c *clienttest.Call) {
		if c.Key == kmsg.ApiVersions && !w.version2 {
			if versions, ok := c.Serve().(*kmsg.ApiVersionsResponse); ok {
				versions.FinalizedFeatures = nil
			}
		}
		if c.Key == key {
			hook(c.N-before, c)
		}
	})
}

// loseReplies has the broker serve requests of a kind, and drops the replies to the next so many.
func (w *transactionWorld) loseReplies(key kmsg.Key, count int) {
	w.on(key, func(n int, c *clienttest.Call) {
		if n <= count {
			c.Serve()
			c.Close()
		}
	})
}

func (w *transactionWorld) producerConfig(cfg client.ProducerConfig) client.ProducerConfig {
	cfg.Brokers, cfg.Connection.Dial = []string{w.relay.Addr}, w.relay.Dial
	cfg.Logger = slog.New(slog.NewTextHandler(&w.log, nil))
	return cfg
}

func (w *transactionWorld) producer(id string) *client.TransactionalProducer {
	return w.producerWith(client.ProducerConfig{TransactionalID: id})
}

func (w *transactionWorld) producerWith(cfg client.ProducerConfig) *client.TransactionalProducer {
	w.t.Helper()
	p, err := client.NewTransactionalProducer(w.producerConfig(cfg))
	consumerMust(w.t, err)
	w.t.Cleanup(func() {
		_ = p.Close(w.t.Context()) // The context has ended, so this gives up what is left.
		synctest.Wait()
		if s := p.Stats(); s.BufferAvailableBytes != s.BufferBytes || s.RequestsInFlight != 0 {
			w.t.Errorf("after Close, %d of %d bytes are free and %d requests in flight", s.BufferAvailableBytes, s.BufferBytes, s.RequestsInFlight)
		}
	})
	return p
}

func (w *transactionWorld) newAdmin() *client.Admin {
	w.t.Helper()
	admin, err := client.NewAdmin(client.AdminConfig{Brokers: []string{nodetest.Addr}, Connection: client.Connection{Dial: w.Net.Dial}})
	consumerMust(w.t, err)
	w.t.Cleanup(admin.Close)
	return admin
}

// begin returns an open transaction that has stored the values in partition 0 of "t".
func (w *transactionWorld) begin(p *client.TransactionalProducer, values ...string) *client.Transaction {
	w.t.Helper()
	tx, err := p.Begin(w.t.Context())
	consumerMust(w.t, err)
	for _, value := range values {
		_, err := w.send(tx, 0, value).Wait(w.t.Context())
		consumerMust(w.t, err)
	}
	return tx
}

func (w *transactionWorld) commit(p *client.TransactionalProducer, values ...string) {
	w.t.Helper()
	consumerMust(w.t, w.begin(p, values...).Commit(w.t.Context()))
}

func (w *transactionWorld) send(tx *client.Transaction, partition int32, value string) client.Future {
	return tx.Send(w.t.Context(), client.Record{Topic: "t", Partition: client.InPartition(partition), Value: []byte(value)})
}

// read returns the values that a new consumer gets, and checks that no transaction is left open in its way.
func (w *transactionWorld) read(cfg client.ConsumerConfig) (values []string) {
	w.t.Helper()
	c := w.consumer(cfg)
	got, err := consumerDrain(c, 2*time.Second)
	consumerMust(w.t, err)
	for tp, p := range c.Stats().Partitions {
		if p.Finished != p.HighWatermark || p.Lag != 0 {
			w.t.Errorf("partition %v has been read to %+v", tp, p)
		}
	}
	consumerMust(w.t, consumerClose(c, time.Minute))
	for _, m := range got {
		values = append(values, string(m.Value))
	}
	return values
}

func (w *transactionWorld) wantVisible(want string) {
	w.t.Helper()
	if got := strings.Join(w.read(client.ConsumerConfig{}), " "); got != want {
		w.t.Errorf("a consumer gets %q, want %q", got, want)
	}
}

func (w *transactionWorld) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(w.t.Context(), d)
	w.t.Cleanup(cancel)
	return ctx
}

// wantOutcome checks that err matches these kinds of outcome, and no other.
func wantOutcome(t *testing.T, err error, kinds ...error) {
	t.Helper()
	producerWantError(t, err, "", kinds...)
	for _, kind := range []error{client.ErrTransactionAborted, client.ErrTransactionTimedOut, client.ErrProducerFenced, client.ErrOutcomeUnknown} {
		if errors.Is(err, kind) && !errors.Is(errors.Join(kinds...), kind) {
			t.Errorf("error %q matches %q", err, kind)
		}
	}
}

func wantInDoubt(t *testing.T, err error, final bool) (resolve func(context.Context) error) {
	t.Helper()
	wantOutcome(t, err, client.ErrOutcomeUnknown)
	doubt, ok := errors.AsType[*client.InDoubtError](err)
	if !ok || doubt.Final != final {
		t.Fatalf("got error %#v, want an InDoubtError with Final %v", err, final)
	}
	return doubt.Resolve
}
