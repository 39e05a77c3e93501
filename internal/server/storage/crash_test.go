package storage

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

var (
	crashSeeds     = flag.Uint64("crash.seeds", 100, "how many seeds the crash test runs")
	crashFirstSeed = flag.Uint64("crash.first", 0, "the first seed of the crash test")
)

func TestAcknowledgedRecordsSurviveACrashAtAnyDiskCall(t *testing.T) {
	for seed := *crashFirstSeed; seed < *crashFirstSeed+*crashSeeds; seed++ {
		synctest.Test(t, func(t *testing.T) {
			s := newSimulation(t, seed)
			s.cutsFiles = seed%2 == 1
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
	cutsFiles   bool
	background  sync.WaitGroup
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{random: rand.New(rand.NewPCG(seed, 0)), disk: newDisk(t)}
	for _, topic := range []string{"plain", "other", "retained", "compacted", "cached"} {
		s.logs = append(s.logs, &modelLog{id: testID(topic, 1), transactional: s.random.IntN(3) > 0, config: topicConfig(func(c *config.Topic) {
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
		if err := s.live(calls, s.random.IntN(7), s.random.Uint64()); err != nil {
			return err
		}
	}
	return nil
}

// live opens the store, checks it, and uses it until the given disk call, which fails in the given way.
func (s *simulation) live(calls int64, fault int, seed uint64) error {
	const kill, failedCall, full, brieflyFull = 0, 1, 2, 3 // Any other fault is a power cut, which also follows a full disk.
	const roomy = 1 << 40
	disk := s.disk
	disk.SetCapacity(roomy)
	s.harmAnIndexOfAborts()
	var made atomic.Int64
	var struck atomic.Bool
	disk.SetHook(func(op memfs.Op) error {
		writes := slices.Contains([]memfs.Kind{memfs.OpSync, memfs.OpWrite, memfs.OpWriteOut, memfs.OpSyncDir}, op.Kind)
		if made.Add(1) <= calls || fault == failedCall && !writes || struck.Swap(true) {
			return nil
		}
		if fault == full || fault == brieflyFull {
			disk.SetCapacity(1)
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
		if s.background.Wait(); fault == brieflyFull {
			disk.SetCapacity(roomy)
			time.Sleep(2 * retryDelay)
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
	if s.cutsFiles {
		cutting := newCuttingDisk(disk)
		defer cutting.recovered.Store(true)
		disk = cutting
	}
	opts := testOptions(disk, func(error) {})
	opts.BeforeLoss = func() error { return violationf("a crash is taken for damage to the journal") }
	if s.random.IntN(3) == 0 {
		opts.Config.CleanerBufferBytes = 4 * keyMapEntryBytes // So that passes end in the middle of a segment.
	}
	if s.store, err = open(opts, tinyLimits()); err != nil {
		return err
	}
	for _, l := range s.store.Logs() {
		if !slices.ContainsFunc(s.logs, func(m *modelLog) bool { return m.id == l.ID() && !m.deleting }) {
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
	m.log.SetReplicated(math.MaxInt64)
	m.log.mu.Lock()
	m.deleting = m.log.pause == succeeding
	m.log.mu.Unlock()
	m.epoch++
	m.log.BeginEpoch(m.epoch + 100) // Which has to give way.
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
		s.note("%s recovered %+v, %v", m.id.Topic, m.log.Offsets(), m.log.Err())
		if err := m.recovered(); err != nil {
			return err
		}
	}
	for _, m := range s.logs {
		var err error
		if m.damaged {
			err = s.reset(m)
		}
		if err == nil {
			err = errors.Join(m.checkRecords(200+s.random.IntN(3000)), m.checkRetry())
		}
		if err != nil {
			return err
		}
	}
	return nil
}
