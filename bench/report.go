package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/internal/rig"
)

// report returns a suite's results as Markdown.
func report(opts options, s suite, r results) string {
	var text strings.Builder
	text.WriteString("Measured on " + harness.DescribeMachine())
	for key := range r {
		if key.system.isKafka() {
			fmt.Fprintf(&text, ", beside Kafka %s (warmed for %v a node and %v a load)", rig.KafkaVersion, opts.jvmWarmup, opts.workloadWarmup)
			break
		}
	}
	fmt.Fprintf(&text, ".\nMedians of %d rounds. By default a load lasts %v, with %d requests in flight.", opts.Rounds, opts.duration, opts.inFlight)
	if opts.scale != 1 {
		fmt.Fprintf(&text, " The big inputs are %g times the size that the rows name.", opts.scale)
	}
	text.WriteString("\n")
	for _, t := range s.tables {
		text.WriteString(r.table(t))
	}
	return text.String()
}

// table leaves out the rows and columns in which nothing was measured.
func (r results) table(t table) string {
	header := []string{t.title}
	for _, s := range t.systems {
		header = append(header, s.String())
	}
	for _, c := range t.compared {
		header = append(header, c.name)
	}
	var rows [][]string
	for _, m := range t.rows {
		row := []string{m.name}
		for _, s := range t.systems {
			row = append(row, m.format(r.median(m, s)))
		}
		for i, c := range t.compared {
			row = append(row, r.verdict(m, c, m.targets[i]))
		}
		if strings.Join(row[1:], "") != "" {
			rows = append(rows, row)
		}
	}
	return harness.Markdown(header, rows)
}

func (r results) verdict(m metric, c comparison, target target) string {
	got := m.advantage(r.median(m, c.ours).value, r.median(m, c.theirs).value)
	want := math.NaN()
	if target != nil {
		want = target(r, m)
	}
	return harness.Verdict(got, want)
}
