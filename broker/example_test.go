package broker_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/broker"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "klamm")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)

	b, err := broker.Start(ctx, broker.Config{DataDir: dir, Listen: "localhost:0"})
	if err != nil {
		log.Panic(err)
	}
	defer b.Close()

	// Any Kafka client will do. This one is franz-go.
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.AllowAutoTopicCreation(), kgo.ConsumeTopics("greetings"))
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	if err := client.ProduceSync(ctx, &kgo.Record{Topic: "greetings", Value: []byte("hello")}).FirstErr(); err != nil {
		log.Panic(err)
	}
	for record := range client.PollFetches(ctx).RecordsAll() {
		fmt.Printf("%s at offset %d\n", record.Value, record.Offset)
	}
	// Output: hello at offset 0
}
