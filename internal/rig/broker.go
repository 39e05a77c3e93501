// Package rig runs klamm and Apache Kafka as real processes, for tests and
// benchmarks. Invariants:
//   - Every listener is bound to 127.0.0.1.
//   - On Linux, a child process dies with its parent, however the parent ends.
//   - What it builds or downloads goes to the user's cache folder.
package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	startTimeout = 3 * time.Minute
	stopTimeout  = 2 * time.Minute
	logTailBytes = 16 << 10
)

// Options describe a one-node broker.
type Options struct {
	// Dir holds the broker's data, configuration and log. It is required, and
	// the caller removes it.
	Dir string
	// Settings are broker settings under Kafka's names. They override the rig's.
	Settings map[string]string
	// Env holds NAME=value pairs to add to the broker's environment.
	Env []string
	// KafkaVersion is the release that StartKafka runs; empty means [KafkaVersion].
	KafkaVersion string
	// Benchmark gives Kafka the JVM flags of a production broker. Otherwise it
	// gets [LightJVM], which starts sooner and runs slower.
	Benchmark bool
}

// Broker is a broker process. Its methods are not safe for concurrent use.
type Broker struct {
	// Addr is the host and port for clients. It survives Restart.
	Addr string
	// DataDir holds the partition folders.
	DataDir string
	// Launched is when the current process was started: after any download,
	// build or formatting, so that a benchmark can time a start from it.
	Launched time.Time

	argv    []string
	env     []string
	logPath string
	process *Process
}

// TestingKafka reports whether KLAMM_TEST_BROKER asks for Kafka.
func TestingKafka() bool { return strings.HasPrefix(os.Getenv("KLAMM_TEST_BROKER"), "kafka") }

// Start starts the broker that KLAMM_TEST_BROKER names: klamm, which is the
// default, kafka, or a release such as kafka-2.8.2.
func Start(ctx context.Context, opts Options) (*Broker, error) {
	value := os.Getenv("KLAMM_TEST_BROKER")
	switch name, version, _ := strings.Cut(value, "-"); {
	case value == "" || value == "klamm":
		return StartKlamm(ctx, opts)
	case name == "kafka":
		opts.KafkaVersion = cmp.Or(opts.KafkaVersion, version)
		return StartKafka(ctx, opts)
	default:
		return nil, fmt.Errorf("KLAMM_TEST_BROKER is %q; set it to klamm or kafka, or to a release such as kafka-2.8.2", value)
	}
}

// newBroker chooses the address and the paths, and starts nothing.
func newBroker(opts Options) (*Broker, error) {
	if opts.Dir == "" {
		return nil, errors.New("no folder for the broker; set Options.Dir")
	}
	dir, err := filepath.Abs(opts.Dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	addr, err := freeAddr()
	if err != nil {
		return nil, err
	}
	return &Broker{
		Addr:    addr,
		DataDir: filepath.Join(dir, "data"),
		env:     opts.Env,
		logPath: filepath.Join(dir, "broker.log"),
	}, nil
}

// launch starts the process and returns once it answers a request. ctx bounds
// only that wait.
func (b *Broker) launch(ctx context.Context) error {
	log, err := os.OpenFile(b.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.CommandContext(context.WithoutCancel(ctx), b.argv[0], b.argv[1:]...)
	cmd.Env = append(os.Environ(), b.env...)
	cmd.Stdout, cmd.Stderr = log, log
	b.Launched = time.Now()
	process, err := StartProcess(cmd)
	if err != nil {
		return err
	}
	b.process = process

	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := awaitReady(ctx, b.Addr, process); err != nil {
		process.Kill()
		return fmt.Errorf("start a broker at %s: %w; its log ends:\n%s", b.Addr, err, b.Log())
	}
	return nil
}

// PID returns the id of the current process.
func (b *Broker) PID() int { return b.process.cmd.Process.Pid }

// Done is closed when the current process has ended.
func (b *Broker) Done() <-chan struct{} { return b.process.Done() }

// Kill ends the broker with SIGKILL, and waits for it. It does nothing to a
// broker that has already ended.
func (b *Broker) Kill() { b.process.Kill() }

// Stop ends the broker with SIGTERM, and waits for it. It fails unless the
// broker was running and stopped cleanly. Either way, the process has ended.
func (b *Broker) Stop() error {
	defer b.process.Kill()
	if err := b.terminate(); err != nil {
		return fmt.Errorf("stop the broker at %s: %w; its log ends:\n%s", b.Addr, err, b.Log())
	}
	return nil
}

func (b *Broker) terminate() error {
	if err := b.process.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-b.Done():
	case <-time.After(stopTimeout):
		return fmt.Errorf("still running %v after SIGTERM", stopTimeout)
	}
	// A JVM that has run its shutdown hooks exits with 128 plus the signal.
	err := b.process.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 128+int(syscall.SIGTERM) {
		return nil
	}
	return err
}

// Restart starts the broker again on the same port and folder. If it is still
// running, it is first stopped with Stop.
func (b *Broker) Restart(ctx context.Context) error {
	select {
	case <-b.Done():
	default:
		if err := b.Stop(); err != nil {
			return err
		}
	}
	return b.launch(ctx)
}

// Log returns the end of what the broker has printed, across restarts.
func (b *Broker) Log() string {
	log, err := os.ReadFile(b.logPath)
	if err != nil {
		return err.Error()
	}
	return string(log[max(0, len(log)-logTailBytes):])
}
