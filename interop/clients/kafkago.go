package clients

import (
	"context"
	"errors"

	"github.com/segmentio/kafka-go"
)

type kafkaGo struct{ addr string }

// Produce and the admin calls each take a transport of their own, because the
// default one shares cached metadata across the whole process.
func (k kafkaGo) Produce(ctx context.Context, topic, codec string, records []Record) error {
	transport := new(kafka.Transport)
	defer transport.CloseIdleConnections()
	writer := &kafka.Writer{Addr: kafka.TCP(k.addr), Topic: topic, RequiredAcks: kafka.RequireAll, Transport: transport}
	if err := writer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}
	var messages []kafka.Message
	for _, r := range records {
		m := kafka.Message{Key: bytesOf(r.Key), Value: bytesOf(r.Value)}
		for _, h := range r.Headers {
			m.Headers = append(m.Headers, kafka.Header{Key: h.Key, Value: []byte(h.Value)})
		}
		messages = append(messages, m)
	}
	return errors.Join(writer.WriteMessages(ctx, messages...), writer.Close())
}

func (k kafkaGo) Consume(ctx context.Context, topic, group string, emit func(Record)) error {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{k.addr}, Topic: topic, GroupID: group})
	// A commit may fail during a rebalance. A later one makes up for it, so only the last counts.
	var commitErr error
	for {
		m, err := reader.FetchMessage(ctx)
		if ctx.Err() != nil {
			return errors.Join(commitErr, reader.Close())
		}
		if err != nil {
			continue // The reader reports a lost connection, and dials again by itself.
		}
		r := Record{Partition: int32(m.Partition), Offset: m.Offset, Key: textOf(m.Key), Value: textOf(m.Value)}
		for _, h := range m.Headers {
			r.Headers = append(r.Headers, Header{h.Key, string(h.Value)})
		}
		emit(r)
		commitErr = reader.CommitMessages(context.WithoutCancel(ctx), m)
	}
}

// kafkaGoCall makes one admin call on a new client.
func kafkaGoCall[Request, Reply any](
	ctx context.Context, k kafkaGo, call func(*kafka.Client, context.Context, Request) (Reply, error), request Request,
) (Reply, error) {
	transport := new(kafka.Transport)
	defer transport.CloseIdleConnections()
	return call(&kafka.Client{Addr: kafka.TCP(k.addr), Transport: transport}, ctx, request)
}

func (k kafkaGo) CreateTopic(ctx context.Context, topic string, partitions int32, key, value string) error {
	reply, err := kafkaGoCall(ctx, k, (*kafka.Client).CreateTopics, &kafka.CreateTopicsRequest{
		Topics: []kafka.TopicConfig{{
			Topic: topic, NumPartitions: int(partitions), ReplicationFactor: -1,
			ConfigEntries: []kafka.ConfigEntry{{ConfigName: key, ConfigValue: value}},
		}},
	})
	if err != nil {
		return err
	}
	return reply.Errors[topic]
}

func (k kafkaGo) GrowTopic(ctx context.Context, topic string, partitions int32) error {
	reply, err := kafkaGoCall(ctx, k, (*kafka.Client).CreatePartitions, &kafka.CreatePartitionsRequest{
		Topics: []kafka.TopicPartitionsConfig{{Name: topic, Count: partitions}},
	})
	if err != nil {
		return err
	}
	return reply.Errors[topic]
}

func (k kafkaGo) SetConfig(ctx context.Context, topic, key, value string) error {
	reply, err := kafkaGoCall(ctx, k, (*kafka.Client).IncrementalAlterConfigs, &kafka.IncrementalAlterConfigsRequest{
		Resources: []kafka.IncrementalAlterConfigsRequestResource{{
			ResourceType: kafka.ResourceTypeTopic, ResourceName: topic,
			Configs: []kafka.IncrementalAlterConfigsRequestConfig{{Name: key, Value: value}},
		}},
	})
	if err != nil {
		return err
	}
	return reply.Resources[0].Error
}

func (k kafkaGo) Config(ctx context.Context, topic, key string) (value string, err error) {
	reply, err := kafkaGoCall(ctx, k, (*kafka.Client).DescribeConfigs, &kafka.DescribeConfigsRequest{
		Resources: []kafka.DescribeConfigRequestResource{{
			ResourceType: kafka.ResourceTypeTopic, ResourceName: topic, ConfigNames: []string{key},
		}},
	})
	if err != nil {
		return "", err
	}
	for _, entry := range reply.Resources[0].ConfigEntries {
		value = entry.ConfigValue
	}
	return value, reply.Resources[0].Error
}

func (k kafkaGo) Topics(ctx context.Context) (map[string]int, error) {
	reply, err := kafkaGoCall(ctx, k, (*kafka.Client).Metadata, &kafka.MetadataRequest{})
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, topic := range reply.Topics {
		counts[topic.Name] = len(topic.Partitions)
	}
	return counts, nil
}

func (k kafkaGo) DeleteTopic(ctx context.Context, topic string) error {
	reply, err := kafkaGoCall(ctx, k, (*kafka.Client).DeleteTopics, &kafka.DeleteTopicsRequest{Topics: []string{topic}})
	if err != nil {
		return err
	}
	return reply.Errors[topic]
}
