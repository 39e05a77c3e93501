package backup_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/backup"
	"github.com/klamm-io/klamm/internal/testcluster"
)

// site is a cluster, with franz-go as its client.
type site struct {
	*testcluster.Cluster
	t *testing.T
}

func newSite(t *testing.T, nodes int) site {
	return site{testcluster.Start(t, testcluster.Options{Nodes: nodes, Settings: map[string]string{"log.cleaner.backoff.ms": "1000"}}), t}
}

func (s site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s site) client(opts ...kgo.Opt) *kgo.Client {
	opts = append(opts, kgo.FetchMaxWait(200*time.Millisecond)) // A partition that it learns of late waits for the fetch under way.
	c, err := kgo.NewClient(append(opts, kgo.SeedBrokers(s.Addrs()...), kgo.Dialer(s.Dial), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	s.must(err)
	return c
}

// distantAdmin returns a client that the cluster's delays and injected faults touch.
func (s site) distantAdmin() *client.Admin {
	admin, err := client.NewAdmin(client.AdminConfig{Brokers: s.Addrs(), Connection: client.Connection{Dial: s.Dial}})
	s.must(err)
	s.t.Cleanup(func() { admin.Close() })
	return admin
}

// produce writes one compressed batch to partition 0, with a record for each key.
func (s site) produce(topic string, keys ...string) {
	c := s.client(kgo.ProducerBatchCompression(kgo.GzipCompression()))
	defer c.Close()
	var records []*kgo.Record
	for _, key := range keys {
		records = append(records, &kgo.Record{
			Topic: topic, Key: []byte(key), Value: []byte(strings.Repeat(key, 100)), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte(key)}},
		})
	}
	s.must(c.ProduceSync(s.t.Context(), records...).FirstErr())
	time.Sleep(time.Second)
}

// contents describes all that a user can see of a topic.
func (s site) contents(topic string) (lines []string) {
	ctx, admin := s.t.Context(), s.Admin()
	starts, err := admin.StartOffsets(ctx, topic)
	s.must(err)
	ends, err := admin.EndOffsets(ctx, topic)
	s.must(err)
	configs, err := admin.TopicConfigs(ctx, topic)
	s.must(err)
	lines = append(lines, fmt.Sprint(starts, ends))
	for _, c := range configs[topic] {
		if c.Source == client.SourceTopic {
			lines = append(lines, c.Name+"="+c.Value)
		}
	}
	c := s.client(kgo.ConsumeTopics(topic))
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for ctx.Err() == nil {
		for r := range c.PollFetches(ctx).RecordsAll() {
			lines = append(lines, fmt.Sprintf("%d %d %s %d %s %d", r.Offset, r.Timestamp.UnixMilli(), r.Key, len(r.Value), r.Headers, r.Attrs.CompressionType()))
		}
	}
	return lines
}

func (s site) backUp(topics ...string) (dir string) {
	dir = s.t.TempDir()
	_, err := backup.Write(s.t.Context(), backup.Options{Admin: s.Admin(), Dir: dir, Topics: topics})
	s.must(err)
	return dir
}

func (s site) restore(dir string, topics ...string) error {
	_, err := backup.Restore(s.t.Context(), backup.Options{Admin: s.Admin(), Dir: dir, Topics: topics}, nil)
	return err
}

func (s site) wantSame(source site, topics ...string) {
	s.t.Helper()
	for _, topic := range topics {
		if diff := cmp.Diff(source.contents(topic), s.contents(topic)); diff != "" {
			s.t.Errorf("topic %q differs (-source +restored):\n%s", topic, diff)
		}
	}
}

func (s site) wantRefusal(err error, cause string) {
	s.t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		s.t.Fatalf("got error %v, want one with %q", err, cause)
	}
}

func first(topic string) client.TopicPartition { return client.TopicPartition{Topic: topic} }

func TestRestoredClusterHasEveryRecordAtItsOffsetWithConfigsAndGroups(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, ctx := newSite(t, 1), t.Context()
		source.CreateTopics(
			client.TopicSpec{Name: "trimmed", Partitions: 2},
			client.TopicSpec{Name: "emptied"},
			client.TopicSpec{Name: "stamped", Configs: map[string]string{"message.timestamp.type": "LogAppendTime"}},
			client.TopicSpec{Name: "compacted", Configs: map[string]string{"cleanup.policy": "compact", "segment.ms": "100"}},
		)
		topics := []string{"trimmed", "emptied", "stamped", "compacted"}
		for _, topic := range topics {
			for _, keys := range []string{"a b c", "b", "b d", "e"} {
				source.produce(topic, strings.Fields(keys)...)
			}
		}
		time.Sleep(5 * time.Second)
		_, err := source.Admin().Trim(ctx, client.Offsets{first("trimmed"): 1, first("emptied"): 7})
		source.must(err)
		source.must(source.Admin().SetOffsets(ctx, "readers", client.Offsets{first("trimmed"): 4}))
		source.must(source.Admin().AlterBrokerConfigs(ctx, client.AllBrokers, client.SetConfig("log.retention.ms", "-1")))
		if lines := source.contents("compacted"); len(lines) != 3+5 {
			t.Fatalf("compaction has left %q", lines)
		}
		dir := source.backUp()

		target := newSite(t, 3)
		target.must(target.restore(dir))
		target.wantSame(source, topics...)
		if p := target.Partition("trimmed", 0); len(p.ISR) != 3 {
			t.Errorf("the restored partition is %+v, want three replicas in sync", p)
		}
		offsets, err := target.Admin().CommittedOffsets(ctx, "readers")
		if len(offsets) != 1 || offsets[first("trimmed")] != 4 || err != nil {
			t.Errorf("the group has %v, %v", offsets, err)
		}
		if configs, err := target.Admin().BrokerConfigs(ctx, client.AllBrokers); len(configs) != 1 || configs[0].Value != "-1" {
			t.Errorf("the cluster's configs are %v, %v", configs, err)
		}

		target.must(target.Admin().SetOffsets(ctx, "readers", client.Offsets{first("trimmed"): 6}))
		target.must(target.restore(dir, "trimmed", "emptied"))
		target.wantSame(source, "trimmed", "emptied")
		if offsets, _ := target.Admin().CommittedOffsets(ctx, "readers"); offsets[first("trimmed")] != 6 {
			t.Errorf("a second restore has moved the group to %v", offsets)
		}
	})
}

func TestNewProducerIsNotTakenForARestoredOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, target := newSite(t, 1), newSite(t, 1)
		source.CreateTopics(client.TopicSpec{Name: "orders"})
		source.produce("orders", "old")
		target.must(target.restore(source.backUp()))
		target.produce("orders", "new") // With the same producer id and sequence.
		if lines := target.contents("orders"); len(lines) != 1+2 {
			t.Errorf("the topic has %q", lines)
		}
	})
}

func TestRestoreGoesOnFromAnOlderBackupButNeverAmongOtherRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, target := newSite(t, 1), newSite(t, 1)
		source.CreateTopics(client.TopicSpec{Name: "orders"})
		source.produce("orders", "a")
		target.must(target.restore(source.backUp()))
		source.produce("orders", "b")
		target.must(target.restore(source.backUp()))
		target.wantSame(source, "orders")

		source.CreateTopics(client.TopicSpec{Name: "later"})
		source.produce("orders", "c")
		source.produce("orders", "d")
		target.produce("orders", "x")
		target.wantRefusal(target.restore(source.backUp()), "records that are not the backup's")
		if target.Newest().Topic("later") != nil {
			t.Error("a restore that was refused has created a topic")
		}
	})
}

func TestDamagedBackupRestoresNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, target := newSite(t, 1), newSite(t, 1)
		source.CreateTopics(client.TopicSpec{Name: "orders"})
		source.produce("orders", "a")
		source.produce("orders", "b")
		const log = "topics/orders/0.log"
		for _, c := range []struct {
			file, cause string
			harm        func([]byte) []byte
		}{
			{log, "is damaged", func(data []byte) []byte { data[7] ^= 1; return data }},
			{log, "is damaged", func(data []byte) []byte { return data[:len(data)-1] }},
			{log, "is damaged", func([]byte) []byte { return nil }},
			{"backup.json", "not a backup's manifest", func(data []byte) []byte { return data[:20] }},
			{"backup.json", "escapes", func(data []byte) []byte { return []byte(strings.Replace(string(data), "orders", "../../x", 1)) }},
		} {
			dir := source.backUp()
			data, err := os.ReadFile(filepath.Join(dir, c.file))
			source.must(err)
			source.must(os.WriteFile(filepath.Join(dir, c.file), c.harm(data), 0o600))
			target.wantRefusal(target.restore(dir), c.cause)
		}
		target.wantRefusal(target.restore(t.TempDir()), "did not finish")
		target.wantRefusal(target.restore(source.backUp(), "other"), `no topic "other"`)
		if target.Newest().TopicCount() != 0 {
			t.Error("a topic was created")
		}
	})
}

func TestBackupAndRestoreRideOutTheLossOfALeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, target := newSite(t, 3), newSite(t, 3)
		var topics []string
		for i := range 20 {
			topics = append(topics, fmt.Sprint("topic", i))
			source.CreateTopics(client.TopicSpec{Name: topics[i]})
			source.produce(topics[i], "a", "b")
		}
		var killers sync.WaitGroup
		defer killers.Wait()
		killing := func(s site) backup.Options {
			return backup.Options{Admin: s.Admin(), Progress: func(done, _ int) {
				if done == 1 {
					killers.Go(func() { s.Kill(1) })
				}
			}}
		}
		from, to := killing(source), killing(target)
		from.Dir = t.TempDir()
		to.Dir = from.Dir
		_, err := backup.Write(t.Context(), from)
		source.must(err)
		_, err = backup.Restore(t.Context(), to, nil)
		target.must(err)
		target.wantSame(source, topics...)
	})
}
