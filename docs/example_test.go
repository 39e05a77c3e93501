package docs_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/klamm-io/klamm/client"
)

func Example_producer() {
	withBroker(nil, func(ctx context.Context, brokers []string) error {
		producer, err := client.NewProducer(client.ProducerConfig{Brokers: brokers})
		if err != nil {
			return err
		}
		defer producer.Close(ctx)

		// Wait for one record.
		record := client.Record{Topic: "greetings", Key: []byte("en"), Value: []byte("hello")}
		meta, err := producer.Send(ctx, record).Wait(ctx)
		if err != nil {
			return err
		}
		fmt.Println("stored at offset", meta.Offset)

		// Or be called back.
		producer.SendFunc(ctx, record, func(meta client.Metadata, err error) {
			fmt.Println(meta.Offset, err)
		})

		// Or send many, and let Flush report any that failed.
		for range 1000 {
			producer.Send(ctx, record)
		}
		return producer.Flush(ctx)
	})
	// Output:
	// stored at offset 0
	// 1 <nil>
}

func Example_typedTopic() {
	withClients("orders", func(ctx context.Context, producer *client.Producer, consumer *client.Consumer) error {
		type Order struct {
			Item  string
			Count int
		}
		orders := client.NewTopic("orders", client.String, client.JSON[Order]())

		if _, err := orders.Send(ctx, producer, "order-1", Order{"tea", 2}).Wait(ctx); err != nil {
			return err
		}
		producer.Send(ctx, client.Record{Topic: "orders", Value: []byte("not JSON")})
		orders.Send(ctx, producer, "order-2", Order{"jam", 1})
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		ship := func(id string, order Order) {
			fmt.Println(id, order)
			if id == "order-2" {
				stop()
			}
		}

		for m, err := range orders.Records(ctx, consumer) {
			if bad, ok := errors.AsType[*client.RecordError](err); ok {
				fmt.Println("skipping offset", bad.Message.Offset)
				continue
			}
			if err != nil {
				return err
			}
			ship(m.Key, m.Value)
		}
		return nil
	})
	// Output:
	// order-1 {tea 2}
	// skipping offset 1
	// order-2 {jam 1}
}

func Example_consumer() {
	withBroker(nil, func(ctx context.Context, brokers []string) error {
		producer, err := client.NewProducer(client.ProducerConfig{Brokers: brokers})
		if err != nil {
			return err
		}
		producer.Send(ctx, client.Record{Topic: "greetings", Value: []byte("hello")})
		must(producer.Close(ctx))
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		handle := func(m client.RawMessage) error {
			defer stop()
			_, err := fmt.Printf("%s\n", m.Value)
			return err
		}

		consumer, err := client.NewConsumer(client.ConsumerConfig{
			Brokers: brokers,
			Group:   "billing",
			Topics:  []string{"greetings"},
		})
		if err != nil {
			return err
		}
		defer func() {
			// Close commits, so it needs a context that has not ended.
			ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
			defer cancel()
			if err := consumer.Close(ctx); err != nil {
				fmt.Println("close:", err)
			}
		}()

		for m, err := range consumer.Records(ctx) {
			if err != nil {
				return err // When ctx ends, this is its error.
			}
			if err := handle(m); err != nil {
				return err // The record is not finished, so it will come again.
			}
		}
		return nil
	})
	// Output: hello
}

func Example_process() {
	withClients("payments", func(ctx context.Context, producer *client.Producer, consumer *client.Consumer) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		charge := func(_ context.Context, account string, cents int64) error {
			defer stop()
			_, err := fmt.Println(account, cents)
			return err
		}
		for _, cents := range []int64{-1, 250} {
			client.NewTopic("payments", client.String, client.Int64).Send(ctx, producer, "account-1", cents)
		}

		payments := client.NewTopic("payments", client.String, client.Int64)
		cfg := client.ProcessConfig{Concurrency: 200, DeadLetterTopic: "payments.dead"}
		return payments.Process(ctx, consumer, cfg, func(ctx context.Context, m client.Message[string, int64]) error {
			if m.Value <= 0 {
				return client.Permanent(errors.New("the amount is not positive"))
			}
			return charge(ctx, m.Key, m.Value)
		})
	})
	// Output: account-1 250
}

func Example_admin() {
	withBroker(nil, func(ctx context.Context, brokers []string) error {
		admin, err := client.NewAdmin(client.AdminConfig{Brokers: brokers})
		if err != nil {
			return err
		}
		defer admin.Close()

		err = admin.CreateTopics(ctx, client.TopicSpec{Name: "orders", Partitions: 6})
		if err != nil && !errors.Is(err, client.ErrTopicExists) {
			return err
		}

		// Move a group, which must have no members, back by an hour.
		offsets, err := admin.OffsetsAt(ctx, time.Now().Add(-time.Hour), "orders")
		if err != nil {
			return err
		}
		if err := admin.SetOffsets(ctx, "billing", offsets); err != nil {
			return err
		}
		committed, err := admin.CommittedOffsets(ctx, "billing")
		fmt.Println(len(committed), "partitions")
		return err
	})
	// Output: 6 partitions
}

func Example_tls() {
	withTLSBroker(func(ctx context.Context, brokers []string, authorityPEM []byte) error {
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM(authorityPEM) {
			return errors.New("no certificate in the PEM data")
		}
		producer, err := client.NewProducer(client.ProducerConfig{
			Brokers:    brokers,
			Connection: client.Connection{TLS: &tls.Config{RootCAs: roots}},
		})
		if err != nil {
			return err
		}
		producer.Send(ctx, client.Record{Topic: "greetings", Value: []byte("hello")})
		err = producer.Close(ctx)
		stats := producer.Stats()
		fmt.Println(stats.RecordsSent, stats.Network.Connections.HandshakesPassed > 0)
		return err
	})
	// Output: 1 true
}

func Example_migrating() {
	withBroker(nil, func(ctx context.Context, brokers []string) error {
		producer, err := client.NewProducer(client.ProducerConfig{
			Brokers:     brokers,
			Partitioner: client.SaramaPartitioner(),
		})
		if err != nil {
			return err
		}
		producer.Send(ctx, client.Record{Topic: "orders", Key: []byte("order-1")})
		fmt.Println(producer.Close(ctx))
		return nil
	})
	// Output: <nil>
}
