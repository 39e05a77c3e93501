package main

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-io/klamm/bench/internal/harness"
)

// reading is the cost of one record. Times are in seconds. The figures of what was not measured are NaN.
type reading struct{ cpu, elapsed, allocations float64 }

func (u usage) perRecord() reading {
	n := float64(u.Records)
	return reading{u.CPU.Seconds() / n, u.Elapsed.Seconds() / n, float64(u.Allocations) / n}
}

func (r reading) formatCPU() string {
	return harness.Seconds(r.cpu) + " (" + harness.Rate(1/r.elapsed, "rec/s") + ")"
}

func (r reading) formatElapsed() string {
	return harness.Seconds(r.elapsed) + " (" + harness.Seconds(r.cpu) + ")"
}

func formatAllocations(count float64) string {
	if count < 0.1 {
		return strconv.FormatFloat(count, 'f', 4, 64)
	}
	return harness.ThreeDigits(count)
}

type resultKey struct{ workload, library string }

type results map[resultKey][]reading

func (r results) add(w workload, l library, got reading) {
	key := resultKey{w.name, l.name}
	r[key] = append(r[key], got)
}

// median takes each figure's median by itself.
func (r results) median(w workload, library string) reading {
	var cpu, elapsed, allocations []float64
	for _, got := range r[resultKey{w.name, library}] {
		cpu, elapsed, allocations = append(cpu, got.cpu), append(elapsed, got.elapsed), append(allocations, got.allocations)
	}
	return reading{harness.Quantile(cpu, 0.5), harness.Quantile(elapsed, 0.5), harness.Quantile(allocations, 0.5)}
}

// report returns the results as Markdown.
func report(opts options, r results) string {
	if len(r) == 0 {
		return ""
	}
	var cpu, allocations, latency [][]string
	for _, w := range opts.workloads {
		switch {
		case strings.Join(r.cells(w, reading.formatCPU), "") == w.title:
		case w.Activity == sendingInTurn:
			latency = append(latency, r.ratioRow(w, reading.formatElapsed, func(r reading) float64 { return r.elapsed }))
		default:
			cpu = append(cpu, r.ratioRow(w, reading.formatCPU, func(r reading) float64 { return r.cpu }))
			allocations = append(allocations, r.allocationRow(w))
		}
	}
	ratios := []string{"Against the best peer", "Against pooled records"}
	return fmt.Sprintf("Measured on %s, with %s. Medians of %d rounds of %v.\n"+
		"Unless a row says otherwise: keyed 100-byte records, 12 partitions, no compression, acks=all, idempotence (which "+
		"kafka-go lacks), a linger of %v and batches of %d bytes. The best peer is the best without pooled records. "+
		"Each ratio has its target in brackets.\n",
		harness.DescribeMachine(), peerVersions(), opts.Rounds, opts.Duration, opts.Linger, opts.BatchBytes) +
		harness.Markdown(header("CPU a record (rate)", ratios...), cpu) +
		harness.Markdown(header("Allocations a record", "Target"), allocations) +
		harness.Markdown(header("Time a send (CPU), with defaults, to klamm", ratios...), latency)
}

func header(title string, last ...string) []string {
	cells := []string{title}
	for _, l := range allLibraries {
		cells = append(cells, l.name)
	}
	return append(cells, last...)
}

// cells returns a row's title, and its figure for each library.
func (r results) cells(w workload, format func(reading) string) []string {
	cells := []string{w.title}
	for _, l := range allLibraries {
		cell := ""
		if got := r.median(w, l.name); !math.IsNaN(got.cpu) {
			cell = format(got)
		}
		cells = append(cells, cell)
	}
	return cells
}

func (r results) ratioRow(w workload, format func(reading) string, cost func(reading) float64) []string {
	var peers []float64
	for _, l := range allLibraries {
		if got := cost(r.median(w, l.name)); l.isPeer() && !math.IsNaN(got) {
			peers = append(peers, got)
		}
	}
	own := cost(r.median(w, ours))
	return append(r.cells(w, format),
		harness.Verdict(harness.Quantile(peers, 0)/own, w.target), harness.Verdict(cost(r.median(w, pooled))/own, w.pooledTarget))
}

func (r results) allocationRow(w workload) []string {
	target := ""
	if w.maxAllocations > 0 {
		if target = fmt.Sprint("under ", w.maxAllocations); r.median(w, ours).allocations >= w.maxAllocations {
			target += ", **missed**"
		}
	}
	return append(r.cells(w, func(r reading) string { return formatAllocations(r.allocations) }), target)
}

func peerVersions() string {
	var found []string
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if name := path.Base(module.Path); slices.ContainsFunc(allLibraries[1:], func(l library) bool { return l.name == name }) {
				found = append(found, name+" "+module.Version)
			}
		}
	}
	return cmp.Or(strings.Join(found, ", "), "the libraries in go.mod")
}
