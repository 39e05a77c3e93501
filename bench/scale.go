package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/bench/internal/harness"
)

// scaleSuites time work whose cost follows a count: of partitions, members, segments or keys. Most rows come at
// a tenth of the size too, so that growth shows.
func scaleSuites() []suite {
	beside := func(title string, rows ...[]metric) table {
		return table{title: title, rows: slices.Concat(rows...), systems: defaults, compared: comparisons[:1]}
	}
	return []suite{{
		name: "scale", title: "Many partitions, members and keys",
		workloads: []workload{
			{name: "time-lookups", run: bySize(segmentCounts, timeLookups), systems: defaults},
			{name: "classic-group", run: bySize(memberCounts, classicRebalances), systems: defaults},
			{name: "consumer-group", run: bySize(memberCounts, consumerRebalances), systems: defaults, oneShot: true, adjust: oneRound},
			{name: "admin", run: bySize(partitionCounts, administer), systems: defaults},
			{name: "compaction", run: compaction, systems: defaults, ownBroker: true, ownRounds: true, settings: eagerCleaner},
		},
		tables: []table{
			beside("Admin calls, on topics of 10 partitions", adminRows()),
			beside("Large groups", groupRows()),
			beside("Large logs", segmentCounts.rows(lookupTime), keyCounts.rows(compactionTime, compactionMemory)),
		},
	}}
}

// oneRound is for a workload that mostly waits for timers.
func oneRound(o *options) { o.Rounds = 1 }

// size is how much of something a workload has at full scale.
type size struct {
	count int
	label string
}

// sizes are a tenth of a size, and that size.
type sizes [2]size

// twice is a row for which klamm should be twice as good as Kafka.
func twice(name string, u unit) metric { return metric{name, u, targets{times(2)}} }

// row returns a metric's row at this size.
func (s size) row(m metric) metric {
	m.name += ", " + s.label
	return m
}

func (s sizes) rows(metrics ...metric) (rows []metric) {
	for _, m := range metrics {
		rows = append(rows, s[0].row(m), s[1].row(m))
	}
	return rows
}

// sizedTrial is a trial at one size.
type sizedTrial struct {
	*trial
	size  size
	count int // After -scale.
}

func (t *trial) at(s size) sizedTrial {
	const fewest = 2
	return sizedTrial{t, s, max(fewest, int(float64(s.count)*t.scale))}
}

func (t sizedTrial) report(m metric, got reading) { t.record(t.size.row(m), got) }

// timeOnce records how long something takes.
func (t sizedTrial) timeOnce(m metric, do func() error) error {
	start := time.Now()
	if err := do(); err != nil {
		return fmt.Errorf("%s: %w", m.name, err)
	}
	t.report(m, since(start))
	return nil
}

// bySize runs a workload at each size, on a topic of its own. A warm-up takes only the smaller.
func bySize(s sizes, run func(context.Context, sizedTrial) error) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		if err := run(ctx, t.at(s[0])); err != nil || t.warming {
			return err
		}
		if err := t.renewTopic(ctx); err != nil {
			return err
		}
		return run(ctx, t.at(s[1]))
	}
}

// renewTopic deletes the trial's topic, if it has one, and takes a new name.
func (t *trial) renewTopic(ctx context.Context) error {
	err := t.deleteTopic(ctx)
	t.topic, t.hasTopic = t.topic+"x", false
	return err
}

// medianSeconds repeats something that times itself, at least three times and until the time is up.
func medianSeconds(limit time.Duration, try func() (time.Duration, error)) (reading, error) {
	var seconds []float64
	for start := time.Now(); len(seconds) < 3 || time.Since(start) < limit; {
		took, err := try()
		if err != nil {
			return reading{}, err
		}
		seconds = append(seconds, took.Seconds())
	}
	return reading{value: harness.Quantile(seconds, 0.5)}, nil
}

// succeeded checks that there are so many outcomes, and that none is an error.
func succeeded[T any](api kmsg.Key, outcomes []T, want int, code func(T) int16) error {
	for _, outcome := range outcomes {
		if err := codeError(api, code(outcome)); err != nil {
			return err
		}
	}
	return expectCount("outcomes", len(outcomes), want)
}

func expectCount(what string, got, want int) error {
	if got != want {
		return fmt.Errorf("found %d %s, not %d", got, what, want)
	}
	return nil
}
