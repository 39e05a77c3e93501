package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/broker"
	"github.com/klamm-io/klamm/client"
)

// adminExampleBroker starts a broker for one example.
func adminExampleBroker() (brokers []string, stop func()) {
	dir, err := os.MkdirTemp("", "klamm")
	if err != nil {
		log.Panic(err)
	}
	b, err := broker.Start(context.Background(), broker.Config{DataDir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		log.Panic(err)
	}
	return []string{b.Addr()}, func() {
		_ = b.Close()
		_ = os.RemoveAll(dir)
	}
}

func ExampleAdmin() {
	ctx := context.Background()
	brokers, stop := adminExampleBroker()
	defer stop()

	admin, err := client.NewAdmin(client.AdminConfig{Brokers: brokers})
	if err != nil {
		log.Panic(err)
	}
	defer admin.Close()

	err = admin.CreateTopics(ctx,
		client.TopicSpec{Name: "orders", Partitions: 6},
		client.TopicSpec{Name: "prices", Configs: map[string]string{"cleanup.policy": "compact"}})
	if err != nil && !errors.Is(err, client.ErrTopicExists) { // Forgives only if that is the sole kind of failure.
		log.Panic(err)
	}

	topics, err := admin.DescribeTopics(ctx, "orders", "ordres", "prices")
	for _, topic := range topics {
		fmt.Println(topic.Name, len(topic.Partitions))
	}
	if partial, ok := errors.AsType[*client.PartialError[string]](err); ok {
		for name, err := range partial.Failed {
			fmt.Println(name, "is unknown:", errors.Is(err, client.ErrUnknownTopic))
		}
	}
	// Output:
	// orders 6
	// prices 1
	// ordres is unknown: true
}

func ExampleAdmin_AlterTopicConfigs() {
	ctx := context.Background()
	brokers, stop := adminExampleBroker()
	defer stop()
	admin, err := client.NewAdmin(client.AdminConfig{Brokers: brokers})
	if err != nil {
		log.Panic(err)
	}
	defer admin.Close()
	if err := admin.CreateTopics(ctx, client.TopicSpec{Name: "orders"}); err != nil {
		log.Panic(err)
	}

	err = admin.AlterTopicConfigs(ctx, "orders",
		client.SetConfig("retention.ms", "3600000"),
		client.AppendConfig("cleanup.policy", "compact"))
	if err != nil {
		log.Panic(err)
	}
	configs, err := admin.TopicConfigs(ctx, "orders")
	if err != nil {
		log.Panic(err)
	}
	for _, c := range configs["orders"] {
		if c.Source == client.SourceTopic {
			fmt.Println(c.Name, c.Value)
		}
	}
	// Output:
	// cleanup.policy delete,compact
	// retention.ms 3600000
}

func ExampleAdmin_Lag() {
	ctx := context.Background()
	brokers, stop := adminExampleBroker()
	defer stop()
	admin, err := client.NewAdmin(client.AdminConfig{Brokers: brokers})
	if err != nil {
		log.Panic(err)
	}
	defer admin.Close()
	producer, err := client.NewProducer(client.ProducerConfig{Brokers: brokers})
	if err != nil {
		log.Panic(err)
	}
	for _, order := range []string{"tea", "rice", "salt"} {
		producer.Send(ctx, client.Record{Topic: "orders", Value: []byte(order)})
	}
	if err := producer.Close(ctx); err != nil {
		log.Panic(err)
	}

	// Rewind a group, and see how much it has to read.
	starts, err := admin.StartOffsets(ctx, "orders")
	if err != nil {
		log.Panic(err)
	}
	if err := admin.SetOffsets(ctx, "billing", starts); err != nil {
		log.Panic(err)
	}
	lags, err := admin.Lag(ctx, "billing")
	if err != nil {
		log.Panic(err)
	}
	for _, p := range lags[0].Partitions {
		fmt.Println(p.TopicPartition(), "is", p.Lag, "behind")
	}
	// Output: orders-0 is 3 behind
}

func ExampleAdmin_Request() {
	brokers, stop := adminExampleBroker()
	defer stop()
	admin, err := client.NewAdmin(client.AdminConfig{Brokers: brokers})
	if err != nil {
		log.Panic(err)
	}
	defer admin.Close()

	resp, err := admin.Request(context.Background(), kmsg.NewPtrDescribeLogDirsRequest())
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(len(resp.(*kmsg.DescribeLogDirsResponse).Dirs), "data folder")
	// Output: 1 data folder
}
