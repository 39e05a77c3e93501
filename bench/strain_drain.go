package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const backlogBytes = 2 * gb

// drain has a consumer for each partition read a backlog from the disk, while the producers go on at their rate.
// It ends when they have read all that has been acknowledged.
func drain(ctx context.Context, t *trial) error {
	load := streamLoad
	producers, err := t.newProducers(ctx, load.shape)
	if err != nil {
		return err
	}
	backlog := backlogBytes * t.scale
	if err := t.fill(producers, backlog); err != nil {
		return err
	}
	if err := errors.Join(evictSegments(t.broker.processes[0].DataDir, t.topic, int(backlog)), t.settle(true)); err != nil {
		return err
	}
	consumers := make([]*consumer, load.partitions)
	for i := range consumers {
		if consumers[i], err = t.newConsumer(ctx, producers[0], i, 1); err != nil {
			return err
		}
	}
	var written meter
	written.done.Store(acknowledged(producers))
	var writers errgroup.Group
	s := newSchedule(producers, load.bytesPerSecond, t.inFlight)
	for _, work := range s.workers() {
		writers.Go(func() error { return work(&written) })
	}
	start := time.Now()
	err = catchUpWith(&written, consumers)
	took := since(start)
	written.stopping.Store(true)
	if err := errors.Join(err, writers.Wait()); err != nil {
		return err
	}
	t.record(drainTime, took)
	t.recordLatencies(drainRows, steadinessOf(s.latencies()), usage{})
	return t.expectRecords(ctx, acknowledged(producers))
}

// catchUpWith reads until the consumers together have as many records as the meter has counted.
func catchUpWith(written *meter, consumers []*consumer) error {
	var read atomic.Int64
	var ended atomic.Bool
	var group errgroup.Group
	for _, c := range consumers {
		group.Go(func() error {
			defer ended.Store(true)
			for !ended.Load() && read.Load() < written.done.Load() {
				if err := c.send(c.frame); err != nil {
					return err
				}
				records, err := c.receiveRecords(false)
				if err != nil {
					return err
				}
				read.Add(int64(records))
			}
			return nil
		})
	}
	return group.Wait()
}
