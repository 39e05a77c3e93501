// Client measures klamm's Go client beside franz-go, sarama and kafka-go, and prints Markdown tables.
// Run it from the bench folder, on Linux, while nothing else runs:
//
//	go run ./client                                                   # the whole comparison
//	go run ./client -workloads produce,consume -duration 3s           # some rows; -help lists them
//	go run ./client -workloads produce -clients klamm -cpuprofile .   # writes produce.pprof
//
// Each measurement runs in a new child process, whose CPU time and allocations are then the library's own.
// This process is the broker. It stores nothing, and answers every fetch with copies of one batch.
// Only the synchronous sends go to a real klamm.
//
// A measurement spans whole records: it starts with nothing buffered, and ends with the last outcome. Every
// outcome is checked, and the counts of records sent, acknowledged and seen by the broker must agree.
// A consumer must get each offset once and in order.
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"time"

	"github.com/klamm-io/klamm/bench/internal/harness"
)

type options struct {
	harness.Command
	settings
	workloads  []workload
	libraries  []library
	profileDir string
}

// settings are the options that a child needs.
type settings struct {
	Duration, Warmup, Linger time.Duration
	BatchBytes               int
}

func main() {
	if spec := os.Getenv(trialVariable); spec != "" {
		harness.Main(func(_ context.Context, _ []string, out, _ io.Writer) error { return runChild(spec, out) })
		return
	}
	harness.Main(run)
}

// run prints what it has measured even if it cannot finish.
func run(ctx context.Context, args []string, out, progress io.Writer) error {
	opts, err := parseFlags(args, progress)
	if err != nil {
		return err
	}
	r := &runner{options: opts, results: results{}}
	err = r.runAll(ctx)
	_, writeErr := io.WriteString(out, report(opts, r.results))
	return errors.Join(err, writeErr)
}

func parseFlags(args []string, progress io.Writer) (opts options, err error) {
	var libraryNames string
	opts.Command, err = harness.Parse(args, progress, harness.Join(allWorkloads()), func(flags *flag.FlagSet) {
		flags.StringVar(&libraryNames, "clients", harness.Join(allLibraries), "the libraries to measure")
		flags.DurationVar(&opts.Duration, "duration", 500*time.Millisecond, "about how long one measurement is")
		flags.DurationVar(&opts.Warmup, "warmup", 150*time.Millisecond, "the load before each measurement")
		flags.DurationVar(&opts.Linger, "linger", 5*time.Millisecond, "every producer's linger")
		flags.IntVar(&opts.BatchBytes, "batch-bytes", 256<<10, "every producer's batch size, and that of the batches fetched")
		flags.StringVar(&opts.profileDir, "cpuprofile", "", "a folder for WORKLOAD.pprof, the CPU profile of klamm's last round")
	})
	if err != nil {
		return options{}, err
	}
	if opts.workloads, err = harness.Choose("workload", allWorkloads(), opts.WorkloadNames); err != nil {
		return options{}, err
	}
	if opts.libraries, err = harness.Choose("client", allLibraries, libraryNames); err != nil {
		return options{}, err
	}
	return opts, opts.check()
}

func (o options) check() error {
	switch {
	case o.Duration <= 0 || o.Warmup <= 0:
		return errors.New("-duration and -warmup must be above zero")
	case o.Linger <= 0:
		return errors.New("-linger must be above zero, which some of the libraries take to mean their default")
	case o.BatchBytes < 16<<10 || o.BatchBytes > 1e6:
		return errors.New("-batch-bytes must be from 16384 to 1000000")
	}
	return nil
}
