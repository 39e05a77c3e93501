package clients

import (
	"context"
	"errors"

	"github.com/klamm-io/klamm/client"
)

// Klamm is klamm's own client.
type Klamm struct{ Addr string }

// FromKlamm converts a record that klamm's client read.
func FromKlamm(m client.RawMessage) Record {
	out := Record{Partition: m.Partition, Offset: m.Offset, Key: textOf(m.Key), Value: textOf(m.Value)}
	for _, h := range m.Headers {
		out.Headers = append(out.Headers, Header{h.Key, string(h.Value)})
	}
	return out
}

// Produce relies on Close to deliver the records, and to report any that fail.
func (k Klamm) Produce(ctx context.Context, topic, codec string, records []Record) error {
	compression := map[string]client.Compression{
		"gzip": client.Gzip, "snappy": client.Snappy, "lz4": client.LZ4, "zstd": client.Zstd,
	}[codec]
	producer, err := client.NewProducer(client.ProducerConfig{Brokers: []string{k.Addr}, Compression: compression})
	if err != nil {
		return err
	}
	for _, r := range records {
		out := client.Record{Topic: topic, Key: bytesOf(r.Key), Value: bytesOf(r.Value)}
		for _, h := range r.Headers {
			out.Headers = append(out.Headers, client.Header{Key: h.Key, Value: []byte(h.Value)})
		}
		producer.Send(ctx, out)
	}
	return producer.Close(ctx)
}

// Consume runs [client.Consumer.Records].
func (k Klamm) Consume(ctx context.Context, topic, group string, emit func(Record)) error {
	consumer, err := client.NewConsumer(client.ConsumerConfig{Brokers: []string{k.Addr}, Group: group, Topics: []string{topic}})
	if err != nil {
		return err
	}
	return RunKlamm(ctx, consumer, emit)
}

// RunKlamm is [Client.Consume] for a consumer with any settings, which it closes.
func RunKlamm(ctx context.Context, consumer *client.Consumer, emit func(Record)) error {
	var last []client.Committable
	var failure error
	for m, err := range consumer.Records(ctx) {
		if err == nil {
			last = append(last[:0], m)
			emit(FromKlamm(m))
		} else if !errors.Is(err, context.Canceled) {
			failure = err
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	// The last record is unfinished if ctx ended while emit had it.
	if err := consumer.Commit(ctx, last...); !errors.Is(err, client.ErrPartitionLost) {
		failure = errors.Join(failure, err)
	}
	return errors.Join(failure, consumer.Close(ctx))
}

// admin runs use on a new admin client.
func (k Klamm) admin(use func(*client.Admin) error) error {
	admin, err := client.NewAdmin(client.AdminConfig{Brokers: []string{k.Addr}})
	if err != nil {
		return err
	}
	defer admin.Close()
	return use(admin)
}

// CreateTopic implements [Admin].
func (k Klamm) CreateTopic(ctx context.Context, topic string, partitions int32, key, value string) error {
	spec := client.TopicSpec{Name: topic, Partitions: int(partitions), Configs: map[string]string{key: value}}
	return k.admin(func(a *client.Admin) error { return a.CreateTopics(ctx, spec) })
}

// GrowTopic implements [Admin].
func (k Klamm) GrowTopic(ctx context.Context, topic string, partitions int32) error {
	return k.admin(func(a *client.Admin) error {
		info, err := a.DescribeTopic(ctx, topic)
		if err != nil {
			return err
		}
		return a.AddPartitions(ctx, topic, int(partitions)-len(info.Partitions))
	})
}

// SetConfig implements [Admin].
func (k Klamm) SetConfig(ctx context.Context, topic, key, value string) error {
	return k.admin(func(a *client.Admin) error { return a.AlterTopicConfigs(ctx, topic, client.SetConfig(key, value)) })
}

// Config implements [Admin].
func (k Klamm) Config(ctx context.Context, topic, key string) (value string, err error) {
	err = k.admin(func(a *client.Admin) error {
		configs, err := a.TopicConfigs(ctx, topic)
		for _, config := range configs[topic] {
			if config.Name == key {
				value = config.Value
			}
		}
		return err
	})
	return value, err
}

// Topics implements [Admin].
func (k Klamm) Topics(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	return counts, k.admin(func(a *client.Admin) error {
		topics, err := a.ListTopics(ctx)
		for _, topic := range topics {
			counts[topic.Name] = len(topic.Partitions)
		}
		return err
	})
}

// DeleteTopic implements [Admin].
func (k Klamm) DeleteTopic(ctx context.Context, topic string) error {
	return k.admin(func(a *client.Admin) error { return a.DeleteTopics(ctx, topic) })
}
