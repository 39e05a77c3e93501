package docs_test

import (
	"context"
	"fmt"
	"os"

	"github.com/klamm-io/klamm/broker"
	"github.com/klamm-io/klamm/client"
)

func Example_readme() {
	dir, err := os.MkdirTemp("", "klamm")
	must(err)
	defer os.RemoveAll(dir)
	must(func(ctx context.Context) error {
		b, err := broker.Start(ctx, broker.Config{DataDir: dir, Listen: "localhost:0"})
		if err != nil {
			return err
		}
		defer b.Close()

		producer, err := client.NewProducer(client.ProducerConfig{Brokers: []string{b.Addr()}})
		if err != nil {
			return err
		}
		defer producer.Close(ctx)

		greetings := client.NewTopic("greetings", client.String, client.String)
		meta, err := greetings.Send(ctx, producer, "en", "hello").Wait(ctx)
		fmt.Println("offset", meta.Offset)
		return err
	}(context.Background()))
	// Output: offset 0
}
