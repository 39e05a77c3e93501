package storage

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

func TestRetentionByTimeEmptiesTheLogAndKeepsItsEnd(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", func(c *config.Topic) { c.RetentionMs, c.SegmentMs = time.Hour.Milliseconds(), 1000 })
		f.store.Start()
		f.fill(l, 3)
		time.Sleep(40 * time.Minute)
		f.fill(l, 2)
		time.Sleep(40 * time.Minute)
		f.wantFilled(l, 3, 5)
		time.Sleep(40 * time.Minute)
		f.cutPower(1)
		must(f, f.disk.Remove(dataDir+"/"+checkpointName)) // Even then, no offset is used again.
		f.open()
		f.wantFilled(f.log("t", nil), 5, 5)
		if got := f.files("t-0"); !slices.Equal(got, []string{"00000000000000000005.log", metaName}) {
			f.Errorf("the folder holds %v", got)
		}
	})
}

func TestRetentionBySizeKeepsAtLeastTheLimitAndAllThatIsNotCommitted(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		size := int64(len(batchOf("k", "0000")))
		l := f.log("t", func(c *config.Topic) { c.SegmentBytes, c.RetentionBytes = 2*size, 3*size })
		f.fill(l, 10)
		l.SetCommitted(3)
		f.store.retain()
		f.wantFilled(l, 2, 10)
		l.SetCommitted(10)
		f.store.retain()
		f.wantFilled(l, 6, 10)
	})
}

func compacted(c *config.Topic) {
	c.Delete, c.Compact, c.SegmentMs, c.MinCleanableDirtyRatio, c.DeleteRetentionMs = false, true, 100, 0.01, 60_000
}

// compact closes the active segment with one more record, and compacts.
func (f *fixture) compact(l *Log) {
	f.Helper()
	time.Sleep(time.Second)
	f.write(l, batchOf("last", "x"))
	f.store.compact()
	f.checkpoint()
}

func (f *fixture) wantContents(l *Log, want ...stored) {
	f.Helper()
	if got := f.contents(l); !slices.Equal(got, want) {
		f.Errorf("the log holds %v, want %v", got, want)
	}
}

func TestCompactionKeepsTheLatestOfEachKeyAndTombstonesForAWhile(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", compacted)
		f.write(l, batchOf("a", "1", "b", "1", "c", "1"))
		time.Sleep(time.Second)
		f.write(l, batchOf("a", "2", "b", ""))
		f.compact(l)
		f.wantContents(l, stored{2, "c", "1"}, stored{3, "a", "2"}, stored{4, "b", ""}, stored{5, "last", "x"})

		f.restart()
		l = f.log("t", compacted)
		f.store.Start()
		time.Sleep(50 * time.Second)
		f.wantContents(l, stored{2, "c", "1"}, stored{3, "a", "2"}, stored{4, "b", ""}, stored{5, "last", "x"})
		time.Sleep(50 * time.Second) // With no more writes.
		f.wantContents(l, stored{2, "c", "1"}, stored{3, "a", "2"}, stored{5, "last", "x"})
		if got := f.files("t-0"); !slices.Equal(got, []string{"00000000000000000000.log", "00000000000000000005.log", metaName}) {
			f.Errorf("the folder holds %v", got)
		}
	})
}

func TestCompactionKeepsAProducersPlaceWhileItsLastBatchesMayBeTruncated(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", compacted)
		f.write(l, from(4, 0, 0, batchOf("first", "stays")))
		f.write(l, from(4, 0, 1, batchOf("k", "old")))
		f.write(l, batchOf("k", "new"))
		time.Sleep(time.Hour) // So that the next batch begins a segment.
		committed := f.write(l, batchOf("other", "x")).EndOffset
		for sequence := range int32(RememberedBatches) {
			f.write(l, from(4, 0, 2+sequence, batchOf("k", "uncommitted")))
		}
		l.SetCommitted(committed)
		must(f, l.planCompaction(time.Now().UnixMilli()).run())
		must(f, l.Truncate(committed))
		f.write(l, from(4, 0, 2, batchOf("k", "again")))
		f.wantContents(l, stored{0, "first", "stays"}, stored{2, "k", "new"}, stored{3, "other", "x"}, stored{4, "k", "again"})
	})
}

func TestCompactionKeepsTheBatchesThatAProducerMayRetryAsHeaders(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", compacted)
		for sequence := range int32(3) {
			f.write(l, from(4, 0, sequence, batchOf("k", "old")))
		}
		f.write(l, batchOf("k", "new"))
		f.compact(l)
		must(f, f.store.Close())
		must(f, f.disk.Remove(dataDir+"/"+checkpointName))
		f.open()
		l = f.log("t", compacted)
		f.wantContents(l, stored{3, "k", "new"}, stored{4, "last", "x"})
		for sequence := range int32(3) {
			if result := f.write(l, from(4, 0, sequence, batchOf("k", "old"))); !result.Duplicate || result.BaseOffset != int64(sequence) {
				f.Errorf("a retry of sequence %d gives %+v", sequence, result)
			}
		}
	})
}

func TestCompactionLeavesWhatIsTooNewOrNotCommitted(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		lagging := f.log("lagging", func(c *config.Topic) { compacted(c); c.MinCompactionLagMs = 60_000 })
		open := f.log("open", compacted)
		open.SetCommitted(1)
		for _, l := range []*Log{lagging, open} {
			f.write(l, batchOf("k", "1", "k", "2"))
			f.compact(l)
			f.wantContents(l, stored{0, "k", "1"}, stored{1, "k", "2"}, stored{2, "last", "x"})
		}
	})
}

func TestMaxCompactionLagReachesTheActiveSegment(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", func(c *config.Topic) { c.Compact, c.MaxCompactionLagMs = true, 60_000 })
		f.store.Start()
		f.write(l, batchOf("k", "secret", "k", "public"))
		time.Sleep(2 * time.Minute)
		f.wantContents(l, stored{1, "k", "public"})
	})
}

func TestCompactionWithMoreKeysThanFitTakesSeveralPasses(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		f.store.config.CleanerBufferBytes = 4 * keyMapEntryBytes
		l := f.log("t", compacted)
		var want []stored
		for round := range 3 {
			var pairs []string
			for i := range 10 {
				if pairs = append(pairs, fmt.Sprint(i), fmt.Sprint(round)); round == 2 {
					want = append(want, stored{int64(20 + i), fmt.Sprint(i), "2"})
				}
			}
			f.write(l, batchOf(pairs...))
		}
		f.compact(l)
		f.wantContents(l, append(want, stored{30, "last", "x"})...)
	})
}

func TestAPowerCutJustAfterRetentionHarmsNoCachingLog(t *testing.T) {
	for seed := range uint64(10) {
		withStore(t, defaultLimits(), func(f *fixture) {
			l := f.log("t", func(c *config.Topic) { smallSegments(c); c.WriteCaching, c.RetentionBytes = true, 1 })
			f.fill(l, 30)
			_, err := l.retain(time.Now().UnixMilli())
			must(f, err)
			must(f, l.DeleteBefore(28))
			f.cutPower(seed)
			f.open()
			must(f, f.log("t", nil).Err())
			f.wantFilled(f.log("t", nil), 28, 30)
		})
	}
}

func TestAFileThatIsRenamedWhileItIsBeingOpenedIsFound(t *testing.T) {
	disk := newDisk(t)
	cache := &fileCache{fs: disk, limit: 1}
	moving, other := cache.file(dataDir+"/old"), cache.file(dataDir+"/other")
	must(t, moving.writeAt([]byte("x"), 0))
	must(t, other.writeAt([]byte("x"), 0))
	disk.SetHook(func(memfs.Op) error {
		disk.SetHook(nil)
		must(t, moving.rename(dataDir+"/new"))
		return other.writeAt([]byte("x"), 0) // Which closes the first again.
	})
	must(t, moving.use(0, vfs.File.Sync))
}

func TestAPassForTombstonesLeavesALogThatIsNotDirtyEnough(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", func(c *config.Topic) { compacted(c); c.MinCleanableDirtyRatio = 0.9 })
		f.write(l, batchOf("a", "", "b", "1"))
		f.compact(l)
		f.write(l, batchOf("c", "1", "c", ""))
		time.Sleep(2 * time.Minute)
		f.compact(l)
		f.wantContents(l, stored{1, "b", "1"}, stored{2, "last", "x"}, stored{3, "c", "1"}, stored{4, "c", ""}, stored{5, "last", "x"})
	})
}

func TestTurningCompactionOffStopsThePassUnderWay(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", compacted)
		f.write(l, batchOf("k", "1", "k", "2"))
		f.onOp(memfs.OpSync, cleanedSuffix, func() error { f.log("t", nil); return nil })
		f.compact(l)
		f.wantContents(l, stored{0, "k", "1"}, stored{1, "k", "2"}, stored{2, "last", "x"})
	})
}

func TestCompactionLeavesHalfTheReserve(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", compacted)
		for i := range 40 {
			f.write(l, batchOf(fmt.Sprint(i), strings.Repeat("x", 300<<10)))
		}
		space, err := f.store.Space()
		must(f, err)
		least := int64(8 << 20)
		f.disk.SetCapacity(space.TotalBytes - space.FreeBytes + least)
		f.store.config.DiskReserveBytes = 5 << 20
		f.onOp(memfs.OpWrite, cleanedSuffix, func() error {
			space, err := f.store.Space()
			least = min(least, space.FreeBytes)
			return err
		})
		f.compact(l)
		if least < 2<<20 || least > 3<<20 || len(f.contents(l)) != 41 {
			f.Errorf("free space fell to %d bytes, and the log has %d records", least, len(f.contents(l)))
		}
	})
}

func TestDeletingBelowAStartThatRetentionHasJustMovedIsDurable(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", func(c *config.Topic) { c.RetentionBytes = 0 })
		f.fill(l, 5)
		f.checkpoint()
		_, err := l.retain(0)
		must(f, errors.Join(err, l.DeleteBefore(3)))
		f.cutPower(1)
		f.open()
		f.wantFilled(f.log("t", nil), 5, 5)
	})
}

func TestRetentionWaitsForATruncation(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", func(c *config.Topic) { c.RetentionBytes = 0 })
		f.fill(l, 5)
		f.onOp(memfs.OpRename, checkpointName+".tmp", func() error { _, err := l.retain(0); return err })
		must(f, l.Truncate(3))
		f.disk.SetHook(nil)
		f.fill(l, 1)
		f.restart()
		f.wantFilled(f.log("t", nil), 0, 4)
	})
}
