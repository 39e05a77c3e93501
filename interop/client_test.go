package interop

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/interop/clients"
)

// TestClient runs the scenarios of klamm's own client. They share a broker,
// because Kafka is slow to start, and each names its topics and group after itself.
func TestClient(t *testing.T) {
	b := startBroker(t)
	run := func(name string, scenario func(t *testing.T, b *broker, name string)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, b, name)
		})
	}
	for _, peer := range []string{"java", "confluent-kafka", "sarama", "kafka-go", "franz-go"} {
		run("replaces-"+peer, func(t *testing.T, b *broker, name string) { replacesMembers(t, b, name, b.peer(t, peer)) })
	}
	for _, peer := range []string{"java", "confluent-kafka"} {
		run("trades-codecs-with-"+peer, func(t *testing.T, b *broker, name string) { tradesCodecs(t, b, name, b.peer(t, peer)) })
	}
	run("places-keys-as-java-does", placesKeysAsJavaDoes)
	run("seeks-by-time", seeksByTime)
	run("follows-a-pattern", followsAPattern)
	run("keeps-a-static-members-place", keepsAStaticMembersPlace)
	run("processes-in-key-order", processesInKeyOrder)
	run("follows-a-recreated-topic", followsARecreatedTopic)
	run("administers-offsets-and-groups", administersOffsetsAndGroups)
	run("runs-the-commands", runsTheCommands)
}

// peer returns the client with the given name.
func (b *broker) peer(t *testing.T, name string) clients.Client {
	t.Helper()
	all := clients.All()
	peer, err := all[slices.IndexFunc(all, func(kind clients.Kind) bool { return kind.Name == name })].New(t.Context(), b.Addr)
	must(t, err)
	return peer
}

// closeAtEnd closes a client after the test, unless the test has closed it.
func closeAtEnd(t *testing.T, c interface{ Close(context.Context) error }) {
	t.Helper()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := c.Close(ctx); err != nil && !errors.Is(err, client.ErrClosed) {
			t.Error(err)
		}
	})
}

func (b *broker) newProducer(t *testing.T) *client.Producer {
	t.Helper()
	producer, err := client.NewProducer(client.ProducerConfig{Brokers: []string{b.Addr}})
	must(t, err)
	closeAtEnd(t, producer)
	return producer
}

func (b *broker) newConsumer(t *testing.T, cfg client.ConsumerConfig) *client.Consumer {
	t.Helper()
	cfg.Brokers, cfg.Logger = []string{b.Addr}, slog.New(slog.NewTextHandler(t.Output(), nil))
	consumer, err := client.NewConsumer(cfg)
	must(t, err)
	closeAtEnd(t, consumer)
	return consumer
}

func (b *broker) newAdmin(t *testing.T) *client.Admin {
	t.Helper()
	admin, err := client.NewAdmin(client.AdminConfig{Brokers: []string{b.Addr}})
	must(t, err)
	t.Cleanup(admin.Close)
	return admin
}

// take reads the next count records. The last is left unfinished.
func take(t *testing.T, consumer *client.Consumer, count int) (taken []client.RawMessage) {
	t.Helper()
	for m, err := range consumer.Records(bounded(t)) {
		must(t, err)
		if taken = append(taken, m); len(taken) == count {
			break
		}
	}
	return taken
}

// inBackground runs work until the returned function is called, which waits for it.
func inBackground(t *testing.T, work func(context.Context)) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// configured is a client whose one consumer has settings of its own.
type configured struct {
	clients.Client
	consumer *client.Consumer
}

func (c configured) Consume(ctx context.Context, _, _ string, emit func(clients.Record)) error {
	return clients.RunKlamm(ctx, c.consumer, emit)
}
