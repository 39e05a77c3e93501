package main

import (
	"math"
	"strings"

	"github.com/klamm-io/klamm/bench/internal/harness"
)

// disk stands in the results for the measurements that involve no broker.
const disk system = "disk"

type unit string

const (
	records     unit = "rec/s"
	fetches     unit = "fetch/s"
	commitsMade unit = "commit/s"
	bandwidth   unit = "MB/s" // Of keys and values.
	elapsed     unit = "s"
	memory      unit = "MB"
)

// format takes a value in bytes, seconds, or units a second.
func (u unit) format(value float64) string {
	switch u {
	case bandwidth, memory:
		return harness.ThreeDigits(value/mb) + " " + string(u)
	case elapsed:
		return harness.Seconds(value)
	}
	return harness.Rate(value, string(u))
}

// metric is a row of the report.
type metric struct {
	name    string
	unit    unit
	targets targets
}

// reading is one measurement. The CPU times are for each record, fetch or commit, and are above zero if known.
type reading struct{ value, brokerCPU, generatorCPU float64 }

func (m metric) format(r reading) string {
	if math.IsNaN(r.value) {
		return ""
	}
	if r.brokerCPU > 0 {
		return m.unit.format(r.value) + " (" + elapsed.format(r.brokerCPU) + ")"
	}
	return m.unit.format(r.value)
}

// advantage returns how many times better ours is than theirs. Only of a rate is more better.
func (m metric) advantage(ours, theirs float64) float64 {
	if strings.HasSuffix(string(m.unit), "/s") {
		return ours / theirs
	}
	return theirs / ours
}

type resultKey struct {
	metric string
	system system
}

type results map[resultKey][]reading

func (r results) add(m metric, s system, got reading) {
	key := resultKey{m.name, s}
	r[key] = append(r[key], got)
}

// median takes each figure's median by itself. The figures of what was not measured are NaN.
func (r results) median(m metric, s system) reading {
	rounds := r[resultKey{m.name, s}]
	return reading{
		value:     harness.Median(rounds, func(r reading) float64 { return r.value }),
		brokerCPU: harness.Median(rounds, func(r reading) float64 { return r.brokerCPU }),
	}
}

type comparison struct {
	name         string
	ours, theirs system
}

// comparisons pair a klamm with a Kafka.
var comparisons = [...]comparison{{"Defaults", klamm, kafka}, {"Cached", klammCached, kafka}, {"Synced", klamm, kafkaFlushing}}

// A target returns the advantage that klamm should have in one comparison.
type target func(results, metric) float64

type targets [len(comparisons)]target

func times(ratio float64) target { return func(results, metric) float64 { return ratio } }

// diskBound asks for Kafka's rate, or 80% of the disk's if that is less.
func diskBound(r results, m metric) float64 {
	return min(1, 0.8*r.median(diskRate, disk).value/r.median(m, kafka).value)
}

// cachedPlus asks that syncing add no more than one sync to klamm's latency.
func cachedPlus(sync metric) target {
	return func(r results, m metric) float64 {
		return r.median(m, kafka).value / (r.median(m, klammCached).value + r.median(sync, disk).value)
	}
}
