package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/internal/record"
)

var (
	segmentCounts = sizes{{100, "100 segments"}, {1000, "1,000 segments"}}
	keyCounts     = sizes{{1e6, "1 million keys"}, {1e7, "10 million keys"}}

	lookupTime       = twice("ListOffsets by time", elapsed)
	compactionTime   = twice("Compaction", elapsed)
	compactionMemory = twice("Memory while compacting", memory)

	// eagerCleaner has a broker look for work at once. Both have the same default of 128 MiB for the keys.
	eagerCleaner = map[string]string{"log.cleaner.backoff.ms": "10"}
)

// numbered describes a partition in which each record follows from its offset. Its timestamp rises by a millisecond
// with each, its key counts round and round, and its value begins with the offset.
type numbered struct {
	records, keys            int
	batchRecords, valueBytes int
	firstMs                  int64
}

func (n numbered) key(dst []byte, offset int) []byte {
	return binary.BigEndian.AppendUint64(append(dst[:0], "k:"...), uint64(offset%n.keys))
}

// write creates the trial's topic, and fills it.
func (n numbered) write(ctx context.Context, t *trial, configs map[string]string) error {
	const inFlight = 32
	topic := kmsg.CreateTopicsRequestTopic{Topic: t.topic, NumPartitions: 1, ReplicationFactor: 1}
	for key, value := range configs {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	t.hasTopic = true
	if err := errors.Join(t.admin.createTopic(topic), t.expectRecords(ctx, 0)); err != nil {
		return err
	}
	var builder record.Builder
	offset, key, value := 0, []byte(nil), make([]byte, n.valueBytes)
	p := producer{shape: shape{requestBatches: 1}}
	err := t.admin.pipeline(inFlight, func() []byte {
		for builder.Reset(); builder.Count() < n.batchRecords && offset < n.records; offset++ {
			key = n.key(key, offset)
			binary.BigEndian.PutUint64(value, uint64(offset))
			builder.Add(n.firstMs+int64(offset), key, value)
		}
		if builder.Count() == 0 {
			return nil
		}
		return encode(produceRequest(t.topic, span(0, 1), builder.Build()))
	}, p.check)
	return errors.Join(err, t.expectRecords(ctx, int64(n.records)))
}

// timeLookups asks for the offsets of random times, one after the other, in a log of 1 MiB segments.
func timeLookups(ctx context.Context, t sizedTrial) error {
	const segmentBytes, recordBytes = 1 << 20, 120 // The latter with its overhead.
	log := numbered{records: t.count * segmentBytes / recordBytes, keys: 1000, batchRecords: 130, valueBytes: 100}
	log.firstMs = time.Now().UnixMilli() - int64(log.records)
	if err := log.write(ctx, t.trial, map[string]string{"segment.bytes": fmt.Sprint(segmentBytes)}); err != nil {
		return err
	}
	if err := t.settle(false); err != nil {
		return err
	}
	random, lookups, stop := rand.New(rand.NewPCG(1, 1)), int64(0), t.startStopwatch()
	got, err := medianSeconds(t.duration/2, func() (time.Duration, error) {
		offset, start := random.Int64N(int64(log.records)), time.Now()
		resp, err := call[*kmsg.ListOffsetsResponse](t.admin, &kmsg.ListOffsetsRequest{
			ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{offsetsAt(t.topic, span(0, 1), log.firstMs+offset)},
		})
		topic, err := only(resp.Topics, err)
		found, err := only(topic.Partitions, err)
		if err == nil && found.Offset != offset {
			err = errors.Join(fmt.Errorf("the time of offset %d leads to %d", offset, found.Offset), codeError(kmsg.ListOffsets, found.ErrorCode))
		}
		lookups++
		return time.Since(start), err
	})
	if got.brokerCPU = stop(lookups).brokerCPU; err == nil {
		t.report(lookupTime, got)
	}
	return err
}

// compaction begins with a run that it does not record, since the process is new and Kafka's compiler has seen nothing.
func compaction(ctx context.Context, t *trial) error {
	warming := *t
	warming.warming, warming.record = true, func(metric, reading) {}
	if err := errors.Join(compact(ctx, warming.at(keyCounts[0])), warming.deleteTopic(ctx)); err != nil {
		return err
	}
	// The larger takes so long that once is enough.
	for _, size := range append(slices.Repeat(keyCounts[:1], t.Rounds), keyCounts[1]) {
		if err := t.renewTopic(ctx); err != nil {
			return err
		}
		if err := compact(ctx, t.at(size)); err != nil {
			return err
		}
	}
	return nil
}

// compact writes every key, and then every key again. So the cleaner's table of keys fills as fast as it can, and
// 10 million take three passes. The time is from turning compaction on until a reader finds none of the first records.
func compact(ctx context.Context, t sizedTrial) error {
	const day = int64(24 * time.Hour / time.Millisecond)
	log := numbered{records: 2 * t.count, keys: t.count, batchRecords: 1000, valueBytes: 40, firstMs: time.Now().UnixMilli() - 3*day}
	err := log.write(ctx, t.trial, map[string]string{
		"segment.bytes": fmt.Sprint(64 << 20), "segment.ms": fmt.Sprint(day), "min.cleanable.dirty.ratio": "0.001",
	})
	if err != nil {
		return err
	}
	// A record of today closes the last segment.
	if err := errors.Join(t.admin.writeToEach(ctx, t.topic, 1), t.settle(true)); err != nil {
		return err
	}

	start, stop, peak := time.Now(), t.startStopwatch(), 0.0
	policy := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: "cleanup.policy", Value: new("compact")}
	if err := t.admin.alterConfig(kmsg.ConfigResourceTypeTopic, t.topic, policy); err != nil {
		return err
	}
	err = retry(ctx, func() error {
		peak = max(peak, t.broker.total(harness.ResidentBytes))
		return t.admin.readLog(t.topic, 1, func(r record.Record) (bool, error) {
			if r.Offset < int64(log.keys) {
				return false, fmt.Errorf("offset %d is still there: %w", r.Offset, kerr.OffsetNotAvailable)
			}
			return false, nil
		})
	})
	if err != nil {
		return err
	}
	took := since(start)
	took.brokerCPU = stop(int64(log.records)).brokerCPU
	if err := log.checkLastOfEachKey(t.admin, t.topic); err != nil {
		return err
	}
	t.report(compactionTime, took)
	t.report(compactionMemory, reading{value: peak})
	return nil
}

// checkLastOfEachKey checks that the log begins with just the last record of each key.
func (n numbered) checkLastOfEachKey(c *conn, topic string) error {
	want, key := n.records-n.keys, []byte(nil)
	return c.readLog(topic, 1<<20, func(r record.Record) (bool, error) {
		key = n.key(key, want)
		if r.Offset != int64(want) || string(r.Key) != string(key) || len(r.Value) != n.valueBytes || binary.BigEndian.Uint64(r.Value) != uint64(want) {
			return false, fmt.Errorf("where the record of offset %d should be, the compacted log has one of %d, with the key %q", want, r.Offset, r.Key)
		}
		want++
		return want < n.records, nil
	})
}

// readLog shows visit the records of partition 0 from its start, until that wants no more. The log must not end first.
func (c *conn) readLog(topic string, fetchBytes int32, visit func(record.Record) (more bool, err error)) error {
	req, coder := kmsg.NewPtrFetchRequest(), record.NewCoder()
	req.ReplicaID, req.SessionEpoch = -1, -1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}}
	asked := &req.Topics[0].Partitions[0]
	for asked.PartitionMaxBytes = fetchBytes; ; {
		resp, err := call[*kmsg.FetchResponse](c, req)
		result, err := only(resp.Topics, err)
		fetched, err := only(result.Partitions, err)
		if err := errors.Join(err, codeError(kmsg.Fetch, fetched.ErrorCode)); err != nil {
			return err
		}
		if asked.FetchOffset >= fetched.HighWatermark {
			return fmt.Errorf("the log ends early, at offset %d", fetched.HighWatermark)
		}
		for rest := record.Batch(fetched.RecordBatches); len(rest) >= record.HeaderSize && len(rest) >= rest.Size(); rest = rest[rest.Size():] {
			for r, err := range coder.Records(rest[:rest.Size()]) {
				more := false
				if err == nil {
					more, err = visit(r)
				}
				if !more {
					return err
				}
			}
			asked.FetchOffset = rest.LastOffset() + 1
		}
	}
}
