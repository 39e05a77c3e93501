package main

import (
	"context"
	"time"

	"github.com/klamm-io/klamm/bench/internal/harness"
)

// thinkTime lets a Fetch reach the broker and start waiting before the record that it waits for is sent.
const thinkTime = 300 * time.Microsecond

// tail is one producer and the consumers that wait at the end of its one partition.
type tail struct {
	producer  *producer
	consumers []*consumer
}

func (t *trial) newTail(ctx context.Context, consumers int) (*tail, error) {
	single := small
	single.connections, single.partitions = 1, 1
	producers, err := t.newProducers(ctx, single)
	if err != nil {
		return nil, err
	}
	result := &tail{producer: producers[0]}
	for range consumers {
		c, err := t.newConsumer(ctx, result.producer, 0, 1)
		if err != nil {
			return nil, err
		}
		result.consumers = append(result.consumers, c)
	}
	return result, t.settle(false)
}

// deliver has every consumer fetch, sends one record after a pause, and returns how long it took to reach them all.
func (t *tail) deliver(think time.Duration) (time.Duration, error) {
	for _, c := range t.consumers {
		if err := c.send(c.frame); err != nil {
			return 0, err
		}
	}
	if think > 0 {
		pause(think)
	}
	frame, start := t.producer.next(), time.Now()
	if err := t.producer.send(frame); err != nil {
		return 0, err
	}
	for _, c := range t.consumers {
		// The acknowledgement is read last, unless the record is so late that it may have been refused.
		if err := c.awaitRecord(t.awaitAck); err != nil {
			return 0, err
		}
	}
	took := time.Since(start)
	return took, t.awaitAck()
}

func (t *tail) awaitAck() error {
	if t.producer.received == t.producer.sent {
		return nil
	}
	reply, err := t.producer.receive()
	if err != nil {
		return err
	}
	return t.producer.check(reply)
}

// follow sends each record as soon as 40 consumers have the last, so every fetch carries exactly one.
func follow(ctx context.Context, t *trial) error {
	const consumers = 40
	u, _, err := t.measureTail(ctx, consumers, 0)
	if err == nil {
		t.record(followRate, u.reading(1))
	}
	return err
}

func latency(p50, p99 metric) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		u, seconds, err := t.measureTail(ctx, 1, thinkTime)
		if err == nil {
			t.record(p50, reading{harness.Quantile(seconds, 0.5), u.brokerCPU, u.generatorCPU})
			t.record(p99, reading{value: harness.Quantile(seconds, 0.99)})
		}
		return err
	}
}

// measureTail counts fetches, and returns how long each delivery took.
func (t *trial) measureTail(ctx context.Context, consumers int, think time.Duration) (u usage, seconds []float64, err error) {
	tail, err := t.newTail(ctx, consumers)
	if err != nil {
		return usage{}, nil, err
	}
	if _, err := tail.deliver(0); err != nil { // The first record waits for the followers to start.
		return usage{}, nil, err
	}
	u, err = t.measure(ctx, func(m *meter) error {
		for m.running() {
			took, err := tail.deliver(think)
			if err != nil {
				return err
			}
			seconds = append(seconds, took.Seconds())
			m.done.Add(int64(consumers))
		}
		return nil
	})
	return u, seconds[len(seconds)/(samples+1):], err // Without those of the run-up.
}
