package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// TestMain lets the test binary stand in for the program as a child.
func TestMain(m *testing.M) {
	if os.Getenv(trialVariable) != "" {
		main()
		return
	}
	m.Run()
}

func runBriefly(t *testing.T, args ...string) string {
	t.Helper()
	dir := t.TempDir()
	args = append(strings.Fields("-rounds 1 -duration 1ms -warmup 1ms -batch-bytes 16384"), append(args, "-dir", dir)...)
	var out strings.Builder
	if err := run(t.Context(), args, &out, io.Discard); err != nil {
		t.Fatal(err)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("the run left %v, %v", left, err)
	}
	return out.String()
}

func TestEveryWorkloadRunsWithKlamm(t *testing.T) {
	out := runBriefly(t, "-clients", ours)
	for _, w := range allWorkloads() {
		if !strings.Contains(out, "| "+w.title+" |") {
			t.Errorf("the report has no row %q:\n%s", w.title, out)
		}
	}
}

func TestEveryLibraryProducesAndConsumes(t *testing.T) {
	profiles := t.TempDir()
	out := runBriefly(t, "-workloads", "produce,consume", "-cpuprofile", profiles)
	if want := "| klamm | franz-go | franz-go-pooled | sarama | kafka-go | Against"; !strings.Contains(out, want) {
		t.Errorf("the report has no %q:\n%s", want, out)
	}
	if info, err := os.Stat(filepath.Join(profiles, "consume.pprof")); err != nil || info.Size() == 0 {
		t.Errorf("the profile is %v, %v", info, err)
	}
}

func TestLostRepeatedAndFailedRecordsSpoilAMeasurement(t *testing.T) {
	var failed, repeated tally
	failed.note(0, errors.New("refused"))
	repeated.note(0, nil)
	repeated.note(0, nil)
	p := &pass{start: 5, end: 9, recordBytes: 2, cursors: make([]cursor, 1)}
	for name, err := range map[string]error{
		"failed":   failed.await(1),
		"repeated": repeated.await(1),
		"lost":     usage{Produced: 2}.checkArrived(1),
		"skipped":  p.see(0, 6, []byte("k"), []byte("v")),
		"cut":      p.see(0, 5, []byte("k"), nil),
	} {
		if err == nil {
			t.Errorf("a %s record went unnoticed", name)
		}
	}
}

func TestReportComparesMediansWithTheBestPeer(t *testing.T) {
	workloads, r := allWorkloads()[:3], results{}
	for name, nanos := range map[string][]float64{ours: {900, 200, 100}, "franz-go": {800}, pooled: {420}, "sarama": {460}} {
		for _, n := range nanos {
			r.add(workloads[0], library{name: name}, reading{cpu: n / 1e9, elapsed: 0.5e-6, allocations: n / 8000})
		}
	}
	got := report(options{workloads: workloads}, r)
	for _, want := range []string{
		"| 460 ns (2.00M rec/s) | 2.30x (2.5x, **missed**) | 2.10x (2x) |\n\n",
		"| Produce | 0.0250 | 0.10 | 0.0525 | 0.0575 | under 0.02, **missed** |\n",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got:\n%s\nwant it to hold:\n%s", got, want)
		}
	}
}

func TestBadFlagsNameTheRemedy(t *testing.T) {
	for args, want := range map[string]string{
		"-workloads prod":  "choose from produce,",
		"-clients other":   "choose from klamm,",
		"-rounds 0":        "above zero",
		"-linger 0":        "above zero",
		"-batch-bytes 100": "from 16384",
		"produce":          "with -workloads",
	} {
		if _, err := parseFlags(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
