package cli

import (
	"math"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// A meter has the latencies of one client, in microseconds, and the time of its last record.
type meter struct {
	latencies *hdrhistogram.Histogram
	last      time.Duration
}

const longestLatency = time.Hour

func newMeters(n int) (meters []*meter) {
	for range n {
		meters = append(meters, &meter{latencies: hdrhistogram.New(1, longestLatency.Microseconds(), 3)})
	}
	return meters
}

func (m *meter) note(due, now time.Duration) {
	_ = m.latencies.RecordValue(max(min(now-due, longestLatency), 0).Microseconds()) // It is within the range.
	m.last = now
}

// sum returns nil for no meters.
func (l *load) sum(meters []*meter) *benchSide {
	if len(meters) == 0 {
		return nil
	}
	all := newMeters(1)[0]
	for _, m := range meters {
		all.latencies.Merge(m.latencies)
		all.last = max(all.last, m.last)
	}
	records, seconds := all.latencies.TotalCount(), all.last.Seconds()
	if l.rate > 0 { // The last record is due at the start of its share of the time.
		seconds = max(seconds, float64(records)/float64(l.rate))
	}
	rate := float64(records) / max(seconds, 1e-9)
	at := func(percentile float64) float64 { return float64(all.latencies.ValueAtPercentile(percentile)) / 1000 }
	return &benchSide{
		Records: records, Seconds: math.Round(seconds*1e6) / 1e6, RecordsPerSecond: math.Round(rate*10) / 10, MBPerSecond: math.Round(rate*float64(l.size)/1e3) / 1e3,
		Latency: latencyMS{P50: at(50), P90: at(90), P99: at(99), P999: at(99.9), Max: at(100)},
	}
}
