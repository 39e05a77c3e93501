package clients

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
)

type saramaClient struct{ addr string }

func (s saramaClient) Produce(_ context.Context, topic, codec string, records []Record) error {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}
	producer, err := sarama.NewSyncProducer([]string{s.addr}, config)
	if err != nil {
		return err
	}
	var messages []*sarama.ProducerMessage
	for _, r := range records {
		m := &sarama.ProducerMessage{
			Topic: topic,
			Key:   sarama.ByteEncoder(bytesOf(r.Key)),
			Value: sarama.ByteEncoder(bytesOf(r.Value)),
		}
		for _, h := range r.Headers {
			m.Headers = append(m.Headers, sarama.RecordHeader{Key: []byte(h.Key), Value: []byte(h.Value)})
		}
		messages = append(messages, m)
	}
	return errors.Join(producer.SendMessages(messages), producer.Close())
}

func (s saramaClient) Consume(ctx context.Context, topic, group string, emit func(Record)) error {
	return s.consume(ctx, sarama.NewConfig(), topic, group, emit)
}

func (s saramaClient) consume(ctx context.Context, config *sarama.Config, topic, group string, emit func(Record)) error {
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	member, err := sarama.NewConsumerGroup([]string{s.addr}, group, config)
	if err != nil {
		return err
	}
	// One call lasts one generation, and retrying is left to the application.
	for ctx.Err() == nil {
		if err = member.Consume(ctx, []string{topic}, saramaHandler(emit)); err != nil {
			time.Sleep(100 * time.Millisecond)
		}
	}
	if errors.Is(err, context.Canceled) {
		err = nil
	}
	return errors.Join(err, member.Close())
}

type saramaHandler func(Record)

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (emit saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		r := Record{Partition: m.Partition, Offset: m.Offset, Key: textOf(m.Key), Value: textOf(m.Value)}
		for _, h := range m.Headers {
			r.Headers = append(r.Headers, Header{string(h.Key), string(h.Value)})
		}
		session.MarkMessage(m, "")
		emit(r)
	}
	return nil
}

// Copy reads outside the group, and commits the offset from there.
func (s saramaClient) Copy(ctx context.Context, from, to string, count int) (refusal string, err error) {
	config := sarama.NewConfig()
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Producer.Transaction.ID, config.Producer.Idempotent, config.Producer.Return.Successes = from, true, true
	config.Producer.RequiredAcks, config.Net.MaxOpenRequests = sarama.WaitForAll, 1
	read, err := s.read(ctx, config, from, count)
	if err != nil {
		return "", err
	}
	write := func(producer sarama.SyncProducer) error {
		var copies []*sarama.ProducerMessage
		for _, m := range read {
			copies = append(copies, &sarama.ProducerMessage{Topic: to, Value: sarama.ByteEncoder(m.Value)})
		}
		return errors.Join(producer.BeginTxn(), producer.SendMessages(copies))
	}

	zombie, err := sarama.NewSyncProducer([]string{s.addr}, config)
	if err != nil {
		return "", err
	}
	defer zombie.Close()
	if err := write(zombie); err != nil {
		return "", err
	}
	producer, err := sarama.NewSyncProducer([]string{s.addr}, config)
	if err != nil {
		return "", err
	}
	refusal = fmt.Sprint(zombie.CommitTxn())
	for _, end := range []func() error{producer.AbortTxn, producer.CommitTxn} {
		err = errors.Join(err, write(producer), producer.AddMessageToTxn(read[count-1], from, nil), end())
	}
	return refusal, errors.Join(err, producer.Close())
}

// read returns the first records of partition 0.
func (s saramaClient) read(ctx context.Context, config *sarama.Config, topic string, count int) (read []*sarama.ConsumerMessage, err error) {
	consumer, err := sarama.NewConsumer([]string{s.addr}, config)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(topic, 0, sarama.OffsetOldest)
	if err != nil {
		return nil, err
	}
	defer partition.Close()
	for len(read) < count {
		select {
		case m := <-partition.Messages():
			read = append(read, m)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return read, nil
}

// admin runs use on a new admin client.
func (s saramaClient) admin(use func(sarama.ClusterAdmin) error) error {
	admin, err := sarama.NewClusterAdmin([]string{s.addr}, sarama.NewConfig())
	if err != nil {
		return err
	}
	return errors.Join(use(admin), admin.Close())
}

func (s saramaClient) CreateTopic(_ context.Context, topic string, partitions int32, key, value string) error {
	detail := &sarama.TopicDetail{
		NumPartitions: partitions, ReplicationFactor: -1, ConfigEntries: map[string]*string{key: &value},
	}
	return s.admin(func(a sarama.ClusterAdmin) error { return a.CreateTopic(topic, detail, false) })
}

func (s saramaClient) GrowTopic(_ context.Context, topic string, partitions int32) error {
	return s.admin(func(a sarama.ClusterAdmin) error { return a.CreatePartitions(topic, partitions, nil, false) })
}

func (s saramaClient) SetConfig(_ context.Context, topic, key, value string) error {
	changes := map[string]sarama.IncrementalAlterConfigsEntry{
		key: {Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &value},
	}
	return s.admin(func(a sarama.ClusterAdmin) error {
		return a.IncrementalAlterConfig(sarama.TopicResource, topic, changes, false)
	})
}

func (s saramaClient) Config(_ context.Context, topic, key string) (value string, err error) {
	err = s.admin(func(a sarama.ClusterAdmin) error {
		resource := &sarama.ConfigResource{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{key}}
		results, err := a.DescribeConfigs([]*sarama.ConfigResource{resource}, sarama.DescribeConfigsOptions{})
		for _, result := range results {
			if result.ErrorCode != sarama.ErrNoError {
				return result.ErrorCode
			}
			for _, entry := range result.Configs {
				value = entry.Value
			}
		}
		return err
	})
	return value, err
}

func (s saramaClient) Topics(context.Context) (map[string]int, error) {
	counts := map[string]int{}
	return counts, s.admin(func(a sarama.ClusterAdmin) error {
		topics, err := a.ListTopics()
		for name, topic := range topics {
			counts[name] = int(topic.NumPartitions)
		}
		return err
	})
}

func (s saramaClient) DeleteTopic(_ context.Context, topic string) error {
	return s.admin(func(a sarama.ClusterAdmin) error { return a.DeleteTopic(topic) })
}
