package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/rig"
)

// program is a benchmark that needs a process of its own, and prints its own report.
type program struct {
	build []string // The go command's arguments.
	args  func(options) []string
}

func programSuites() []suite {
	shared := func(o options, quick ...string) []string {
		args := []string{"-rounds", fmt.Sprint(o.Rounds), "-dir", o.Dir}
		if o.quick {
			return append(args, quick...)
		}
		return args
	}
	return []suite{
		{name: "failover-scale", title: "Failover of 30 nodes", program: &program{[]string{"test", "-c", "."}, func(o options) []string {
			return []string{"-test.run=^$", "-test.bench=FailoverAtScale", fmt.Sprintf("-test.benchtime=%dx", o.Rounds)}
		}}},
		{name: "client", title: "The Go client", program: &program{[]string{"build", "./client"}, func(o options) []string {
			return shared(o, "-clients", "klamm")
		}}},
		{name: "cli", title: "The commands and the console", program: &program{[]string{"build", "./cli"}, func(o options) []string {
			return append(shared(o, "-quick"), "-scale", fmt.Sprint(o.scale), "-prefault-gb", fmt.Sprint(o.prefaultGB))
		}}},
	}
}

func (o options) programPath(s suite) string { return filepath.Join(o.Dir, s.name) }

// build makes all that the suites run, so that a broken build does not show only after an hour.
func (o options) build(ctx context.Context) error {
	if o.addr == "" && o.hasKlamm() {
		if _, err := rig.BuildKlamm(); err != nil {
			return err
		}
	}
	for _, s := range o.suites {
		if s.program != nil {
			args := slices.Insert(slices.Clone(s.program.build), 1, "-o", o.programPath(s))
			if _, err := rig.Output(exec.CommandContext(ctx, "go", args...)); err != nil {
				return err
			}
		}
	}
	return nil
}

// programReport leaves out what the testing package prints around a report.
var programReport = regexp.MustCompile(`(?s)Measured on .*\|\n`)

// runProgram returns what the program has measured, even if it fails.
func (o options) runProgram(ctx context.Context, s suite) (report string, _ error) {
	var out strings.Builder
	cmd := exec.CommandContext(ctx, o.programPath(s), s.program.args(o)...)
	cmd.Stdout, cmd.Stderr = &out, o.Progress
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	child, err := rig.StartProcess(cmd)
	if err == nil {
		err = child.Wait()
	}
	if report = programReport.FindString(out.String()); report == "" {
		err = errors.Join(err, fmt.Errorf("it printed no report: %s", &out))
	}
	return report, err
}
