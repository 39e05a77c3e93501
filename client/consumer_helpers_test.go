package client_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// consumerWorld is a broker in memory, with a topic "t" and a relay in front of it.
type consumerWorld struct {
	*nodetest.Machine
	t        *testing.T
	relay    *clienttest.Relay
	kafka    *kgo.Client
	admin    *kadm.Client
	log      capturedLog
	protocol client.GroupProtocol // Of the members that it makes.
}

func consumerTest(t *testing.T, partitions int32, test func(*testing.T, *consumerWorld)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, map[string]string{"group.initial.rebalance.delay.ms": "0"})
		w := &consumerWorld{Machine: m, t: t, relay: clienttest.NewRelay(t, m.Net, nodetest.Addr), kafka: m.Client()}
		w.admin = kadm.NewClient(w.kafka)
		m.CreateTopic("t", partitions, nil)
		test(t, w)
	})
}

// groupTest is consumerTest for a promise that both protocols keep.
func groupTest(t *testing.T, partitions int32, test func(*testing.T, *consumerWorld)) {
	t.Helper()
	for _, protocol := range []client.GroupProtocol{client.ProtocolClassic, client.ProtocolConsumer} {
		t.Run(string(protocol), func(t *testing.T) {
			consumerTest(t, partitions, func(t *testing.T, w *consumerWorld) {
				w.protocol = protocol
				test(t, w)
			})
		})
	}
}

// consumer returns a consumer that goes straight to the broker, and reads "t" unless cfg says otherwise.
func (w *consumerWorld) consumer(cfg client.ConsumerConfig) *client.Consumer {
	w.t.Helper()
	if cfg.Connection.Dial == nil {
		cfg.Brokers, cfg.Connection.Dial = []string{nodetest.Addr}, w.Net.Dial
	}
	if cfg.Protocol == "" {
		cfg.Protocol = w.protocol
	}
	return consumerOpen(w.t, cfg, &w.log)
}

// relayed is like consumer, but goes through the relay.
func (w *consumerWorld) relayed(cfg client.ConsumerConfig) *client.Consumer {
	w.t.Helper()
	cfg.Brokers, cfg.Connection.Dial = []string{w.relay.Addr}, w.relay.Dial
	return w.consumer(cfg)
}

func consumerOpen(t *testing.T, cfg client.ConsumerConfig, log *capturedLog) *client.Consumer {
	t.Helper()
	if cfg.Topics == nil && cfg.Pattern == nil && cfg.Partitions == nil {
		cfg.Topics = []string{"t"}
	}
	cfg.Logger = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	c, err := client.NewConsumer(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = consumerClose(c, 5*time.Second) })
	return c
}

func consumerClose(c *client.Consumer, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return c.Close(ctx)
}

// fill appends the numbers from first up to end to a partition of "t".
func (w *consumerWorld) fill(partition int32, first, end int) {
	w.t.Helper()
	var records []*kgo.Record
	for n := first; n < end; n++ {
		records = append(records, &kgo.Record{Topic: "t", Partition: partition, Value: []byte(strconv.Itoa(n))})
	}
	w.write(records...)
}

func (w *consumerWorld) write(records ...*kgo.Record) {
	w.t.Helper()
	consumerMust(w.t, w.kafka.ProduceSync(w.t.Context(), records...).FirstErr())
}

// wantCommitted checks group "g"'s offset in a partition of "t", where -1 means none.
func (w *consumerWorld) wantCommitted(partition int32, want int64) {
	w.t.Helper()
	offsets, err := w.admin.FetchOffsets(w.t.Context(), "g")
	got := int64(-1)
	if o, ok := offsets.Lookup("t", partition); ok {
		got = o.At
	}
	if got != want {
		w.t.Fatalf("partition %d is committed at %d (%v), want %d", partition, got, err, want)
	}
}

// consumerTake reads n records, and leaves the last unfinished.
func consumerTake(t *testing.T, c *client.Consumer, n int) (got []client.RawMessage) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	for m, err := range c.Records(ctx) {
		if err != nil {
			t.Fatalf("after %d of %d records: %v", len(got), n, err)
		}
		if got = append(got, m); len(got) == n {
			break
		}
	}
	return got
}

// consumerDrain reads and finishes all that arrives in the given time, and returns any error but that of the deadline.
func consumerDrain(c *client.Consumer, d time.Duration) (got []client.RawMessage, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	for m, err := range c.Records(ctx) {
		if err == nil {
			got = append(got, m)
		} else if !errors.Is(err, context.DeadlineExceeded) {
			return got, err
		}
	}
	return got, nil
}

// consumerWant checks the offsets of all that arrives in a few seconds.
func consumerWant(t *testing.T, c *client.Consumer, want ...int64) {
	t.Helper()
	got, err := consumerDrain(c, 8*time.Second)
	if offsets := consumerOffsets(got); err != nil || !slices.Equal(offsets, want) {
		t.Fatalf("read offsets %v with error %v, want %v", offsets, err, want)
	}
}

func consumerOffsets(messages []client.RawMessage) (offsets []int64) {
	for _, m := range messages {
		offsets = append(offsets, m.Offset)
	}
	return offsets
}

func consumerSpan(first, end int64) (offsets []int64) {
	for n := first; n < end; n++ {
		offsets = append(offsets, n)
	}
	return offsets
}

func consumerPartition(n int32) client.TopicPartition {
	return client.TopicPartition{Topic: "t", Partition: n}
}

func consumerMust(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
