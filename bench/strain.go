package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// multiple is the unit of a ratio within one system.
const multiple unit = "times"

// steadyLoad is a shape at a fixed rate, which every system sustains.
type steadyLoad struct {
	shape
	bytesPerSecond float64
}

var (
	// Keys scatter each producer's records, so that every batch has just one.
	keyedLoad = steadyLoad{shape{connections: 100, partitions: 200, requestBatches: 20, batchRecords: 1, recordBytes: 1000}, 30 * mb}
	// At its rate, what is written must soon be deleted.
	streamLoad = steadyLoad{shape{connections: 20, partitions: 4, requestBatches: 1, batchRecords: 50, recordBytes: 1000}, 100 * mb}
)

// latencyRows are what a steady load reports.
type latencyRows struct{ p50, p99, worst, step metric }

func newLatencyRows(load string) latencyRows {
	return latencyRows{
		p50:   metric{name: load + ", p50", unit: elapsed},
		p99:   metric{name: load + ", p99", unit: elapsed},
		worst: metric{name: load + ", worst", unit: elapsed},
		step:  metric{name: load + ", step", unit: multiple},
	}
}

func (r latencyRows) times() []metric { return []metric{r.p50, r.p99, r.worst} }

var (
	keyedRows       = newLatencyRows("100 keyed producers")
	secureKeyedRows = newLatencyRows("100 keyed producers over TLS")
	retentionRows   = newLatencyRows("Writing while retention deletes")
	drainRows       = newLatencyRows("Writing while a backlog drains")
	drainTime       = metric{name: "Draining a 2 GB backlog under load", unit: elapsed}
)

func strainSuites() []suite {
	writers := []system{klamm, kafka, klammCached}
	return []suite{
		{
			name: "steady", title: "Steady loads",
			workloads: []workload{
				{name: "keyed", run: steadily(keyedLoad, keyedRows), systems: writers, adjust: lengthen},
				{name: "drain", run: drain, systems: writers, needsProcess: true},
			},
			tables: steadyTables(slices.Concat(keyedRows.times(), drainRows.times(), []metric{drainTime}), keyedRows.step),
		},
		{
			name: "retention", title: "A steady load beside retention", settings: map[string]string{"log.retention.check.interval.ms": "200"},
			workloads: []workload{{name: "retention", run: besideRetention, systems: writers, adjust: lengthen, needsProcess: true}},
			tables:    steadyTables(retentionRows.times(), retentionRows.step),
		},
		{
			name: "steady-tls", title: "A steady load over TLS", secure: true,
			workloads: []workload{{name: "keyed", run: steadily(keyedLoad, secureKeyedRows), systems: writers, adjust: lengthen}},
			tables:    steadyTables(secureKeyedRows.times(), secureKeyedRows.step),
		},
		slowDiskSuite(),
	}
}

// lengthen gives each third of a steady load a checkpoint or more.
func lengthen(o *options) { o.duration *= 6 }

func steadyTables(times []metric, step metric) []table {
	return []table{
		{title: "Workload", rows: times, systems: modes, compared: comparisons[:2]},
		{title: "p99 in the last third, against the first", rows: []metric{step}, systems: modes},
	}
}

func steadily(load steadyLoad, rows latencyRows) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		producers, err := t.newProducers(ctx, load.shape)
		if err != nil {
			return err
		}
		// Every partition gets its files, and learns of every producer.
		if err := t.fill(producers, float64(load.partitions)*300e3*t.scale); err != nil {
			return err
		}
		return t.measureSteady(ctx, producers, load, rows)
	}
}

func (t *trial) measureSteady(ctx context.Context, producers []*producer, load steadyLoad, rows latencyRows) error {
	if err := t.settle(true); err != nil {
		return err
	}
	s := newSchedule(producers, load.bytesPerSecond, t.inFlight)
	u, err := t.measure(ctx, s.workers()...)
	if err != nil {
		return err
	}
	seconds := s.latencies()
	got := steadinessOf(seconds[len(seconds)/(samples+1):]) // Without those of the run-up.
	t.recordLatencies(rows, got, u)
	t.record(rows.step, reading{value: got.step})
	return t.expectRecords(ctx, acknowledged(producers))
}

func (t *trial) recordLatencies(rows latencyRows, got steadiness, u usage) {
	t.record(rows.p50, reading{got.p50, u.brokerCPU, u.generatorCPU})
	t.record(rows.p99, reading{value: got.p99})
	t.record(rows.worst, reading{value: got.worst})
}

// besideRetention has every partition begin one segment and lose another in each third of the measurement.
func besideRetention(ctx context.Context, t *trial) error {
	const minSegmentBytes, maxSegmentBytes = 1 << 20, 1 << 30
	load := streamLoad
	producers, err := t.newProducers(ctx, load.shape)
	if err != nil {
		return err
	}
	segmentBytes := int(load.bytesPerSecond*t.duration.Seconds()) / 3 / load.partitions
	segmentBytes = min(max(segmentBytes, minSegmentBytes), maxSegmentBytes)
	for _, key := range []string{"segment.bytes", "retention.bytes"} {
		change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: new(fmt.Sprint(segmentBytes))}
		if err := t.admin.alterConfig(kmsg.ConfigResourceTypeTopic, t.topic, change); err != nil {
			return err
		}
	}
	// A quarter into the second segments, so that no deletion falls on the border of a third.
	if err := t.fill(producers, 1.25*float64(segmentBytes*load.partitions)); err != nil {
		return err
	}
	if err := t.measureSteady(ctx, producers, load, retentionRows); err != nil {
		return err
	}
	return t.awaitGone(ctx, t.topic+"-*/00000000000000000000.log*", t.topic+"-*.deleted")
}

// awaitGone waits until nothing in the broker's data folder matches the patterns, one after the other.
func (t *trial) awaitGone(ctx context.Context, patterns ...string) error {
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	for len(patterns) > 0 {
		left, err := filepath.Glob(filepath.Join(t.broker.processes[0].DataDir, patterns[0]))
		if err != nil {
			return err
		}
		if len(left) == 0 {
			patterns = patterns[1:]
		} else if err := sleep(ctx, 10*time.Millisecond); err != nil {
			return errors.Join(fmt.Errorf("%s has not been deleted", left[0]), err)
		}
	}
	return nil
}
