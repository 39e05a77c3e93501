package docs_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/klamm-io/klamm/client"
)

// withJobs runs an example with an admin, and a topic "jobs" that has the given values.
func withJobs(values []string, example func(ctx context.Context, brokers []string, admin *client.Admin) error) {
	few := map[string]string{"offsets.topic.num.partitions": "1", "share.coordinator.state.topic.num.partitions": "1"}
	withBroker(few, func(ctx context.Context, brokers []string) error {
		admin, err := client.NewAdmin(client.AdminConfig{Brokers: brokers})
		must(err)
		defer admin.Close()
		producer, err := client.NewProducer(client.ProducerConfig{Brokers: brokers})
		must(err)
		for _, value := range values {
			producer.Send(ctx, client.Record{Topic: "jobs", Value: []byte(value)})
		}
		must(producer.Close(ctx))
		return example(ctx, brokers, admin)
	})
}

func Example_consumerProtocol() {
	withJobs([]string{"sweep"}, func(ctx context.Context, brokers []string, admin *client.Admin) error {
		consumer, err := client.NewConsumer(client.ConsumerConfig{
			Brokers:  brokers,
			Group:    "billing",
			Topics:   []string{"jobs"},
			Protocol: client.ProtocolConsumer,
		})
		must(err)
		defer consumer.Close(ctx)
		for batch, err := range consumer.Batches(ctx) {
			must(errors.Join(err, client.CommitAll(ctx, consumer, batch)))
			break
		}

		group, err := admin.DescribeGroup(ctx, "billing")
		if err != nil {
			return err
		}
		for _, m := range group.Members {
			fmt.Println(group.Type, "member has", m.Assignment, "and is to have", m.Target)
		}
		return nil
	})
	// Output: consumer member has [jobs-0] and is to have [jobs-0]
}

func Example_shareConsumer() {
	withJobs([]string{"", "sweep"}, func(ctx context.Context, brokers []string, admin *client.Admin) error {
		// A new share group starts at the end, unless it is told otherwise.
		err := admin.AlterGroupConfigs(ctx, "workers", client.SetConfig("share.auto.offset.reset", "earliest"))
		if err != nil {
			return err
		}

		consumer, err := client.NewShareConsumer(client.ShareConsumerConfig{
			Brokers: brokers,
			Group:   "workers",
			Topics:  []string{"jobs"},
		})
		if err != nil {
			return err
		}
		defer func() {
			// Close sends the last acknowledgements, so it needs a context that has not ended.
			ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
			defer cancel()
			if err := consumer.Close(ctx); err != nil {
				fmt.Println("close:", err)
			}
		}()

		ctx, stop := context.WithCancel(ctx)
		defer stop()
		run := func(job string, attempt int) error {
			if fmt.Println(job, "attempt", attempt); attempt == 1 {
				return errors.New("the broom is in use")
			}
			stop()
			return nil
		}

		jobs := client.NewTopic("jobs", client.NoKey, client.String)
		for m, err := range jobs.ShareRecords(ctx, consumer) {
			if err != nil {
				return err
			}
			if m.Value == "" {
				_ = m.Reject() // It does not come again.
			} else if run(m.Value, m.DeliveryCount) != nil {
				_ = m.Release() // It comes again, here or at another member.
			} // Otherwise it is accepted.
		}
		return nil
	})
	// Output:
	// sweep attempt 1
	// sweep attempt 2
}

func Example_shareOffsets() {
	withJobs([]string{"sweep", "dust"}, func(ctx context.Context, _ []string, admin *client.Admin) error {
		// Have a share group, which must have no members, do the last hour's work again.
		offsets, err := admin.OffsetsAt(ctx, time.Now().Add(-time.Hour), "jobs")
		if err != nil {
			return err
		}
		if err := admin.SetShareOffsets(ctx, "workers", offsets); err != nil {
			return err
		}
		lags, err := admin.Lag(ctx, "workers")
		if err != nil {
			return err
		}
		fmt.Println(lags[0].Total, "records to go")
		return nil
	})
	// Output: 2 records to go
}
