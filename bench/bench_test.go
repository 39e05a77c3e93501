package main

import (
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/record"
)

func TestEveryWorkloadRunsOnKlamm(t *testing.T) {
	for _, s := range allSuites() {
		t.Run(s.name, func(t *testing.T) {
			if s.program != nil || slices.ContainsFunc(s.workloads, func(w workload) bool { return w.external }) {
				t.Skip("it needs other programs")
			}
			dir := t.TempDir()
			args := append(strings.Fields("-quick -rounds 1 -duration 20ms -prefault-gb 0 -scale 0.001"), "-suites", s.name, "-dir", dir)
			var out strings.Builder
			if err := run(t.Context(), args, &out, t.Output()); err != nil {
				t.Fatal(err)
			}
			for _, table := range s.tables {
				for _, m := range table.rows {
					if !strings.Contains(out.String(), "| "+m.name+" |") {
						t.Errorf("the report has no row %q:\n%s", m.name, &out)
					}
				}
			}
			if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
				t.Errorf("the run left %v, %v", left, err)
			}
		})
	}
}

func TestAProgramsOutputIsAPartOfTheReport(t *testing.T) {
	var out strings.Builder
	args := append(strings.Fields("-suites cli -quick -rounds 1 -prefault-gb 0 -scale 0.00001 -dir"), t.TempDir())
	if err := run(t.Context(), args, &out, io.Discard); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{" targets are met.\n", "\n## The commands and the console\n\n`-suites cli` took ", "| Produce |"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the report lacks %q:\n%s", want, &out)
		}
	}
}

func TestAdvancedBatchHasTheNextSequenceAndAValidCRC(t *testing.T) {
	for _, s := range []shape{small, large, bulkIn(record.Zstd)} {
		batch, err := s.newBatch()
		if err != nil {
			t.Fatal(err)
		}
		sequencer := newSequencer(batch)
		want := math.MaxInt32 - 50*int64(s.batchRecords) // So that it wraps, which flips every bit.
		batch.SetProducer(42, 3, int32(want))
		for range 100 {
			sequencer.advance(batch)
			want = (want + int64(s.batchRecords)) % (math.MaxInt32 + 1)
			if err := batch.CheckCRC(); err != nil || int64(batch.BaseSequence()) != want {
				t.Fatalf("%+v: sequence %d, %v; want %d", s, batch.BaseSequence(), err, want)
			}
		}
	}
}

func TestReportComparesMediansWithTargets(t *testing.T) {
	r := results{}
	for _, value := range []float64{90e3, 1e3, 100e3} {
		r.add(smallRate, klamm, reading{value: value, brokerCPU: 8e-6})
	}
	r.add(smallRate, kafka, reading{value: 50e3})
	r.add(bulkRate, klamm, reading{value: 180 * mb})
	r.add(bulkRate, kafka, reading{value: 300 * mb})
	r.add(diskRate, disk, reading{value: 187.5 * mb})
	r.add(latencyP50, klamm, reading{value: 250e-6})
	r.add(latencyP50, klammCached, reading{value: 100e-6})
	r.add(latencyP50, kafka, reading{value: 300e-6})
	r.add(diskSyncP50, disk, reading{value: 200e-6})
	const want = `
| Workload | klamm | klamm-cached | kafka | Defaults | Cached |
| --- | --- | --- | --- | --- | --- |
| Small | 90.0k rec/s (8.00 µs) |  | 50.0k rec/s | 1.80x (2x, **missed**) |  |
| Bulk | 180 MB/s |  | 300 MB/s | 0.60x (0.5x) |  |
| Send to arrival, p50 | 250 µs | 100 µs | 300 µs | 1.20x (1x) | 3.00x (2x) |
`
	if got := report(options{}, nodeSuite(), r); !strings.Contains(got, want) {
		t.Errorf("got:\n%s\nwant it to hold:%s", got, want)
	}
}

func TestBadFlagsNameTheRemedy(t *testing.T) {
	for args, want := range map[string]string{
		"-workloads smal":                   "choose from small,",
		"-systems klamm,other":              "choose from klamm,",
		"-quick -systems kafka":             "nothing is left to measure",
		"-rounds 0":                         "above zero",
		"-in-flight 6":                      "from 1 to 5",
		"-suites cluster -workloads wide":   "choose from small,bulk,latency",
		"-suites cluster -addr :1":          "nothing is left",
		"-pid 1":                            "needs -addr",
		"-update -workloads small":          "leave out -workloads",
		"-update -quick":                    "leave out -quick",
		"-update -rounds 2":                 "leave out -rounds",
		"-update -warmup 1s":                "leave out -warmup",
		"-suites client -workloads produce": "run ./client",
		"small":                             "with -workloads",
	} {
		if _, err := parseFlags(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
