// Bench measures klamm beside Apache Kafka on the same machine, and prints Markdown tables.
// Run it from this folder, on Linux, while nothing else runs:
//
//	go run .                          # the whole comparison
//	go run . -suites cluster,tls      # some parts of it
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
	clustered, secure bool // Of the suite that is running.
	quick             bool
	suites            []suite
	systems           []system

	inFlight                  int
	duration                  time.Duration
	jvmWarmup, workloadWarmup time.Duration
	scale                     float64 // Multiplies the size of each big input.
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
	for _, s := range opts.suites {
		if ctx.Err() == nil {
			err = errors.Join(err, r.runSuite(ctx, s))
			_, writeErr := io.WriteString(out, report(opts, s, r.results))
			err = errors.Join(err, writeErr)
		}
	}
	return errors.Join(err, os.RemoveAll(opts.Dir))
}

func parseFlags(args []string, progress io.Writer) (opts options, err error) {
	var suiteNames, systemNames string
	choices := "those of the suites"
	opts.Command, err = harness.Parse(args, progress, choices, func(flags *flag.FlagSet) {
		flags.StringVar(&suiteNames, "suites", harness.Join(allSuites()), "the parts of the comparison to run")
		flags.StringVar(&systemNames, "systems", harness.Join(allSystems), "what to measure it on")
		flags.BoolVar(&opts.quick, "quick", false, "leave out Kafka, and the workloads that run other programs")
		flags.IntVar(&opts.inFlight, "in-flight", 5, "Produce or OffsetCommit requests in flight on a connection, from 1 to 5")
		flags.DurationVar(&opts.duration, "duration", 2*time.Second, "the length of one measurement")
		flags.DurationVar(&opts.jvmWarmup, "jvm-warmup", 70*time.Second, "the load on a new Kafka before anything is measured, for each node")
		flags.DurationVar(&opts.workloadWarmup, "warmup", 25*time.Second, "the further load on Kafka before each workload")
		flags.Float64Var(&opts.scale, "scale", 1, "the size of the big inputs, as a multiple of the usual")
		flags.Float64Var(&opts.prefaultGB, "prefault-gb", 4, "the memory to touch and free before a heavy load; a light one gets an eighth")
		flags.StringVar(&opts.addr, "addr", "", "a running one-node broker to use, as klamm unless -systems names only Kafka's modes")
		flags.IntVar(&opts.pid, "pid", 0, "the process at -addr, for its CPU time and memory")
	})
	if err != nil {
		return options{}, err
	}
	if opts.suites, err = harness.Choose("suite", allSuites(), suiteNames); err != nil {
		return options{}, err
	}
	if opts.systems, err = harness.Choose("system", allSystems, systemNames); err != nil {
		return options{}, err
	}
	if opts.quick || opts.addr != "" && opts.hasKlamm() {
		opts.systems = slices.DeleteFunc(opts.systems, system.isKafka)
	}
	if err := opts.narrowSuites(); err != nil {
		return options{}, err
	}
	return opts, opts.check()
}

// narrowSuites keeps the workloads that were named and can run, and the suites that still have some.
func (o *options) narrowSuites() error {
	var all []workload
	for _, s := range o.suites {
		all = append(all, s.workloads...)
	}
	named, err := harness.Choose("workload", all, o.WorkloadNames)
	for i, s := range o.suites {
		o.suites[i].workloads = slices.DeleteFunc(s.workloads, func(w workload) bool {
			startsBroker := s.clustered || s.secure || w.ownBroker || w.needsProcess || slices.Contains(w.systems, klammGuarded)
			return o.quick && w.external || o.addr != "" && startsBroker || !slices.ContainsFunc(named, func(n workload) bool { return n.name == w.name })
		})
	}
	o.suites = slices.DeleteFunc(o.suites, func(s suite) bool { return len(s.workloads) == 0 })
	return err
}

func (o options) hasKlamm() bool {
	return slices.ContainsFunc(o.systems, func(s system) bool { return !s.isKafka() })
}

func (o options) check() error {
	switch {
	case len(o.systems) == 0 || len(o.suites) == 0:
		return errors.New("nothing is left to measure: -quick leaves out Kafka, and -addr the workloads that start a broker")
	case o.duration <= 0 || o.scale <= 0:
		return errors.New("-duration and -scale must be above zero")
	case o.inFlight < 1 || o.inFlight > 5:
		return errors.New("-in-flight must be from 1 to 5, which is the most that an idempotent producer may have")
	case o.pid != 0 && o.addr == "":
		return errors.New("-pid needs -addr")
	}
	return nil
}
