package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client/internal/accumulator"
	"github.com/klamm-io/klamm/client/internal/bufferpool"
	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/record"
)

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

// buffer chooses a partition for a serialized record, checks its size and appends it.
func (p *Producer) buffer(ctx context.Context, s *sending, r *Record) Future {
	if err := p.choosePartition(s, r); err != nil {
		return p.reject(s, r, err)
	}
	p.fill(s, r)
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

// fill gives a send the key, value and timestamp of its record.
func (p *Producer) fill(s *sending, r *Record) {
	s.Key, s.Value = r.Key, r.Value
	if s.Stamped = r.Timestamp.IsZero(); s.Stamped {
		s.Timestamp = p.acc.UnixMilli(s.Start)
	} else {
		s.Timestamp = r.Timestamp.UnixMilli()
	}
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
	p.fill(s, r)
	if r.Partition.set && r.Partition.number >= 0 {
		s.Partition = r.Partition.number
	}
	return Future{p.acc.Reject(r.Topic, &s.Record, fmt.Errorf("send to topic %.*q: %w", maxTopicNameBytes, r.Topic, err))}
}
