package storage

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

// onOp calls do for each call of a kind on a path with a suffix.
func (f *fixture) onOp(kind memfs.Kind, suffix string, do func() error) {
	f.disk.SetHook(func(op memfs.Op) error {
		if op.Kind == kind && strings.HasSuffix(op.Path, suffix) {
			return do()
		}
		return nil
	})
}

func (f *fixture) count(kind memfs.Kind, suffix string) *atomic.Int64 {
	var count atomic.Int64
	f.onOp(kind, suffix, func() error { count.Add(1); return nil })
	return &count
}

func caching(c *config.Topic) { c.WriteCaching = true }

func TestAppendsDuringASyncShareTheNextOne(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		var syncs atomic.Int64
		release := make(chan struct{})
		f.onOp(memfs.OpSync, journalSuffix, func() error { syncs.Add(1); <-release; return nil })
		var logs []*Log
		for i := range 100 {
			logs = append(logs, f.log(fmt.Sprint("t", i), nil))
			f.fill(logs[i], 1)
			if synced := logs[i].Offsets().Synced; synced != 0 {
				f.Errorf("log %d is synced to %d while the disk is stalled", i, synced)
			}
		}
		close(release)
		synctest.Wait()
		if syncs.Load() != 2 || len(f.files("t0-0")) > 0 {
			f.Errorf("made %d syncs and the files %v, want 2 and none", syncs.Load(), f.files("t0-0"))
		}
		for _, l := range logs {
			f.wantFilled(l, 0, 1)
		}
	})
}

func TestALargeAppendIsWrittenOnceAndHoldsUpNoOtherLog(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		release := make(chan struct{})
		f.onOp(memfs.OpSync, logSuffix, func() error { <-release; return nil })
		large, small := f.log("large", nil), f.log("small", nil)
		f.write(large, sized(1<<20))
		f.fill(small, 1)
		f.wantFilled(small, 0, 1)
		if large.Offsets().Synced != 0 {
			f.Error("the large append is synced before its file is")
		}
		close(release)
		synctest.Wait()
		info, err := f.disk.Stat(dataDir + "/journal/1" + journalSuffix)
		if err != nil || info.Size > 256<<10 || large.Offsets().Synced != 1 {
			f.Errorf("journal is %+v (%v) and the log is at %+v", info, err, large.Offsets())
		}
	})
}

func TestAFailedWriteOrSyncStopsTheStoreForGood(t *testing.T) {
	for _, fault := range []struct {
		kind   memfs.Kind
		suffix string
		size   int
		err    error
	}{
		{memfs.OpSync, journalSuffix, 10, syscall.EIO},
		{memfs.OpSync, journalSuffix, 10, syscall.ENOSPC},
		{memfs.OpWrite, journalSuffix, 10, syscall.EIO},
		{memfs.OpSync, logSuffix, 1 << 20, syscall.EIO},
		{memfs.OpWrite, logSuffix, 1 << 20, syscall.EIO},
		{memfs.OpSyncDir, "t-0", 1 << 20, syscall.EIO},
	} {
		withStore(t, defaultLimits(), func(f *fixture) {
			l := f.log("t", nil)
			f.fill(l, 3)
			var failed atomic.Bool
			f.onOp(fault.kind, fault.suffix, func() error {
				if failed.Swap(true) {
					return nil // A second attempt would succeed.
				}
				return fault.err
			})
			_, _ = l.Append(sized(fault.size), 0)
			time.Sleep(time.Minute)
			_, err := l.Append(sized(10), 0)
			if len(f.fatal) != 1 || !errors.Is(<-f.fatal, fault.err) || !errors.Is(err, ErrClosed) || l.Offsets().Synced != 3 || f.store.Close() == nil {
				f.Errorf("after %+v, an append gives %v and the log is at %+v", fault, err, l.Offsets())
			}
		})
	}
}

func TestANearlyFullDiskRefusesAppendsAndRecovers(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		f.disk.SetCapacity(4 << 20)
		l, internal := f.log("t", func(c *config.Topic) { c.SegmentBytes = 1 << 20 }), f.log("internal", nil)
		internal.Configure(topicConfig(nil), true)
		f.store.Start()
		var err error
		for err == nil {
			_, err = l.Append(sized(300<<10), 0)
			synctest.Wait()
		}
		if bounds := l.Offsets(); !errors.Is(err, ErrDiskFull) || bounds.End < 8 || bounds.Synced != bounds.End {
			f.Fatalf("the log is at %+v and refuses with %v", bounds, err)
		}
		f.fill(internal, 20)
		f.wantFilled(internal, 0, 20)
		must(f, l.DeleteBefore(l.Offsets().End))
		synctest.Wait()
		if result := f.write(l, sized(300<<10)); l.Offsets().Synced != result.EndOffset || len(f.fatal) > 0 {
			f.Errorf("after deleting records, the log is at %+v", l.Offsets())
		}
	})
}

func TestWritesWaitOutADiskThatSomeoneElseHasFilled(t *testing.T) {
	for _, fault := range []struct {
		kind memfs.Kind
		err  error
	}{{memfs.OpWrite, syscall.ENOSPC}, {memfs.OpOpen, syscall.EMFILE}} {
		withStore(t, defaultLimits(), func(f *fixture) {
			l := f.log("t", nil)
			f.fill(l, 2)
			f.checkpoint()
			f.restart()
			l = f.log("t", nil)
			f.onOp(fault.kind, "", func() error { return fault.err })
			f.fill(l, 2)
			time.Sleep(time.Minute)
			if _, err := l.Append(sized(1<<20), 0); !errors.Is(err, fault.err) || l.Offsets() != (Offsets{0, 4, 2}) {
				f.Errorf("an append gives %v and the log is at %+v", err, l.Offsets())
			}
			f.disk.SetHook(nil)
			time.Sleep(time.Second)
			f.fill(l, 1)
			f.cutPower(1)
			f.open()
			f.wantFilled(f.log("t", nil), 0, 5)
		})
	}
}

func TestCachedWritesReachTheSystemWithoutASync(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l, syncs := f.log("t", caching), f.count(memfs.OpSync, "")
		if result := f.write(l, batchOf("k", "0000")); result.Synced != 1 || syncs.Load() != 0 {
			f.Errorf("got %+v after %d syncs", result, syncs.Load())
		}
		f.disk = f.disk.Kill()
		_ = f.store.Close()
		f.open()
		f.wantFilled(f.log("t", caching), 0, 1)
	})
}

func TestGatheredCachedWritesAreSyncedOnlyOnceTheSystemHasThem(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", caching)
		f.onOp(memfs.OpWrite, logSuffix, func() error { return syscall.ENOSPC })
		for range 5 {
			f.write(l, sized(10_000))
		}
		if got := l.Offsets(); got != (Offsets{0, 5, 0}) {
			f.Errorf("while the disk refuses writes, the log is at %+v", got)
		}
		writes := f.count(memfs.OpWrite, logSuffix)
		time.Sleep(time.Second)
		f.write(l, sized(10_000))
		if got := l.Offsets(); got != (Offsets{0, 6, 6}) || writes.Load() != 2 {
			f.Errorf("after %d writes, the log is at %+v", writes.Load(), got)
		}
		f.disk = f.disk.Kill()
		_ = f.store.Close()
		f.open()
		if got := f.contents(f.log("t", caching)); len(got) != 6 {
			f.Errorf("%d records outlived the process", len(got))
		}
	})
}

func TestFlushSettingsSyncCachedWrites(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		counted := f.log("counted", func(c *config.Topic) { c.WriteCaching, c.FlushMessages = true, 3 })
		timed := f.log("timed", func(c *config.Topic) { c.WriteCaching, c.FlushMs = true, 500 })
		f.fill(counted, 2)
		if result := f.write(counted, batchOf("k", "0002")); result.Synced != 2 {
			f.Errorf("the third message is acknowledged before its sync: %+v", result)
		}
		f.fill(timed, 2)
		time.Sleep(600 * time.Millisecond)
		f.cutPower(1)
		f.open()
		f.wantFilled(f.log("counted", nil), 0, 3)
		f.wantFilled(f.log("timed", nil), 0, 2)
	})
}

func TestCachingLogAndItsCopySyncAMarkerBeforeItCounts(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		leader, follower := f.log("leader", caching), f.log("follower", caching)
		f.send(leader, 7, "k", "v")
		result, err := leader.WriteMarker(record.Marker{ProducerID: 7, Commit: true}, -1, 0)
		must(f, err)
		synctest.Wait()
		data, err := copyOf(leader, 1000)
		must(f, err)
		copied, err := follower.AppendCopy(data)
		must(f, err)
		if result.Synced > 1 || copied.Synced > 1 {
			f.Errorf("the marker counts before its sync: %+v and %+v", result, copied)
		}
		synctest.Wait()
		f.cutPower(1)
		f.open()
		f.wantCommitted(f.log("leader", caching), "k=v")
		f.wantCommitted(f.log("follower", caching), "k=v")
	})
}

func TestCachingCanBeSwitchedWhileWriting(t *testing.T) {
	withStore(t, tinyLimits(), func(f *fixture) {
		l := f.log("t", nil)
		for i := range 21 {
			l.Configure(topicConfig(func(c *config.Topic) { c.WriteCaching = i%2 == 1 }), false)
			for range 3 {
				_, err := l.Append(batchOf("k", fmt.Sprintf("%04d", l.Offsets().End)), 0)
				must(f, err)
			}
		}
		synctest.Wait()
		f.wantFilled(l, 0, 63)
		f.cutPower(1)
		f.open()
		f.wantFilled(f.log("t", nil), 0, 63)
	})
}

func TestTailsAndOpenFilesStayBounded(t *testing.T) {
	withStore(t, tinyLimits(), func(f *fixture) {
		for round := range 20 {
			for i := range 30 {
				l := f.log(fmt.Sprint("t", i), nil)
				f.fill(l, 1)
				f.wantFilled(l, 0, int64(round+1))
				if tails, open := f.store.tailBytes.Load(), f.store.files.open.Len(); tails > 3*f.limits.allTailBytes || open > f.limits.openFiles+parallelSyncs {
					f.Fatalf("tails take %d bytes and %d files are open", tails, open)
				}
			}
		}
	})
}

func TestAnIdleStoreHoldsNoTails(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		f.fill(l, 3)
		time.Sleep(3 * checkpointInterval)
		if held := f.store.tailBytes.Load(); held != 0 {
			f.Errorf("the tails hold %d bytes", held)
		}
		f.fill(l, 1)
		f.wantFilled(l, 0, 4)
	})
}
