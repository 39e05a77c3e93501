package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// consumer reads partitions whose batches are all alike, so it can count records without looking at them.
type consumer struct {
	*conn
	frame                    []byte
	topic                    string
	first                    int      // The partitions are consecutive from this one.
	offsets                  [][]byte // Each partition's fetch offset, within the frame.
	batchBytes, batchRecords int
}

// newConsumer starts at offset 0 of some partitions that p writes. Its limits are the Java client's defaults.
func (t *trial) newConsumer(ctx context.Context, p *producer, first, count int) (*consumer, error) {
	socket, err := t.broker.dial(ctx, p.addr)
	if err != nil {
		return nil, err
	}
	req, topic := kmsg.NewPtrFetchRequest(), kmsg.FetchRequestTopic{Topic: t.topic}
	for _, number := range span(first, count) {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.PartitionMaxBytes = number, 1<<20
		topic.Partitions = append(topic.Partitions, partition)
	}
	req.ReplicaID, req.SessionEpoch, req.Topics = -1, -1, []kmsg.FetchRequestTopic{topic}
	req.MinBytes, req.MaxBytes, req.MaxWaitMillis = 1, 50<<20, 500
	c := &consumer{conn: socket, frame: encode(req), topic: t.topic, first: first, batchBytes: p.batchBytes, batchRecords: p.batchRecords}
	const partitionBytes, offsetAt, trailerBytes = 28, 8, 6 // The trailer is no forgotten topic and no rack.
	for left := count; left > 0; left-- {
		c.offsets = append(c.offsets, c.frame[len(c.frame)-trailerBytes-left*partitionBytes+offsetAt:][:8])
	}
	return c, nil
}

// receiveRecords reads a Fetch reply, moves past its whole batches, and returns how many records they hold.
// A partition that is read to its high watermark starts again if rewind is set.
func (c *consumer) receiveRecords(rewind bool) (records int, err error) {
	if _, err := c.beginReply(); err != nil {
		return 0, err
	}
	head, err := c.read(4 + 2 + 4 + 4) // Throttle time, error, session and the number of topics.
	if err != nil {
		return 0, err
	}
	head.Int32()
	if code, _, topics := head.Int16(), head.Int32(), head.Int32(); code != 0 || topics != 1 {
		return 0, errors.Join(fmt.Errorf("a Fetch reply has %d topics", topics), codeError(kmsg.Fetch, code))
	}
	if head, err = c.read(2 + len(c.topic) + 4); err != nil {
		return 0, err
	}
	head.Span(2 + len(c.topic))
	for range head.Int32() {
		n, err := c.receivePartition(rewind)
		if err != nil {
			return 0, err
		}
		records += n
	}
	return records, nil
}

func (c *consumer) receivePartition(rewind bool) (records int, err error) {
	head, err := c.read(4 + 2 + 3*8 + 3*4)
	if err != nil {
		return 0, err
	}
	index, code, highWatermark := int(head.Int32())-c.first, head.Int16(), uint64(head.Int64())
	head.Span(2*8 + 2*4) // Last stable and start offsets, no aborted transaction, and the preferred replica.
	size := int(head.Int32())
	if code != 0 || index < 0 || index >= len(c.offsets) {
		return 0, errors.Join(fmt.Errorf("a Fetch reply failed for partition %d", c.first+index), codeError(kmsg.Fetch, code))
	}
	offset := binary.BigEndian.Uint64(c.offsets[index])
	if records = size / c.batchBytes * c.batchRecords; records > 0 {
		if base, err := c.r.Peek(8); err != nil || binary.BigEndian.Uint64(base) != offset {
			return 0, errors.Join(fmt.Errorf("a Fetch at offset %d returned other records", offset), err)
		}
	}
	if offset += uint64(records); rewind && offset == highWatermark {
		offset = 0
	}
	binary.BigEndian.PutUint64(c.offsets[index], offset)
	_, err = c.r.Discard(size)
	return records, err
}

// awaitRecord follows a Fetch that has been sent. Each time that comes back empty, it calls idle and repeats it.
func (c *consumer) awaitRecord(idle func() error) error {
	for {
		if records, err := c.receiveRecords(false); records > 0 || err != nil {
			return err
		}
		if err := errors.Join(idle(), c.send(c.frame)); err != nil {
			return err
		}
	}
}

func (c *consumer) readInCircles(m *meter) error {
	for m.running() {
		if err := c.send(c.frame); err != nil {
			return err
		}
		records, err := c.receiveRecords(true)
		if err != nil {
			return err
		}
		m.done.Add(int64(records))
	}
	return nil
}

// catchUp has four consumers share a backlog that a load has left in the page cache.
func catchUp(s shape, rate metric) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error { return t.catchUp(ctx, s, rate) }
}

func (t *trial) catchUp(ctx context.Context, s shape, rate metric) error {
	const consumers = 4
	producers, err := t.newProducers(ctx, s)
	if err != nil {
		return err
	}
	if err := t.fill(producers, t.scale*gb); err != nil {
		return err
	}
	var workers []worker
	for i := range consumers {
		share := s.partitions / consumers
		c, err := t.newConsumer(ctx, producers[0], i*share, share)
		if err != nil {
			return err
		}
		workers = append(workers, c.readInCircles)
	}
	if err := t.settle(false); err != nil {
		return err
	}
	u, err := t.measure(ctx, workers...)
	if err == nil {
		t.record(rate, u.reading(s.recordBytes))
	}
	return err
}
