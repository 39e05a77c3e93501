package main

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/record"
)

// dialFranz leaves acks=all and idempotence as they are by default.
func dialFranz(t *trial) (*kgo.Client, error) {
	codec := map[record.Codec]kgo.CompressionCodec{
		record.None: kgo.NoCompression(), record.Gzip: kgo.GzipCompression(), record.Snappy: kgo.SnappyCompression(),
		record.LZ4: kgo.Lz4Compression(), record.Zstd: kgo.ZstdCompression(),
	}[t.Codec]
	return kgo.NewClient(kgo.SeedBrokers(t.Addr), kgo.ProducerLinger(t.Linger), kgo.ProducerBatchMaxBytes(int32(t.BatchBytes)),
		kgo.MaxBufferedBytes(bufferBytes), kgo.ProducerBatchCompression(codec))
}

func newFranzProducer(t *trial, data *dataset, outcomes *tally) (producer, error) {
	c, err := dialFranz(t)
	if err != nil {
		return producer{}, err
	}
	done := func(r *kgo.Record, err error) { outcomes.note(r.Offset, err) }
	return producer{flush: c.Flush, send: func(first int) error {
		for i := first; i < first+chunkRecords; i++ {
			key, value := data.encode(i, nil, nil)
			c.Produce(context.Background(), &kgo.Record{Topic: topic, Key: key, Value: value}, done)
		}
		return nil
	}}, nil
}

func newPooledFranzProducer(t *trial, data *dataset, outcomes *tally) (producer, error) {
	c, err := dialFranz(t)
	if err != nil {
		return producer{}, err
	}
	records := sync.Pool{New: func() any { return new(kgo.Record) }}
	done := func(r *kgo.Record, err error) {
		outcomes.note(r.Offset, err)
		records.Put(r)
	}
	return producer{flush: c.Flush, send: func(first int) error {
		for i := first; i < first+chunkRecords; i++ {
			r := records.Get().(*kgo.Record)
			key, value := data.encode(i, r.Key, r.Value)
			*r = kgo.Record{Topic: topic, Key: key, Value: value}
			c.Produce(context.Background(), r, done)
		}
		return nil
	}}, nil
}

func newFranzSender(t *trial) (func(key, value []byte) error, error) {
	c, err := kgo.NewClient(kgo.SeedBrokers(t.Addr))
	return func(key, value []byte) error {
		return c.ProduceSync(context.Background(), &kgo.Record{Topic: topic, Key: key, Value: value}).FirstErr()
	}, err
}

func consumeWithFranz(ctx context.Context, t *trial, p *pass) (func(), error) {
	return pollFranz(ctx, t, p, false)
}

func consumeWithPooledFranz(ctx context.Context, t *trial, p *pass) (func(), error) {
	return pollFranz(ctx, t, p, true)
}

func pollFranz(ctx context.Context, t *trial, p *pass, recycle bool) (func(), error) {
	opts := []kgo.Opt{
		kgo.SeedBrokers(t.Addr), kgo.ConsumeTopics(topic), kgo.ConsumeStartOffset(kgo.NewOffset().At(p.start)),
		kgo.FetchMaxBytes(fetchBytes), kgo.FetchMaxPartitionBytes(fetchPartitionBytes),
	}
	if recycle {
		opts = append(opts, kgo.WithPools(&franzPools{batchBytes: t.BatchBytes}))
	}
	c, err := kgo.NewClient(opts...)
	if err != nil {
		return nil, err
	}
	for err == nil && !p.over() {
		fetches := c.PollFetches(ctx)
		err = fetches.Err()
		fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
			for _, r := range fetched.Records {
				if err == nil {
					err = p.see(r.Partition, r.Offset, r.Key, r.Value)
				}
				if recycle {
					r.Recycle()
				}
			}
		})
	}
	return c.Close, err
}

// franzPools recycles all that franz-go lets a consumer recycle.
type franzPools struct {
	batchBytes     int
	records, bytes sync.Pool
}

var (
	_ kgo.PoolRecords         = (*franzPools)(nil)
	_ kgo.PoolDecompressBytes = (*franzPools)(nil)
)

func (p *franzPools) GetRecords(n int) []kgo.Record    { return takeSlice[kgo.Record](&p.records, n) }
func (p *franzPools) PutRecords(records []kgo.Record)  { p.records.Put(&records) }
func (p *franzPools) PutDecompressBytes(buffer []byte) { p.bytes.Put(&buffer) }

func (p *franzPools) GetDecompressBytes([]byte, kgo.CompressionCodecType) []byte {
	return takeSlice[byte](&p.bytes, p.batchBytes+p.batchBytes/8)
}

func takeSlice[T any](pool *sync.Pool, capacity int) []T {
	if old, ok := pool.Get().(*[]T); ok && cap(*old) >= capacity {
		return (*old)[:0]
	}
	return make([]T, 0, capacity)
}
