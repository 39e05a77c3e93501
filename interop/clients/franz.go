package clients

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Franz is franz-go.
type Franz struct {
	Addr     string
	protocol Protocol
}

// Using implements [Versatile].
func (f Franz) Using(protocol Protocol) Client { return Franz{f.Addr, protocol} }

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
func (f Franz) with(use func(*kgo.Client) error, opts ...kgo.Opt) error {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(f.Addr))...)
	if err != nil {
		return err
	}
	defer client.Close()
	return use(client)
}

// Produce implements [Client].
func (f Franz) Produce(ctx context.Context, topic, codec string, records []Record) error {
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

// Consume implements [Client].
func (f Franz) Consume(ctx context.Context, topic, group string, emit func(Record)) error {
	return f.with(func(c *kgo.Client) error {
		for ctx.Err() == nil {
			if err := poll(ctx, c, emit); err != nil && ctx.Err() == nil {
				return err
			}
		}
		if f.protocol == Share {
			c.MarkAcks(kgo.AckAccept)
			return c.FlushAcks(context.WithoutCancel(ctx))
		}
		return c.CommitUncommittedOffsets(context.WithoutCancel(ctx))
	}, f.membership(topic, group)...)
}

// poll passes over a lost session, which the client reports and then mends by itself.
func poll(ctx context.Context, c *kgo.Client, emit func(Record)) error {
	fetches := c.PollFetches(ctx)
	fetches.EachRecord(func(r *kgo.Record) { emit(FromFranz(r)) })
	err := fetches.Err()
	if _, rejoins := errors.AsType[*kgo.ErrGroupSession](err); rejoins {
		return nil
	}
	return err
}

func (f Franz) membership(topic, group string) []kgo.Opt {
	opts := []kgo.Opt{kgo.ConsumeTopics(topic)}
	switch f.protocol {
	case Share:
		return append(opts, kgo.ShareGroup(group))
	case Consumer:
		return append(opts, kgo.ConsumerGroup(group), kgo.ServerSideBalancer())
	default:
		return append(opts, kgo.ConsumerGroup(group))
	}
}

// Copy reads the records again after the abort, since the library then goes back to the last commit.
func (f Franz) Copy(ctx context.Context, from, to string, count int) (refusal string, err error) {
	err = f.with(func(zombie *kgo.Client) error {
		session, err := kgo.NewGroupTransactSession(append(f.membership(from, from),
			kgo.SeedBrokers(f.Addr), kgo.TransactionalID(from), kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
		if err != nil {
			return err
		}
		defer session.Close()
		for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
			copies, err := pollCopies(ctx, session, to, count)
			if err == nil && end == kgo.TryAbort {
				err = errors.Join(zombie.BeginTransaction(), zombie.ProduceSync(ctx, copies()...).FirstErr())
			}
			if err != nil {
				return err
			}
			if err := errors.Join(session.Begin(), session.ProduceSync(ctx, copies()...).FirstErr()); err != nil {
				return err
			}
			if end == kgo.TryAbort {
				refusal = fmt.Sprint(zombie.EndTransaction(ctx, kgo.TryCommit))
			}
			if _, err := session.End(ctx, end); err != nil {
				return err
			}
		}
		return nil
	}, kgo.TransactionalID(from))
	return refusal, err
}

// pollCopies reads count records, and returns a function that makes new ones with their values.
func pollCopies(ctx context.Context, session *kgo.GroupTransactSession, to string, count int) (func() []*kgo.Record, error) {
	var read []*kgo.Record
	for len(read) < count {
		fetches := session.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		read = append(read, fetches.Records()...)
	}
	return func() (copies []*kgo.Record) {
		for _, r := range read {
			copies = append(copies, &kgo.Record{Topic: to, Value: r.Value})
		}
		return copies
	}, nil
}

// CreateTopic implements [Admin].
func (f Franz) CreateTopic(ctx context.Context, topic string, partitions int32, key, value string) error {
	return f.with(func(c *kgo.Client) error {
		_, err := kadm.NewClient(c).CreateTopic(ctx, partitions, -1, map[string]*string{key: &value}, topic)
		return err
	})
}

// GrowTopic implements [Admin].
func (f Franz) GrowTopic(ctx context.Context, topic string, partitions int32) error {
	return f.with(func(c *kgo.Client) error {
		replies, err := kadm.NewClient(c).UpdatePartitions(ctx, int(partitions), topic)
		return errors.Join(err, replies.Error())
	})
}

// SetConfig implements [Admin].
func (f Franz) SetConfig(ctx context.Context, topic, key, value string) error {
	return f.with(func(c *kgo.Client) error {
		replies, err := kadm.NewClient(c).AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: key, Value: &value}}, topic)
		for _, reply := range replies {
			err = errors.Join(err, reply.Err)
		}
		return err
	})
}

// Config implements [Admin].
func (f Franz) Config(ctx context.Context, topic, key string) (value string, err error) {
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

// Topics implements [Admin].
func (f Franz) Topics(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	return counts, f.with(func(c *kgo.Client) error {
		topics, err := kadm.NewClient(c).ListTopics(ctx)
		for name, topic := range topics {
			counts[name] = len(topic.Partitions)
		}
		return err
	})
}

// DeleteTopic implements [Admin].
func (f Franz) DeleteTopic(ctx context.Context, topic string) error {
	return f.with(func(c *kgo.Client) error {
		_, err := kadm.NewClient(c).DeleteTopic(ctx, topic)
		return err
	})
}
