package clients

import (
	"context"
	"errors"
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
	config := sarama.NewConfig()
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
		emit(r)
		session.MarkMessage(m, "")
	}
	return nil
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
