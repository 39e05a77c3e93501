package main

import (
	"context"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"
	"golang.org/x/sync/errgroup"
)

func tunedSarama() *sarama.Config {
	metrics.UseNilMetrics = true
	cfg := sarama.NewConfig()
	cfg.Version, cfg.ChannelBufferSize = sarama.MaxVersion, 1024
	return cfg
}

func newSaramaProducer(t *trial, data *dataset, outcomes *tally) (producer, error) {
	cfg := tunedSarama()
	cfg.Producer.RequiredAcks, cfg.Producer.Idempotent = sarama.WaitForAll, true
	cfg.Net.MaxOpenRequests = 1 // Its idempotence allows no more.
	cfg.Producer.Flush.Frequency, cfg.Producer.MaxMessageBytes = t.Linger, t.BatchBytes
	cfg.Producer.Compression, cfg.Producer.Return.Successes = sarama.CompressionCodec(t.Codec), true
	p, err := sarama.NewAsyncProducer([]string{t.Addr}, cfg)
	if err != nil {
		return producer{}, err
	}
	go func() {
		for m := range p.Successes() {
			outcomes.note(m.Offset, nil)
		}
	}()
	go func() {
		for err := range p.Errors() {
			outcomes.note(-1, err)
		}
	}()
	return producer{send: func(first int) error {
		for i := first; i < first+chunkRecords; i++ {
			p.Input() <- saramaMessage(data.encode(i, nil, nil))
		}
		return nil
	}}, nil
}

func saramaMessage(key, value []byte) *sarama.ProducerMessage {
	return &sarama.ProducerMessage{Topic: topic, Key: sarama.ByteEncoder(key), Value: sarama.ByteEncoder(value)}
}

func newSaramaSender(t *trial) (func(key, value []byte) error, error) {
	p, err := sarama.NewSyncProducer([]string{t.Addr}, nil)
	return func(key, value []byte) error {
		_, _, err := p.SendMessage(saramaMessage(key, value))
		return err
	}, err
}

func consumeWithSarama(_ context.Context, t *trial, p *pass) (func(), error) {
	cfg := tunedSarama()
	cfg.Consumer.Fetch.MaxBytes, cfg.Consumer.Fetch.Default = fetchBytes, fetchPartitionBytes
	c, err := sarama.NewConsumer([]string{t.Addr}, cfg)
	if err != nil {
		return nil, err
	}
	partitions := make([]sarama.PartitionConsumer, t.Partitions)
	var readers errgroup.Group
	for i := range partitions {
		if partitions[i], err = c.ConsumePartition(topic, int32(i), p.start); err != nil {
			return nil, err
		}
		readers.Go(func() error {
			for m := range partitions[i].Messages() {
				if err := p.see(m.Partition, m.Offset, m.Key, m.Value); err != nil || p.overIn(m.Partition) {
					return err
				}
			}
			return nil
		})
	}
	return func() {
		for _, partition := range partitions {
			partition.AsyncClose()
		}
		for _, partition := range partitions {
			_ = partition.Close()
		}
		_ = c.Close()
	}, readers.Wait()
}
