package cli_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/klamm-io/klamm/broker"
	"github.com/klamm-io/klamm/internal/clienttest"
)

// A shell runs commands against a broker of its own.
type shell struct {
	*testing.T
	broker  *broker.Broker
	address string
}

func newShell(t *testing.T) shell {
	t.Parallel()
	b, err := broker.Start(t.Context(), broker.Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0",
		Settings: map[string]string{"log.disk.reserve.bytes": "0", "group.initial.rebalance.delay.ms": "0"}})
	s := shell{T: t}
	s.check(err)
	t.Cleanup(func() { s.check(b.Close()) })
	s.broker, s.address = b, b.Addr()
	return s
}

func (s shell) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s shell) command(args string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	s.Cleanup(cancel)
	return exec.CommandContext(ctx, "klamm", append(strings.Fields(args), "--brokers", s.address)...)
}

// onPipe starts a command whose input stays open.
func (s shell) onPipe(args string) (cmd *exec.Cmd, stdin io.Writer, stderr *strings.Builder) {
	s.Helper()
	cmd, stderr = s.command(args), new(strings.Builder)
	cmd.Stderr = stderr
	stdin, err := cmd.StdinPipe()
	s.check(err)
	s.check(cmd.Start())
	return cmd, stdin, stderr
}

func (s shell) run(args, input string) string {
	s.Helper()
	cmd := s.command(args)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if err != nil {
		s.Fatalf("klamm %s: %v: %s", args, err, output)
	}
	return string(output)
}

// A terminal has a command running in it.
type terminal struct {
	shell
	*exec.Cmd
	keyboard io.Writer
	screen   *bufio.Reader
}

func (s shell) inTerminal(args string) terminal {
	s.Helper()
	outer, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	s.check(err)
	s.Cleanup(func() { _ = outer.Close() })
	s.check(unix.IoctlSetPointerInt(int(outer.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(outer.Fd()), unix.TIOCGPTN)
	s.check(err)
	inner, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	s.check(err)
	defer inner.Close()
	cmd := s.command(args)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = inner, inner, inner
	s.check(cmd.Start())
	return terminal{shell: s, Cmd: cmd, keyboard: outer, screen: bufio.NewReader(outer)}
}

// expect reads the screen up to a line that starts with want.
func (t terminal) expect(want string) {
	t.Helper()
	for seen := ""; ; {
		line, err := t.screen.ReadString('\n')
		if seen += line; strings.HasPrefix(line, want) {
			return
		} else if err != nil {
			t.Fatalf("the screen has %q, but not %q", seen, want)
		}
	}
}

func TestATypedLineIsSentAtOnceAndShownAsText(t *testing.T) {
	s := newShell(t)
	s.run("produce t", "\x1b[2Jé\xff\u202e\t{\"a\":\"\\n\"}\n")
	consume := s.inTerminal("consume t")
	consume.expect(`\x1b[2Jé\xff\u202e` + "\t" + `{"a":"\n"}`)
	consume.expect("Waiting for new records.")

	produce := s.inTerminal("produce t")
	produce.expect("Type a record on each line")
	fmt.Fprint(produce.keyboard, "x\n")
	consume.expect("x\r\n")
	fmt.Fprint(produce.keyboard, "\x04")
	produce.expect(`sent 1 record to "t"`)
	s.check(produce.Wait())
	s.check(consume.Process.Signal(os.Interrupt))
	s.check(consume.Wait())
}

func TestConsumeWaitsForATopicAndCommitsWhenInterrupted(t *testing.T) {
	s := newShell(t)
	consume := s.inTerminal("consume t --group g")
	consume.expect(`klamm: topic "t" does not exist`)
	s.run("produce t", "first\n")
	consume.expect("first")
	s.check(consume.Process.Signal(os.Interrupt))
	s.check(consume.Wait())
	if got := s.run("consume t --group g --exit", ""); got != "" {
		t.Errorf("the group read %q again", got)
	}
}

func TestAClosedPipeEndsConsumeQuietlyAndCommitsNothingUnprinted(t *testing.T) {
	s := newShell(t)
	s.run("produce t", "a\nb\n")
	r, w, err := os.Pipe()
	s.check(err)
	defer w.Close()
	s.check(r.Close())
	var stderr strings.Builder
	cmd := s.command("consume t --group g")
	cmd.Stdout, cmd.Stderr = w, &stderr
	if err := cmd.Run(); err != nil || stderr.Len() > 0 {
		t.Fatalf("it ended with %v and said %q", err, &stderr)
	}
	if got := s.run("consume t --group g --exit", ""); got != "a\nb\n" {
		t.Errorf("the next member read %q", got)
	}
}

func TestAnInterruptedPipeIsAFailureAndHalfALineIsNotSent(t *testing.T) {
	s := newShell(t)
	s.run("topic create t", "")
	cmd, stdin, stderr := s.onPipe("produce t")
	fmt.Fprint(stdin, "whole\nhal")
	s.run("consume t --count 1", "")
	s.check(cmd.Process.Signal(os.Interrupt))
	if err := cmd.Wait(); err == nil || stderr.String() != "klamm: stopped before the end of the input; sent 1 record to \"t\"\n" {
		t.Errorf("it ended with %v and said %q", err, stderr)
	}
}

func TestALostClusterIsReported(t *testing.T) {
	s := newShell(t)
	s.run("produce t", "first\n")
	consume := s.inTerminal("consume t")
	consume.expect("first")
	s.check(s.broker.Close())
	consume.expect("klamm: no broker can be reached")
	s.check(consume.Process.Signal(os.Interrupt))
	s.check(consume.Wait())
}

func TestExitLeavesLaterRecordsToTheNextRun(t *testing.T) {
	s := newShell(t)
	lines := strings.Repeat(strings.Repeat("x", 999)+"\n", 5000) // More than is fetched ahead.
	s.run("produce t", lines)
	cmd := s.command("consume t --group g --exit")
	pipe, err := cmd.StdoutPipe()
	s.check(err)
	s.check(cmd.Start())
	output := bufio.NewReader(pipe)
	_, err = output.Peek(1)
	s.check(err)
	s.run("produce t", "late\n")
	printed, err := io.ReadAll(output)
	s.check(err)
	s.check(cmd.Wait())
	if string(printed) != lines {
		t.Errorf("printed %d bytes, want %d", len(printed), len(lines))
	}
	if next := s.run("consume t --group g --exit", ""); next != "late\n" {
		t.Errorf("the next run printed %.50q", next)
	}
}

func TestExitEndsAMemberThatGetsNoPartition(t *testing.T) {
	s := newShell(t)
	s.run("produce t", "a\n")
	s.run("consume t --group g --exit", "")
	owner := s.inTerminal("consume t --group g")
	owner.expect("Waiting")
	if printed := s.run("consume t --group g --exit", ""); printed != "" {
		t.Errorf("printed %q", printed)
	}
	s.check(owner.Process.Signal(os.Interrupt))
	s.check(owner.Wait())
}

func TestExitReportsAnOffsetBeyondTheEndHoweverSlowTheBroker(t *testing.T) {
	s := newShell(t)
	s.run("produce t", "a\n")
	relay := clienttest.NewRelay(t, nil, s.broker.Addr())
	relay.Intercept(func(call *clienttest.Call) {
		if call.Key == kmsg.Fetch {
			call.Sleep(100 * time.Millisecond)
		}
	})
	cmd := s.command("consume t --from 99 --exit")
	cmd.Args[len(cmd.Args)-1] = relay.Addr
	if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), "offset 99") {
		t.Errorf("it ended with %v: %s", err, output)
	}
}
