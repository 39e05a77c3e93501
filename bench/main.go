// Bench measures klamm beside Apache Kafka on the same machine, and prints Markdown tables.
// Run it from this folder, on Linux, while nothing else runs:
//
//	go run .                          # the whole comparison of one node
//	go run . -cluster                 # that of three nodes
//	go run . -secure                  # one node behind TLS, SCRAM and ACLs
//	go run . -quick                   # klamm alone
//	go run . -workloads small,wide    # some rows; -help lists them
//	go run ./client                   # the Go client beside other libraries
//
// The load generator shares the machine with the broker, so it encodes requests ahead of time and never decodes
// a record. It checks the error code of every reply, and that the log holds all that was acknowledged.
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"slices"
	"time"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/internal/rig"
)

type options struct {
	harness.Command
	clustered, secure bool
	workloads         []workload
	systems           []system

	inFlight                  int
	duration                  time.Duration
	jvmWarmup, workloadWarmup time.Duration
	recoveryGB, backlogGB     float64
	prefaultGB                float64
	addr                      string
	pid                       int
}

func main() { harness.Main(run) }

// run prints what it has measured even if it cannot finish.
func run(ctx context.Context, args []string, out, progress io.Writer) error {
	opts, err := parseFlags(args, progress)
	if err != nil {
		return err
	}
	if opts.addr == "" && opts.hasKlamm() {
		// Now, so that a broken build does not show only after Kafka's warm-up.
		if _, err := rig.BuildKlamm(); err != nil {
			return err
		}
	}
	if opts.Dir, err = os.MkdirTemp(opts.Dir, "klamm-bench-"); err != nil {
		return err
	}
	r := &runner{options: opts, results: results{}, brokers: map[system]*broker{}}
	err = r.runAll(ctx)
	_, writeErr := io.WriteString(out, report(opts, r.results))
	return errors.Join(err, writeErr, os.RemoveAll(opts.Dir))
}

func parseFlags(args []string, progress io.Writer) (opts options, err error) {
	var systemNames string
	var quick bool
	choices := harness.Join(loneWorkloads()) + "; with -cluster, " + harness.Join(clusterWorkloads()) +
		"; with -secure, " + harness.Join(secureWorkloads())
	opts.Command, err = harness.Parse(args, progress, choices, func(flags *flag.FlagSet) {
		flags.BoolVar(&opts.clustered, "cluster", false, "measure three nodes that each hold a replica, instead of one")
		flags.BoolVar(&opts.secure, "secure", false, "measure one node over TLS, with SCRAM and 1,000 ACLs")
		flags.StringVar(&systemNames, "systems", harness.Join(allSystems), "what to measure it on")
		flags.BoolVar(&quick, "quick", false, "leave Kafka out of the systems")
		flags.IntVar(&opts.inFlight, "in-flight", 5, "Produce or OffsetCommit requests in flight on a connection, from 1 to 5")
		flags.DurationVar(&opts.duration, "duration", 2*time.Second, "the length of one measurement")
		flags.DurationVar(&opts.jvmWarmup, "jvm-warmup", 70*time.Second, "the load on a new Kafka before anything is measured, for each node")
		flags.DurationVar(&opts.workloadWarmup, "warmup", 25*time.Second, "the further load on Kafka before each workload")
		flags.Float64Var(&opts.recoveryGB, "recovery-gb", 2, "the data in the broker when it is killed; recovery-10x has ten times as much")
		flags.Float64Var(&opts.backlogGB, "backlog-gb", 1, "the data that catch-up reads over and over")
		flags.Float64Var(&opts.prefaultGB, "prefault-gb", 4, "the memory to touch and free before a heavy load; a light one gets an eighth")
		flags.StringVar(&opts.addr, "addr", "", "a running one-node broker to use, as klamm unless -systems names only Kafka's modes")
		flags.IntVar(&opts.pid, "pid", 0, "the process at -addr, for its CPU time and memory")
	})
	if err != nil {
		return options{}, err
	}
	if opts.workloads, err = harness.Choose("workload", opts.allWorkloads(), opts.WorkloadNames); err != nil {
		return options{}, err
	}
	if opts.systems, err = harness.Choose("system", allSystems, systemNames); err != nil {
		return options{}, err
	}
	if quick || opts.addr != "" && opts.hasKlamm() {
		opts.systems = slices.DeleteFunc(opts.systems, system.isKafka)
	}
	if opts.addr != "" {
		opts.workloads = slices.DeleteFunc(opts.workloads, func(w workload) bool { return w.ownBroker || slices.Contains(w.systems, klammGuarded) })
	}
	return opts, opts.check()
}

func (o options) allWorkloads() []workload {
	switch {
	case o.clustered:
		return clusterWorkloads()
	case o.secure:
		return secureWorkloads()
	}
	return loneWorkloads()
}

func (o options) hasKlamm() bool {
	return slices.ContainsFunc(o.systems, func(s system) bool { return !s.isKafka() })
}

func (o options) check() error {
	switch {
	case len(o.systems) == 0 || len(o.workloads) == 0:
		return errors.New("nothing is left to measure: -quick leaves out Kafka, and -addr the workloads that start a broker")
	case o.duration <= 0 || o.recoveryGB <= 0 || o.backlogGB <= 0:
		return errors.New("-duration, -recovery-gb and -backlog-gb must be above zero")
	case o.inFlight < 1 || o.inFlight > 5:
		return errors.New("-in-flight must be from 1 to 5, which is the most that an idempotent producer may have")
	case o.clustered && o.addr != "":
		return errors.New("-cluster starts its own nodes, so leave out -addr")
	case o.secure && (o.clustered || o.addr != ""):
		return errors.New("-secure starts its own lone node, so leave out -cluster and -addr")
	case o.pid != 0 && o.addr == "":
		return errors.New("-pid needs -addr")
	}
	return nil
}
