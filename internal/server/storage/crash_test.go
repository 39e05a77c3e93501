package storage

import (
	"cmp"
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
	background  sync.WaitGroup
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
	var made atomic.Int64
	var struck atomic.Bool
	disk.SetHook(func(op memfs.Op) error {
		writes := op.Kind == memfs.OpSync || op.Kind == memfs.OpWrite || op.Kind == memfs.OpSyncDir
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
	opts := testOptions(disk, func(error) {})
	opts.BeforeLoss = func() error { return violationf("a crash is taken for damage to the journal") }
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

func (s *simulation) step() error {
	m := s.logs[s.random.IntN(len(s.logs))]
	switch n := s.random.IntN(100); {
	case n < 40:
		return s.append(m)
	case n < 62:
		return s.appendCopy(m)
	case n < 74:
		synctest.Wait()
	case n < 77:
		time.Sleep(2 * sealDelay)
	case n < 80:
		s.store.requestCheckpoint()
	case n < 86:
		s.clean()
	case n < 88:
		return s.deleteRecords()
	case n < 92:
		return s.truncate()
	case n < 93:
		return s.reset(m)
	case n < 94:
		return s.damage(m)
	case n < 95:
		m.oldCopy = false
		m.log.DropOldCopy()
	case n < 97:
		s.recreate(m)
	case n < 98:
		l := m.log
		s.background.Go(func() { _, _ = contents(l, 300); _, _ = copyOf(l, 300) }) // A race may fail them, but no more.
	default:
		return m.checkRecords(500)
	}
	return nil
}

func (s *simulation) clean() {
	s.note("retain and compact")
	for _, m := range s.logs {
		m.committed = max(m.committed, m.acked.Load()-s.random.Int64N(10))
		m.log.SetCommitted(m.committed)
	}
	s.background.Wait()
	s.store.retain()
	s.background.Go(s.store.compact)
	for _, m := range s.logs {
		if m.config.Delete {
			m.maxStart = max(m.maxStart, m.log.Offsets().Start)
		}
	}
}

// batch makes the log's next batch, for the given offset.
func (s *simulation) batch(m *modelLog, base int64, before int) modelBatch {
	var (
		pairs []string
		b     modelBatch
	)
	for i := range int64(before + 1 + s.random.IntN(3)) {
		size := []int{0, 20, 20, 200, 1000}[s.random.IntN(5)]
		r := stored{base + i, fmt.Sprint("key", s.random.IntN(6)), strings.Repeat(fmt.Sprintf("%04x", s.random.IntN(1<<16)), size/4)}
		b.records, pairs = append(b.records, r), append(pairs, r.key, r.value)
	}
	sequence := int32(0)
	if n := len(m.batches); n > 0 {
		sequence = m.batches[n-1].LastSequence() + 1
	}
	b.Batch = from(m.producerID, 0, sequence, batchOf(pairs...))
	return b
}

func (s *simulation) append(m *modelLog) error {
	base := m.end()
	b := s.batch(m, base, 0)
	s.note("append %d bytes to %s at %d", len(b.Batch), m.id.Topic, base)
	result, err := m.log.Append(b.Batch, m.epoch)
	if err != nil {
		return err
	}
	if result.BaseOffset != base || result.Duplicate {
		return violationf("%s answers an append at %d with %+v", m.id.Topic, base, result)
	}
	m.batches = append(m.batches, b)
	return nil
}

func (s *simulation) appendCopy(m *modelLog) error {
	var data []byte
	for range 1 + s.random.IntN(5) {
		base, before := m.end()+[]int64{0, 0, 0, 0, 0, 1, 7, 300, 1 << 33}[s.random.IntN(9)], 0
		if len(m.batches) == 0 && m.base > 2 && s.random.IntN(2) == 0 {
			base, before = m.base-2, 2
		}
		m.epoch += int32(s.random.IntN(10) / 9)
		b := s.batch(m, base, before)
		b.SetBaseOffset(base)
		b.SetLeaderEpoch(m.epoch)
		s.note("copy %d bytes to %s at %d", len(b.Batch), m.id.Topic, base)
		data, m.batches = append(data, b.Batch...), append(m.batches, b)
	}
	_, err := m.log.AppendCopy(data)
	return err
}

// some returns a random subset of the logs.
func (s *simulation) some() []*modelLog {
	return slices.DeleteFunc(slices.Clone(s.logs), func(*modelLog) bool { return s.random.IntN(2) == 0 })
}

func (s *simulation) deleteRecords() error {
	logs := slices.DeleteFunc(s.some(), func(m *modelLog) bool { return m.config.Compact || len(m.batches) == 0 })
	var cuts []Cut
	for _, m := range logs {
		offset := max(0, m.batches[s.random.IntN(len(m.batches))].LastOffset()+1-s.random.Int64N(3))
		s.note("delete %s before %d", m.id.Topic, offset)
		m.maxStart, cuts = max(m.maxStart, offset), append(cuts, Cut{m.log, offset})
	}
	errs := s.store.DeleteBefore(cuts)
	for i, m := range logs {
		if errs[i] == nil {
			m.minStart = max(m.minStart, cuts[i].Offset)
		}
	}
	return errors.Join(errs...)
}

func (s *simulation) truncate() error {
	var (
		logs []*modelLog
		cuts []Cut
	)
	for _, m := range s.some() {
		if len(m.batches) == 0 {
			continue
		}
		b := m.batches[len(m.batches)-1-s.random.IntN(min(8, len(m.batches)))]
		offset := max(0, b.LastOffset()-s.random.Int64N(4))
		if end, _ := m.endAfterCut(offset); !m.config.Compact || end >= m.committed {
			s.note("truncate %s to %d", m.id.Topic, offset)
			logs, cuts = append(logs, m), append(cuts, Cut{m.log, offset})
		}
	}
	ends := make([]int64, len(logs))
	for i, m := range logs {
		var emptied bool
		if ends[i], emptied = m.endAfterCut(cuts[i].Offset); emptied {
			m.emptying = &ends[i]
		}
	}
	errs := s.store.Truncate(cuts)
	if errors.Join(errs...) != nil {
		synctest.Wait()
	}
	for i, m := range logs {
		m.acked.Store(min(m.acked.Load(), ends[i]))
		switch {
		case errs[i] != nil:
		case m.emptying != nil:
			m.empty()
		default:
			m.cut(ends[i])
		}
		if end := m.log.Offsets().End; errs[i] == nil && end != m.end() {
			errs[i] = violationf("%s ends at %d after the truncation, not %d", m.id.Topic, end, m.end())
		}
	}
	return errors.Join(errs...)
}

func (s *simulation) reset(m *modelLog) error {
	offset := []int64{0, m.end(), s.random.Int64N(m.end() + 50)}[s.random.IntN(3)]
	s.note("reset %s to %d", m.id.Topic, offset)
	m.emptying = &offset
	if err := m.log.Reset(offset); err != nil {
		return err
	}
	m.empty()
	return nil
}

func (s *simulation) damage(m *modelLog) error {
	if len(m.batches) == 0 {
		return nil
	}
	s.note("damage %s", m.id.Topic)
	m.damaging = true
	if err := cmp.Or(m.log.condemn(Piece{Path: "file", Cause: errMisplaced}), s.store.checkpoint(false)); err != nil {
		return err
	}
	m.damaged = true
	return s.reset(m)
}

func (s *simulation) recreate(m *modelLog) {
	fresh := &modelLog{id: testID(m.id.Topic, byte(m.id.CreatedAt)+byte(s.random.IntN(2))), config: m.config}
	s.note("delete %s and create it again, with the same ID: %t", m.id.Topic, fresh.id == m.id)
	s.store.Delete(m.log)
	s.logs[slices.Index(s.logs, m)] = fresh
	s.attach(fresh)
}
