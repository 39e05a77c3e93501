package main

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

// heapOf samples a function of the minute, with up to 10% of noise either way.
func heapOf(length time.Duration, mib func(minute float64) float64) *gauge {
	g, random := &gauge{owner: "node 1", resource: heap}, rand.New(rand.NewPCG(1, 2))
	for at := sampleInterval; at <= length; at += sampleInterval {
		g.samples = append(g.samples, sample{at, mib(at.Minutes()) * (0.9 + 0.2*random.Float64())})
	}
	return g
}

func TestJudgeTellsALeakFromNoise(t *testing.T) {
	for name, test := range map[string]struct {
		mib  func(minute float64) float64
		want verdict
	}{
		"noise":                    {func(float64) float64 { return 20 }, level},
		"a sawtooth":               {func(m float64) float64 { return 20 + 10*math.Mod(m, 2.3) }, level},
		"a warm-up":                {func(m float64) float64 { return 4 * min(m, 5) }, level},
		"a curve that flattens":    {func(m float64) float64 { return 20 * (1 - math.Exp(-m/6)) }, level},
		"one step":                 {func(m float64) float64 { return 20 + 8*math.Floor(m/40) }, level},
		"a spike at the end":       {func(m float64) float64 { return 20 + 100*math.Floor(m/57) }, level},
		"a leak of 4 MiB an hour":  {func(m float64) float64 { return 20 + m/15 }, grows},
		"a leak under a sawtooth":  {func(m float64) float64 { return 20 + m/5 + 10*math.Mod(m, 2.3) }, grows},
		"a leak in steps":          {func(m float64) float64 { return 20 + 2*math.Floor(m/10) }, grows},
		"a leak that begins late":  {func(m float64) float64 { return 20 + 2*max(0, m-42) }, grows},
		"a leak that slows, a bit": {func(m float64) float64 { return 20 + math.Sqrt(m) }, grows},
	} {
		if got := heapOf(time.Hour, test.mib).judge(time.Hour); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestJudgeTakesNoStepForALeak(t *testing.T) {
	for at := range 60 {
		g := heapOf(time.Hour, func(m float64) float64 { return 20 + 6*min(1, max(0, m-float64(at))) })
		if got := g.judge(time.Hour); got != level {
			t.Errorf("a step at minute %d: got %q, want %q", at, got, level)
		}
	}
}

func TestReportFailsOnGrowthAndOnMissingSamples(t *testing.T) {
	flat, leak := func(float64) float64 { return 20 }, func(m float64) float64 { return m }
	restarted := heapOf(time.Hour, leak)
	restarted.resets = true
	for _, test := range []struct {
		gauges []*gauge
		want   verdict
		fails  bool
	}{
		{[]*gauge{heapOf(time.Hour, flat)}, level, false},
		{[]*gauge{heapOf(time.Hour, leak), heapOf(time.Hour, flat)}, grows, true},
		{[]*gauge{heapOf(time.Minute, leak)}, tooShort, false},
		{[]*gauge{restarted}, resets, false},
		{[]*gauge{heapOf(0, flat)}, unsampled, true},
		{[]*gauge{heapOf(time.Hour, flat), heapOf(time.Hour/2, flat)}, unsampled, true},
	} {
		var table strings.Builder
		if err := report(&table, test.gauges); (err != nil) != test.fails || !strings.Contains(table.String(), string(test.want)) {
			t.Errorf("got %v, want failure to be %t and the verdict %q in:\n%s", err, test.fails, test.want, &table)
		}
	}
}

func TestTallyRequiresEveryDeed(t *testing.T) {
	tally := newTally()
	for _, d := range deeds {
		if tally.check() == nil {
			t.Errorf("it passes with no %s", d)
		}
		tally.add(d)
	}
	if err := tally.check(); err != nil {
		t.Error(err)
	}
	if tally.fail(groups); tally.check() == nil {
		t.Error("it passes though half of the groups failed")
	}
}
