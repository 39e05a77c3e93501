package main

import (
	"context"

	"github.com/klamm-io/klamm/client"
)

var (
	primitivesTopic = client.NewTopic(topic, client.Int64, client.String)
	ordersTopic     = client.NewTopic(topic, client.String, client.JSON[order]())
)

func newKlammProducer(t *trial, data *dataset, outcomes *tally) (producer, error) {
	p, err := client.NewProducer(client.ProducerConfig{
		Brokers: []string{t.Addr}, Acks: client.AcksAll, Idempotence: client.IdempotenceOn,
		Linger: t.Linger, BatchBytes: t.BatchBytes, BufferBytes: bufferBytes, Compression: client.Compression(t.Codec),
	})
	if err != nil {
		return producer{}, err
	}
	ctx := context.Background()
	done := func(meta client.Metadata, err error) { outcomes.note(meta.Offset, err) }
	return producer{flush: p.Flush, send: func(first int) error {
		for i := first; i < first+chunkRecords; i++ {
			switch t.Form {
			case asBytes:
				key, value := data.raw(i)
				p.SendFunc(ctx, client.Record{Topic: topic, Key: key, Value: value}, done)
			case asPrimitives:
				key, value := data.primitives(i)
				primitivesTopic.SendFunc(ctx, p, key, value, done)
			case asStruct:
				key, value := data.order(i)
				ordersTopic.SendFunc(ctx, p, key, value, done)
			}
		}
		return nil
	}}, nil
}

func newKlammSender(t *trial) (func(key, value []byte) error, error) {
	ctx := context.Background()
	p, err := client.NewProducer(client.ProducerConfig{Brokers: []string{t.Addr}})
	return func(key, value []byte) error {
		_, err := p.Send(ctx, client.Record{Topic: topic, Key: key, Value: value}).Wait(ctx)
		return err
	}, err
}

func consumeWithKlamm(ctx context.Context, t *trial, p *pass) (func(), error) {
	c, err := client.NewConsumer(client.ConsumerConfig{
		Brokers: []string{t.Addr}, Topics: []string{topic}, Start: client.FromOffset(p.start),
		FetchMaxBytes: fetchBytes, FetchPartitionBytes: fetchPartitionBytes,
	})
	if err != nil {
		return nil, err
	}
	for m, err := range c.Records(ctx) {
		if err == nil {
			err = p.see(m.Partition, m.Offset, m.Key, m.Value)
		}
		if err != nil {
			return nil, err
		}
		if p.over() {
			break
		}
	}
	return func() { _ = c.Close(ctx) }, nil
}
