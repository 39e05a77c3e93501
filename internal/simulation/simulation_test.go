package simulation

import (
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/checker"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
	"github.com/klamm-io/klamm/internal/testcluster"
)

var (
	firstSeed   = flag.Uint64("first-seed", 1, "the first seed to run")
	seeds       = flag.Uint64("seeds", 0, "how many seeds to run, in place of -duration")
	duration    = flag.Duration("duration", 7*time.Second, "for how long to begin new seeds")
	onlyTheme   = flag.String("theme", "", "skip the seeds of all themes but this")
	onlyAnomaly = flag.String("anomaly", "", "overlook all findings but those of this kind")
	saveAll     = flag.Bool("save", false, "save the history and the log of each seed that passes too")
)

// Times on the bubble's clock.
const (
	stormTime = 15 * time.Second
	// patience bounds each wait for something that must happen once the faults are mended.
	patience = 90 * time.Second
)

const nodes = 5

// variant is what sets a seed's topics apart.
type variant string

const (
	usual variant = "usual"
	// Some records of a bulky seed are large enough to bypass the journal.
	bulky variant = "bulky"
	// A cached seed's topics have write.caching, so it meets only faults that spare the page cache.
	cached variant = "cached"
	// In a throttled seed, replicas catch up slowly, so moves and repairs overlap more faults.
	throttled variant = "throttled"
)

func TestClusterKeepsItsPromisesThroughFaults(t *testing.T) {
	if *onlyTheme != "" && !slices.ContainsFunc(themes, func(th theme) bool { return th.name == *onlyTheme }) {
		t.Fatalf("there is no theme %q", *onlyTheme)
	}
	old := debug.SetGCPercent(400)
	t.Cleanup(func() { debug.SetGCPercent(old) })
	var begun atomic.Uint64
	began := time.Now()
	for worker := range flag.Lookup("test.parallel").Value.(flag.Getter).Get().(int) {
		t.Run(fmt.Sprint("worker=", worker), func(t *testing.T) {
			t.Parallel()
			for {
				n := begun.Add(1) - 1
				if *seeds > 0 && n >= *seeds || *seeds == 0 && n >= uint64(len(themes)) && time.Since(began) > *duration {
					return
				}
				if *onlyTheme != "" && themeOf(*firstSeed+n).name != *onlyTheme {
					continue
				}
				t.Run(fmt.Sprint("seed=", *firstSeed+n), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) { simulate(t, *firstSeed+n) })
				})
			}
		})
	}
}

// simulation is the run of one seed.
type simulation struct {
	*testcluster.Cluster
	t       *testing.T
	seed    uint64
	random  *rand.Rand // For the test's own goroutine.
	options testcluster.Options
	variant variant
	theme   *theme
	// protocols are those that the members of the group choose from.
	protocols []client.GroupProtocol
	// coordinators are the partitions of internal topics that the theme depends on.
	coordinators []client.TopicPartition
	history      checker.History
	// stirs make the producers busy for a moment. Traffic costs time, and it tells most when it meets a fault.
	stirs chan struct{}
}

func simulate(t *testing.T, seed uint64) {
	s := &simulation{t: t, seed: seed, theme: themeOf(seed), random: rand.New(rand.NewPCG(seed, 0)), stirs: make(chan struct{})}
	s.variant = choose(s.random, usual, usual, usual, bulky, cached, throttled)
	both := []client.GroupProtocol{client.ProtocolClassic, client.ProtocolConsumer}
	s.protocols = choose(s.random, both[:1], both[1:], both, both)
	s.options = s.chooseOptions()
	t.Cleanup(s.judge) // After the cluster's own, which may also fail the test.
	s.Cluster = testcluster.New(t, s.options)
	for _, id := range s.Nodes() {
		s.giveLatency(id)
	}
	s.Restart(s.Nodes()...)
	s.WaitHealthy()
	s.noteFault("the theme is %s, the variant %s, the group %s, and the cluster %+v", s.theme.name, s.variant, s.protocols, s.options)
	s.prepare()

	load := startWorkload(s)
	defer load.close()
	if !newNemesis(s).run() {
		return
	}
	load.awaitProgress()
	load.finish()
	if load.awaitRest(); !load.noteStableOffsets() {
		return
	}
	time.Sleep(time.Second) // For followers to hear of the last trim.
	s.compareReplicas()

	// What was only in memory must not have mattered.
	if s.variant != cached {
		s.noteFault("power loss at rest")
		s.CutPower(s.Nodes()...)
	}
	s.Restart(s.Nodes()...)
	if s.await(s.Health) {
		load.audit()
	}
}

func (s *simulation) chooseOptions() testcluster.Options {
	options := testcluster.Options{
		Nodes: nodes, Racks: racks, Seed: s.seed, Quiet: true,
		Settings: map[string]string{
			"log.cleaner.backoff.ms":                          "1000",
			"log.retention.check.interval.ms":                 "2000",
			"replica.lag.time.max.ms":                         choose(s.random, "1000", "4000", "10000"),
			"transactional.id.expiration.ms":                  choose(s.random, "2000", "600000", "600000"),
			"replica.fetch.max.bytes":                         choose(s.random, "300", "1048576"),
			"metadata.log.max.record.bytes.between.snapshots": choose(s.random, "2000", "20971520"),
		},
	}
	maps.Copy(options.Settings, coordinatorSettings())
	switch s.random.IntN(4) {
	case 0:
		options.Join = true
	case 1:
		options.Controllers = 3
	}
	return options
}

// giveLatency makes a node's syncs and links take times of their own, so that events overtake one another.
func (s *simulation) giveLatency(id int32) {
	s.SlowDisk(id, s.between(200*time.Microsecond, 20*time.Millisecond))
	for _, other := range append(s.Nodes(), testcluster.Clients) {
		if other != id {
			s.Delay(id, other, s.between(100*time.Microsecond, 3*time.Millisecond))
		}
	}
}

func (s *simulation) require(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *simulation) add(e checker.Event) {
	e.Time = time.Now().Format("04:05.000")
	s.history.Add(e)
}

func (s *simulation) note(kind checker.Kind, format string, args ...any) {
	note := fmt.Sprintf(format, args...)
	s.add(checker.Event{Kind: kind, Note: note})
	s.Logger().Info("SIMULATION: "+note, "kind", kind)
}

func (s *simulation) noteFault(format string, args ...any) { s.note(checker.Fault, format, args...) }

// silence returns nil if no write is on its way to a follower. Coordinators write by themselves, as when an id expires.
func (s *simulation) silence() error {
	const longerThanReplication = 100 * time.Millisecond
	var syncs atomic.Int64
	for _, id := range s.Nodes() {
		s.WatchSyncs(id, func(memfs.Op) { syncs.Add(1) })
		defer s.WatchSyncs(id, nil)
	}
	time.Sleep(longerThanReplication)
	if synctest.Wait(); syncs.Load() > 0 {
		return errors.New("the nodes keep on writing, with no client to serve")
	}
	return nil
}

// compareReplicas notes what each disk holds. It leaves out a log with damage that its node has not yet come upon.
func (s *simulation) compareReplicas() {
	if !s.await(s.Health) || !s.await(s.silence) {
		return
	}
	image := s.Newest()
	s.Kill(s.Nodes()...)
	for _, id := range s.Nodes() {
		stored := s.Stored(id)
		for topic := range image.Topics() {
			for n, p := range topic.Partitions {
				i := slices.IndexFunc(stored, func(r testcluster.Replica) bool { return r.TopicID == topic.ID && r.Partition == int32(n) })
				var replica testcluster.Replica // An empty log has no files.
				if i >= 0 {
					replica = stored[i]
				}
				if slices.Contains(p.Replicas, id) && !replica.Damaged {
					s.noteReplica(id, topic, int32(n), replica)
				}
			}
		}
	}
}

func (s *simulation) noteReplica(id int32, topic *metadata.Topic, partition int32, replica testcluster.Replica) {
	e := checker.Event{Kind: checker.Replica, Partition: partitionName(topic.Name, partition), Node: id, Offset: replica.Start, End: replica.End}
	compacted := topic.Name == keyed || metadata.IsInternal(topic.Name)
	for _, r := range replica.Records {
		stored := checker.Stored{
			Offset: r.Offset, Open: r.State == testcluster.Open,
			Digest: crc32.Update(uint32(r.LeaderEpoch)<<2|uint32(r.State), crc32.IEEETable, slices.Concat(r.Key, r.Value)),
		}
		if compacted {
			stored.Key, stored.Tombstone, stored.Void = string(r.Key), r.Value == nil, r.State != testcluster.Committed
		}
		e.Stored = append(e.Stored, stored)
	}
	s.add(e)
}

// judge fails the test if the checker finds anything, and saves what is needed to see why.
func (s *simulation) judge() {
	const maxShown = 5
	events := s.history.Events()
	findings := slices.DeleteFunc(checker.Check(events), func(f checker.Finding) bool { return *onlyAnomaly != "" && string(f.Anomaly) != *onlyAnomaly })
	for _, finding := range findings[:min(len(findings), maxShown)] {
		s.t.Errorf("finding: %v", finding)
	}
	for _, kind := range []checker.Kind{checker.Stable, checker.Replica, checker.Scan} {
		if !s.t.Failed() && *onlyAnomaly == "" && !slices.ContainsFunc(events, func(e checker.Event) bool { return e.Kind == kind }) {
			s.t.Errorf("the history has no event of kind %q, so the checker had little to find", kind)
		}
	}
	if s.t.Failed() || *saveAll {
		folder, err := s.save()
		if err != nil {
			s.t.Error(err)
		}
		s.t.Logf("seed %d has %d findings in %d events; its history and log are in %s", s.seed, len(findings), len(events), folder)
	}
}

func (s *simulation) save() (folder string, err error) {
	if folder, err = os.MkdirTemp("", "klamm-seed-"+strconv.FormatUint(s.seed, 10)+"-"); err != nil {
		return "", err
	}
	file, err := os.Create(filepath.Join(folder, "history.jsonl"))
	if err != nil {
		return "", err
	}
	return folder, errors.Join(s.history.Save(file), file.Close(), os.WriteFile(filepath.Join(folder, "nodes.log"), []byte(s.Log()), 0o600))
}

func choose[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }
