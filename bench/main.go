// Bench measures klamm beside its peers on the same machine, and prints one report in Markdown.
// Run it from this folder, on Linux, while nothing else runs:
//
//	go run .                                      # the whole comparison
//	go run . -suites cluster,tls                  # some parts of it; -help lists them
//	go run . -suites node -workloads small,wide   # some rows
//	go run . -quick                               # klamm alone
//	go run . -suites client -update               # also rewrites that part of docs/benchmarks.md
//
// The load generator shares the machine with the broker, so it encodes requests ahead of time and never decodes
// a record. It checks the error code of every reply, and that the log holds all that was acknowledged.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/bench/internal/page"
)

const repositoryRoot = ".."

func main() { harness.Main(run) }

// run goes on after a suite fails, and prints what it has measured even if it cannot finish.
func run(ctx context.Context, args []string, out, progress io.Writer) (err error) {
	opts, err := parseFlags(args, progress)
	if err != nil {
		return err
	}
	if opts.Dir, err = os.MkdirTemp(opts.Dir, "klamm-bench-"); err != nil {
		return err
	}
	r := &runner{options: opts, brokers: map[system]*broker{}}
	defer func() { err = errors.Join(err, r.discardBrokers(), os.RemoveAll(opts.Dir)) }()
	if err := opts.build(ctx); err != nil {
		return err
	}
	var parts []page.Part
	for _, s := range opts.suites {
		part, failure := r.runPart(ctx, s)
		if failure == nil && opts.update {
			failure = page.Update(repositoryRoot, part)
		}
		if parts = append(parts, part); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", s, failure))
		}
		if ctx.Err() != nil {
			break
		}
	}
	_, writeErr := io.WriteString(out, page.Report(parts))
	return errors.Join(err, writeErr)
}

// runPart runs a suite, and returns its part of the report.
func (r *runner) runPart(ctx context.Context, s suite) (_ page.Part, err error) {
	if s.setting() != r.suite.setting() {
		err = r.discardBrokers()
	}
	r.suite, r.clustered, r.secure = s, s.clustered, s.secure
	measure, start := r.runSuite, time.Now()
	if s.program != nil {
		measure = r.runProgram
	}
	text, failure := measure(ctx, s)
	err = errors.Join(err, failure, ctx.Err())
	took := time.Since(start).Round(time.Second)
	r.Logf("the suite %s took %v", s, took)
	return page.Part{
		Name: s.name, Title: cmp.Or(s.title, s.name), Failed: err != nil,
		Text: fmt.Sprintf("`-suites %s` took %v. %s", s, took, text),
	}, err
}
