package client_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/brokertest"
	"github.com/klamm-io/klamm/client"
)

const shareLock = 30 * time.Second

// shareWorld is a cluster in memory, with a topic "t" of one partition and a share group "g" that starts at its start.
type shareWorld struct {
	*brokertest.Cluster
	t     *testing.T
	admin *client.Admin
	log   capturedLog
}

func shareTest(t *testing.T, nodes int, test func(*testing.T, *shareWorld)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &shareWorld{t: t, Cluster: brokertest.Start(t, brokertest.InMemory(), brokertest.Nodes(nodes), brokertest.Topic("t", 1),
			brokertest.Setting("offsets.topic.num.partitions", "1"), brokertest.Setting("share.coordinator.state.topic.num.partitions", "1"))}
		var err error
		w.admin, err = client.NewAdmin(client.AdminConfig{Brokers: w.Addrs(), Connection: client.Connection{Dial: w.Dial}})
		consumerMust(t, err)
		t.Cleanup(w.admin.Close)
		w.configure("share.auto.offset.reset", "earliest")
		test(t, w)
	})
}

func (w *shareWorld) configure(name, value string) {
	w.t.Helper()
	consumerMust(w.t, w.admin.AlterGroupConfigs(w.t.Context(), "g", client.SetConfig(name, value)))
	time.Sleep(time.Second)
}

func (w *shareWorld) consumer(options ...func(*client.ShareConsumerConfig)) *client.ShareConsumer {
	w.t.Helper()
	cfg := client.ShareConsumerConfig{
		Brokers: w.Addrs(), Connection: client.Connection{Dial: w.Dial}, Group: "g", Topics: []string{"t"},
		Logger: slog.New(slog.NewTextHandler(&w.log, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	for _, option := range options {
		option(&cfg)
	}
	c, err := client.NewShareConsumer(cfg)
	consumerMust(w.t, err)
	w.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_ = c.Close(ctx) // The test may have cut it off.
	})
	return c
}

// sendNumbers appends records to "t" whose values count from zero.
func sendNumbers(t *testing.T, cluster *brokertest.Cluster, count int) {
	t.Helper()
	p, err := client.NewProducer(client.ProducerConfig{Brokers: cluster.Addrs(), Connection: client.Connection{Dial: cluster.Dial}, Compression: client.LZ4})
	consumerMust(t, err)
	for n := range count {
		p.Send(t.Context(), client.Record{Topic: "t", Value: []byte(strconv.Itoa(n))})
	}
	consumerMust(t, p.Close(t.Context()))
}

// shareDrain runs a loop for some time, and returns each delivery as offset/count. The body may be nil.
func shareDrain(t *testing.T, c *client.ShareConsumer, d time.Duration, body func(client.RawShareMessage)) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	var got []string
	for m, err := range c.Records(ctx) {
		if err != nil {
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("after %v: %v", got, err)
			}
			break
		}
		if got = append(got, fmt.Sprintf("%d/%d", m.Offset, m.DeliveryCount)); body != nil {
			body(m)
		}
	}
	return strings.Join(got, " ")
}

// shareWant checks what a loop gets in less time than a lock lasts.
func shareWant(t *testing.T, c *client.ShareConsumer, want string) {
	t.Helper()
	if got := shareDrain(t, c, shareLock/3, nil); got != want {
		t.Fatalf("the deliveries were %q, want %q", got, want)
	}
}
