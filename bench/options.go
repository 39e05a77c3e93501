package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/klamm-io/klamm/bench/internal/harness"
)

type options struct {
	harness.Command
	suites            []suite
	systems           []system
	clustered, secure bool // Of the suite that is running.
	quick, update     bool

	inFlight                  int
	duration                  time.Duration
	jvmWarmup, workloadWarmup time.Duration
	scale                     float64 // Multiplies the size of each big input.
	prefaultGB                float64
	profileDir                string
	addr                      string
	pid                       int
}

func parseFlags(args []string, progress io.Writer) (opts options, err error) {
	var suiteNames, systemNames, choices string
	for _, s := range allSuites() {
		if s.program == nil {
			choices += fmt.Sprintf("\n  %s: %s", s, harness.Join(s.workloads))
		}
	}
	var flags *flag.FlagSet
	opts.Command, err = harness.Parse(args, progress, "each suite's:"+choices, func(set *flag.FlagSet) {
		flags = set
		flags.StringVar(&suiteNames, "suites", harness.Join(allSuites()), "the parts of the comparison to run")
		flags.StringVar(&systemNames, "systems", harness.Join(allSystems), "what to measure it on")
		flags.BoolVar(&opts.quick, "quick", false, "leave out the peers, and the workloads that run other programs")
		flags.BoolVar(&opts.update, "update", false, "as each suite ends, rewrite its part of docs/benchmarks.md, the chart and the README's figures")
		flags.IntVar(&opts.inFlight, "in-flight", 5, "Produce or OffsetCommit requests in flight on a connection, from 1 to 5")
		flags.DurationVar(&opts.duration, "duration", 2*time.Second, "the length of one measurement")
		flags.DurationVar(&opts.jvmWarmup, "jvm-warmup", 70*time.Second, "the load on a new Kafka before anything is measured, for each node")
		flags.DurationVar(&opts.workloadWarmup, "warmup", 25*time.Second, "the further load on Kafka before each workload")
		flags.Float64Var(&opts.scale, "scale", 1, "the size of the big inputs, as a multiple of the usual")
		flags.Float64Var(&opts.prefaultGB, "prefault-gb", 4, "the memory to touch and free, after a sync, before a heavy load; a light one gets an eighth; 0 skips both")
		flags.StringVar(&opts.profileDir, "profile", "", "a folder for perf's CPU profiles of klamm, one for each system and each workload that starts no broker")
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
	if opts.WorkloadNames != "" || opts.addr != "" || len(opts.systems) < len(allSystems) { // A program has its own such flags.
		opts.suites = slices.DeleteFunc(opts.suites, func(s suite) bool { return s.program != nil })
	}
	if opts.quick || opts.addr != "" && opts.hasKlamm() {
		opts.systems = slices.DeleteFunc(opts.systems, system.isKafka)
	}
	return opts, errors.Join(opts.narrowSuites(), opts.check(), opts.checkUpdate(flags))
}

// narrowSuites keeps the workloads that were named and can run, and the suites that still have some.
func (o *options) narrowSuites() error {
	var all []workload
	for _, s := range o.suites {
		all = append(all, s.workloads...)
	}
	if len(all) == 0 {
		return nil
	}
	named, err := harness.Choose("workload", all, o.WorkloadNames)
	if err != nil {
		return err
	}
	for i, s := range o.suites {
		o.suites[i].workloads = slices.DeleteFunc(s.workloads, func(w workload) bool {
			return !o.canRun(s, w) || !slices.ContainsFunc(named, func(n workload) bool { return n.name == w.name })
		})
	}
	o.suites = slices.DeleteFunc(o.suites, func(s suite) bool { return s.program == nil && len(s.workloads) == 0 })
	return nil
}

func (o options) canRun(s suite, w workload) bool {
	if o.addr != "" && (s.setting() != suite{}.setting() || w.ownBroker || w.needsProcess || slices.Contains(w.systems, klammGuarded)) {
		return false
	}
	return len(o.systemsOf(w)) > 0 && (!o.quick || !w.external)
}

func (o options) systemsOf(w workload) []system {
	return slices.DeleteFunc(slices.Clone(o.systems), func(s system) bool { return !slices.Contains(w.systems, s) })
}

func (o options) hasKlamm() bool {
	return slices.ContainsFunc(o.systems, func(s system) bool { return !s.isKafka() })
}

func (o options) check() error {
	switch {
	case len(o.suites) == 0:
		return errors.New("nothing is left to measure: -quick leaves out Kafka, and -addr the workloads that start a broker; " +
			"for some rows of client or cli, run ./client or ./cli")
	case o.duration <= 0 || o.scale <= 0:
		return errors.New("-duration and -scale must be above zero")
	case o.inFlight < 1 || o.inFlight > 5:
		return errors.New("-in-flight must be from 1 to 5, which is the most that an idempotent producer may have")
	case o.pid != 0 && o.addr == "":
		return errors.New("-pid needs -addr")
	case o.profileDir != "" && o.addr != "":
		return errors.New("-profile starts its own brokers, so leave out -addr")
	}
	return nil
}

// checkUpdate keeps the figures of a narrowed or shortened run off the page.
func (o options) checkUpdate(flags *flag.FlagSet) (err error) {
	flags.Visit(func(f *flag.Flag) {
		harmless := slices.Contains([]string{"update", "suites", "dir"}, f.Name) || f.Name == "rounds" && o.Rounds >= harness.DefaultRounds
		if o.update && !harmless {
			err = fmt.Errorf("-update needs whole suites and the usual method, so leave out -%s", f.Name)
		}
	})
	return err
}
