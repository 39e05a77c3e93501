package main

import (
	"context"
	"time"

	"github.com/klamm-io/klamm/bench/internal/harness"
)

func since(start time.Time) reading { return reading{value: time.Since(start).Seconds()} }

// createAndWrite returns once each partition of a new topic has acknowledged a record.
func (t *trial) createAndWrite(ctx context.Context, partitions int) error {
	if err := t.createTopic(partitions); err != nil {
		return err
	}
	return t.admin.writeToEach(ctx, t.topic, partitions)
}

func manyPartitions(ctx context.Context, t *trial) error {
	const partitions = 4000
	if err := t.settle(false); err != nil {
		return err
	}
	start := time.Now()
	if err := t.createAndWrite(ctx, partitions); err != nil {
		return err
	}
	t.record(manyPartitionsTime, since(start))
	return t.expectRecords(ctx, partitions)
}

// launch starts from an empty folder, which for Kafka has been formatted.
func launch(ctx context.Context, t *trial) error {
	if err := t.createAndWrite(ctx, 1); err != nil {
		return err
	}
	t.record(launchTime, since(t.broker.processes[0].Launched))
	if err := sleep(ctx, t.duration); err != nil {
		return err
	}
	t.record(idleMemory, reading{value: t.broker.total(harness.ResidentBytes)})
	return nil
}

const recoveryBytes = 2 * gb

func recovery(ctx context.Context, t *trial) error { return t.crashAfter(ctx, recoveryBytes) }

// tenfoldRecovery writes most of its data once. Each later round adds as much as a round of recovery writes.
func tenfoldRecovery(ctx context.Context, t *trial) error {
	bytes := 10 * recoveryBytes
	for range t.Rounds {
		if err := t.crashAfter(ctx, bytes); err != nil {
			return err
		}
		bytes = recoveryBytes
	}
	return nil
}

// crashAfter kills a broker just after it has acknowledged the last of some data, and times the next start until
// every partition has acknowledged a record.
func (t *trial) crashAfter(ctx context.Context, bytes float64) error {
	s := bulk
	s.partitions = 48
	producers, err := t.newProducers(ctx, s)
	if err != nil {
		return err
	}
	before, err := t.admin.countRecords(t.topic, span(0, s.partitions))
	if err != nil {
		return err
	}
	if err := t.fill(producers, t.scale*bytes); err != nil {
		return err
	}
	process := t.broker.processes[0]
	process.Kill()
	if err := process.Restart(ctx); err != nil {
		return err
	}
	if t.admin, err = t.dial(ctx); err != nil {
		return err
	}
	if err := t.admin.writeToEach(ctx, t.topic, s.partitions); err != nil {
		return err
	}
	t.record(recoveryTime, since(process.Launched))
	return t.expectRecords(ctx, before+acknowledged(producers)+int64(s.partitions))
}
