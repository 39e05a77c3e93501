package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client/internal/accumulator"
	"github.com/klamm-io/klamm/client/internal/bufferpool"
	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/record"
)

// maxTopicNameBytes is Kafka's limit. A far longer name would spoil the metadata request for every topic.
const maxTopicNameBytes = 249

// sending is the state of one send. It lives on the stack.
type sending struct {
	accumulator.Record
	layout               *accumulator.Layout
	typedKey, typedValue any // Set only for a ValuePartitioner.
}

func (p *Producer) sendBytes(ctx context.Context, tx *accumulator.Transaction, r *Record, callback func(Metadata, error)) Future {
	if len(p.interceptors) > 0 || p.valuePartitioner != nil {
		return sendTyped(ctx, p, tx, &typedRecord[[]byte, []byte]{
			topic: r.Topic, partition: r.Partition, key: r.Key, value: r.Value, nullKey: r.Key == nil, nullValue: r.Value == nil,
			headers: r.Headers, timestamp: r.Timestamp,
		}, asIs, asIs, callback)
	}
	var s sending
	if !p.begin(&s, tx, callback) {
		return p.reject(&s, r, ErrClosed)
	}
	if err := p.locate(ctx, &s, r); err != nil {
		return p.reject(&s, r, err)
	}
	return p.buffer(ctx, &s, r)
}

// begin makes a send's one reading of the clock, and reports whether the producer is open.
func (p *Producer) begin(s *sending, tx *accumulator.Transaction, callback func(Metadata, error)) bool {
	s.Start, s.Partition, s.Transaction = p.acc.Now(), accumulator.AnyPartition, tx
	if callback != nil {
		s.Callback = callback
	}
	return !p.acc.Closed()
}

// locate checks where a record is to go, and finds the partitions of its topic.
func (p *Producer) locate(ctx context.Context, s *sending, r *Record) (err error) {
	switch {
	case r.Partition.number < 0:
		return fmt.Errorf("partition %d is negative", r.Partition.number)
	case !r.Timestamp.IsZero() && r.Timestamp.UnixMilli() < 0:
		return fmt.Errorf("timestamp %v is before 1970", r.Timestamp)
	}
	if topic := p.acc.Topic(r.Topic); topic != nil {
		s.layout = topic.Layout()
		if s.layout != nil && s.layout.Snapshot == p.cluster.Snapshot() && int(r.Partition.number) < len(s.layout.Leaders) {
			return nil
		}
	}
	s.layout, err = p.awaitLayout(ctx, r.Topic, int(r.Partition.number)+1, accumulator.After(s.Start, p.limits.MaxBlock)-p.acc.Now())
	return err
}

// awaitLayout returns a topic's layout once the topic is known to have so many partitions.
func (p *Producer) awaitLayout(ctx context.Context, topic string, partitions int, maxWait time.Duration) (*accumulator.Layout, error) {
	switch {
	case topic == "":
		return nil, cluster.Refusal(kerr.InvalidTopicException.Code, new("the topic's name is empty"))
	case len(topic) > maxTopicNameBytes:
		return nil, cluster.Refusal(kerr.InvalidTopicException.Code,
			new(fmt.Sprintf("the topic's name has %d bytes, and the limit is %d", len(topic), maxTopicNameBytes)))
	}
	snapshot := p.cluster.Snapshot()
	known := snapshot.Topic(topic)
	if known == nil || len(known.Partitions) < partitions {
		var err error
		if known, err = p.awaitTopic(ctx, topic, partitions, maxWait); err != nil {
			return nil, err
		}
	}
	return p.acc.AddTopic(topic).SetLayout(snapshot, known), nil
}

func (p *Producer) awaitTopic(ctx context.Context, topic string, partitions int, maxWait time.Duration) (*cluster.Topic, error) {
	defer func(start time.Time) { p.metadataWait.Add(int64(time.Since(start))) }(time.Now())
	ctx, cancel := context.WithTimeoutCause(ctx, maxWait, fmt.Errorf("MaxBlock (%v) has passed", p.limits.MaxBlock))
	defer cancel()
	defer context.AfterFunc(p.closing, cancel)()
	known, err := p.cluster.WaitTopic(ctx, topic, partitions)
	if err != nil && p.acc.Closed() {
		return nil, ErrClosed
	}
	return known, err
}

// buffer chooses a partition for a serialized record, checks its size and appends it.
func (p *Producer) buffer(ctx context.Context, s *sending, r *Record) Future {
	if err := p.choosePartition(s, r); err != nil {
		return p.reject(s, r, err)
	}
	p.describe(s, r)
	if len(r.Headers) == 0 {
		return p.append(ctx, s, r)
	}
	space := scratchPool.Get().(*scratch)
	defer scratchPool.Put(space)
	s.Headers, s.HeaderCount = space.headers, len(r.Headers)
	for _, h := range r.Headers {
		s.Headers = record.AppendHeader(s.Headers, h.Key, h.Value)
	}
	fitScratch(&space.headers, len(s.Headers))
	return p.append(ctx, s, r)
}

func (p *Producer) describe(s *sending, r *Record) {
	s.Key, s.Value = r.Key, r.Value
	if s.Stamped = r.Timestamp.IsZero(); s.Stamped {
		s.Timestamp = p.acc.UnixMilli(s.Start)
	} else {
		s.Timestamp = r.Timestamp.UnixMilli()
	}
}

func (p *Producer) choosePartition(s *sending, r *Record) (err error) {
	choice := r.Partition
	if !choice.set && p.partitioner != nil {
		if choice, err = p.askPartitioner(s, r); err != nil {
			return err
		}
	}
	if choice.set {
		s.Partition = choice.number
	} else if r.Key != nil && !p.ignoreKeys {
		s.Partition = s.layout.PartitionOf(r.Key)
	}
	return nil
}

func (p *Producer) askPartitioner(s *sending, r *Record) (choice Partition, err error) {
	layout := TopicLayout{Leaders: s.layout.Leaders, Available: s.layout.Available}
	if p.valuePartitioner != nil {
		choice, err = p.valuePartitioner.PartitionValue(s.typedKey, s.typedValue, *r, layout)
	} else {
		choice, err = p.partitioner.Partition(*r, layout)
	}
	switch {
	case err != nil:
		return choice, fmt.Errorf("choose a partition: %w", err)
	case choice.number < 0 || choice.number >= layout.Count():
		return choice, fmt.Errorf("the partitioner chose partition %d, but the topic has 0 to %d", choice.number, layout.Count()-1)
	}
	return choice, nil
}

func (p *Producer) append(ctx context.Context, s *sending, r *Record) Future {
	s.MaxBytes = s.MaxBatchSize()
	if s.MaxBytes > p.limits.MaxRequestBytes || s.MaxBytes > p.limits.BufferBytes {
		return p.reject(s, r, p.errTooLarge(s.MaxBytes))
	}
	var ticket accumulator.Ticket
	var err error
	if s.Transaction == nil {
		ticket, err = s.layout.Append(ctx, &s.Record)
	} else {
		ticket, err = s.Transaction.Append(ctx, s.layout, &s.Record)
	}
	switch {
	case err == nil:
		return Future{ticket}
	case errors.Is(err, ErrTransactionEnded):
	case errors.Is(err, bufferpool.ErrClosed):
		err = ErrClosed
	case errors.Is(err, bufferpool.ErrExhausted):
		err = fmt.Errorf("%w: %w after MaxBlock (%v); records are offered faster than the brokers take them",
			ErrBufferFull, ErrTimeout, p.limits.MaxBlock)
	default:
		err = fmt.Errorf("wait for room in the buffer: %w", cluster.Expired(ctx, nil))
	}
	return p.reject(s, r, err)
}

func (p *Producer) errTooLarge(size int) error {
	field, limit := "MaxRequestBytes", p.limits.MaxRequestBytes
	if size <= limit {
		field, limit = "BufferBytes", p.limits.BufferBytes
	}
	return cluster.Refusal(kerr.MessageTooLarge.Code,
		new(fmt.Sprintf("the record takes up to %d bytes, and ProducerConfig.%s allows %d", size, field, limit)))
}

// reject is the one path for a record that fails before it is buffered.
func (p *Producer) reject(s *sending, r *Record, err error) Future {
	p.describe(s, r)
	if r.Partition.set && r.Partition.number >= 0 {
		s.Partition = r.Partition.number
	}
	return Future{p.acc.Reject(r.Topic, &s.Record, fmt.Errorf("send to topic %.*q: %w", maxTopicNameBytes, r.Topic, err))}
}
