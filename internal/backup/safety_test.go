package backup_test

import (
	"context"
	"errors"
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

func (s site) trim(topic string, start int64) {
	_, err := s.Admin().Trim(s.t.Context(), client.Offsets{first(topic): start})
	s.must(err)
}

func (s site) wantWarning(dir, cause string) {
	s.t.Helper()
	summary, err := backup.Restore(s.t.Context(), backup.Options{Admin: s.Admin(), Dir: dir}, nil)
	if s.must(err); len(summary.Warnings) != 1 || !strings.Contains(summary.Warnings[0], cause) {
		s.t.Errorf("got the warnings %q, want one with %q", summary.Warnings, cause)
	}
}

func TestRestoreDeletesNoRecordThatTheClusterHas(t *testing.T) {
	for name, fill := range map[string]func(source, target site){
		"of its own, where the backup has none left": func(source, target site) {
			source.trim("orders", 2)
			target.CreateTopics(client.TopicSpec{Name: "orders"})
			target.produce("orders", "x", "y", "z")
		},
		"from an older backup": func(source, target site) {
			target.must(target.restore(source.backUp()))
			source.trim("orders", 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				source, target := newSite(t, 1), newSite(t, 1)
				source.CreateTopics(client.TopicSpec{Name: "orders"})
				source.produce("orders", "a")
				source.produce("orders", "b")
				fill(source, target)
				before := target.contents("orders")
				err := target.restore(source.backUp())
				if diff := cmp.Diff(before, target.contents("orders")); diff != "" {
					t.Errorf("the topic has changed (-before +after):\n%s", diff)
				}
				target.wantRefusal(err, "records that are not the backup's")
			})
		})
	}
}

func TestRestoreOverAnOlderBackupLeavesNoDeletedKeyAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, target := newSite(t, 1), newSite(t, 1)
		source.CreateTopics(client.TopicSpec{Name: "users", Configs: map[string]string{
			"cleanup.policy": "compact", "segment.ms": "100", "delete.retention.ms": "100", "min.cleanable.dirty.ratio": "0",
		}})
		source.produce("users", "gone")
		source.produce("users", "stays")
		target.must(target.restore(source.backUp()))
		c := source.client()
		defer c.Close()
		source.must(c.ProduceSync(t.Context(), &kgo.Record{Topic: "users", Key: []byte("gone")}).FirstErr())
		for _, key := range []string{"a", "b", "c", "d", "e"} {
			source.produce("users", key)
		}
		if lines := source.contents("users"); strings.Contains(strings.Join(lines, " "), "gone") {
			t.Fatalf("compaction has left %q", lines)
		}
		target.wantRefusal(target.restore(source.backUp()), "records that are not the backup's")
	})
}

func TestTrimmedRecordsStayGoneFromATopicThatIsOnlyCompacted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, target := newSite(t, 1), newSite(t, 1)
		source.CreateTopics(client.TopicSpec{Name: "users"})
		source.produce("users", "a", "b", "c")
		source.trim("users", 2)
		source.must(source.Admin().AlterTopicConfigs(t.Context(), "users", client.SetConfig("cleanup.policy", "compact")))
		target.must(target.restore(source.backUp()))
		if diff := cmp.Diff(source.contents("users")[1:], target.contents("users")[1:]); diff != "" {
			t.Errorf("the records differ (-source +restored):\n%s", diff)
		}
	})
}

func TestSlowBackupFollowsTheStartOfAPartitionAndWarnsOfTombstones(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, target := newSite(t, 1), newSite(t, 1)
		source.CreateTopics(client.TopicSpec{Name: "users", Configs: map[string]string{"cleanup.policy": "compact,delete", "delete.retention.ms": "100"}})
		c := source.client(kgo.ProducerBatchCompression(kgo.NoCompression()))
		defer c.Close()
		for key := range byte(12) {
			source.must(c.ProduceSync(t.Context(), &kgo.Record{Topic: "users", Key: []byte{key}, Value: make([]byte, 900_000)}).FirstErr())
		}
		source.Delay(testcluster.Clients, 1, 100*time.Millisecond)
		dir := t.TempDir()
		var trimmer sync.WaitGroup
		trimmer.Go(func() {
			source.Await("the first records", func() error {
				if info, err := os.Stat(filepath.Join(dir, "topics/users/0.log")); err != nil || info.Size() == 0 {
					return errors.New("there are none")
				}
				return nil
			})
			source.trim("users", 11)
		})
		summary, err := backup.Write(t.Context(), backup.Options{Admin: source.distantAdmin(), Dir: dir})
		trimmer.Wait()
		source.Delay(testcluster.Clients, 1, 0)
		if source.must(err); summary.Bytes > 1e6 || len(summary.Warnings) != 1 {
			t.Errorf("got %+v, want one record and one warning", summary)
		}
		target.must(target.restore(dir))
		target.wantSame(source, "users")
	})
}

func TestRestoredTopicKeepsRecordsAsLongAsItsBrokersDid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := site{testcluster.Start(t, testcluster.Options{Settings: map[string]string{"log.retention.hours": "-1"}}), t}
		source.CreateTopics(client.TopicSpec{Name: "ledger"})
		source.produce("ledger", "a")
		dir := source.backUp()
		source.Stop(1)
		time.Sleep(8 * 24 * time.Hour)

		target := newSite(t, 1)
		target.must(target.restore(dir))
		time.Sleep(10 * time.Minute)
		if lines := target.contents("ledger"); len(lines) != 3 || lines[1] != "retention.ms=-1" {
			t.Errorf("the topic has %q", lines)
		}
	})
}

func TestRestoreWarnsOfRecordsThatWillNotBeThere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, target := newSite(t, 1), newSite(t, 1)
		source.CreateTopics(client.TopicSpec{Name: "orders", Configs: map[string]string{"retention.ms": "60000"}})
		source.produce("orders", "a")
		source.produce("orders", "b")
		dir := source.backUp()
		target.must(target.restore(dir))
		target.trim("orders", 1)
		target.wantWarning(dir, "cannot be put back")

		target.must(target.Admin().DeleteTopics(t.Context(), "orders"))
		time.Sleep(time.Minute)
		target.wantWarning(dir, "retention.ms=-1")
	})
}

func TestGroupsKeepTheirNamesAndTheMetadataOfTheirCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, target := newSite(t, 1), newSite(t, 1)
		source.CreateTopics(client.TopicSpec{Name: "orders"})
		source.produce("orders", "a")
		names := []string{"plain", "", "a/../b \"\x1b[2J\n", "grüße", "latin\xe9", "latin\xe8", "base64:AA=="}
		want := map[string]client.Commits{}
		for _, name := range names {
			want[name] = client.Commits{first("orders"): {Offset: 1, Metadata: name}}
			source.must(source.Admin().SetCommits(t.Context(), name, want[name]))
		}
		target.must(target.restore(source.backUp()))
		got, err := target.Admin().Commits(t.Context(), names...)
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("error %v, and the groups differ (-source +restored):\n%s", err, diff)
		}
	})
}

func TestBackupFailsRatherThanLeaveOutGroupsWithNoCoordinator(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := site{testcluster.Start(t, testcluster.Options{Nodes: 3, Settings: map[string]string{"offsets.topic.replication.factor": "1"}}), t}
		source.CreateTopics(client.TopicSpec{Name: "orders"})
		source.must(source.Admin().SetOffsets(t.Context(), "readers", client.Offsets{first("orders"): 0}))
		source.Kill(source.Coordinator("readers"))
		time.Sleep(5 * time.Second)
		_, err := backup.Write(t.Context(), backup.Options{Admin: source.Admin(), Dir: t.TempDir()})
		source.wantRefusal(err, "no coordinator")
		_, err = backup.Write(t.Context(), backup.Options{Admin: source.Admin(), Dir: t.TempDir(), NoGroups: true})
		source.must(err)
	})
}

func TestFailedBackupLeavesItsFolderEmptyAndFailedRestoreGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, target := newSite(t, 1), newSite(t, 1)
		var topics []string
		for _, name := range "abcdefghijklmnopqrst" {
			topics = append(topics, string(name))
			source.CreateTopics(client.TopicSpec{Name: string(name)})
			source.produce(string(name), "a", "b")
			source.trim(string(name), 1)
		}
		dir := t.TempDir()
		for _, c := range []struct {
			site site
			run  func(context.Context, backup.Options) (backup.Summary, error)
		}{
			{source, backup.Write},
			{target, func(ctx context.Context, opts backup.Options) (backup.Summary, error) {
				return backup.Restore(ctx, opts, nil)
			}},
		} {
			ctx, interrupt := context.WithCancel(t.Context())
			opts := backup.Options{Admin: c.site.Admin(), Dir: dir, Progress: func(int, int) { interrupt() }}
			if _, err := c.run(ctx, opts); !errors.Is(err, context.Canceled) {
				t.Fatalf("an interrupted run gave %v", err)
			}
			_, err := c.run(t.Context(), opts)
			c.site.must(err)
		}
		target.wantSame(source, topics...)
	})
}

func TestSlipInTheManifestIsRefusedWithItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, target := newSite(t, 1), newSite(t, 1)
		source.CreateTopics(client.TopicSpec{Name: "a", Configs: map[string]string{"segment.ms": "60000"}}, client.TopicSpec{Name: "b"})
		source.must(source.Admin().SetOffsets(t.Context(), "readers", client.Offsets{first("a"): 0}))
		dir := source.backUp()
		path := filepath.Join(dir, "backup.json")
		text, err := os.ReadFile(path)
		source.must(err)
		for _, c := range []struct{ from, to, cause string }{
			{`"configs"`, `"config"`, `unknown field "config"`},
			{`"name": "b"`, `"name": "a"`, `topic "a" is listed twice`},
			{`"name": "a"`, `"name": "c"`, `group "readers" has an offset in "a-0"`},
			{`"0": 0`, `"0": -5`, `group "readers" has an offset in "a-0"`},
			{"readers", "lecteurs\xe9", "not in UTF-8"},
			{`"version": 1,`, `"version": 1, "acls": [{"principal": "User:a", "host": ""}],`, "ACL 1 has no host"},
			{`"version": 1,`, `"version": 1,,`, "line 2"},
			{`"version": 1,`, `"version": 2, "more": 0,`, "format version 2"},
		} {
			source.must(os.WriteFile(path, []byte(strings.Replace(string(text), c.from, c.to, 1)), 0o600))
			target.wantRefusal(target.restore(dir), c.cause)
		}
		if target.Newest().TopicCount() != 0 {
			t.Error("a topic was created")
		}
	})
}

func TestBackupThroughANodeThatIsCutOffIsWholeOrSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := newSite(t, 3)
		source.CreateTopics(client.TopicSpec{Name: "orders", Replicas: [][]int32{{1, 2, 3}}})
		admin, err := client.NewAdmin(client.AdminConfig{Brokers: source.Addrs()[:1], Connection: client.Connection{Dial: source.Dial}})
		source.must(err)
		defer admin.Close()
		source.Isolate(1)
		time.Sleep(10 * time.Second)
		source.produce("orders", "a")
		summary, err := backup.Write(t.Context(), backup.Options{Admin: admin, Dir: t.TempDir(), NoGroups: true})
		if source.must(err); summary.Bytes == 0 && len(summary.Warnings) == 0 {
			t.Errorf("got %+v, which lacks the record", summary)
		}
	})
}

func TestRestoreThatIsRunAgainStillWarnsOfOneCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, target := newSite(t, 1), newSite(t, 1)
		source.CreateTopics(client.TopicSpec{Name: "orders"})
		source.must(source.Admin().AlterBrokerConfigs(t.Context(), client.AllBrokers, client.SetConfig("min.insync.replicas", "1")))
		time.Sleep(time.Second)
		dir := source.backUp()

		// This one fails at the topic, when it has set the cluster's defaults already.
		_, err := backup.Restore(t.Context(), backup.Options{Admin: target.Admin(), Dir: dir}, map[string]string{"no.such.key": "1"})
		target.wantRefusal(err, "no.such.key")
		time.Sleep(time.Second)
		target.wantWarning(dir, "min.insync.replicas=1")
	})
}
