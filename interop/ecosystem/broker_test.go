package ecosystem

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// brokers is the test's own view of a lone broker or a cluster.
type brokers struct {
	t      *testing.T
	addrs  []string
	client *kgo.Client
	admin  *kadm.Client
}

// startBroker starts a lone broker with default settings, by one of the rig's functions.
func startBroker(t *testing.T, start func(context.Context, rig.Options) (*rig.Broker, error)) (*brokers, *rig.Broker) {
	t.Helper()
	dir, err := os.MkdirTemp(t.ArtifactDir(), "broker-")
	must(t, err)
	process, err := start(t.Context(), rig.Options{Dir: dir})
	must(t, err)
	t.Cleanup(process.Kill)
	return connect(t, process), process
}

func startCluster(t *testing.T) (*brokers, *rig.Cluster) {
	t.Helper()
	opts := rig.Options{Dir: t.ArtifactDir()}
	if rig.TestingKafka() {
		opts.Settings = map[string]string{"default.replication.factor": "3", "min.insync.replicas": "2"} // As klamm does by itself.
	}
	cluster, err := rig.StartCluster(t.Context(), rig.ClusterOptions{Options: opts})
	must(t, err)
	t.Cleanup(cluster.Close)
	var processes []*rig.Broker
	for _, n := range cluster.Brokers {
		processes = append(processes, n.Broker)
	}
	return connect(t, processes...), cluster
}

func connect(t *testing.T, processes ...*rig.Broker) *brokers {
	t.Helper()
	var addrs []string
	for _, process := range processes {
		addrs = append(addrs, process.Addr)
		t.Cleanup(func() {
			if t.Failed() {
				t.Logf("The log of the broker at %s ends:\n%s", process.Addr, process.Log())
			}
		})
	}
	return connectTo(t, addrs...)
}

func connectTo(t *testing.T, addrs ...string) *brokers {
	t.Helper()
	b := &brokers{t: t, addrs: addrs}
	b.client = b.newClient(kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.UnknownTopicRetries(-1))
	b.admin = kadm.NewClient(b.client)
	t.Cleanup(b.client.Close)
	return b
}

func (b *brokers) newClient(opts ...kgo.Opt) *kgo.Client {
	b.t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(b.addrs...), kgo.MetadataMinAge(100*time.Millisecond))...)
	must(b.t, err)
	return client
}

func (b *brokers) bootstrap() string { return strings.Join(b.addrs, ",") }

func (b *brokers) createTopic(topic string, partitions int32, configs map[string]*string) {
	b.t.Helper()
	_, err := b.admin.CreateTopic(b.t.Context(), partitions, -1, configs, topic)
	must(b.t, err)
}

// write deals the values out to a topic's partitions.
func (b *brokers) write(topic string, values []string) {
	b.t.Helper()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{
			Topic: topic, Key: []byte("key " + value), Value: []byte(value),
			Headers: []kgo.RecordHeader{{Key: "header", Value: []byte(value)}},
		})
	}
	ctx, cancel := context.WithTimeout(b.t.Context(), patience)
	defer cancel()
	must(b.t, b.client.ProduceSync(ctx, records...).FirstErr())
}

// offsets are by partition.
type offsets map[int32]int64

func (o offsets) sum() (total int64) {
	for _, offset := range o {
		total += offset
	}
	return total
}

// in returns the offsets as those of a topic, for the admin client.
func (o offsets) in(topic string) (all kadm.Offsets) {
	for partition, offset := range o {
		all.AddOffset(topic, partition, offset, -1)
	}
	return all
}

func (b *brokers) list(topic string, list func(context.Context, ...string) (kadm.ListedOffsets, error)) offsets {
	b.t.Helper()
	found := offsets{}
	eventually(b.t, func(ctx context.Context) error {
		listed, err := list(ctx, topic)
		for partition, o := range listed[topic] {
			found[partition] = o.Offset
		}
		if err := errors.Join(err, listed.Error()); err != nil {
			clear(found)
			return fmt.Errorf("list the offsets of %s: %w", topic, err)
		}
		return atLeast("partitions of "+topic, len(found), 1)
	})
	return found
}

func (b *brokers) highWatermarks(topic string) offsets {
	b.t.Helper()
	return b.list(topic, b.admin.ListEndOffsets)
}

func (b *brokers) lastStable(topic string) offsets {
	b.t.Helper()
	return b.list(topic, b.admin.ListCommittedOffsets)
}

// awaitOpenTransaction returns once a topic has records in a transaction that is still open.
func (b *brokers) awaitOpenTransaction(topic string) {
	b.t.Helper()
	eventually(b.t, func(context.Context) error {
		written := b.highWatermarks(topic).sum() // First, since both only rise.
		return atLeast("unstable offsets of "+topic, written-b.lastStable(topic).sum(), 1)
	})
}

// readCommitted returns a topic's committed records, once all that it now holds is stable.
func (b *brokers) readCommitted(topic string) []*kgo.Record {
	b.t.Helper()
	return b.read(topic, kgo.ReadCommitted(), b.highWatermarks(topic))
}

// countAborted returns how many of the records that a topic now holds are aborted, once all are stable.
func (b *brokers) countAborted(topic string) int {
	b.t.Helper()
	ends := b.highWatermarks(topic)
	return len(b.read(topic, kgo.ReadUncommitted(), ends)) - len(b.read(topic, kgo.ReadCommitted(), ends))
}

// read returns the records below the given ends, in order within each partition.
func (b *brokers) read(topic string, isolation kgo.IsolationLevel, ends offsets) (records []*kgo.Record) {
	b.t.Helper()
	// With the markers, something arrives at or past each end even if the last records are aborted.
	reader := b.newClient(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(isolation), kgo.KeepControlRecords(), kgo.FetchMaxWait(250*time.Millisecond))
	defer reader.Close()
	ctx, cancel := context.WithTimeout(b.t.Context(), patience)
	defer cancel()
	for next := (offsets{}); next.sum() < ends.sum(); {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			b.t.Fatalf("read %s from %v up to %v: %v", topic, next, ends, err)
		}
		for r := range fetches.RecordsAll() {
			next[r.Partition] = min(r.Offset+1, ends[r.Partition])
			if r.Offset < ends[r.Partition] && !r.Attrs.IsControl() {
				records = append(records, r)
			}
		}
	}
	return records
}

// awaitCommitted returns a topic's committed records, once there are at least count.
func (b *brokers) awaitCommitted(topic string, count int) (records []*kgo.Record) {
	b.t.Helper()
	eventually(b.t, func(context.Context) error {
		if err := atLeast("stable offsets of "+topic, b.lastStable(topic).sum(), int64(count)); err != nil {
			return err
		}
		records = b.readCommitted(topic)
		return atLeast("committed records of "+topic, len(records), count)
	})
	return records
}

// awaitGroup returns once a group has committed the given offsets in a topic.
func (b *brokers) awaitGroup(group, topic string, want offsets) {
	b.t.Helper()
	eventually(b.t, func(ctx context.Context) error {
		committed, err := b.admin.FetchOffsets(ctx, group)
		got := offsets{}
		for partition, o := range committed[topic] {
			got[partition] = o.At
		}
		return errors.Join(err, committed.Error(), same("offsets of the group "+group, got, want))
	})
}

// awaitGroupType returns once the brokers list a group as one of the given type.
func (b *brokers) awaitGroupType(group, groupType string) {
	b.t.Helper()
	eventually(b.t, func(ctx context.Context) error {
		resp, err := (&kmsg.ListGroupsRequest{TypesFilter: []string{groupType}}).RequestWith(ctx, b.client)
		if err == nil && slices.ContainsFunc(resp.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group == group }) {
			return nil
		}
		return errors.Join(err, fmt.Errorf("%s is not listed as a %s group", group, groupType))
	})
}

func values(records []*kgo.Record) (list []string) {
	for _, r := range records {
		list = append(list, string(r.Value))
	}
	return list
}
