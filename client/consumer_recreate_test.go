package client_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/klamm-io/klamm/client"
)

func TestOffsetOfADeletedTopicIsNotCommittedToItsSuccessor(t *testing.T) {
	adminTest(t, func(t *testing.T, a *adminRig) {
		ctx, spec := t.Context(), client.TopicSpec{Name: "t", Partitions: 1}
		adminOK(t, a.CreateTopics(ctx, spec))
		connection, quiet := client.Connection{Dial: a.node.Net.Dial}, slog.New(slog.DiscardHandler)
		p, err := client.NewProducer(client.ProducerConfig{Brokers: []string{a.relay.Addr}, Connection: connection})
		adminOK(t, err)
		p.Send(ctx, client.Record{Topic: "t"})
		adminOK(t, p.Close(ctx))
		c, err := client.NewConsumer(client.ConsumerConfig{
			Brokers: []string{a.relay.Addr}, Connection: connection, Logger: quiet,
			Group: "g", Partitions: []client.TopicPartition{{Topic: "t"}}, CommitInterval: client.Off,
		})
		adminOK(t, err)
		defer c.Close(ctx)
		var read client.RawMessage
		for read, err = range c.Records(ctx) {
			break
		}
		adminOK(t, err)

		if !a.old {
			// The consumer learns nothing. A broker that takes only names could not make up for that.
			c.PauseAll()
			time.Sleep(time.Second)
		}
		adminOK(t, a.DeleteTopics(ctx, "t"))
		time.Sleep(time.Second)
		adminOK(t, a.CreateTopics(ctx, spec))

		if err := c.Commit(ctx, read); err == nil {
			t.Error("the commit succeeded")
		}
		committed, err := a.CommittedOffsets(ctx, "g")
		adminOK(t, err)
		adminEqual(t, committed, nil)
	})
}
