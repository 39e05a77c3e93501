package client_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/testcluster"
)

func TestTransformersAreExactWhileEachNodeIsLostInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := testcluster.Start(t, testcluster.Options{Nodes: 3})
		c.CreateTopics(client.TopicSpec{Name: "t", Partitions: 3}, client.TopicSpec{Name: "out", Partitions: 3})
		connection := client.Connection{Dial: c.Dial}
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		for _, protocol := range []client.GroupProtocol{client.ProtocolClassic, client.ProtocolConsumer} {
			transformer, err := client.NewTransformer(client.TransformerConfig{CommitInterval: 2 * time.Second, Consumer: client.ConsumerConfig{
				Brokers: c.Addrs(), Connection: connection, Logger: c.Logger(), Group: "g", Topics: []string{"t"}, Protocol: protocol,
			}})
			consumerMust(t, err)
			running.Go(func() {
				defer transformer.Close(ctx)
				if err := transformer.Run(ctx, copyOut); !errors.Is(err, context.Canceled) {
					t.Errorf("Run returned %v", err)
				}
			})
		}

		const records = 45
		producer, err := client.NewProducer(client.ProducerConfig{Brokers: c.Addrs(), Connection: connection})
		consumerMust(t, err)
		for n := range records {
			producer.Send(ctx, client.Record{Topic: "t", Partition: client.InPartition(int32(n % 3)), Value: []byte(strconv.Itoa(n))})
			time.Sleep(700 * time.Millisecond)
			switch node := int32(1 + n/15); n % 15 {
			case 7:
				c.Kill(node)
			case 14:
				c.Restart(node)
				c.WaitHealthy()
			}
		}
		consumerMust(t, producer.Close(ctx))

		output := consumerOpen(t, client.ConsumerConfig{Brokers: c.Addrs(), Connection: connection, Topics: []string{"out"}}, new(capturedLog))
		var got []string
		for _, m := range consumerTake(t, output, records) {
			got = append(got, string(m.Value))
		}
		more, err := consumerDrain(output, 15*time.Second) // The last that was taken comes again.
		if slices.Sort(got); err != nil || len(more) != 1 || !slices.Equal(got, slices.Sorted(slices.Values(producerNumbers(records)))) {
			t.Errorf("the output is %q and %d more, with error %v", got, len(more)-1, err)
		}
	})
}
