package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// suite is a part of the comparison whose workloads share a setting. Suites with the same setting share their
// brokers too, so that Kafka is warmed once.
type suite struct {
	name, title       string // For -suites, and for a heading.
	clustered, secure bool
	settings          map[string]string // For its brokers, whether they are klamm or Kafka.
	workloads         []workload
	tables            []table
	program           *program // In the place of workloads and tables.
}

func (s suite) String() string { return s.name }

// setting is equal among the suites that can share brokers. In its order, the plainest come first.
func (s suite) setting() string {
	return fmt.Sprint(s.program != nil, s.clustered, s.secure, len(s.settings), s.settings)
}

// table has a column for each system, and one for each comparison, which a metric's targets follow in order.
type table struct {
	title    string
	rows     []metric
	systems  []system
	compared []comparison
}

type workload struct {
	name     string
	run      func(context.Context, *trial) error
	systems  []system
	settings map[string]string // For an own broker, beyond those of the suite.
	adjust   func(*options)    // It changes the rounds or their length, for this workload alone.

	needsDisk    bool // A target depends on the disk's speed, so that is measured in the same rounds.
	oneShot      bool // It times one event, so there is no load to warm Kafka up with.
	ownBroker    bool // Each trial gets a new process.
	ownRounds    bool // One trial takes all the rounds, since its input is slow to make.
	needsProcess bool // It uses the broker's process or files, which -addr does not give.
	external     bool // It runs programs other than klamm, so -quick leaves it out.
}

func (w workload) String() string { return w.name }

// allSuites is in the order in which they run. Failover is late, because it costs Kafka its warm processes.
func allSuites() []suite {
	all := slices.Concat(
		[]suite{nodeSuite(), coordinatorSuite(), lifecycleSuite(), guardSuite(), tlsSuite(), clusterSuite()},
		scaleSuites(), transferSuites(), strainSuites(), []suite{failoverSuite()}, programSuites())
	slices.SortStableFunc(all, func(a, b suite) int { return cmp.Compare(a.setting(), b.setting()) })
	return all
}
