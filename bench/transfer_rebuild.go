package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client"
)

var (
	smallRebuildTime = metric{"Rebuild 100 MB in 12 partitions", elapsed, targets{times(2)}}
	rebuildTime      = metric{"Rebuild 1 GB in 12 partitions", elapsed, targets{times(2)}}
	wideRebuildTime  = metric{"Rebuild 100 MB in 1,200 partitions", elapsed, targets{times(2)}}
)

// rebuilding fills a topic on two nodes, gives the third a replica of each partition, and times the copy.
func rebuilding(m metric, s shape, partitions int, bytes float64) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		s := s
		s.connections, s.partitions = 2, max(12, int(float64(partitions)*min(1, t.scale))/12*12) // Whole requests for each leader.
		topic, targets := replicatedTopic(t.topic, s.partitions), map[client.TopicPartition][]int32{}
		for i, p := range span(0, s.partitions) {
			replicas := []int32{1 + p%2, 2 - p%2, clusterNodes}
			topic.ReplicaAssignment[i].Replicas, targets[client.TopicPartition{Topic: t.topic, Partition: p}] = replicas[:2], replicas
		}
		t.hasTopic = true
		if err := errors.Join(t.admin.createTopic(topic), t.expectRecords(ctx, 0)); err != nil {
			return err
		}
		producers, err := t.newProducers(ctx, s)
		if err != nil {
			return err
		}
		if err := errors.Join(t.fill(producers, t.scaledInput(bytes)), t.settle(true)); err != nil {
			return err
		}
		got, err := t.timeReassignment(ctx, targets, acknowledged(producers))
		if err == nil {
			t.record(m, got)
		}
		return err
	}
}

func (t *trial) timeReassignment(ctx context.Context, targets map[client.TopicPartition][]int32, records int64) (reading, error) {
	admin, err := client.NewAdmin(client.AdminConfig{Brokers: t.broker.addrs})
	if err != nil {
		return reading{}, err
	}
	defer admin.Close()
	stop, start := t.startStopwatch(), time.Now()
	if err := admin.Reassign(ctx, targets); err != nil {
		return reading{}, err
	}
	if err := retry(ctx, func() error {
		if err := t.admin.checkInSync(t.topic); err != nil {
			return fmt.Errorf("%w: %w", err, kerr.NotEnoughReplicas)
		}
		return nil
	}); err != nil {
		return reading{}, err
	}
	got := since(start)
	got.brokerCPU = stop(records).brokerCPU

	dirs, err := admin.DescribeLogDirs(ctx, 1, clusterNodes)
	original, err := only(dirs[1], err)
	copied, err := only(dirs[clusterNodes], err)
	for p := range targets {
		if err == nil && (copied.Bytes[p] != original.Bytes[p] || copied.Bytes[p] == 0) {
			err = fmt.Errorf("the new replica of %v is in sync with %d of its %d bytes", p, copied.Bytes[p], original.Bytes[p])
		}
	}
	return got, err
}
