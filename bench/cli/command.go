package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"time"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/internal/rig"
)

const commandTimeout = 10 * time.Minute

// A reading is what one command cost, in seconds.
type reading struct{ elapsed, cpu, brokerCPU float64 }

func (r reading) String() string {
	return fmt.Sprintf("%s (%s; %s)", harness.Seconds(r.elapsed), harness.Seconds(r.cpu), harness.Seconds(r.brokerCPU))
}

// median takes each figure's median by itself.
func median(readings []reading) reading {
	return reading{
		harness.Median(readings, func(r reading) float64 { return r.elapsed }),
		harness.Median(readings, func(r reading) float64 { return r.cpu }),
		harness.Median(readings, func(r reading) float64 { return r.brokerCPU }),
	}
}

// klammCommand returns the words of a command that reaches the node.
func (r *runner) klammCommand(n *node, args ...string) []string {
	return slices.Concat([]string{r.klamm}, args, []string{"--brokers", n.Addr})
}

// time runs a command to its end.
func (n *node) time(ctx context.Context, words []string, stdin io.Reader, stdout io.Writer) (reading, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, &stderr
	cmd.Env = []string{} // So that no profile or setting of the user's takes part.
	brokerBefore, began := harness.CPUSeconds(n.PID()), time.Now()
	child, err := rig.StartProcess(cmd)
	if err == nil {
		err = child.Wait()
	}
	if err != nil {
		return reading{}, fmt.Errorf("%.200q: %w: %.2000s", words, err, bytes.TrimSpace(stderr.Bytes()))
	}
	elapsed, cpu := time.Since(began), cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()
	return reading{elapsed.Seconds(), cpu.Seconds(), harness.CPUSeconds(n.PID()) - brokerBefore}, nil
}

// inTurns measures each of some commands once a round, so that none is always first, and returns their medians.
// That of a command with no words is NaN.
func (r *runner) inTurns(title string, commands [][]string, measure func(words []string) (reading, error)) ([]reading, error) {
	readings := make([][]reading, len(commands))
	for round := range r.Rounds {
		for turn := range commands {
			if i := (round + turn) % len(commands); commands[i] != nil {
				got, err := measure(commands[i])
				if err != nil {
					return nil, err
				}
				r.Logf("%s, column %d: %v", title, i+1, got)
				readings[i] = append(readings[i], got)
			}
		}
	}
	var medians []reading
	for _, rounds := range readings {
		medians = append(medians, median(rounds))
	}
	return medians, nil
}
