package interop

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/interop/clients"
)

// patience bounds every wait. It only decides how long a failure takes.
const patience = 2 * time.Minute

var layout = flag.String("layout", "lone", "what a scenario gets that does not ask for a cluster: lone, combined or separate")

// layouts are clusters of three brokers, with Kafka's two ways to place three controllers.
var layouts = map[string]rig.ClusterOptions{"combined": {}, "separate": {Controllers: 3}}

// broker is a broker, or the first of a cluster, and the test's own view of it,
// which does not go through the client under test.
type broker struct {
	*rig.Broker
	cluster *rig.Cluster // Nil for a lone broker.
	client  *kgo.Client
	admin   *kadm.Client
}

// startBroker starts what -layout names, with default settings.
func startBroker(t *testing.T) *broker {
	t.Helper()
	return startBrokerWith(t, nil)
}

func startBrokerWith(t *testing.T, settings map[string]string) *broker {
	t.Helper()
	if opts, ok := layouts[*layout]; ok {
		opts.Settings = settings
		return startCluster(t, opts)
	}
	must(t, equal("-layout, unless it is combined or separate", *layout, "lone"))
	process, err := rig.Start(t.Context(), rig.Options{Dir: t.TempDir(), Settings: settings})
	must(t, err)
	stopAtEnd(t, process)
	b := &broker{Broker: process}
	b.connect(t)
	return b
}

func startCluster(t *testing.T, opts rig.ClusterOptions) *broker {
	t.Helper()
	opts.Dir = t.TempDir()
	if rig.TestingKafka() {
		settings := map[string]string{"default.replication.factor": "3", "min.insync.replicas": "2"} // As klamm does by itself.
		maps.Copy(settings, opts.Settings)
		opts.Settings = settings
	}
	cluster, err := rig.StartCluster(t.Context(), opts)
	must(t, err)
	t.Cleanup(func() {
		for _, n := range cluster.Nodes {
			showLogOnFailure(t, n.Broker)
		}
		cluster.Close() // Stopping in turn would leave the last nodes to wait for a lost quorum.
	})
	b := &broker{Broker: cluster.Brokers[0].Broker, cluster: cluster}
	b.connect(t)
	return b
}

func stopAtEnd(t *testing.T, process *rig.Broker) {
	t.Cleanup(func() {
		select {
		case <-process.Done():
		default:
			if err := process.Stop(); err != nil {
				t.Error(err)
			}
		}
		showLogOnFailure(t, process)
	})
}

func showLogOnFailure(t *testing.T, process *rig.Broker) {
	if t.Failed() {
		t.Logf("The log of the broker at %s ends:\n%s", process.Addr, process.Log())
	}
}

// addrs returns the address of every broker.
func (b *broker) addrs() []string {
	if b.cluster == nil {
		return []string{b.Addr}
	}
	return b.cluster.Addrs()
}

// connect gives the test a client with no connection to an earlier process.
func (b *broker) connect(t *testing.T) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.addrs()...),
		kgo.ProducerBatchCompression(kgo.NoCompression()), // Every client can read that.
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(50*time.Millisecond))
	must(t, err)
	t.Cleanup(client.Close)
	b.client, b.admin = client, kadm.NewClient(client)
}

// eachClient runs a scenario as a parallel subtest for each client.
func (b *broker) eachClient(t *testing.T, scenario func(*testing.T, clients.Kind, clients.Client)) {
	t.Helper()
	for _, kind := range clients.All() {
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			client, err := kind.New(t.Context(), b.Addr)
			must(t, err)
			scenario(t, kind, client)
		})
	}
}

// eachThatIs runs a scenario as a parallel subtest for each client that is a T.
func eachThatIs[T any](t *testing.T, b *broker, scenario func(t *testing.T, name string, client T)) {
	t.Helper()
	for _, kind := range clients.All() {
		client, err := kind.New(t.Context(), b.Addr)
		must(t, err)
		if able, ok := client.(T); ok {
			t.Run(kind.Name, func(t *testing.T) {
				t.Parallel()
				scenario(t, kind.Name, able)
			})
		}
	}
}

// topic is a topic with the records that it should hold, by partition and offset.
type topic struct {
	name string
	log  [][]clients.Record
}

func (b *broker) createTopic(t *testing.T, name string, partitions int32) *topic {
	t.Helper()
	_, err := b.admin.CreateTopic(bounded(t), partitions, -1, nil, name)
	must(t, err)
	eventually(t, func() error { return b.hasPartitions(t, name, int(partitions)) })
	return &topic{name, make([][]clients.Record, partitions)}
}

// hasPartitions checks a topic's partition count, which is 0 if it does not exist, on every broker.
func (b *broker) hasPartitions(t *testing.T, name string, want int) error {
	t.Helper()
	for _, addr := range b.addrs() {
		partitions, err := describeTopic(bounded(t), addr, name)
		if err := errors.Join(err, equal("partitions of "+name, len(partitions), want)); err != nil {
			return err
		}
	}
	return nil
}

// describeTopic returns what one broker knows of a topic's partitions, in order.
func describeTopic(ctx context.Context, addr, name string) ([]kmsg.MetadataResponseTopicPartition, error) {
	resp, err := rig.Ask[*kmsg.MetadataResponse](ctx, addr, &kmsg.MetadataRequest{Version: 8, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}})
	if err != nil {
		return nil, err
	}
	return slices.SortedFunc(slices.Values(resp.Topics[0].Partitions), func(a, b kmsg.MetadataResponseTopicPartition) int {
		return cmp.Compare(a.Partition, b.Partition)
	}), nil
}

// expect notes that a record comes next in a partition, and returns it with its place.
func (tp *topic) expect(partition int, r clients.Record) clients.Record {
	r.Partition, r.Offset = int32(partition), int64(len(tp.log[partition]))
	tp.log[partition] = append(tp.log[partition], r)
	return r
}

func (tp *topic) records() []clients.Record { return slices.Concat(tp.log...) }

// write adds count records to each partition, and returns them.
func (b *broker) write(t *testing.T, tp *topic, count int) (written []clients.Record) {
	t.Helper()
	var batch []*kgo.Record
	for partition := range tp.log {
		for range count {
			value := fmt.Sprintf("record %d of partition %d", len(tp.log[partition]), partition)
			r := tp.expect(partition, clients.Record{Key: &tp.name, Value: &value})
			written, batch = append(written, r), append(batch, clients.ToFranz(tp.name, r))
		}
	}
	must(t, b.client.ProduceSync(bounded(t), batch...).FirstErr())
	return written
}

// read returns all that a topic of one partition holds.
func (b *broker) read(t *testing.T, name string) (records []*kgo.Record) {
	t.Helper()
	ctx := bounded(t)
	ends, err := b.admin.ListEndOffsets(ctx, name)
	must(t, errors.Join(err, ends.Error()))
	reader, err := kgo.NewClient(kgo.SeedBrokers(b.Addr), kgo.ConsumeTopics(name))
	must(t, err)
	defer reader.Close()
	for int64(len(records)) < ends[name][0].Offset {
		fetches := reader.PollFetches(ctx)
		must(t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

// mustMention fails unless err is about the given thing, in whatever case.
func mustMention(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(strings.ToLower(err.Error()), want) {
		t.Fatalf("got error %v, want one that mentions %q", err, want)
	}
}

// bounded returns a context for one step.
func bounded(t *testing.T) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// eventually repeats check until it passes.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if t.Failed() || time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}
