package main

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

// newKafkaGoProducer has no idempotence, which the library lacks.
func newKafkaGoProducer(t *trial, data *dataset, outcomes *tally) (producer, error) {
	// An asynchronous Writer buffers without bound, so it gets the one that franz-go has.
	maxRecords := min(50_000, bufferBytes/t.RecordBytes)
	room := semaphore.NewWeighted(int64(maxRecords))
	w := &kafka.Writer{
		Addr: kafka.TCP(t.Addr), Topic: topic, Balancer: &kafka.Hash{}, RequiredAcks: kafka.RequireAll, Async: true,
		BatchTimeout: t.Linger, BatchBytes: int64(t.BatchBytes), Compression: kafka.Compression(t.Codec),
		BatchSize: min(int(t.batchRecords()), maxRecords/t.Partitions), // Each batch allocates room for so many.
		Completion: func(messages []kafka.Message, err error) {
			for i := range messages {
				outcomes.note(messages[i].Offset, err)
			}
			room.Release(int64(len(messages)))
		},
	}
	chunks := sync.Pool{New: func() any { return new([chunkRecords]kafka.Message) }}
	return producer{send: func(first int) error {
		if err := room.Acquire(context.Background(), chunkRecords); err != nil {
			return err
		}
		chunk := chunks.Get().(*[chunkRecords]kafka.Message)
		defer chunks.Put(chunk)
		for i := range chunk {
			chunk[i].Key, chunk[i].Value = data.encode(first+i, nil, nil)
		}
		return w.WriteMessages(context.Background(), chunk[:]...)
	}}, nil
}

func newKafkaGoSender(t *trial) (func(key, value []byte) error, error) {
	w := &kafka.Writer{Addr: kafka.TCP(t.Addr), Topic: topic}
	return func(key, value []byte) error {
		return w.WriteMessages(context.Background(), kafka.Message{Key: key, Value: value})
	}, nil
}

// consumeWithKafkaGo reads batches from a Conn for each partition, as a Reader does, but without a Reader's channel.
func consumeWithKafkaGo(ctx context.Context, t *trial, p *pass) (func(), error) {
	var readers errgroup.Group
	for partition := range int32(t.Partitions) {
		readers.Go(func() error {
			conn, err := kafka.DialLeader(ctx, "tcp", t.Addr, topic, int(partition))
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = conn.Seek(p.start, kafka.SeekAbsolute|kafka.SeekDontCheck)
			for err == nil && !p.overIn(partition) {
				err = readKafkaGoBatch(conn.ReadBatch(1, fetchPartitionBytes), p)
			}
			return err
		})
	}
	return func() {}, readers.Wait()
}

func readKafkaGoBatch(batch *kafka.Batch, p *pass) error {
	for {
		m, err := batch.ReadMessage()
		if errors.Is(err, io.EOF) {
			return batch.Close()
		}
		if err == nil {
			err = p.see(int32(m.Partition), m.Offset, m.Key, m.Value)
		}
		if err != nil {
			return errors.Join(err, batch.Close())
		}
	}
}
