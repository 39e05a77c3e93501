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
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	startTimeout = 3 * time.Minute
	stopTimeout  = 2 * time.Minute
	logTailBytes = 16 << 10
)

// Options describe a lone broker, or each node of a cluster.
type Options struct {
	// Dir holds the broker's data, configuration and log. It is required, and
	// the caller removes it.
	Dir string
	// Settings are broker settings under Kafka's names. They override the rig's.
	Settings map[string]string
	// Security adds listeners with TLS and SASL, and ACLs.
	Security Security
	// Env holds NAME=value pairs to add to the broker's environment.
	Env []string
	// HTTP makes klamm serve its metrics and its console, at [Broker.HTTPAddr].
	HTTP bool
	// KafkaVersion is the release of Kafka to run; empty means [KafkaVersion].
	KafkaVersion string
	// Benchmark gives Kafka the JVM flags of a production broker. Otherwise it
	// gets [LightJVM], which starts sooner and runs slower.
	Benchmark bool
}

// Broker is a broker process. Its methods are not safe for concurrent use.
type Broker struct {
	// Addr is the host and port for clients, or the controller listener of a
	// node that is only a controller. It survives Restart.
	Addr string
	// Secured has the addresses of the listeners that Options.Security gave it:
	// some of [SSL], [SASLPlaintext] and [SASLSSL].
	Secured map[string]string
	// HTTPAddr is klamm's http.listener: "off", unless Options.HTTP asked for one.
	HTTPAddr string
	// DataDir holds the partition folders.
	DataDir string
	// Launched is when the current process was started: after any download,
	// build or formatting, so that a benchmark can time a start from it.
	Launched time.Time

	argv    []string
	env     []string
	logPath string
	process atomic.Pointer[Process] // Relays read it, to learn who dials.
	relays  []*relay                // They listen only while the process runs.
}

// TestingKafka reports whether KLAMM_TEST_BROKER asks for Kafka.
func TestingKafka() bool { return strings.HasPrefix(os.Getenv("KLAMM_TEST_BROKER"), "kafka") }

// Start starts the broker that KLAMM_TEST_BROKER names: klamm, which is the
// default, kafka, or a release such as kafka-2.8.2.
func Start(ctx context.Context, opts Options) (*Broker, error) {
	if err := opts.readEnvironment(); err != nil {
		return nil, err
	}
	if TestingKafka() {
		return StartKafka(ctx, opts)
	}
	return StartKlamm(ctx, opts)
}

// readEnvironment checks KLAMM_TEST_BROKER, and takes Kafka's release from it.
func (o *Options) readEnvironment() error {
	value := os.Getenv("KLAMM_TEST_BROKER")
	name, version, _ := strings.Cut(value, "-")
	if value != "" && value != "klamm" && name != "kafka" {
		return fmt.Errorf("KLAMM_TEST_BROKER is %q; set it to klamm or kafka, or to a release such as kafka-2.8.2", value)
	}
	o.KafkaVersion = cmp.Or(o.KafkaVersion, version)
	return nil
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
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	secured, err := opts.Security.chooseAddrs()
	if err != nil {
		return nil, err
	}
	httpAddr := "off" // The default port could be one that has just been picked for another broker.
	if opts.HTTP {
		if httpAddr, err = FreeAddr(); err != nil {
			return nil, err
		}
	}
	return &Broker{
		Addr:     addr,
		Secured:  secured,
		HTTPAddr: httpAddr,
		DataDir:  filepath.Join(dir, "data"),
		env:      opts.Env,
		logPath:  filepath.Join(dir, "broker.log"),
	}, nil
}

// startAlone is the first start of a lone broker.
func (b *Broker) startAlone(ctx context.Context, security Security) (*Broker, error) {
	if err := b.start(ctx); err != nil {
		return nil, err
	}
	if err := security.addUsers(ctx, b); err != nil {
		b.Kill()
		return nil, err
	}
	return b, nil
}

// start starts the process and returns once it answers a request. ctx bounds
// only that wait.
func (b *Broker) start(ctx context.Context) error {
	if err := b.Launch(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := b.await(ctx, ping); err != nil {
		b.Kill()
		return err
	}
	return nil
}

// Launch starts a broker that has ended, and does not wait for it. It suits a
// node that cannot serve until others are back.
func (b *Broker) Launch() error {
	log, err := os.OpenFile(b.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	for _, r := range b.relays {
		if err := r.listen(); err != nil {
			return err
		}
	}
	cmd := exec.CommandContext(context.Background(), b.argv[0], b.argv[1:]...)
	cmd.Env = slices.Concat(os.Environ(), []string{"KLAMM_HTTP_LISTENER=" + b.HTTPAddr}, b.env)
	cmd.Stdout, cmd.Stderr = log, log
	b.Launched = time.Now()
	process, err := StartProcess(cmd)
	if err == nil {
		b.process.Store(process)
	}
	return err
}

// PID returns the id of the current process.
func (b *Broker) PID() int { return b.process.Load().cmd.Process.Pid }

// Done is closed when the current process has ended.
func (b *Broker) Done() <-chan struct{} { return b.process.Load().Done() }

// Kill ends the broker with SIGKILL, and waits for it. It does nothing to a
// broker that has already ended.
func (b *Broker) Kill() {
	for _, r := range b.relays {
		r.stopListening() // First, so that a peer which redials is refused, as by a dead node.
	}
	if process := b.process.Load(); process != nil {
		process.Kill()
	}
}

// Pause freezes the broker with SIGSTOP. It needs Linux.
func (b *Broker) Pause() error { return pause(b.process.Load().cmd.Process) }

// Resume lets a paused broker go on.
func (b *Broker) Resume() error { return resume(b.process.Load().cmd.Process) }

// Stop ends the broker with SIGTERM, and waits for it. It fails unless the
// broker was running and stopped cleanly. Either way, the process has ended.
func (b *Broker) Stop() error {
	defer b.Kill()
	if err := b.terminate(); err != nil {
		return fmt.Errorf("stop the broker at %s: %w; its log ends:\n%s", b.Addr, err, b.Log())
	}
	return nil
}

func (b *Broker) terminate() error {
	if err := b.process.Load().cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-b.Done():
	case <-time.After(stopTimeout):
		return fmt.Errorf("still running %v after SIGTERM", stopTimeout)
	}
	// A JVM that has run its shutdown hooks exits with 128 plus the signal.
	err := b.process.Load().Wait()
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
	return b.start(ctx)
}

// Log returns the end of what the broker has printed, across restarts.
func (b *Broker) Log() string {
	log := b.WholeLog()
	return log[max(0, len(log)-logTailBytes):]
}

// WholeLog returns all that the broker has printed.
func (b *Broker) WholeLog() string {
	log, err := os.ReadFile(b.logPath)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// writeProperties writes the broker's configuration: its folder, and then each
// layer of settings over the last.
func (b *Broker) writeProperties(layers ...map[string]string) error {
	settings := map[string]string{"log.dirs": filepath.ToSlash(b.DataDir)}
	for _, layer := range layers {
		maps.Copy(settings, layer)
	}
	text := strings.ReplaceAll(strings.Join(pairs(settings), "\n"), `\`, `\\`)
	return os.WriteFile(b.Properties(), []byte(text+"\n"), 0o600)
}

// Properties returns the path of the broker's server.properties. A lone klamm has none.
func (b *Broker) Properties() string {
	return filepath.Join(filepath.Dir(b.DataDir), "server.properties")
}
