package client

import (
	"context"
	"errors"
	"slices"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/explain"
	"github.com/klamm-io/klamm/internal/transport"
)

// A place is an offset in a partition.
type place struct {
	TopicPartition
	offset int64
}

// nextRecord is the first record at or after a place that is neither a marker nor aborted.
type nextRecord struct {
	offset    int64 // -1 if there is none.
	timestamp int64 // Negative if it has none.
}

// nextRecords finds the next record at each place. If not all can be afforded, the first places are preferred.
func (a *Admin) nextRecords(ctx context.Context, places []place, bounds map[TopicPartition]Bounds) *outcomes[place, nextRecord] {
	var partitions []TopicPartition
	offsets := make(map[TopicPartition][]int64, len(bounds))
	for _, p := range places {
		if offsets[p.TopicPartition] == nil {
			partitions = append(partitions, p.TopicPartition)
		}
		offsets[p.TopicPartition] = append(offsets[p.TopicPartition], p.offset)
	}
	found, failed := outcomesFor[place, nextRecord](len(places)), map[TopicPartition]error{}
	eachLeader(ctx, a, partitions, failed, func(ctx context.Context, leader transport.Node, led []TopicPartition, out *outcomes[TopicPartition, struct{}]) error {
		err := a.askNextRecords(ctx, leader, placesIn(led, offsets), found, out)
		if errors.Is(err, ErrCannotTell) {
			return a.fetchNextRecords(ctx, leader, newProbes(led, offsets, bounds), found, out)
		}
		return err
	})
	for _, p := range places {
		if _, ok := found.values[p]; !ok && failed[p.TopicPartition] != nil {
			found.fail(failed[p.TopicPartition], p)
		}
	}
	return found
}

// placesIn returns places in order of partition.
func placesIn(partitions []TopicPartition, offsets map[TopicPartition][]int64) (places []place) {
	for _, tp := range slices.SortedFunc(slices.Values(partitions), TopicPartition.Compare) {
		for _, offset := range offsets[tp] {
			places = append(places, place{tp, offset})
		}
	}
	return places
}

// askNextRecords has one of klamm's brokers look the records up. It reports each partition's fate in out.
func (a *Admin) askNextRecords(ctx context.Context, leader transport.Node, places []place, found *outcomes[place, nextRecord], out *outcomes[TopicPartition, struct{}]) error {
	for some := range slices.Chunk(places, explain.MaxPlaces) {
		req := new(explain.Request)
		for i, p := range some {
			if i == 0 || p.Topic != some[i-1].Topic {
				req.Places = append(req.Places, explain.TopicPlaces{Topic: p.Topic})
			}
			t := &req.Places[len(req.Places)-1]
			t.Places = append(t.Places, explain.Place{Partition: p.Partition, Offset: p.offset})
		}
		resp, err := a.explain(ctx, cluster.Attempt(leader), req)
		if err != nil {
			return err
		}
		answers := slices.Concat(resp.Next...)
		if len(answers) != len(some) {
			return errLeftOut
		}
		for i, answer := range answers {
			err := cluster.Refusal(answer.ErrorCode, nil)
			if out.set(some[i].TopicPartition, struct{}{}, err); err == nil {
				found.set(some[i], nextRecord{answer.Offset, answer.Timestamp}, nil)
			}
		}
	}
	return nil
}
