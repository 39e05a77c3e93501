// Cli measures klamm's commands beside kcat and Kafka's tool, and its lists and pages on a large cluster, and
// prints Markdown tables. Run it from the bench folder, on Linux, while nothing else runs:
//
//	go run ./cli                                          # everything
//	go run ./cli -workloads produce,consume -scale 0.1    # some rows; -help lists them
//
// Each measurement is one whole process, from its launch to its exit, against the same klamm with its default
// settings. Afterwards, off the clock, the topic or the output must hold exactly the lines of the input.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/rig"
)

type options struct {
	harness.Command
	workloads  []workload
	scale      float64
	prefaultGB float64
	quick      bool
}

// A workload adds its rows to the runner's tables.
type workload struct {
	name string
	run  func(context.Context, *runner) error
}

func (w workload) String() string { return w.name }

var allWorkloads = []workload{
	{"produce", producePlain.run}, {"produce-keyed", produceKeyed.run}, {"consume", consumePlain.run},
	{"produce-json", produceJSON.run}, {"consume-json", consumeJSON.run},
	{"topic-list", listTopics}, {"scale", measureScale},
}

func main() { harness.Main(run) }

// run prints what it has measured even if it cannot finish.
func run(ctx context.Context, args []string, out, progress io.Writer) (err error) {
	r := new(runner)
	if r.options, err = parseFlags(args, progress); err != nil {
		return err
	}
	if r.klamm, err = rig.BuildKlamm(); err != nil {
		return err
	}
	if r.Dir, err = os.MkdirTemp(r.Dir, "klamm-bench-"); err != nil {
		return err
	}
	for _, w := range r.workloads {
		if failure := w.run(ctx, r); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", w, failure))
		}
		if ctx.Err() != nil {
			break
		}
	}
	_, writeErr := io.WriteString(out, r.report())
	return errors.Join(err, writeErr, os.RemoveAll(r.Dir))
}

func parseFlags(args []string, progress io.Writer) (opts options, err error) {
	opts.Command, err = harness.Parse(args, progress, harness.Join(allWorkloads), func(flags *flag.FlagSet) {
		flags.Float64Var(&opts.scale, "scale", 1, "the size of the lines and of the large cluster, as a multiple of the usual")
		flags.Float64Var(&opts.prefaultGB, "prefault-gb", 4, "the memory to touch before each transfer")
		flags.BoolVar(&opts.quick, "quick", false, "measure klamm without kcat and Kafka's tool")
	})
	if err != nil {
		return options{}, err
	}
	if opts.scale <= 0 {
		return options{}, errors.New("-scale must be above zero")
	}
	opts.workloads, err = harness.Choose("workload", allWorkloads, opts.WorkloadNames)
	return opts, err
}

type runner struct {
	options
	klamm string  // The path of the binary.
	lines *digest // That of the input, as it was last written.

	transfers, listings, scales [][]string
}

func (r *runner) report() string {
	lines := fmt.Sprintf("%v MB of %d-byte lines, %d partitions: time (CPU of the command; of the broker)", r.scale*inputBytes/1e6, lineBytes, transferPartitions)
	size := func(topics int) string {
		return fmt.Sprintf("%d partitions, %d groups", topics*partitionsEach, topics*groupsEach)
	}
	return fmt.Sprintf("Measured on %s. Medians of %d rounds.\n", harness.DescribeMachine(), r.Rounds) +
		harness.Markdown([]string{lines, "klamm", "kcat", "kcat, tuned", "Against kcat", "Against tuned"}, r.transfers) +
		harness.Markdown([]string{"Command", "klamm", "Kafka's tool", "Against Kafka's tool"}, r.listings) +
		harness.Markdown([]string{"List or page: median (slowest)", size(r.topics(0.1)), size(r.topics(1)), "Target"}, r.scales)
}

// A node is a klamm of its own for one workload.
type node struct {
	*rig.Broker
	admin   *client.Admin
	console string
}

// withNode calls use with a new node, and removes that afterwards.
func (r *runner) withNode(ctx context.Context, use func(*node) error) (err error) {
	dir, n := filepath.Join(r.Dir, "node"), new(node)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if n.console, err = rig.FreeAddr(); err != nil {
		return err
	}
	if n.Broker, err = rig.StartKlamm(ctx, rig.Options{Dir: dir, Settings: map[string]string{"http.listener": n.console}}); err != nil {
		return err
	}
	defer n.Kill()
	if n.admin, err = client.NewAdmin(client.AdminConfig{Brokers: []string{n.Addr}}); err != nil {
		return err
	}
	defer n.admin.Close()
	return use(n)
}
