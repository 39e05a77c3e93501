package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"text/tabwriter"
	"time"
)

const (
	// warmUp is long enough for all that expires to have done so twice.
	warmUp = 6 * time.Minute
	// shortestJudged leaves each quarter of the rest several rounds.
	shortestJudged = 20 * time.Minute
	// tolerance is the share by which a median may rise from one quarter to the next, on top of the resource's slack.
	tolerance = 0.02
	// leap is the share by which the last quarter may pass all others, as when a pool takes its next step.
	leap    = 0.5
	periods = 10
)

// verdict is what the samples of a gauge say.
type verdict string

const (
	level     verdict = "level"
	grows     verdict = "GROWS"
	unsampled verdict = "HAS NO SAMPLES"
	resets    verdict = "(restarted)"
	tooShort  verdict = "(too short)"
)

// judge compares the medians of four parts of the run after the warm-up, which noise and a sawtooth leave alone.
// A leak raises each above the one before, unless it begins late; then it must be steep. One step, as when other
// work on the machine ends and the load speeds up, can raise two of them, but never three.
func (g *gauge) judge(length time.Duration) verdict {
	switch {
	case len(g.samples) == 0:
		return unsampled
	case g.resets:
		return resets
	case length < shortestJudged:
		return tooShort
	}
	m := g.medians(warmUp, length, 4)
	passes := func(later, earlier, share float64) bool { return later > earlier*(1+share)+g.slack }
	rises := func(part int) bool { return passes(m[part], m[part-1], tolerance) }
	switch {
	case slices.ContainsFunc(m, math.IsNaN):
		return unsampled
	case rises(1) && rises(2) && rises(3), passes(m[3], slices.Max(m[:3]), leap):
		return grows
	}
	return level
}

// medians divides a time into equal parts. That of a part with no samples is NaN.
func (g *gauge) medians(from, to time.Duration, parts int) []float64 {
	values := make([][]float64, parts)
	for _, s := range g.samples {
		if s.at >= from {
			part := min(int((s.at-from)*time.Duration(parts)/(to-from)), parts-1)
			values[part] = append(values[part], s.value)
		}
	}
	medians := make([]float64, parts)
	for i, part := range values {
		if medians[i] = math.NaN(); len(part) > 0 {
			medians[i] = slices.Sorted(slices.Values(part))[len(part)/2]
		}
	}
	return medians
}

// report prints each gauge's median by period, and its verdict. It returns those that fail.
func report(w io.Writer, gauges []*gauge) (err error) {
	length := sampleInterval
	for _, g := range gauges {
		if len(g.samples) > 0 {
			length = max(length, g.samples[len(g.samples)-1].at)
		}
	}
	parts := min(periods, 1+int(length/(5*sampleInterval)))
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "\tmedian up to\t")
	for i := range parts {
		fmt.Fprintf(table, "%.1fm\t", length.Minutes()*float64(i+1)/float64(parts))
	}
	fmt.Fprintln(table)
	for _, g := range gauges {
		fmt.Fprintf(table, "%s\t%s\t", g.owner, g.name)
		for _, median := range g.medians(0, length, parts) {
			fmt.Fprintf(table, "%.4g\t", math.Round(median*10)/10)
		}
		v := g.judge(length)
		fmt.Fprintf(table, "  %s\n", v)
		if v == grows || v == unsampled {
			err = errors.Join(err, fmt.Errorf("%s, %s: %s", g.owner, g.name, v))
		}
	}
	return errors.Join(err, table.Flush())
}
