package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"

	"github.com/klamm-io/klamm/client"
)

func ExampleConsumer_Process() {
	brokers, stop := brokerWithOrders()
	defer stop()
	c, err := client.NewConsumer(client.ConsumerConfig{Brokers: brokers, Group: "kitchen", Topics: []string{"orders"}})
	if err != nil {
		log.Panic(err)
	}

	ctx, cancel := context.WithCancel(context.Background()) // A service would use signal.NotifyContext.
	defer cancel()
	var served atomic.Int32
	err = c.Process(ctx, client.ProcessConfig{Concurrency: 16}, func(_ context.Context, _ client.RawMessage) error {
		if served.Add(1) == 3 {
			cancel() // The handlers that are running still finish.
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) {
		log.Panic(err)
	}
	if err := c.Close(context.Background()); err != nil { // Commits.
		log.Panic(err)
	}
	fmt.Println("served", served.Load())
	// Output: served 3
}

func ExampleTopic_Process() {
	brokers, stop := brokerWithOrders()
	defer stop()
	orders := client.NewTopic("orders", client.String, client.String)
	c, err := client.NewConsumer(client.ConsumerConfig{Brokers: brokers, Group: "kitchen", Topics: []string{orders.Name()}})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close(context.Background())

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	err = orders.Process(ctx, c, client.ProcessConfig{DeadLetterTopic: "orders.failed"}, func(_ context.Context, m client.Message[string, string]) error {
		switch m.Value {
		case "cake":
			return client.Permanent(errors.New("sold out")) // Any other error would be retried first.
		case "jam":
			cancel()
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) {
		log.Panic(err)
	}

	failed, err := client.NewConsumer(client.ConsumerConfig{Brokers: brokers, Topics: []string{"orders.failed"}})
	if err != nil {
		log.Panic(err)
	}
	defer failed.Close(context.Background())
	for m, err := range failed.Records(context.Background()) {
		if err != nil {
			log.Panic(err)
		}
		offset, _ := m.Header("dead-letter.offset")
		reason, _ := m.Header("dead-letter.error")
		fmt.Printf("%s, from offset %s: %s\n", m.Value, offset, reason)
		break
	}
	// Output: cake, from offset 1: sold out
}

func ExampleAssignor() {
	brokers, stop := brokerWithOrders()
	defer stop()
	c, err := client.NewConsumer(client.ConsumerConfig{
		Brokers: brokers, Group: "kitchen", Topics: []string{"orders"},
		Assignors: []client.Assignor{client.AssignRange}, // Keeps equal partition numbers of several topics together.
	})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close(context.Background())
	for _, err := range c.Records(context.Background()) {
		fmt.Println(len(c.Assignment()), "partition; error:", err)
		break
	}
	// Output: 1 partition; error: <nil>
}
