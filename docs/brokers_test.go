package docs_test

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"io"
	"maps"
	"net"
	"net/http/httptest"
	"os"
	"time"

	"github.com/klamm-io/klamm/broker"
	"github.com/klamm-io/klamm/client"
)

// must fails an example, unless the error only says that it stopped its own loop.
func must(err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		panic(err)
	}
}

// withBroker runs an example against a new broker.
func withBroker(settings map[string]string, example func(ctx context.Context, brokers []string) error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "klamm")
	must(err)
	defer os.RemoveAll(dir)
	all := map[string]string{"group.initial.rebalance.delay.ms": "0"}
	maps.Copy(all, settings)
	b, err := broker.Start(ctx, broker.Config{DataDir: dir, Listen: "127.0.0.1:0", Settings: all})
	must(err)
	must(example(ctx, []string{b.Addr()}))
	must(b.Close())
}

// withClients runs an example with a producer, and a consumer of one topic.
func withClients(topic string, example func(context.Context, *client.Producer, *client.Consumer) error) {
	withBroker(nil, func(ctx context.Context, brokers []string) error {
		producer, err := client.NewProducer(client.ProducerConfig{Brokers: brokers})
		must(err)
		consumer, err := client.NewConsumer(client.ConsumerConfig{Brokers: brokers, Topics: []string{topic}})
		must(err)
		must(example(ctx, producer, consumer))
		must(consumer.Close(ctx))
		return producer.Close(ctx)
	})
}

// withTLSBroker runs an example against a broker behind a proxy that speaks TLS.
func withTLSBroker(example func(ctx context.Context, brokers []string, authorityPEM []byte) error) {
	donor := httptest.NewTLSServer(nil) // It has a certificate for 127.0.0.1.
	donor.Close()
	proxy, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: donor.TLS.Certificates})
	must(err)
	defer proxy.Close()
	addr := proxy.Addr().String()

	withBroker(map[string]string{"advertised.listeners": "PLAINTEXT://" + addr}, func(ctx context.Context, brokers []string) error {
		go func() {
			for front, err := proxy.Accept(); err == nil; front, err = proxy.Accept() {
				back, err := net.Dial("tcp", brokers[0])
				must(err)
				go forward(front, back)
				go forward(back, front)
			}
		}()
		return example(ctx, []string{addr}, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}))
	})
}

func forward(to, from net.Conn) {
	defer to.Close()
	_, _ = io.Copy(to, from) // The client reports a connection that fails.
}
