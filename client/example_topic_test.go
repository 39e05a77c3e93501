package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os"

	"github.com/klamm-io/klamm/broker"
	"github.com/klamm-io/klamm/client"
)

// topicExampleClients starts a broker for one example, with a producer, and a consumer of the given topics.
func topicExampleClients(topics ...string) (_ *client.Producer, _ *client.Consumer, stop func()) {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "klamm")
	if err != nil {
		log.Panic(err)
	}
	b, err := broker.Start(ctx, broker.Config{DataDir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		log.Panic(err)
	}
	p, err := client.NewProducer(client.ProducerConfig{Brokers: []string{b.Addr()}})
	if err != nil {
		log.Panic(err)
	}
	for _, topic := range topics {
		if _, err := p.Partitions(ctx, topic); err != nil { // This creates it.
			log.Panic(err)
		}
	}
	c, err := client.NewConsumer(client.ConsumerConfig{Brokers: []string{b.Addr()}, Topics: topics})
	if err != nil {
		log.Panic(err)
	}
	return p, c, func() {
		if err := errors.Join(c.Close(ctx), p.Close(ctx), b.Close(), os.RemoveAll(dir)); err != nil {
			log.Panic(err)
		}
	}
}

func ExampleTopic() {
	type Order struct {
		ID    string
		Cents int
	}
	var orders = client.NewTopic("orders", client.String, client.JSON[Order]())

	ctx := context.Background()
	p, consumer, stop := topicExampleClients("orders")
	defer stop()

	o := Order{ID: "A-1", Cents: 1250}
	meta, err := orders.Send(ctx, p, o.ID, o).Wait(ctx)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("stored at offset", meta.Offset)

	for rec, err := range orders.Records(ctx, consumer) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(rec.Key, "costs", rec.Value.Cents)
		break
	}
	// Output:
	// stored at offset 0
	// A-1 costs 1250
}

func ExampleTopic_Delete() {
	stock := client.NewTopic("stock", client.String, client.Int64)
	ctx := context.Background()
	p, c, stop := topicExampleClients("stock")
	defer stop()

	stock.Send(ctx, p, "apples", 0)
	stock.Delete(ctx, p, "apples")

	for m, err := range stock.Records(ctx, c) {
		if err != nil {
			log.Panic(err)
		}
		if m.Tombstone {
			fmt.Println(m.Key, "are no longer sold")
			break
		}
		fmt.Println(m.Value, m.Key, "are left")
	}
	// Output:
	// 0 apples are left
	// apples are no longer sold
}

func ExampleTopic_With() {
	clicks := client.NewTopic("clicks", client.NoKey, client.String)
	ctx := context.Background()
	p, c, stop := topicExampleClients("clicks")
	defer stop()

	headers := []client.Header{{Key: "trace", Value: []byte("4bf92f35")}}
	clicks.With(client.SendOptions{Headers: headers}).Send(ctx, p, nil, "/checkout")

	for m, err := range clicks.Records(ctx, c) {
		if err != nil {
			log.Panic(err)
		}
		trace, _ := m.Header("trace")
		fmt.Printf("%s in trace %s\n", m.Value, trace)
		break
	}
	// Output: /checkout in trace 4bf92f35
}

func ExampleTopic_Batches() {
	readings := client.NewTopic("readings", client.NoKey, client.Float64)
	ctx := context.Background()
	p, c, stop := topicExampleClients("readings")
	defer stop()

	readings.Send(ctx, p, nil, 20.5)
	p.Send(ctx, client.Record{Topic: "readings", Value: []byte("warm")})
	readings.Send(ctx, p, nil, 21.5)

	count, sum := 0, 0.0
	for batch, err := range readings.Batches(ctx, c) {
		if bad, ok := errors.AsType[*client.RecordError](err); ok {
			fmt.Printf("skipping %q\n", bad.Message.Value)
			continue
		} else if err != nil {
			log.Panic(err)
		}
		for _, m := range batch {
			count, sum = count+1, sum+m.Value
		}
		if count == 2 {
			break
		}
	}
	fmt.Println("mean", sum/2)
	// Output:
	// skipping "warm"
	// mean 21
}

// One consumer reads topics of different types.
func ExampleTopic_Decode() {
	names := client.NewTopic("names", client.Int64, client.String)
	prices := client.NewTopic("prices", client.Int64, client.Float64)
	ctx := context.Background()
	p, c, stop := topicExampleClients(names.Name(), prices.Name())
	defer stop()

	names.Send(ctx, p, 7, "kettle")
	prices.Send(ctx, p, 7, 24.5)

	seen := 0
	for raw, err := range c.Records(ctx) {
		if err != nil {
			log.Panic(err)
		}
		switch raw.Topic {
		case names.Name():
			m, err := names.Decode(raw)
			fmt.Println(m.Key, "is called", m.Value, err)
		case prices.Name():
			m, err := prices.Decode(raw)
			fmt.Println(m.Key, "costs", m.Value, err)
		}
		if seen++; seen == 2 {
			break
		}
	}
	// Unordered output:
	// 7 is called kettle <nil>
	// 7 costs 24.5 <nil>
}

// addrSerializer writes an IP address as its 4 or 16 bytes.
type addrSerializer struct{}

func (addrSerializer) Append(dst []byte, _ string, _ []client.Header, addr netip.Addr) ([]byte, error) {
	return addr.AppendBinary(dst)
}

func (addrSerializer) Decode(data []byte, _ string, _ []client.Header) (addr netip.Addr, err error) {
	err = addr.UnmarshalBinary(data)
	return addr, err
}

func ExampleSerializer() {
	blocked := client.NewTopic("blocked", addrSerializer{}, client.Bool)
	m, err := blocked.Decode(client.RawMessage{Key: []byte{192, 0, 2, 1}, Value: []byte{1}})
	fmt.Println(m.Key, m.Value, err)
	// Output: 192.0.2.1 true <nil>
}

// A program that moves from sarama keeps each key in its partition by setting ProducerConfig.Partitioner to this.
func ExampleSaramaPartitioner() {
	sixteen := client.TopicLayout{Leaders: make([]int32, 16)}
	partition, err := client.SaramaPartitioner().Partition(client.Record{Key: []byte("foobar")}, sixteen)
	number, _ := partition.Number()
	fmt.Println(number, err)
	// Output: 8 <nil>
}
