package docs_test

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/klamm-io/klamm/client"
)

func Example_transaction() {
	withBroker(nil, func(ctx context.Context, brokers []string) error {
		producer, err := client.NewTransactionalProducer(client.ProducerConfig{
			Brokers:         brokers,
			TransactionalID: "ledger-1",
		})
		if err != nil {
			return err
		}
		defer producer.Close(ctx)

		entries := client.NewTopic("entries", client.String, client.Int64)
		err = producer.Transact(ctx, func(tx *client.Transaction) error {
			entries.Send(ctx, tx, "cash", -30)
			entries.Send(ctx, tx, "stock", +30)
			tx.Send(ctx, client.Record{Topic: "audit", Value: []byte("bought tea")})
			return nil // Commits. An error or a panic aborts.
		})

		if doubt, ok := errors.AsType[*client.InDoubtError](err); ok && !doubt.Final {
			err = doubt.Resolve(context.WithoutCancel(ctx)) // Wait for up to DeliveryTimeout more.
		}
		switch {
		case err == nil:
			fmt.Println("committed")
		case errors.Is(err, client.ErrTransactionAborted):
			fmt.Println("not committed, and safe to try again:", err)
		default:
			return err
		}
		return nil
	})
	// Output: committed
}

func Example_transformer() {
	withBroker(nil, func(ctx context.Context, brokers []string) error {
		producer, err := client.NewProducer(client.ProducerConfig{Brokers: brokers})
		must(err)
		producer.Send(ctx, client.Record{Topic: "words", Value: []byte("tea")})
		_, err = producer.Partitions(ctx, "shouts") // Creates it.
		must(errors.Join(err, producer.Close(ctx)))
		consumer, err := client.NewConsumer(client.ConsumerConfig{Brokers: brokers, Topics: []string{"shouts"}})
		must(err)
		defer consumer.Close(ctx)

		ctx, stop := context.WithCancel(ctx)
		go func() {
			defer stop()
			for m, err := range consumer.Records(ctx) {
				must(err)
				fmt.Println(string(m.Value))
				return
			}
		}()
		return unlessStopped(func() error {
			words := client.NewTopic("words", client.String, client.String)
			shouts := words.Named("shouts")

			transformer, err := client.NewTransformer(client.TransformerConfig{
				Consumer: client.ConsumerConfig{Brokers: brokers, Group: "shouter", Topics: []string{words.Name()}},
			})
			if err != nil {
				return err
			}
			defer transformer.Close(context.WithoutCancel(ctx))

			return words.Transform(ctx, transformer, func(ctx context.Context, tx *client.Transaction, m client.Message[string, string]) error {
				shouts.Send(ctx, tx, m.Key, strings.ToUpper(m.Value))
				return nil
			})
		}())
	})
	// Output: TEA
}

func Example_offsetsInATransaction() {
	withBroker(nil, func(ctx context.Context, brokers []string) error {
		producer, err := client.NewTransactionalProducer(client.ProducerConfig{Brokers: brokers, TransactionalID: "cashier-0"})
		must(err)
		defer producer.Close(ctx)
		must(producer.Transact(ctx, func(tx *client.Transaction) error {
			tx.Send(ctx, client.Record{Topic: "sales", Partition: client.InPartition(0), Value: []byte("tea")})
			return nil
		}))
		consumer, err := client.NewConsumer(client.ConsumerConfig{
			Brokers: brokers, Group: "cashier", Partitions: []client.TopicPartition{{Topic: "sales"}}, CommitInterval: client.Off,
		})
		must(err)
		defer consumer.Close(ctx)

		for m, err := range consumer.Records(ctx) {
			must(err)
			err = producer.Transact(ctx, func(tx *client.Transaction) error {
				tx.Send(ctx, client.Record{Topic: "receipts", Value: m.Value})
				return tx.SetOffsets(ctx, "cashier", client.Offsets{{Topic: m.Topic, Partition: m.Partition}: m.Offset + 1})
			})
			fmt.Println(string(m.Value), err)
			break
		}
		return nil
	})
	// Output: tea <nil>
}

func unlessStopped(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}
