package record

import (
	"maps"
	"slices"
	"testing"
)

const benchRecords = 360

func reportRecordRate(b *testing.B, perOp int) {
	b.ReportMetric(float64(b.N*perOp)/b.Elapsed().Seconds()/1e6, "Mrec/s")
}

func benchValidate(b *testing.B, batch Batch) {
	c := NewCoder()
	rules := &Rules{MaxBytes: 1 << 20, BoundTimestamps: true, TimestampBeforeMaxMs: -1, TimestampAfterMaxMs: 3_600_000}
	b.ReportAllocs()
	for b.Loop() {
		must(c.Validate(batch, rules, now))
	}
	reportRecordRate(b, int(batch.Count()))
}

func BenchmarkValidate(b *testing.B) {
	batches := dialects(events(benchRecords))
	batches["one record"] = events(1)
	for _, name := range slices.Sorted(maps.Keys(batches)) {
		b.Run(name, func(b *testing.B) { benchValidate(b, batches[name]) })
	}
}

func BenchmarkRecords(b *testing.B) {
	c, batch := NewCoder(), events(benchRecords)
	b.ReportAllocs()
	for b.Loop() {
		for r, err := range c.Records(batch) {
			must(r, err)
		}
	}
	reportRecordRate(b, benchRecords)
}

func BenchmarkBuilder(b *testing.B) {
	var builder Builder
	key, value := noise(10), noise(100)
	b.ReportAllocs()
	for b.Loop() {
		builder.Reset()
		for range benchRecords {
			builder.Add(now, key, value)
		}
		builder.Build()
	}
	reportRecordRate(b, benchRecords)
}
