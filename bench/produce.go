package main

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/internal/record"
)

// shape describes a load of producers. The connections are shared out among the leaders, and each writes in turn to
// every partition that its broker leads.
type shape struct {
	connections, partitions   int
	requestBatches            int // It divides the number of partitions that each broker leads.
	batchRecords, recordBytes int
	codec                     record.Codec
}

func (s shape) requestRecords() int { return s.requestBatches * s.batchRecords }

func produceRequest(topic string, partitions []int32, batch record.Batch) *kmsg.ProduceRequest {
	t := kmsg.ProduceRequestTopic{Topic: topic}
	for _, p := range partitions {
		t.Partitions = append(t.Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: batch})
	}
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: requestTimeoutMillis, Topics: []kmsg.ProduceRequestTopic{t}}
}

// producer is an idempotent producer on a connection of its own.
type producer struct {
	*conn
	shape
	addr         string
	requests     []encodedProduce // Together they cover each of its partitions once.
	turn         int
	sequencer    *sequencer
	batchBytes   int
	acknowledged int64 // Records.
}

type encodedProduce struct {
	frame   []byte
	batches []record.Batch // Within the frame.
	used    bool
}

func encodeProduce(topic string, partitions []int32, batch record.Batch) encodedProduce {
	e := encodedProduce{frame: encode(produceRequest(topic, partitions, batch))}
	// The frame ends with a partition number, a length and a batch, for each partition.
	for i := range partitions {
		end := len(e.frame) - i*(4+4+len(batch))
		e.batches = append(e.batches, e.frame[end-len(batch):end])
	}
	return e
}

// newProducers creates the trial's topic unless it has one, and connects the producers of a shape.
func (t *trial) newProducers(ctx context.Context, s shape) ([]*producer, error) {
	if !t.hasTopic {
		if err := t.prepareTopic(ctx, s.partitions); err != nil {
			return nil, err
		}
	}
	batch, err := s.newBatch()
	if err != nil {
		return nil, err
	}
	led, err := t.admin.leaders(t.topic)
	if err != nil {
		return nil, err
	}
	addrs, sequencer := slices.Sorted(maps.Keys(led)), newSequencer(batch)
	producers := make([]*producer, s.connections)
	for i := range producers {
		addr := addrs[i%len(addrs)]
		c, err := t.broker.dial(ctx, addr)
		if err != nil {
			return nil, err
		}
		id, err := c.newProducerID(ctx)
		if err != nil {
			return nil, err
		}
		batch.SetProducer(id.id, id.epoch, 0)
		p := &producer{conn: c, shape: s, addr: addr, sequencer: sequencer, batchBytes: len(batch)}
		for partitions := range slices.Chunk(led[addr], s.requestBatches) {
			p.requests = append(p.requests, encodeProduce(t.topic, partitions, batch))
		}
		p.turn = i * len(p.requests) / s.connections // So that they start spread over the partitions.
		producers[i] = p
	}
	return producers, nil
}

// next returns the next request, which is valid until the one after.
func (p *producer) next() []byte {
	e := &p.requests[p.turn%len(p.requests)]
	p.turn++
	if e.used {
		for _, batch := range e.batches {
			p.sequencer.advance(batch)
		}
	}
	e.used = true
	return e.frame
}

func (p *producer) check(reply kbin.Reader) error {
	topics := reply.Int32()
	reply.Span(int(reply.Int16())) // The topic.
	partitions := reply.Int32()
	if topics != 1 || int(partitions) != p.requestBatches {
		return fmt.Errorf("a Produce reply has %d topics and %d partitions, not 1 and %d", topics, partitions, p.requestBatches)
	}
	for range partitions {
		reply.Int32() // The partition.
		if code := reply.Int16(); code != 0 {
			return codeError(kmsg.Produce, code)
		}
		reply.Span(3*8 + 4) // Base offset, append time, start offset, and an empty list of record errors.
		reply.NullableString()
	}
	p.acknowledged += int64(p.requestRecords())
	return reply.Complete()
}

// produce sends up to limit requests while the meter is running.
func (p *producer) produce(m *meter, inFlight, limit int) error {
	return p.pipeline(inFlight, func() []byte {
		if limit--; limit < 0 || !m.running() {
			return nil
		}
		return p.next()
	}, func(reply kbin.Reader) error {
		m.done.Add(int64(p.requestRecords()))
		return p.check(reply)
	})
}

// fill has each producer write to all its partitions, as many times as it takes to store the bytes and at least once.
func (t *trial) fill(producers []*producer, bytes float64) error {
	var group errgroup.Group
	for _, p := range producers {
		laps := max(1, int(math.Ceil(bytes/float64(len(producers)*len(p.requests)*p.requestBatches*p.batchBytes))))
		group.Go(func() error { return p.produce(new(meter), t.inFlight, laps*len(p.requests)) })
	}
	return group.Wait()
}

func acknowledged(producers []*producer) (records int64) {
	for _, p := range producers {
		records += p.acknowledged
	}
	return records
}

// produceLoad measures a shape, once every partition has its files and knows every producer.
func (t *trial) produceLoad(ctx context.Context, s shape) (usage, error) {
	producers, err := t.newProducers(ctx, s)
	if err != nil {
		return usage{}, err
	}
	// Kafka makes the files with the topic. klamm makes each when a partition's records first outgrow their place in memory.
	var bytes float64
	if t.system == klamm || t.system == klammGuarded {
		bytes = float64(s.partitions) * 80e3
	}
	if err := t.fill(producers, bytes); err != nil {
		return usage{}, err
	}
	if err := t.settle(s.requestRecords() > 1); err != nil {
		return usage{}, err
	}
	var workers []worker
	for _, p := range producers {
		workers = append(workers, func(m *meter) error { return p.produce(m, t.inFlight, math.MaxInt) })
	}
	u, err := t.measure(ctx, workers...)
	if err != nil {
		return usage{}, err
	}
	return u, t.expectRecords(ctx, acknowledged(producers))
}
