package storage

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

var (
	crashSeeds     = flag.Uint64("crash.seeds", 150, "how many seeds the crash test runs")
	crashFirstSeed = flag.Uint64("crash.first", 0, "the first seed of the crash test")
)

func TestAcknowledgedRecordsSurviveACrashAtAnyDiskCall(t *testing.T) {
	for seed := *crashFirstSeed; seed < *crashFirstSeed+*crashSeeds; seed++ {
		synctest.Test(t, func(t *testing.T) {
			s := newSimulation(t, seed)
			if err := s.run(); err != nil {
				t.Fatalf("seed %d: %v\n%s", seed, err, strings.Join(s.history[max(0, len(s.history)-60):], "\n"))
			}
		})
	}
}

func TestCrashCheckerNoticesASkippedSync(t *testing.T) {
	for _, suffix := range []string{journalSuffix, logSuffix, cleanedSuffix, "-0"} {
		noticed := false
		for seed := uint64(0); seed < 200 && !noticed; seed++ {
			synctest.Test(t, func(t *testing.T) {
				s := newSimulation(t, seed)
				s.skipSyncsOf = suffix
				noticed = s.run() != nil
			})
		}
		if !noticed {
			t.Errorf("no seed noticed that syncs of *%s did nothing", suffix)
		}
	}
}

// lyingDisk reports success for some syncs that it does not make.
type lyingDisk struct {
	vfs.FS
	suffix string
}

type lyingFile struct{ vfs.File }

func (lyingFile) Sync() error { return nil }

func (d lyingDisk) OpenFile(name string, flag int) (vfs.File, error) {
	file, err := d.FS.OpenFile(name, flag)
	if err == nil && strings.HasSuffix(name, d.suffix) {
		file = lyingFile{file}
	}
	return file, err
}

func (d lyingDisk) SyncDir(dir string) error {
	if strings.HasSuffix(dir, d.suffix) {
		return nil
	}
	return d.FS.SyncDir(dir)
}

// simulation runs a store through several lives, each ended by a fault at a seeded disk call.
type simulation struct {
	random      *rand.Rand
	disk        *memfs.FS
	store       *Store
	logs        []*modelLog
	history     []string
	skipSyncsOf string
}

// modelLog is what one log must and may hold.
type modelLog struct {
	id     ID
	config config.Topic
	log    *Log

	written []stored       // By offset.
	batches []record.Batch // As stored.
	acked   atomic.Int64   // Every offset below it must survive.
	// The start must end up from minStart to maxStart.
	minStart, maxStart int64
	epoch              int32
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{random: rand.New(rand.NewPCG(seed, 0)), disk: newDisk(t)}
	for _, topic := range []string{"plain", "other", "retained", "compacted", "cached"} {
		s.logs = append(s.logs, &modelLog{id: testID(topic, 1), config: topicConfig(func(c *config.Topic) {
			c.SegmentBytes, c.WriteCaching = 4000, topic == "cached"
			c.Compact, c.Delete, c.MinCleanableDirtyRatio, c.DeleteRetentionMs = topic == "compacted", topic == "retained", 0.1, 50
			c.RetentionBytes = 5000
		})})
	}
	return s
}

func (s *simulation) note(format string, args ...any) {
	s.history = append(s.history, fmt.Sprintf(format, args...))
}

func (s *simulation) run() error {
	const lives = 8
	for life := range lives {
		// Half the faults come early, which is during recovery.
		calls := s.random.Int64N([]int64{150, 1500}[s.random.IntN(2)])
		if life == lives-1 {
			calls = 1 << 62
		}
		if err := s.live(calls, s.random.IntN(5), s.random.Uint64()); err != nil {
			return err
		}
	}
	return nil
}

// live opens the store, checks it, and uses it until the given disk call, which fails in the given way.
func (s *simulation) live(calls int64, fault int, seed uint64) error {
	const kill, failedCall = 0, 1 // Any other fault is a power cut.
	disk := s.disk
	var made atomic.Int64
	var struck atomic.Bool
	disk.SetHook(func(op memfs.Op) error {
		writes := op.Kind == memfs.OpSync || op.Kind == memfs.OpWrite || op.Kind == memfs.OpSyncDir
		if made.Add(1) <= calls || fault == failedCall && !writes || struck.Swap(true) {
			return nil
		}
		if fault != failedCall {
			disk.Kill()
		}
		return syscall.EIO
	})
	s.note("start, with fault %d after %d calls", fault, calls)
	err := s.open()
	if err == nil {
		err = s.check()
		for step := 0; err == nil && !struck.Load() && step < 150; step++ {
			err = s.step()
		}
		err = errors.Join(err, s.store.Close())
	}
	if fault <= failedCall {
		s.disk = disk.Kill()
	} else {
		s.disk = disk.Crash(seed)
	}
	if _, wrong := errors.AsType[violation](err); !wrong && struck.Load() {
		return nil
	}
	return err
}

// violation is a wrong answer, which no fault excuses.
type violation struct{ error }

func violationf(format string, args ...any) error { return violation{fmt.Errorf(format, args...)} }

func (s *simulation) open() (err error) {
	var disk vfs.FS = s.disk
	if s.skipSyncsOf != "" {
		disk = lyingDisk{disk, s.skipSyncsOf}
	}
	if s.store, err = open(testOptions(disk, func(error) {}), tinyLimits()); err != nil {
		return err
	}
	for _, l := range s.store.Logs() {
		if !slices.ContainsFunc(s.logs, func(m *modelLog) bool { return m.id == l.ID() }) {
			s.store.Delete(l)
		}
	}
	for _, m := range s.logs {
		s.attach(m)
	}
	return nil
}

func (s *simulation) attach(m *modelLog) {
	m.log = s.store.Log(m.id)
	m.log.Configure(m.config, false)
	m.epoch++
	m.log.BeginEpoch(m.epoch)
	if !m.config.WriteCaching {
		m.log.OnSynced(func(synced int64) {
			for acked := m.acked.Load(); synced > acked && !m.acked.CompareAndSwap(acked, synced); {
				acked = m.acked.Load()
			}
		})
	}
}

// check compares a store that has just recovered with the model, which then takes on what survived.
func (s *simulation) check() error {
	for _, m := range s.logs {
		if err := m.log.Err(); err != nil {
			return err
		}
		bounds := m.log.Offsets()
		s.note("%s recovered %+v", m.id.Topic, bounds)
		if bounds.End < m.acked.Load() || bounds.End > int64(len(m.written)) || bounds.Start < m.minStart || bounds.Start > m.maxStart {
			return violationf("%s has %+v; %d were written and %d acknowledged, and the start is from %d to %d",
				m.id.Topic, bounds, len(m.written), m.acked.Load(), m.minStart, m.maxStart)
		}
		m.cut(bounds.End)
		m.acked.Store(bounds.End)
		m.minStart = bounds.Start
	}
	for _, m := range s.logs {
		if err := errors.Join(m.checkRecords(200+s.random.IntN(3000)), m.checkRetry()); err != nil {
			return err
		}
	}
	return nil
}

func (m *modelLog) cut(end int64) {
	m.written = m.written[:end]
	m.batches = slices.DeleteFunc(m.batches, func(b record.Batch) bool { return b.BaseOffset() >= end })
}

func (m *modelLog) checkRecords(maxBytes int) error {
	start := m.log.Offsets().Start
	got, err := contents(m.log, maxBytes)
	if err != nil {
		return err
	}
	latest, readLatest := map[string]stored{}, map[string]stored{}
	for _, r := range m.written[start:] {
		latest[r.key] = r
	}
	for _, r := range got {
		if r != m.written[r.offset] {
			return violationf("%s holds %v, and %v was written", m.id.Topic, r, m.written[r.offset])
		}
		readLatest[r.key] = r
	}
	if !m.config.Compact && !slices.Equal(got, m.written[start:]) {
		return violationf("%s holds %d records from %d on, not %d", m.id.Topic, len(got), start, len(m.written[start:]))
	}
	for key, want := range latest {
		if r, ok := readLatest[key]; r != want && (ok || want.value != "") {
			return violationf("%s ends with %v for its key, not %v", m.id.Topic, r, want)
		}
	}
	for _, b := range m.batches {
		if epoch := m.log.EpochAt(b.BaseOffset()); b.BaseOffset() >= start && epoch != b.LeaderEpoch() {
			return violationf("%s puts offset %d in epoch %d, not %d", m.id.Topic, b.BaseOffset(), epoch, b.LeaderEpoch())
		}
	}
	return nil
}

// checkRetry sends the last batch again.
func (m *modelLog) checkRetry() error {
	if len(m.batches) == 0 || m.id.Topic == "other" { // Truncation makes that one forget its producer.
		return nil
	}
	last := m.batches[len(m.batches)-1]
	result, err := m.log.Append(slices.Clone(last), m.epoch)
	if err == nil && (!result.Duplicate || result.BaseOffset != last.BaseOffset()) {
		return violationf("%s answers a retry of offset %d with %+v", m.id.Topic, last.BaseOffset(), result)
	}
	return err
}

func (s *simulation) step() error {
	m := s.logs[s.random.IntN(len(s.logs))]
	switch n := s.random.IntN(100); {
	case n < 65:
		return s.append(m)
	case n < 80:
		synctest.Wait()
	case n < 83:
		time.Sleep(2 * sealDelay)
	case n < 86:
		s.store.requestCheckpoint()
	case n < 92:
		s.note("retain and compact")
		for _, m := range s.logs {
			m.log.SetCommitted(m.acked.Load())
		}
		s.store.retain()
		s.store.compact()
		for _, m := range s.logs {
			if m.config.Delete {
				m.maxStart = max(m.maxStart, m.log.Offsets().Start)
			}
		}
	case n < 94 && !m.config.Compact:
		return s.deleteRecords(m)
	case n < 97:
		return s.truncate(s.logs[1])
	case n < 98:
		s.note("delete %s and create it again", m.id.Topic)
		s.store.Delete(m.log)
		fresh := &modelLog{id: testID(m.id.Topic, byte(m.id.CreatedAt+1)), config: m.config}
		s.logs[slices.Index(s.logs, m)] = fresh
		s.attach(fresh)
	default:
		return m.checkRecords(500)
	}
	return nil
}

func (s *simulation) append(m *modelLog) error {
	var pairs []string
	records, base := m.written, int64(len(m.written))
	for range 1 + s.random.IntN(3) {
		size := []int{0, 20, 20, 200, 1000}[s.random.IntN(5)]
		r := stored{int64(len(records)), fmt.Sprint("key", s.random.IntN(6)), strings.Repeat(fmt.Sprintf("%04x", s.random.IntN(1<<16)), size/4)}
		records, pairs = append(records, r), append(pairs, r.key, r.value)
	}
	b := from(7, 0, int32(base), batchOf(pairs...))
	s.note("append %d bytes to %s at %d", len(b), m.id.Topic, base)
	result, err := m.log.Append(b, m.epoch)
	if err != nil {
		return err
	}
	if result.BaseOffset != base || result.Duplicate {
		return violationf("%s answers an append at %d with %+v", m.id.Topic, base, result)
	}
	m.written, m.batches = records, append(m.batches, b)
	return nil
}

func (s *simulation) deleteRecords(m *modelLog) error {
	offset := s.random.Int64N(m.log.Offsets().Synced + 1)
	s.note("delete %s before %d", m.id.Topic, offset)
	m.maxStart = max(m.maxStart, offset)
	start := m.log.Offsets().Start
	err := m.log.DeleteBefore(offset)
	if err == nil && offset > start {
		m.minStart = offset
	}
	return err
}

func (s *simulation) truncate(m *modelLog) error {
	if len(m.batches) == 0 {
		return nil
	}
	b := m.batches[len(m.batches)-1-s.random.IntN(min(8, len(m.batches)))]
	if b.BaseOffset() < m.maxStart {
		return nil
	}
	s.note("truncate %s to %d", m.id.Topic, b.BaseOffset())
	err := m.log.Truncate(b.LastOffset())
	synctest.Wait()
	m.acked.Store(min(m.acked.Load(), b.BaseOffset()))
	if err == nil {
		m.cut(b.BaseOffset())
	}
	return err
}
