package harness

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

// Main runs a command until it ends or is interrupted, and exits if it fails.
func Main(run func(ctx context.Context, args []string, out, progress io.Writer) error) {
	_ = os.Setenv("CGO_ENABLED", "0") // For the klamm that it builds. It fails only for a bad name.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// DefaultRounds is the fewest measurements whose median outvotes a stray one.
const DefaultRounds = 3

// Command is what every benchmark command has.
type Command struct {
	WorkloadNames string // For [Choose].
	Rounds        int
	Dir           string
	Progress      io.Writer
}

// Parse reads the flags that every command has, and those that define adds. Its help lists the given workloads.
func Parse(args []string, progress io.Writer, workloads string, define func(*flag.FlagSet)) (Command, error) {
	c := Command{Progress: progress}
	cacheDir, _ := os.UserCacheDir() // Rather than the temporary folder, which is often in memory.
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(progress)
	flags.StringVar(&c.WorkloadNames, "workloads", "", "what to measure, if not all of "+workloads)
	flags.IntVar(&c.Rounds, "rounds", DefaultRounds, "how many measurements to take the median of")
	flags.StringVar(&c.Dir, "dir", cacheDir, "a folder on the disk to measure, for the brokers' data")
	define(flags)
	switch err := flags.Parse(args); {
	case err != nil:
		return c, err
	case flags.NArg() > 0:
		return c, fmt.Errorf("unexpected argument %q; name workloads with -workloads", flags.Arg(0))
	case c.Rounds < 1:
		return c, errors.New("-rounds must be above zero")
	}
	return c, nil
}

// Turns returns the items in the order of a round. Each starts one further on, so that none is always first.
func Turns[T any](round int, items []T) []T {
	first := round % max(len(items), 1)
	return slices.Concat(items[first:], items[:first])
}

// Logf prints a line of progress.
func (c Command) Logf(format string, args ...any) {
	_, _ = fmt.Fprintf(c.Progress, "%s %s\n", time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}
