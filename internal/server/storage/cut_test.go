package storage

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

func (f *fixture) wantFolders(suffix string, count int) {
	f.Helper()
	if synctest.Wait(); len(f.foldersEndingIn(suffix)) != count {
		f.Errorf("the data folder holds %v, want %d that end in %s", f.files(""), count, suffix)
	}
}

// damaged returns the log "t", which had ten records and is offline.
func (f *fixture) damaged() *Log {
	f.Helper()
	f.fill(f.log("t", nil), 10)
	must(f, f.store.Close())
	f.edit(firstSegment, func(file vfs.File) error { return file.Truncate(100) })
	f.open()
	return f.log("t", nil)
}

func TestCuttingManyLogsCostsOneCheckpoint(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		cuts := make([]Cut, 50)
		for i := range cuts {
			cuts[i].Log = f.log(fmt.Sprint("t", i), nil)
			f.fill(cuts[i].Log, 5)
		}
		for i, step := range []struct {
			cut                             func([]Cut) []error
			offset, checkpoints, start, end int64
		}{
			{f.store.Truncate, 5, 0, 0, 5}, {f.store.Truncate, 9, 0, 0, 5}, {f.store.Truncate, 4, 1, 0, 4},
			{f.store.DeleteBefore, 2, 1, 2, 4}, {f.store.DeleteBefore, 2, 0, 2, 4}, {f.store.Truncate, 1, 1, 1, 1}, {f.store.Reset, 70, 1, 70, 70},
		} {
			for i := range cuts {
				cuts[i].Offset = step.offset
			}
			checkpoints := f.count(memfs.OpRename, checkpointName+".tmp")
			must(f, errors.Join(step.cut(cuts)...))
			if f.wantFilled(cuts[49].Log, step.start, step.end); checkpoints.Load() != step.checkpoints {
				f.Errorf("step %d took %d checkpoints", i, checkpoints.Load())
			}
		}
		f.wantFolders(discardedSuffix, 0)
		f.wantFolders(deletedSuffix, 0)
	})
}

func TestATruncationReadsLittleOfItsSegment(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		for range 200 {
			f.write(l, sized(seekWindow))
		}
		f.restart()
		reads := f.count(memfs.OpRead, logSuffix)
		if must(f, f.log("t", nil).Truncate(150)); reads.Load() > 5 || len(f.contents(f.log("t", nil))) != 150 {
			f.Errorf("made %d reads, and left %+v", reads.Load(), f.log("t", nil).Offsets())
		}
	})
}

func TestNoCallReportsAnOffsetThatATruncationHasCut(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		var returned atomic.Bool
		l := f.log("t", nil)
		l.OnSynced(func(synced int64) {
			if time.Sleep(time.Second); returned.Load() && synced > 0 {
				f.Errorf("offset %d was reported after the truncation", synced)
			}
		})
		f.fill(l, 3)
		must(f, l.Truncate(0))
		returned.Store(true)
		time.Sleep(time.Minute)
	})
}

func TestATruncationThatMeetsAFullDiskFinishesByItself(t *testing.T) {
	for _, offset := range []int64{0, 3} {
		withStore(t, defaultLimits(), func(f *fixture) {
			l := f.log("t", nil)
			f.fill(l, 5)
			f.checkpoint()
			f.disk.SetCapacity(1)
			for range 2 {
				if err := l.Truncate(offset); !errors.Is(err, ErrDiskFull) {
					f.Errorf("the truncation gives %v", err)
				}
			}
			synctest.Wait()
			f.disk.SetCapacity(1 << 40)
			if _, err := l.AppendCopy(run(0, offset)); !errors.Is(err, ErrDiskFull) {
				f.Errorf("an append before the checkpoint gives %v", err)
			}
			time.Sleep(time.Second)
			f.fill(l, 1)
			f.cutPower(1)
			f.open()
			f.wantFilled(f.log("t", nil), 0, offset+1)
		})
	}
}

func TestTruncatedRecordsStayGoneEvenIfTheCheckpointIsLost(t *testing.T) {
	for seed := range uint64(10) {
		withStore(t, defaultLimits(), func(f *fixture) {
			l := f.log("t", nil)
			f.write(l, batchOf("k", "gone"))
			f.write(l, batchOf("k", "gone"))
			must(f, l.Truncate(0))
			f.cutPower(seed)
			must(f, f.disk.Remove(dataDir+"/"+checkpointName))
			f.open()
			f.wantFilled(f.log("t", nil), 0, 0)
		})
	}
}

func TestATruncationRecallsAProducersEarlierBatches(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", smallSegments)
		for sequence := range int32(30) {
			f.write(l, from(4, 0, sequence, batchOf("k", "v")))
		}
		must(f, l.Truncate(16))
		if result := f.write(l, from(4, 0, 12, batchOf("k", "v"))); !result.Duplicate || result.BaseOffset != 12 {
			f.Errorf("a retry gives %+v", result)
		}
		if _, err := l.Append(from(4, 0, 17, batchOf("k", "v")), 0); !errors.Is(err, ErrOutOfOrderSequence) {
			f.Errorf("a batch that skips one gives %v", err)
		}
	})
}

func TestTheCommittedOffsetIsRemembered(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		want := func(offset int64) *Log {
			f.Helper()
			l := f.store.Log(testID("t", 1))
			if l.Committed() != offset {
				f.Errorf("%d is committed, want %d", l.Committed(), offset)
			}
			return l
		}
		f.fill(f.log("t", nil), 9)
		want(9).SetCommitted(4)
		f.restart()
		want(4).SetCommitted(7)
		time.Sleep(2 * checkpointInterval)
		f.cutPower(1)
		f.open()
		must(f, want(7).Truncate(5))
		f.appendCopy(want(5), run(0, 5, 6))
		f.cutPower(1)
		f.open()
		want(5)
	})
}

func TestAResetKeepsTheFirstDamagedCopyUntilItIsDropped(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.damaged()
		must(f, errors.Join(l.Reset(0), l.Reset(5)))
		f.wantTip(l, -1, 5)
		f.appendCopy(l, at(4, 1, batchOf("k", "0004", "k", "0005")))
		must(f, l.condemn(Piece{Cause: errMisplaced}))
		must(f, l.Reset(5))
		f.appendCopy(l, at(4, 1, batchOf("k", "0004", "k", "0005")))
		f.cutPower(1)
		f.open()
		l = f.log("t", nil)
		f.wantFilled(l, 5, 6)
		f.wantFolders(oldCopySuffix, 1)
		if size := f.size(dataDir + "/" + f.foldersEndingIn(oldCopySuffix)[0] + "/00000000000000000000.log"); size != 100 || !l.HasOldCopy() {
			f.Errorf("the old copy has %d bytes, and the log knows of it: %t", size, l.HasOldCopy())
		}
		l.DropOldCopy()
		if synctest.Wait(); l.HasOldCopy() || !slices.Equal(f.files(""), []string{"checkpoint", "journal", "t-0"}) {
			f.Errorf("the data folder holds %v", f.files(""))
		}
	})
}

func TestDeletingALogDropsItsOldCopy(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.damaged()
		must(f, l.Reset(0))
		f.store.Delete(l)
		if synctest.Wait(); !slices.Equal(f.files(""), []string{"checkpoint", "journal"}) {
			f.Errorf("the data folder holds %v", f.files(""))
		}
	})
}

func TestAResetSparesAnotherPartitionsFiles(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		f.fill(f.log("t", nil), 2)
		f.fill(f.log("u", nil), 5)
		f.checkpoint()
		f.fill(f.log("t", nil), 1)
		f.cutPower(1)
		must(f, vfs.RemoveAll(f.disk, dataDir+"/t-0"))
		must(f, f.disk.Rename(dataDir+"/u-0", dataDir+"/t-0"))
		f.beforeLoss = func() error { return errors.New("the logs that have lost records are known") }
		f.open()
		for _, topic := range []string{"t", "u"} {
			l := f.log(topic, nil)
			must(f, l.Reset(0))
			f.fill(l, 1)
			l.DropOldCopy()
		}
		f.restart()
		f.wantFilled(f.log("t", nil), 0, 1)
		f.wantFilled(f.log("u", nil), 0, 1)
		f.wantFolders(foreignSuffix, 1)
	})
}

func TestALogWithADeletedOnesIDWaitsForItToLeaveAFullDisk(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		f.write(f.log("t", nil), batchOf("k", "gone", "k", "gone"))
		f.disk.SetCapacity(1)
		f.store.Delete(f.log("t", nil))
		f.store.Delete(f.log("t", nil))
		l := f.log("t", nil)
		f.disk.SetCapacity(1 << 40)
		if _, err := l.AppendCopy(run(0, 0)); !errors.Is(err, ErrDiskFull) {
			f.Errorf("an append gives %v", err)
		}
		time.Sleep(time.Second)
		f.fill(l, 1)
		f.cutPower(1)
		f.open()
		f.wantFilled(f.log("t", nil), 0, 1)
	})
}
