package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/client"
)

// Each client sends records with no key.
const (
	endToEndPartitions  = 6
	endToEndRecordBytes = 100
)

var endToEndSystems = []system{klamm, klammCached, kafka}

// endToEndRows are the rows of one client.
type endToEndRows struct{ produce, consume, latency metric }

func newEndToEndRows(name, statistic string) endToEndRows {
	twice := targets{times(2), times(2)}
	return endToEndRows{
		produce: metric{name + ", produce", records, twice},
		consume: metric{name + ", consume", records, twice},
		latency: metric{name + ", send to arrival, " + statistic, elapsed, twice},
	}
}

func (r endToEndRows) all() []metric { return []metric{r.produce, r.consume, r.latency} }

var goClientRows = newEndToEndRows("Go client", "p50")

func endToEndValue() []byte {
	return harness.AppendEvent(nil, rand.New(rand.NewPCG(1, 1)), endToEndRecordBytes)
}

// throughGoClient produces a backlog, consumes it, and then sends one record at a time to the same consumer.
func throughGoClient(ctx context.Context, t *trial) (err error) {
	if err := errors.Join(t.prepareTopic(ctx, endToEndPartitions), t.settle(true)); err != nil {
		return err
	}
	producer, err := client.NewProducer(client.ProducerConfig{Brokers: t.broker.addrs})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, producer.Close(ctx)) }()
	record, count := client.Record{Topic: t.topic, Value: endToEndValue()}, max(1, int64(t.scaledInput(5e6)))
	stop := t.startStopwatch()
	for range count {
		producer.Send(ctx, record)
	}
	if err := producer.Flush(ctx); err != nil {
		return err
	}
	t.record(goClientRows.produce, stop(count).reading(1))
	if err := errors.Join(t.expectRecords(ctx, count), t.settle(false)); err != nil {
		return err
	}

	consumer, err := client.NewConsumer(client.ConsumerConfig{Brokers: t.broker.addrs, Topics: []string{t.topic}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, consumer.Close(ctx)) }()
	next, end := iter.Pull2(consumer.Batches(ctx))
	defer end()
	arrived := arrivals{next: next, value: record.Value}
	stop = t.startStopwatch()
	if err := arrived.expect(count); err != nil {
		return err
	}
	t.record(goClientRows.consume, stop(count).reading(1))
	return t.timeDeliveries(goClientRows.latency, func() error {
		if _, err := producer.Send(ctx, record).Wait(ctx); err != nil {
			return err
		}
		return arrived.expect(1)
	})
}

// arrivals checks what a consumer gets. The records all have one value, so only offsets show a repeat or a gap.
type arrivals struct {
	next    func() ([]client.RawMessage, error, bool)
	value   []byte
	offsets [endToEndPartitions]int64
}

// expect consumes just count records.
func (a *arrivals) expect(count int64) error {
	for count > 0 {
		batch, err, _ := a.next()
		if count -= int64(len(batch)); err != nil || len(batch) == 0 || count < 0 {
			return errors.Join(fmt.Errorf("the consumer got a batch of %d records, with %d to come", len(batch), count), err)
		}
		for i := range batch {
			m := &batch[i]
			if due := a.offsets[m.Partition]; m.Offset != due || !bytes.Equal(m.Value, a.value) {
				return fmt.Errorf("partition %d gave %q at offset %d, where %d was due", m.Partition, m.Value, m.Offset, due)
			}
			a.offsets[m.Partition]++
		}
	}
	return nil
}

// timeDeliveries records the median time of deliver, which takes one record from a producer to a consumer.
func (t *trial) timeDeliveries(m metric, deliver func() error) error {
	if err := deliver(); err != nil { // The first waits for the clients to start.
		return err
	}
	var seconds []float64
	stop := t.startStopwatch()
	for began := time.Now(); len(seconds) == 0 || time.Since(began) < t.duration/2; {
		pause(thinkTime)
		start := time.Now()
		if err := deliver(); err != nil {
			return err
		}
		seconds = append(seconds, time.Since(start).Seconds())
	}
	t.record(m, reading{value: harness.Quantile(seconds, 0.5), brokerCPU: stop(int64(len(seconds))).brokerCPU})
	return nil
}
