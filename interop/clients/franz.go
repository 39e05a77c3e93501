package clients

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

type franz struct{ addr string }

// ToFranz converts a record for franz-go.
func ToFranz(topic string, r Record) *kgo.Record {
	out := &kgo.Record{Topic: topic, Partition: r.Partition, Key: bytesOf(r.Key), Value: bytesOf(r.Value)}
	for _, h := range r.Headers {
		out.Headers = append(out.Headers, kgo.RecordHeader{Key: h.Key, Value: []byte(h.Value)})
	}
	return out
}

// FromFranz converts a record that franz-go read.
func FromFranz(r *kgo.Record) Record {
	out := Record{Partition: r.Partition, Offset: r.Offset, Key: textOf(r.Key), Value: textOf(r.Value)}
	for _, h := range r.Headers {
		out.Headers = append(out.Headers, Header{h.Key, string(h.Value)})
	}
	return out
}

// with runs use on a new client.
func (f franz) with(use func(*kgo.Client) error, opts ...kgo.Opt) error {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(f.addr))...)
	if err != nil {
		return err
	}
	defer client.Close()
	return use(client)
}

func (f franz) Produce(ctx context.Context, topic, codec string, records []Record) error {
	compression := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}[codec]
	var batch []*kgo.Record
	for _, r := range records {
		batch = append(batch, ToFranz(topic, r))
	}
	return f.with(func(c *kgo.Client) error {
		return c.ProduceSync(ctx, batch...).FirstErr()
	}, kgo.ProducerBatchCompression(compression))
}

func (f franz) Consume(ctx context.Context, topic, group string, emit func(Record)) error {
	return f.with(func(c *kgo.Client) error {
		for ctx.Err() == nil {
			fetches := c.PollFetches(ctx)
			fetches.EachRecord(func(r *kgo.Record) { emit(FromFranz(r)) })
			// The client reports a lost session, and then joins again by itself.
			err := fetches.Err()
			if _, rejoins := errors.AsType[*kgo.ErrGroupSession](err); err != nil && !rejoins && ctx.Err() == nil {
				return err
			}
		}
		return c.CommitUncommittedOffsets(context.WithoutCancel(ctx))
	}, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic))
}

func (f franz) CreateTopic(ctx context.Context, topic string, partitions int32, key, value string) error {
	return f.with(func(c *kgo.Client) error {
		_, err := kadm.NewClient(c).CreateTopic(ctx, partitions, -1, map[string]*string{key: &value}, topic)
		return err
	})
}

func (f franz) GrowTopic(ctx context.Context, topic string, partitions int32) error {
	return f.with(func(c *kgo.Client) error {
		replies, err := kadm.NewClient(c).UpdatePartitions(ctx, int(partitions), topic)
		return errors.Join(err, replies.Error())
	})
}

func (f franz) SetConfig(ctx context.Context, topic, key, value string) error {
	return f.with(func(c *kgo.Client) error {
		replies, err := kadm.NewClient(c).AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: key, Value: &value}}, topic)
		for _, reply := range replies {
			err = errors.Join(err, reply.Err)
		}
		return err
	})
}

func (f franz) Config(ctx context.Context, topic, key string) (value string, err error) {
	err = f.with(func(c *kgo.Client) error {
		replies, err := kadm.NewClient(c).DescribeTopicConfigs(ctx, topic)
		for _, reply := range replies {
			err = errors.Join(err, reply.Err)
			for _, config := range reply.Configs {
				if config.Key == key {
					value = config.MaybeValue()
				}
			}
		}
		return err
	})
	return value, err
}

func (f franz) Topics(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	return counts, f.with(func(c *kgo.Client) error {
		topics, err := kadm.NewClient(c).ListTopics(ctx)
		for name, topic := range topics {
			counts[name] = len(topic.Partitions)
		}
		return err
	})
}

func (f franz) DeleteTopic(ctx context.Context, topic string) error {
	return f.with(func(c *kgo.Client) error {
		_, err := kadm.NewClient(c).DeleteTopic(ctx, topic)
		return err
	})
}
