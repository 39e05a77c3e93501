package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/internal/rig"
)

// report returns the results as Markdown.
func report(opts options, s suite, r results) string {
	if len(r) == 0 {
		return ""
	}
	setting := "one node"
	if s.clustered {
		setting = fmt.Sprintf("%d nodes and replicas, and min.insync.replicas=%d", clusterNodes, minInSyncReplicas)
	}
	if s.secure {
		setting = fmt.Sprintf("TLS 1.3, SCRAM-SHA-256 and %d ACLs", aclCount)
	}
	text := fmt.Sprintf("Measured on %s. Kafka is %s. Medians of %d rounds of %v, with %d requests in flight; %s.\n"+
		"In brackets are the CPU time of all brokers for each record, fetch or commit, and the target for each ratio.\n",
		harness.DescribeMachine(), rig.KafkaVersion, opts.Rounds, opts.duration, opts.inFlight, setting)
	for _, t := range s.tables {
		text += r.table(t.title, t.rows, t.systems, t.compared)
	}
	return text + "\n"
}

// table has a column for each system, and one for each comparison, which a metric's targets follow in order.
// It leaves out the rows and columns in which nothing was measured.
func (r results) table(title string, metrics []metric, systems []system, compared []comparison) string {
	header := []string{title}
	for _, s := range systems {
		header = append(header, s.String())
	}
	for _, c := range compared {
		header = append(header, c.name)
	}
	var rows [][]string
	for _, m := range metrics {
		row := []string{m.name}
		for _, s := range systems {
			row = append(row, m.format(r.median(m, s)))
		}
		for i, c := range compared {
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
