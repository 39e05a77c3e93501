package main

import (
	"context"
	"slices"
)

// suite is a part of the comparison whose workloads share a setting.
type suite struct {
	name, title       string // For -suites, and for a heading.
	clustered, secure bool
	workloads         []workload
	tables            []table
}

func (s suite) String() string { return s.name }

// table has a column for each system, and one for each comparison, which a metric's targets follow in order.
type table struct {
	title    string
	rows     []metric
	systems  []system
	compared []comparison
}

type workload struct {
	name         string
	run          func(context.Context, *trial) error
	systems      []system
	needsDisk    bool              // A target depends on the disk's speed, so that is measured in the same rounds.
	oneShot      bool              // It times one event, so there is no load to warm Kafka up with.
	ownBroker    bool              // Each trial gets a new process.
	needsProcess bool              // It uses the broker's process or files, which -addr does not give.
	external     bool              // It runs programs other than klamm, so -quick leaves it out.
	settings     map[string]string // For an own broker, whether it is klamm or Kafka.
}

func (w workload) String() string { return w.name }

func allSuites() []suite {
	return slices.Concat([]suite{nodeSuite(), securitySuite(), clusterSuite()}, scaleSuites(), transferSuites(), strainSuites())
}
