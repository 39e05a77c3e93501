package backup_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/backup"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/testcluster"
)

var smallInternalTopics = map[string]string{
	"offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "3", "share.coordinator.state.topic.num.partitions": "1",
}

func newSmallSite(t *testing.T, nodes int) site {
	return site{testcluster.Start(t, testcluster.Options{Nodes: nodes, Settings: smallInternalTopics}), t}
}

// committed returns the records that a reader of committed records sees in each partition.
func (s site) committed(topics ...string) map[client.TopicPartition][]*kgo.Record {
	c := s.client(kgo.ConsumeTopics(topics...), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer c.Close()
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Second)
	defer cancel()
	records := map[client.TopicPartition][]*kgo.Record{}
	for ctx.Err() == nil {
		for r := range c.PollFetches(ctx).RecordsAll() {
			tp := client.TopicPartition{Topic: r.Topic, Partition: r.Partition}
			records[tp] = append(records[tp], r)
		}
	}
	return records
}

func keysOf(records []*kgo.Record) string {
	var keys []string
	for _, r := range records {
		keys = append(keys, string(r.Key))
	}
	return strings.Join(keys, " ")
}

// begin writes a key to partition 0 of each topic in a new transaction, and returns what ends that.
func (s site) begin(key string, topics ...string) (end func(kgo.TransactionEndTry)) {
	c := s.client(kgo.TransactionalID(key), kgo.TransactionTimeout(10*time.Minute))
	s.t.Cleanup(c.Close)
	s.must(c.BeginTransaction())
	for _, topic := range topics {
		s.must(c.ProduceSync(s.t.Context(), &kgo.Record{Topic: topic, Key: []byte(key)}).FirstErr())
	}
	return func(how kgo.TransactionEndTry) { s.must(c.EndTransaction(s.t.Context(), how)) }
}

func TestOpenTransactionIsLeftOutAndHoldsBackNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, target := newSmallSite(t, 1), newSmallSite(t, 1)
		source.CreateTopics(client.TopicSpec{Name: "a"}, client.TopicSpec{Name: "b"})
		source.begin("early", "a", "b")(kgo.TryCommit)
		source.begin("aborted", "a", "b")(kgo.TryAbort)
		endOpen := source.begin("open", "a")
		source.begin("late", "a", "b")(kgo.TryCommit)
		source.begin("aborted-late", "a", "b")(kgo.TryAbort)
		source.produce("a", "plain")
		began := time.Now()
		dir := source.backUp()
		if entries, _ := os.ReadDir(dir + "/topics"); time.Since(began) > time.Second || len(entries) != 2 {
			t.Errorf("the backup took %v, and has the topics %v", time.Since(began), entries)
		}

		target.must(target.restore(dir))
		target.must(target.restore(dir))
		target.begin("new", "b")(kgo.TryCommit)
		got := target.committed("a", "b")
		if a, b := keysOf(got[first("a")]), keysOf(got[first("b")]); a != "early late plain" || b != "early late new" {
			t.Errorf("the topics have %q and %q", a, b)
		}

		endOpen(kgo.TryCommit)
		target.wantRefusal(target.restore(source.backUp(), "a"), "unfinished in an older backup")
	})
}

const pipelineWidth = 3

// pipeline numbers transactions, writes each number to every partition of "in", and has two exactly-once stages copy
// the partitions to "mid" and on to "out". Each stage's group has the name of the topic that it reads. The group "feed"
// notes each number after its transaction, as a program does that promises at least once.
type pipeline struct {
	*testing.T
	admin  *client.Admin
	opts   []kgo.Opt
	pause  time.Duration // Between one client's transactions.
	latest atomic.Int64  // The last number that was committed.
}

// start returns once records have come through, with what stops the pipeline.
func (p *pipeline) start() (stop func()) {
	ctx, cancel := context.WithCancel(p.Context())
	for _, topic := range []string{"in", "mid", "out"} {
		if err := p.admin.CreateTopics(ctx, client.TopicSpec{Name: topic, Partitions: pipelineWidth}); err != nil {
			p.Fatal(err)
		}
	}
	p.opts = slices.Clip(append(p.opts, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0)))
	var stages sync.WaitGroup
	run := func(stage func() error) {
		stages.Go(func() {
			if err := stage(); ctx.Err() == nil {
				p.Error(err)
				cancel()
			}
		})
	}
	run(func() error { return p.feed(ctx) })
	run(func() error { return p.copy(ctx, "in", "mid") })
	run(func() error { return p.copy(ctx, "mid", "out") })
	for offsets := (client.Offsets{}); len(offsets) < pipelineWidth && ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		offsets, _ = p.admin.CommittedOffsets(ctx, "mid")
	}
	return func() {
		cancel()
		stages.Wait()
	}
}

func (p *pipeline) feed(ctx context.Context) error {
	c, err := kgo.NewClient(append(p.opts, kgo.TransactionalID("feed"))...)
	if err != nil {
		return err
	}
	defer c.Close()
	for n := int64(1); ; n++ {
		var records []*kgo.Record
		for partition := range int32(pipelineWidth) {
			records = append(records, &kgo.Record{Topic: "in", Partition: partition, Key: strconv.AppendInt(nil, n, 10)})
		}
		commit := n%5 != 0
		if err := c.BeginTransaction(); err != nil {
			return err
		}
		if err := c.ProduceSync(ctx, records...).FirstErr(); err != nil {
			return err
		}
		if err := c.EndTransaction(ctx, kgo.TransactionEndTry(commit)); err != nil {
			return err
		}
		if commit {
			p.latest.Store(n)
			if err := noteNumber(ctx, c, n); err != nil {
				return err
			}
		}
		time.Sleep(p.pause)
	}
}

func noteNumber(ctx context.Context, c *kgo.Client, n int64) error {
	return kadm.NewClient(c).CommitAllOffsets(ctx, "feed", kadm.OffsetsList{{Topic: "in", LeaderEpoch: -1, Metadata: fmt.Sprint(n)}}.Offsets())
}

func (p *pipeline) copy(ctx context.Context, from, to string) error {
	s, err := kgo.NewGroupTransactSession(append(p.opts,
		kgo.TransactionalID(from), kgo.ConsumerGroup(from), kgo.ConsumeTopics(from), kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
	if err != nil {
		return err
	}
	defer s.Close()
	for {
		var copies []*kgo.Record
		for r := range s.PollFetches(ctx).RecordsAll() {
			copies = append(copies, &kgo.Record{Topic: to, Partition: r.Partition, Key: r.Key})
		}
		if err := s.Begin(); err != nil {
			return err
		}
		if err := s.ProduceSync(ctx, copies...).FirstErr(); err != nil {
			return err
		}
		if _, err := s.End(ctx, kgo.TryCommit); err != nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(p.pause)
	}
}

// snapshot is a backup, and the last number that was committed before it began.
type snapshot struct {
	dir    string
	latest int64
}

// backUp returns those of several backups that came with no warning.
func (p *pipeline) backUp(times int) (snapshots []snapshot) {
	defer p.start()()
	for i := range times {
		time.Sleep(time.Duration(37*i) * time.Millisecond) // So as not to fall in step with the commits.
		s := snapshot{p.TempDir(), p.latest.Load()}
		summary, err := backup.Write(p.Context(), backup.Options{Admin: p.admin, Dir: s.dir})
		if err != nil {
			p.Fatal(err)
		}
		if len(summary.Warnings) == 0 {
			snapshots = append(snapshots, s)
		}
	}
	return snapshots
}

// check restores a backup, and finds there a state that the pipeline could go on from with nothing lost or repeated.
func (s snapshot) check(t *testing.T) {
	target := newSmallSite(t, 1)
	defer target.Stop(1)
	target.must(target.restore(s.dir))
	records := target.committed("in", "mid", "out")
	var numbers []string
	for n := int64(1); n <= s.latest || len(numbers) < len(records[first("in")]); n++ {
		if n%5 != 0 {
			numbers = append(numbers, fmt.Sprint(n))
		}
	}
	commits, err := target.Admin().Commits(t.Context(), "feed")
	target.must(err)
	if noted := commits["feed"][first("in")].Metadata; noted != "" && !slices.Contains(numbers, noted) {
		t.Errorf("the feed has noted %q, but has written only %q", noted, numbers)
	}
	for partition := range int32(pipelineWidth) {
		in := func(topic string) client.TopicPartition {
			return client.TopicPartition{Topic: topic, Partition: partition}
		}
		if got, want := keysOf(records[in("in")]), strings.Join(numbers, " "); got != want {
			t.Errorf("%v has %q, want %q", in("in"), got, want)
		}
		for from, to := range map[string]string{"in": "mid", "mid": "out"} {
			offsets, err := target.Admin().CommittedOffsets(t.Context(), from)
			target.must(err)
			read := slices.DeleteFunc(slices.Clone(records[in(from)]), func(r *kgo.Record) bool { return r.Offset >= offsets[in(from)] })
			if got, want := keysOf(records[in(to)]), keysOf(read); got != want {
				t.Errorf("%v has %q, but its stage has read %q", in(to), got, want)
			}
		}
	}
}

func setTransactionVersion(t *testing.T, admin *client.Admin, level int16) {
	resp, err := admin.Request(t.Context(), &kmsg.UpdateFeaturesRequest{TimeoutMillis: 30_000, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
		{Feature: "transaction.version", MaxVersionLevel: level, UpgradeType: 2},
	}})
	if err != nil || resp.(*kmsg.UpdateFeaturesResponse).ErrorCode != 0 {
		t.Fatal(resp, err)
	}
	time.Sleep(time.Second) // For every broker to hear of it.
}

// Under version 1, only a pause tells a producer's transactions apart.
var pauseByVersion = map[int16]time.Duration{1: 200 * time.Millisecond, 2: 0}

func TestBackupOfARunningPipelineEndsBetweenWholeTransactions(t *testing.T) {
	for version, pause := range pauseByVersion {
		t.Run(fmt.Sprint("version ", version), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				source := newSmallSite(t, 3)
				setTransactionVersion(t, source.Admin(), version)
				for id := range int32(3) {
					source.Delay(testcluster.Clients, id+1, time.Millisecond)
				}
				source.Delay(2, 3, 30*time.Millisecond) // So that some markers land long after others.
				p := pipeline{T: t, admin: source.distantAdmin(), opts: []kgo.Opt{kgo.SeedBrokers(source.Addrs()...), kgo.Dialer(source.Dial)}, pause: pause}
				const times = 6
				snapshots := p.backUp(times)
				if len(snapshots) == 0 || version == 2 && len(snapshots) < times {
					t.Errorf("only %d backups came with no warning", len(snapshots))
				}
				source.Stop(1, 2, 3)
				for _, s := range snapshots {
					s.check(t)
				}
			})
		})
	}
}

func TestBackupOfAPipelineOnKafkaEndsBetweenWholeTransactions(t *testing.T) {
	if !rig.TestingKafka() {
		t.Skip("set KLAMM_TEST_BROKER=kafka")
	}
	kafka, err := rig.Start(t.Context(), rig.Options{Dir: t.TempDir(), Settings: smallInternalTopics})
	if err != nil {
		t.Fatal(err)
	}
	defer kafka.Kill()
	admin, err := client.NewAdmin(client.AdminConfig{Brokers: []string{kafka.Addr}})
	if err != nil {
		t.Fatal(err)
	}
	defer admin.Close()
	p := pipeline{T: t, admin: admin, opts: []kgo.Opt{kgo.SeedBrokers(kafka.Addr)}}
	const times = 10
	snapshots := p.backUp(times)
	if len(snapshots) < times {
		t.Errorf("only %d backups came with no warning", len(snapshots))
	}
	for _, s := range snapshots {
		synctest.Test(t, s.check)
	}
}

func TestBackupSaysSoIfItCannotWaitForCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := newSmallSite(t, 1)
		source.CreateTopics(client.TopicSpec{Name: "a"})
		source.begin("x", "a")(kgo.TryCommit)
		source.Inject(testcluster.Fault{API: "ListTransactions", Code: kerr.ClusterAuthorizationFailed.Code})
		summary, err := backup.Write(t.Context(), backup.Options{Admin: source.distantAdmin(), Dir: t.TempDir()})
		if source.must(err); summary.Bytes == 0 || len(summary.Warnings) != 1 || !strings.Contains(summary.Warnings[0], "only a part") {
			t.Errorf("got %+v", summary)
		}
	})
}
