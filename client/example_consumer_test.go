package client_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"regexp"
	"time"

	"github.com/klamm-io/klamm/broker"
	"github.com/klamm-io/klamm/client"
)

// brokerWithOrders starts a broker whose topic "orders" has tea, cake and jam, from 3, 2 and 1 hours ago.
func brokerWithOrders() (brokers []string, stop func()) {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "klamm")
	if err != nil {
		log.Panic(err)
	}
	b, err := broker.Start(ctx, broker.Config{DataDir: dir, Listen: "127.0.0.1:0", Settings: map[string]string{
		"num.partitions": "1", "group.initial.rebalance.delay.ms": "0",
	}})
	if err != nil {
		log.Panic(err)
	}
	p, err := client.NewProducer(client.ProducerConfig{Brokers: []string{b.Addr()}})
	if err != nil {
		log.Panic(err)
	}
	for i, order := range []string{"tea", "cake", "jam"} {
		p.Send(ctx, client.Record{Topic: "orders", Value: []byte(order), Timestamp: time.Now().Add(time.Duration(i-3) * time.Hour)})
	}
	if err := p.Close(ctx); err != nil {
		log.Panic(err)
	}
	return []string{b.Addr()}, func() {
		_ = b.Close()
		_ = os.RemoveAll(dir)
	}
}

func ExampleConsumer() {
	ctx := context.Background()
	brokers, stop := brokerWithOrders()
	defer stop()

	c, err := client.NewConsumer(client.ConsumerConfig{Brokers: brokers, Group: "kitchen", Topics: []string{"orders"}})
	if err != nil {
		log.Panic(err)
	}
	for m, err := range c.Records(ctx) {
		if err != nil {
			log.Panic(err)
		}
		if string(m.Value) == "jam" {
			break // This record is not finished, so the group will get it again.
		}
		fmt.Println(m.Offset, string(m.Value))
	}
	if err := c.Close(ctx); err != nil { // Commits tea and cake.
		log.Panic(err)
	}
	// Output:
	// 0 tea
	// 1 cake
}

func ExampleConsumer_Batches() {
	ctx := context.Background()
	brokers, stop := brokerWithOrders()
	defer stop()

	c, err := client.NewConsumer(client.ConsumerConfig{Brokers: brokers, Pattern: regexp.MustCompile("^order"), MaxBatchRecords: 2})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close(ctx)
	for batch, err := range c.Batches(ctx) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(len(batch), "from", batch[0].Topic)
		if batch[len(batch)-1].Offset == 2 {
			break
		}
	}
	// Output:
	// 2 from orders
	// 1 from orders
}

func ExampleConsumer_Commit() {
	ctx := context.Background()
	brokers, stop := brokerWithOrders()
	defer stop()

	c, err := client.NewConsumer(client.ConsumerConfig{
		Brokers: brokers, Group: "kitchen", Topics: []string{"orders"},
		CommitInterval: client.Off, // Only Commit commits.
	})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close(ctx)
	for m, err := range c.Records(ctx) {
		if err != nil {
			log.Panic(err)
		}
		if err := c.Commit(ctx, m); err != nil {
			log.Panic(err)
		}
		stats := c.Stats().Partitions[m.TopicPartition()]
		fmt.Printf("%s: committed %d, lag %d\n", m.Value, stats.Committed, stats.Lag)
		if stats.Lag == 0 {
			break
		}
	}
	// Output:
	// tea: committed 1, lag 2
	// cake: committed 2, lag 1
	// jam: committed 3, lag 0
}

func ExampleConsumer_Seek() {
	ctx := context.Background()
	brokers, stop := brokerWithOrders()
	defer stop()

	c, err := client.NewConsumer(client.ConsumerConfig{Brokers: brokers, Partitions: []client.TopicPartition{{Topic: "orders"}}})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close(ctx)
	if err := c.SeekAll(ctx, client.FromTime(time.Now().Add(-150*time.Minute))); err != nil {
		log.Panic(err)
	}
	for m, err := range c.Records(ctx) {
		fmt.Println(string(m.Value), err)
		break
	}
	// Output: cake <nil>
}

func ExampleConsumer_Pause() {
	ctx := context.Background()
	brokers, stop := brokerWithOrders()
	defer stop()

	c, err := client.NewConsumer(client.ConsumerConfig{Brokers: brokers, Topics: []string{"orders"}})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close(ctx)
	for m, err := range c.Records(ctx) {
		if err != nil {
			log.Panic(err)
		}
		if fmt.Println(string(m.Value)); m.Offset > 0 {
			break
		}
		c.Pause(m.TopicPartition()) // The loop would go on with other partitions.
		time.AfterFunc(10*time.Millisecond, func() {
			fmt.Println("resuming")
			c.Resume(m.TopicPartition())
		})
	}
	// Output:
	// tea
	// resuming
	// cake
}

func ExampleConsumerConfig_hooks() {
	ctx := context.Background()
	brokers, stop := brokerWithOrders()
	defer stop()

	var c *client.Consumer
	c, err := client.NewConsumer(client.ConsumerConfig{
		Brokers: brokers, Group: "kitchen", Topics: []string{"orders"},
		OnAssigned: func(ctx context.Context, partitions []client.TopicPartition) error {
			fmt.Println("assigned", partitions)
			return c.Seek(ctx, client.FromOffset(2), partitions...) // From a database of your own, say.
		},
		OnRevoked: func(_ context.Context, partitions []client.TopicPartition) error {
			fmt.Println("revoked", partitions)
			return nil
		},
	})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close(ctx)
	for m, err := range c.Records(ctx) {
		fmt.Println(string(m.Value), err)
		break
	}
	// Output:
	// assigned [orders-0]
	// jam <nil>
	// revoked [orders-0]
}

// sourceHeader is a ConsumerInterceptor that says in a header where each record came from.
type sourceHeader struct{}

func (sourceHeader) OnConsume(_ context.Context, m client.RawMessage) (client.RawMessage, error) {
	m.Headers = append(m.Headers, client.Header{Key: "source", Value: []byte(m.TopicPartition().String())})
	return m, nil
}

func (sourceHeader) OnCommit(map[client.TopicPartition]int64, error) {}

func ExampleConsumerInterceptor() {
	ctx := context.Background()
	brokers, stop := brokerWithOrders()
	defer stop()

	c, err := client.NewConsumer(client.ConsumerConfig{
		Brokers: brokers, Topics: []string{"orders"}, Interceptors: []client.ConsumerInterceptor{sourceHeader{}},
	})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close(ctx)
	for m, err := range c.Records(ctx) {
		source, _ := m.Header("source")
		fmt.Println(string(source), err)
		break
	}
	// Output: orders-0 <nil>
}
