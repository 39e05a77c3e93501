package clients

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/klamm-io/klamm/internal/rig"
)

const (
	// exitAfterSIGTERM is the status of a JVM that has run its shutdown hooks.
	exitAfterSIGTERM = 128 + int(syscall.SIGTERM)
	leaveTimeout     = time.Minute
	maxLineBytes     = 4 << 20
)

// program is a command with its leading arguments.
type program []string

func (p program) command(ctx context.Context, input string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, p[0], slices.Concat(p[1:], args)...)
	cmd.Stdin = strings.NewReader(input)
	return cmd
}

// run runs the program to its end, and returns its output.
func (p program) run(ctx context.Context, input string, args ...string) (string, error) {
	return rig.Output(p.command(ctx, input, args))
}

// consume runs a program that prints one record a line, as follow does.
func (p program) consume(
	ctx context.Context, input string, args []string, parse func(string) (Record, error), emit func(Record),
) error {
	return p.follow(ctx, input, args, func(line string) error {
		r, err := parse(line)
		if err == nil {
			emit(r)
		}
		return err
	})
}

// follow runs a program and hands over each line that it prints, until ctx ends.
// It then sends SIGTERM and expects a clean exit.
func (p program) follow(ctx context.Context, input string, args []string, take func(line string) error) error {
	var stderr bytes.Buffer
	output, stdout := io.Pipe()
	cmd := p.command(ctx, input, args)
	cmd.Stdout, cmd.Stderr = stdout, &stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = leaveTimeout
	process, err := rig.StartProcess(cmd)
	if err != nil {
		return err
	}
	go func() {
		<-process.Done()
		_ = stdout.Close()
	}()

	err = scanLines(output, take)
	_ = output.Close() // Or a program whose output was not understood blocks on writing more.
	process.Kill()
	status := cmd.ProcessState.ExitCode()
	if err == nil && ctx.Err() != nil && (status == 0 || status == exitAfterSIGTERM) {
		return nil
	}
	return errors.Join(err, fmt.Errorf("%s: %s\n%s", cmd, cmd.ProcessState, &stderr))
}

func scanLines(output io.Reader, take func(string) error) error {
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, maxLineBytes)
	for lines.Scan() {
		if err := take(lines.Text()); err != nil {
			return fmt.Errorf("parse %.200q: %w", lines.Text(), err)
		}
	}
	return lines.Err()
}
