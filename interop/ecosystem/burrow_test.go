package ecosystem

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
)

const burrowConfig = `
general.pidfile = %q
zookeeper.servers = [%q]
httpserver.default.address = %q
client-profile.default.kafka-version = "2.1.0"
storage.default = { class-name = "inmemory", min-distance = 0 }
evaluator.default = { class-name = "caching", expire-cache = 1 }
cluster.local = { class-name = "kafka", servers = [%[4]q], client-profile = "default", topic-refresh = 1, offset-refresh = 1 }
consumer.local = { class-name = "kafka", servers = [%[4]q], client-profile = "default", cluster = "local" }
`

const zooKeeperProperties = `
dataDir=%s
clientPortAddress=%s
clientPort=%s
admin.enableServer=false
`

// Burrow asks for no group's offsets: it reads the records of __consumer_offsets.
func TestBurrowShowsTheLagOfEachKindOfGroup(t *testing.T) {
	skipUnlessSlow(t)
	for group, opts := range map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}} {
		t.Run(group, func(t *testing.T) {
			b, _ := startBroker(t, rig.Start)
			b.createTopic("events", 2, nil)
			b.write("events", numbers(0, 200))
			member := b.join(group, opts...)
			b.awaitGroupType(group, group)
			burrow := startBurrow(t, b)
			eventually(t, func(ctx context.Context) error { // Until it knows a topic's ends, it drops the commits.
				reply, err := call[struct{ Offsets []int64 }](ctx, http.MethodGet, burrow+"/topic/events", "")
				return errors.Join(err, same("the ends that Burrow knows", reply.Offsets, []int64{100, 100}))
			})

			commit(t, member, offsets{0: 10, 1: 40})
			awaitLag(t, burrow, group, offsets{0: 90, 1: 60})
			b.write("events", numbers(200, 300))
			awaitLag(t, burrow, group, offsets{0: 140, 1: 110})
			commit(t, member, offsets{0: 150, 1: 149})
			awaitLag(t, burrow, group, offsets{0: 0, 1: 1})
		})
	}
}

// join returns the only member of a group, once it reads the topic "events".
func (b *brokers) join(group string, opts ...kgo.Opt) *kgo.Client {
	b.t.Helper()
	member := b.newClient(append(opts, kgo.ConsumerGroup(group), kgo.ConsumeTopics("events"), kgo.DisableAutoCommit())...)
	b.t.Cleanup(member.Close)
	eventually(b.t, func(ctx context.Context) error { return member.PollFetches(ctx).Err() })
	return member
}

func commit(t *testing.T, member *kgo.Client, next offsets) {
	t.Helper()
	var last []*kgo.Record
	for partition, offset := range next {
		last = append(last, &kgo.Record{Topic: "events", Partition: partition, Offset: offset - 1})
	}
	must(t, member.CommitRecords(t.Context(), last...))
}

// startBurrow returns the URL of the cluster in Burrow's API.
func startBurrow(t *testing.T, b *brokers) string {
	t.Helper()
	addr := freeAddr(t)
	config := writeConfig(t, "burrow.toml", burrowConfig, filepath.Join(t.TempDir(), "pid"), startZooKeeper(t), addr, b.bootstrap())
	startProgram(t, "burrow", "Burrow", "-config-dir", filepath.Dir(config))
	return "http://" + addr + "/v3/kafka/local"
}

// startZooKeeper starts the ZooKeeper that Burrow keeps a lock in, and returns its address.
func startZooKeeper(t *testing.T) string {
	t.Helper()
	classpath, err := rig.KafkaClasspath(t.Context(), "2.8.2") // It has one.
	must(t, err)
	addr := freeAddr(t)
	host, port, err := net.SplitHostPort(addr)
	must(t, err)
	properties := writeConfig(t, "zoo.cfg", zooKeeperProperties, t.TempDir(), host, port)
	startProgram(t, "zookeeper", java(t, classpath, "org.apache.zookeeper.server.ZooKeeperServerMain", properties)...)
	eventually(t, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			return err
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_, writeErr := io.WriteString(conn, "srvr") // It listens before it serves.
		status, err := io.ReadAll(conn)
		return errors.Join(writeErr, err, same("whether ZooKeeper serves", strings.Contains(string(status), "Mode: standalone"), true))
	})
	return addr
}

func awaitLag(t *testing.T, burrow, group string, want offsets) {
	t.Helper()
	type lag struct {
		Status struct {
			TotalLag   int64
			Partitions []struct {
				Partition int32
				Lag       int64 `json:"current_lag"`
			}
		}
	}
	eventually(t, func(ctx context.Context) error {
		reply, err := call[lag](ctx, http.MethodGet, burrow+"/consumer/"+group+"/lag", "")
		got := offsets{}
		for _, p := range reply.Status.Partitions {
			got[p.Partition] = p.Lag
		}
		return errors.Join(err, same("the lag of "+group, got, want), same("its total", reply.Status.TotalLag, want.sum()))
	})
}
