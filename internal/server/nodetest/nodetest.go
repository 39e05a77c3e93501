// Package nodetest runs a whole node on a disk and a network that live in memory, with franz-go as its client.
// Use it inside a testing/synctest bubble, where waiting costs no time and a leaked goroutine fails the test.
package nodetest

import (
	"context"
	"log/slog"
	"maps"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm" //nolint:depguard // Only tests import this package.
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo" //nolint:depguard // Only tests import this package.

	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/node"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

// Where the node listens and keeps its data, unless its settings say otherwise.
const (
	Addr    = "127.0.0.1:9092"
	DataDir = "/data"
)

// patience bounds each helper's wait, on the bubble's clock.
const patience = time.Minute

// Machine is a disk and a network, and the node that runs on them. Its methods are for the test's own goroutine.
// All that it starts is stopped when the test ends.
type Machine struct {
	Disk *memfs.FS
	Net  *memnet.Network
	// Options are those of the next start, which sets their FS to Disk.
	Options node.Options
	// Node is nil until the first start and after a stop.
	Node *node.Node

	t testing.TB
}

// New returns a machine with an empty disk, whose node has the given settings and is not yet started.
func New(t testing.TB, settings map[string]string) *Machine {
	t.Helper()
	set := map[string]string{"log.dirs": DataDir}
	maps.Copy(set, settings)
	cfg, _, err := config.Load(config.Sources{Set: set})
	if err != nil {
		t.Fatal(err)
	}
	m := &Machine{Disk: memfs.New(), Net: memnet.New(), t: t}
	m.Options = node.Options{
		Config: cfg, Listen: m.Net.Listen, Dial: m.Net.Dial, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	t.Cleanup(func() { _ = m.Stop() })
	return m
}

// Start returns a new machine whose node is running.
func Start(t testing.TB, settings map[string]string) *Machine {
	t.Helper()
	m := New(t, settings)
	m.MustBoot()
	return m
}

// Boot starts the node on whatever the disk holds.
func (m *Machine) Boot() (err error) {
	m.Options.FS = m.Disk
	m.Node, err = node.Start(m.t.Context(), m.Options)
	return err
}

// MustBoot fails the test if Boot fails.
func (m *Machine) MustBoot() {
	m.t.Helper()
	if err := m.Boot(); err != nil {
		m.t.Fatalf("start the node: %v", err)
	}
}

// Stop closes the node, if there is one.
func (m *Machine) Stop() error {
	if m.Node == nil {
		return nil
	}
	defer func() { m.Node = nil }()
	return m.Node.Close()
}

// Crash cuts the power. The disk keeps what was synced, and a part of the rest that depends on the seed.
func (m *Machine) Crash(seed uint64) { m.replaceDisk(m.Disk.Crash(seed)) }

// Kill ends the node as SIGKILL would. The disk keeps its page cache, still unsynced.
func (m *Machine) Kill() { m.replaceDisk(m.Disk.Kill()) }

// replaceDisk stops a node whose disk already fails every call, so that it can save nothing on its way out.
func (m *Machine) replaceDisk(survivor *memfs.FS) {
	if m.Node != nil {
		_ = m.Node.Abort()
	}
	m.Node, m.Disk = nil, survivor
}

// Client returns a client of the node, which lasts through restarts. Its records go to the partition that they name.
func (m *Machine) Client(opts ...kgo.Opt) *kgo.Client {
	m.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(Addr), kgo.Dialer(m.Net.Dial), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.AlwaysRetryEOF(), // Or it takes a crash during its first request for a broker that wants TLS, and gives up.
	}, opts...)...)
	if err != nil {
		m.t.Fatal(err)
	}
	m.t.Cleanup(client.Close)
	return client
}

// CreateTopic creates a topic, or fails the test.
func (m *Machine) CreateTopic(name string, partitions int32, settings map[string]string) {
	m.t.Helper()
	configs := map[string]*string{}
	for key, value := range settings {
		configs[key] = &value
	}
	client := m.Client()
	defer client.Close()
	if _, err := kadm.NewClient(client).CreateTopic(m.patient(), partitions, 1, configs, name); err != nil {
		m.t.Fatalf("create topic %q: %v", name, err)
	}
}

// Produce writes each value to a partition in a batch of its own, and waits until it is acknowledged.
func (m *Machine) Produce(topic string, partition int32, values ...string) {
	m.t.Helper()
	client := m.Client()
	defer client.Close()
	for _, value := range values {
		record := &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}
		if err := client.ProduceSync(m.patient(), record).FirstErr(); err != nil {
			m.t.Fatalf("produce to %s-%d: %v", topic, partition, err)
		}
	}
}

// Records returns all that a consumer can read of a partition. Its last record must not have been compacted away.
func (m *Machine) Records(topic string, partition int32) (records []*kgo.Record) {
	m.t.Helper()
	ctx := m.patient()
	client := m.Client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().AtStart()}}))
	defer client.Close()
	offset := func(list func(context.Context, ...string) (kadm.ListedOffsets, error)) int64 {
		for ; ; time.Sleep(10 * time.Millisecond) { // A new leader may have yet to hear from its followers.
			listed, err := list(ctx, topic)
			found, ok := listed.Lookup(topic, partition)
			if ok && found.Err == nil {
				return found.Offset
			}
			if !ok || !kerr.IsRetriable(found.Err) || ctx.Err() != nil {
				m.t.Fatalf("list the offsets of %s-%d: %+v, %v", topic, partition, listed, err)
			}
		}
	}
	admin := kadm.NewClient(client)
	for next, end := offset(admin.ListStartOffsets), offset(admin.ListEndOffsets); next < end; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			m.t.Fatalf("read %s-%d at %d of %d: %v", topic, partition, next, end, err)
		}
		for record := range fetches.RecordsAll() {
			records, next = append(records, record), record.Offset+1
		}
	}
	return records
}

// Values returns the values of [Machine.Records].
func (m *Machine) Values(topic string, partition int32) (values []string) {
	m.t.Helper()
	for _, record := range m.Records(topic, partition) {
		values = append(values, string(record.Value))
	}
	return values
}

func (m *Machine) patient() context.Context {
	ctx, cancel := context.WithTimeout(m.t.Context(), patience)
	m.t.Cleanup(cancel)
	return ctx
}
