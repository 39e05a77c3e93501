package storage

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

func at(offset int64, epoch int32, b record.Batch) record.Batch {
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(epoch)
	return b
}

// run makes batches as fill does, for the given offsets.
func run(epoch int32, offsets ...int64) (data []byte) {
	for _, offset := range offsets {
		data = append(data, at(offset, epoch, batchOf("k", fmt.Sprintf("%04d", offset)))...)
	}
	return data
}

func (f *fixture) appendCopy(l *Log, data []byte) {
	f.Helper()
	_, err := l.AppendCopy(data)
	must(f, err)
	synctest.Wait()
}

func (f *fixture) copyOf(l *Log) []byte {
	f.Helper()
	data, err := copyOf(l, 300)
	must(f, err)
	return data
}

func (f *fixture) wantTip(l *Log, epoch int32, end int64) {
	f.Helper()
	if gotEpoch, gotEnd := l.Tip(); gotEpoch != epoch || gotEnd != end {
		f.Errorf("the tip is at %d in epoch %d, want %d in %d", gotEnd, gotEpoch, end, epoch)
	}
}

func TestACopyOfACompactedLogHasItsBytesAndKnowsItsProducers(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		leader := f.log("leader", compacted)
		f.write(leader, from(4, 0, 0, batchOf("k", "emptied")))
		f.write(leader, batchOf("k", "gone"))
		f.write(leader, batchOf("k", "thinned", "big", string(make([]byte, 3000))))
		f.write(leader, batchOf("k", "new"))
		f.compact(leader)
		want := f.copyOf(leader)
		f.appendCopy(f.log("t", smallSegments), want)
		f.cutPower(1)
		f.open()
		l := f.log("t", nil)
		if !bytes.Equal(f.copyOf(l), want) || len(f.contents(l)) != 3 {
			f.Errorf("the copy holds %v", f.contents(l))
		}
		if result := f.write(l, from(4, 0, 0, batchOf("k", "emptied"))); !result.Duplicate {
			f.Errorf("a retry gives %+v", result)
		}
	})
}

func TestACopyOfACompactedLogKnowsWhereEachEpochEnded(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		leader := f.log("leader", compacted)
		f.appendCopy(leader, slices.Concat(run(0, 0, 1), run(1, 2, 3), run(2, 4, 5)))
		time.Sleep(time.Second)
		f.appendCopy(leader, run(2, 6))
		f.store.compact()
		l := f.log("t", nil)
		f.appendCopy(l, f.copyOf(leader))
		f.wantContents(l, stored{5, "k", "0005"}, stored{6, "k", "0006"})
		for asked, want := range []int64{2, 4, 7} {
			if epoch, end := l.EndOfEpoch(int32(asked)); epoch != int32(asked) || end != want {
				f.Errorf("asked for epoch %d, the copy says that %d ended at %d", asked, epoch, end)
			}
		}
	})
}

func TestACopyWithABadBatchAppendsNothing(t *testing.T) {
	flipped := run(3, 2, 3)
	flipped[len(flipped)-1] ^= 1
	for name, data := range map[string][]byte{
		"a wrong CRC": flipped, "half a batch": run(3, 2, 3)[:100], "an overlap with the log": run(3, 1, 2),
		"an overlap within": run(3, 2, 2), "an earlier epoch": run(2, 2), "a falling epoch": append(run(5, 2), run(4, 3)...),
		"a negative offset": run(3, -5), "the last offset of all": run(3, math.MaxInt64),
		"a start inside the log": at(1, 3, batchOf("a", "1", "b", "2")),
	} {
		withStore(t, defaultLimits(), func(f *fixture) {
			l := f.log("t", nil)
			f.appendCopy(l, run(3, 0, 1))
			if bounds, err := l.AppendCopy(data); !errors.Is(err, ErrBadBatch) || bounds.End != 2 {
				f.Errorf("%s gives %+v, %v", name, bounds, err)
			}
			f.wantFilled(l, 0, 2)
		})
	}
}

func TestCopyingTakesOneWriteAndNoAllocationForEachBatch(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", func(c *config.Topic) { c.IndexIntervalBytes = 1 << 20 })
		f.appendCopy(l, run(0, 0))
		f.checkpoint()
		data, size := bytes.Repeat(run(0, 0), 5000), len(run(0, 0))
		writes := f.count(memfs.OpWrite, logSuffix)
		allocations := testing.AllocsPerRun(1, func() {
			for i := range 5000 {
				record.Batch(data[i*size:]).SetBaseOffset(l.Offsets().End + int64(i))
			}
			f.appendCopy(l, data)
		})
		if writes.Load() != 2 || allocations > 2500 { // The disk in memory allocates for each sector.
			f.Errorf("two calls made %d writes, and one made %v allocations", writes.Load(), allocations)
		}
	})
}

func TestReadingForAFollowerAtTheEndTouchesNoFile(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		f.fill(l, 100)
		reads, buffer := f.count(memfs.OpRead, ""), make([]byte, 0, 1000)
		allocations := testing.AllocsPerRun(5, func() {
			for offset := int64(80); offset < 100; offset++ {
				if data, next, err := l.ReadInto(buffer, offset, 1); err != nil || next != offset+1 || record.Batch(data).BaseOffset() != offset {
					f.Fatalf("a read at %d gives %d bytes up to %d, %v", offset, len(data), next, err)
				}
			}
		})
		if data, next, err := l.ReadInto(nil, 100, 1); reads.Load() > 0 || allocations > 0 || data != nil || next != 100 || err != nil {
			f.Errorf("made %d reads and %v allocations, and the end gives %v, %d, %v", reads.Load(), allocations, data, next, err)
		}
		if _, _, err := l.ReadInto(nil, 101, 1); !errors.Is(err, ErrOutOfRange) {
			f.Errorf("a read past the end gives %v", err)
		}
	})
}

func TestNoFlippedBitReachesAFollower(t *testing.T) {
	size := int64(len(run(0, 0)))
	for pos := 4 * size; pos < 6*size; pos++ {
		withStore(t, defaultLimits(), func(f *fixture) {
			want := run(2, 0, 1, 2, 3, 4, 5, 6, 7)
			f.appendCopy(f.log("t", nil), want)
			f.restart()
			var reported *Log
			f.store.onDamage = func(l *Log) { reported = l }
			f.disk.FlipBit(firstSegment, pos)
			l := f.log("t", nil)
			got, err := copyOf(l, int(pos%3*size))
			if f.wantDamage(err, firstSegment); !bytes.HasPrefix(want, got) || reported != l {
				f.Errorf("with byte %d flipped, a follower gets %x, and the damage is reported for %p", pos, got, reported)
			}
		})
	}
}

func TestRecoveryTellsAGapFromAFlippedOffset(t *testing.T) {
	size, lim := int64(len(run(0, 0))), defaultLimits()
	lim.selfSyncBytes = 1 // So that the journal cannot mend the segment.
	for _, test := range []struct {
		flipped  int64
		recorded bool // The journal says how far the log is durable.
	}{{-1, false}, {-1, true}, {3*size + 7, false}, {3*size + 2, false}, {3*size + 2, true}, {5*size + 7, true}} {
		withStore(t, lim, func(f *fixture) {
			f.appendCopy(f.log("t", nil), run(0, 0, 5, 9, 10, 11, 12))
			if test.recorded {
				time.Sleep(2 * sealDelay)
			}
			if f.cutPower(1); test.flipped >= 0 {
				f.disk.FlipBit(firstSegment, test.flipped)
			}
			if f.open(); test.flipped >= 0 {
				f.wantDamage(f.log("t", nil).Err(), firstSegment)
			} else if got := f.contents(f.log("t", nil)); len(got) != 6 {
				f.Errorf("the log holds %v", got)
			}
		})
	}
}

func TestAppendAtKeepsTheOffset(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		if result, err := l.AppendAt(at(40, 9, batchOf("k", "v")), 2); err != nil || result.BaseOffset != 40 || result.EndOffset != 41 {
			f.Errorf("got %+v, %v", result, err)
		}
		if _, err := l.AppendAt(at(40, 9, batchOf("k", "v")), 2); !errors.Is(err, ErrOutOfRange) {
			f.Errorf("the same offset again gives %v", err)
		}
		f.restart()
		f.wantTip(f.log("t", nil), 2, 41)
		f.wantContents(f.log("t", nil), stored{40, "k", "v"})
	})
}

func TestAnEpochThatWroteNothingGivesWayToCopiedBatches(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		f.wantTip(l, -1, 0)
		f.appendCopy(l, run(1, 0))
		l.BeginEpoch(5)
		f.wantTip(l, 1, 1)
		f.checkpoint()
		f.appendCopy(l, run(3, 1))
		for range 2 {
			f.wantTip(l, 3, 2)
			if epoch, end := l.EndOfEpoch(5); epoch != -1 || end != -1 {
				f.Errorf("epoch 5 gives (%d, %d)", epoch, end)
			}
			f.cutPower(1)
			f.open()
			l = f.log("t", nil)
		}
	})
}

func TestALogThatRetentionHasEmptiedKeepsItsTipUntilItIsTruncated(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", func(c *config.Topic) { c.RetentionBytes = 0 })
		f.appendCopy(l, append(run(1, 0, 1), run(5, 2, 3)...))
		l.BeginEpoch(6)
		f.store.retain()
		f.wantFilled(l, 4, 4)
		f.wantTip(l, 5, 4)
		_, end := l.EndOfEpoch(4) // The new leader has never heard of epoch 5.
		must(f, l.Truncate(end))
		f.appendCopy(l, run(4, 2, 3, 4))
		f.wantFilled(l, 2, 5)
	})
}

func TestATombstoneStaysUntilEveryReplicaHasIt(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", compacted)
		f.write(l, batchOf("k", "v"))
		f.write(l, batchOf("k", ""))
		l.SetReplicated(1)
		f.compact(l)
		time.Sleep(time.Hour)
		f.store.compact()
		f.wantContents(l, stored{1, "k", ""}, stored{2, "last", "x"})
		if l.planCompaction(time.Now().UnixMilli()) != nil {
			f.Error("the tombstone calls for a pass that cannot drop it")
		}
		l.SetReplicated(2)
		f.onOp(memfs.OpSync, cleanedSuffix, func() error { l.SetReplicated(0); return nil }) // A replica is added.
		f.store.compact()
		f.wantContents(l, stored{1, "k", ""}, stored{2, "last", "x"})
		f.disk.SetHook(nil)
		l.SetReplicated(2)
		f.store.compact()
		f.wantContents(l, stored{2, "last", "x"})
	})
}

func TestACopiedTombstoneGetsItsFullTimeAfterTheValuesGo(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		leader, l := f.log("leader", compacted), f.log("t", compacted)
		f.write(leader, batchOf("k", "v"))
		f.appendCopy(l, f.copyOf(leader))
		f.write(leader, batchOf("k", ""))
		f.compact(leader)
		rest := f.copyOf(leader)
		time.Sleep(time.Hour)
		f.appendCopy(l, rest)
		f.store.compact()
		f.wantContents(l, stored{1, "k", ""}, stored{2, "last", "x"})
		time.Sleep(time.Hour)
		f.store.compact()
		f.wantContents(l, stored{2, "last", "x"})
	})
}

func TestARepairedLogCanBeCopiedToItsEnd(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		f.appendCopy(f.log("t", nil), run(3, 0, 1, 2))
		must(f, f.store.Close())
		f.disk.FlipBit(firstSegment, f.size(firstSegment)-1)
		o, err := OpenOffline(testOptions(f.disk, nil))
		must(f, err)
		_, err = o.Repair(o.Logs()[0])
		must(f, errors.Join(err, o.Close()))
		f.open()
		follower := f.log("follower", nil)
		f.appendCopy(follower, f.copyOf(f.log("t", nil)))
		if f.wantTip(follower, 3, 3); !slices.Equal(f.contents(follower), []stored{{0, "k", "0000"}, {1, "k", "0001"}}) {
			f.Errorf("the follower holds %v", f.contents(follower))
		}
	})
}
