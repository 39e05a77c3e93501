package storage

import (
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

const (
	firstSegment = dataDir + "/t-0/00000000000000000000.log"
	firstJournal = dataDir + "/journal/1" + journalSuffix
)

func (f *fixture) wantDamage(err error, path string) {
	f.Helper()
	damage, ok := errors.AsType[*DamageError](err)
	if !ok || damage.Path != path || !strings.Contains(err.Error(), "klamm log repair") {
		f.Errorf("got %v, want damage to %s", err, path)
	}
}

func (f *fixture) size(path string) int64 {
	f.Helper()
	info, err := f.disk.Stat(path)
	must(f, err)
	return info.Size
}

func (f *fixture) edit(path string, change func(vfs.File) error) {
	f.Helper()
	file, err := f.disk.OpenFile(path, os.O_RDWR)
	must(f, err)
	must(f, errors.Join(change(file), file.Close()))
}

func TestATornTailIsCut(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		f.fill(f.log("t", nil), 3)
		must(f, f.store.Close())
		size := f.size(firstSegment)
		f.edit(firstSegment, func(file vfs.File) error { _, err := file.WriteAt(sized(500)[:200], size); return err })
		f.open()
		f.wantFilled(f.log("t", nil), 0, 3)
		if f.size(firstSegment) != size {
			f.Errorf("the segment has %d bytes, want %d", f.size(firstSegment), size)
		}
	})
}

func TestDamageBeforeTheDurableEndIsNeverCut(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		f.write(f.log("t", nil), sized(1<<20))
		f.fill(f.log("other", nil), 2)
		f.cutPower(1)
		size := f.size(firstSegment)
		f.disk.FlipBit(firstSegment, size-1)
		for range 2 {
			f.open()
			_, err := f.log("t", nil).Append(sized(1), 0)
			f.wantDamage(err, firstSegment)
			f.wantFilled(f.log("other", nil), 0, 2)
			must(f, f.store.Close())
		}
		if f.size(firstSegment) != size {
			f.Errorf("the segment has %d bytes, want %d", f.size(firstSegment), size)
		}
	})
}

func TestAMissingOrShortSegmentTakesItsLogOffline(t *testing.T) {
	for _, harm := range []func(*fixture){
		func(f *fixture) { must(f, f.disk.Remove(firstSegment)) },
		func(f *fixture) { must(f, vfs.RemoveAll(f.disk, dataDir+"/t-0")) },
		func(f *fixture) { f.edit(firstSegment, func(file vfs.File) error { return file.Truncate(100) }) },
	} {
		withStore(t, defaultLimits(), func(f *fixture) {
			f.fill(f.log("t", smallSegments), 40)
			must(f, f.store.Close())
			harm(f)
			f.open()
			f.wantDamage(f.log("t", nil).Err(), firstSegment)
		})
	}
}

func TestAFlippedBitIsFoundByAReadOrByTheScrub(t *testing.T) {
	for _, find := range []func(*fixture, *Log){
		func(_ *fixture, l *Log) { _, _ = contents(l, 1000) },
		func(f *fixture, _ *Log) { f.store.Start(); time.Sleep(time.Hour) },
	} {
		withStore(t, defaultLimits(), func(f *fixture) {
			f.fill(f.log("t", nil), 40)
			f.restart()
			f.disk.FlipBit(firstSegment, f.size(firstSegment)/2-3)
			find(f, f.log("t", nil))
			f.restart()
			f.wantDamage(f.log("t", nil).Err(), firstSegment)
		})
	}
}

func TestAReadFindsAFlippedBitInAnOffset(t *testing.T) {
	for pos := range int64(8) {
		withStore(t, defaultLimits(), func(f *fixture) {
			f.fill(f.log("t", nil), 40)
			f.restart()
			records, _, err := read(f.log("t", nil), 0, 40, 1<<20, true)
			must(f, err)
			defer records.Release()
			f.disk.FlipBit(firstSegment, pos)
			_, err = records.AppendTo(nil)
			f.wantDamage(err, firstSegment)
		})
	}
}

func TestNoRangeThatWasDamagedBeforeTheStartIsHandedToSendfile(t *testing.T) {
	for _, maxBytes := range []int{1, 500, 1 << 20} {
		withStore(t, defaultLimits(), func(f *fixture) {
			f.fill(f.log("t", nil), 40)
			f.restart()
			flipped := f.size(firstSegment)/2 - 3
			f.disk.FlipBit(firstSegment, flipped)
			l := f.log("t", nil)
			for offset := range int64(40) {
				records, _, err := read(l, offset, 40, maxBytes, true)
				if err != nil {
					break
				}
				_, pos := records.File()
				if records.Release(); pos <= flipped && flipped < pos+int64(records.Len()) {
					t.Fatalf("a read of %d bytes at offset %d has the flipped bit", maxBytes, offset)
				}
			}
			f.wantDamage(l.Err(), firstSegment)
		})
	}
}

func TestTheJournalMendsASegmentThatItCovers(t *testing.T) {
	withStore(t, tinyLimits(), func(f *fixture) {
		l := f.log("t", nil)
		f.fill(l, 5)
		l.takeTurn()
		must(f, l.syncFiles())
		l.endTurn()
		f.cutPower(1)
		f.disk.FlipBit(firstSegment, 100)
		f.open()
		f.wantFilled(f.log("t", nil), 0, 5)
	})
}

func TestDamageToAnyAcknowledgedRoundOfTheJournalStopsTheStart(t *testing.T) {
	for _, pos := range []int64{0, 5, 40, vfs.BlockSize + 14, 2*vfs.BlockSize + 50} {
		withStore(t, defaultLimits(), func(f *fixture) {
			f.fill(f.log("t", nil), 3)
			time.Sleep(2 * sealDelay)
			f.cutPower(1)
			f.disk.FlipBit(firstJournal, pos)
			f.wantDamage(f.tryOpen(), firstJournal)
		})
	}
}

func TestALostCheckpointIsRebuilt(t *testing.T) {
	path := dataDir + "/" + checkpointName
	for _, harm := range []func(*fixture){
		func(f *fixture) { must(f, f.disk.Remove(path)) },
		func(f *fixture) { f.disk.FlipBit(path, 60) },
	} {
		withStore(t, defaultLimits(), func(f *fixture) {
			l := f.log("t", smallSegments)
			f.fill(l, 40)
			must(f, l.DeleteBefore(17))
			f.store.retain()
			f.checkpoint()
			f.fill(l, 20)
			f.fill(f.log("new", nil), 2)
			f.cutPower(1)
			harm(f)
			f.open()
			f.wantFilled(f.log("t", nil), 17, 60)
			f.wantFilled(f.log("new", nil), 0, 2)
		})
	}
}

func TestADamagedIndexOrMetaFileIsRebuilt(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		f.fill(l, 600)
		index, meta := l.active().index.file.name(), l.path(metaName)
		must(f, f.store.Close())
		for _, path := range []string{index, meta} {
			want, err := vfs.ReadFile(f.disk, path)
			must(f, err)
			for _, harm := range []func(){
				func() { f.disk.FlipBit(path, int64(len(want)/2)) },
				func() { must(f, f.disk.Remove(path)) },
			} {
				harm()
				f.open()
				l = f.log("t", nil)
				f.store.Start()
				f.wantFilled(l, 0, 600)
				_, _, err := l.OffsetForTime(0, 600)
				synctest.Wait()
				must(f, errors.Join(err, f.store.Close()))
				if got, err := vfs.ReadFile(f.disk, path); err != nil || string(got) != string(want) {
					f.Errorf("%s was not rebuilt: %v", path, err)
				}
			}
		}
	})
}

func TestARestartReadsOnlyWhatFollowsTheCheckpoint(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", smallSegments)
		f.fill(l, 500)
		f.checkpoint()
		f.fill(l, 1)
		f.cutPower(1)
		var reads atomic.Int64
		f.onOp(memfs.OpRead, logSuffix, func() error { reads.Add(1); return nil })
		if f.open(); reads.Load() != 1 {
			f.Errorf("the restart made %d reads of segments, want 1", reads.Load())
		}
		f.wantFilled(f.log("t", nil), 0, 501)
	})
}

func TestAnOldCheckpointThatIsPutBackLosesNothing(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		const path = dataDir + "/" + checkpointName
		f.fill(f.log("other", nil), 2)
		must(f, f.store.Close())
		old, err := vfs.ReadFile(f.disk, path)
		must(f, err)
		f.open()
		l := f.log("t", func(c *config.Topic) { smallSegments(c); c.RetentionBytes = 1 })
		f.fill(l, 30)
		f.store.retain()
		f.checkpoint()
		f.fill(f.log("other", nil), 2)
		f.cutPower(1)
		must(f, vfs.ReplaceFile(f.disk, path, old))
		for range 2 {
			f.open()
			f.wantFilled(f.log("t", nil), 26, 30)
			f.wantFilled(f.log("other", nil), 0, 4)
			must(f, f.store.Close())
		}
	})
}

func TestAMissingJournalStopsTheStartUnlessTheStopWasClean(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		f.fill(f.log("t", nil), 3)
		must(f, f.store.Close())
		must(f, vfs.RemoveAll(f.disk, dataDir+"/"+journalDir))
		f.open()
		f.fill(f.log("t", nil), 1)
		f.cutPower(1)
		must(f, vfs.RemoveAll(f.disk, dataDir+"/"+journalDir))
		f.wantDamage(f.tryOpen(), dataDir+"/journal/witness")
		_ = f.store.Close()
		if lost := f.repair(3); len(lost) > 0 {
			f.Errorf("the repair loses %v", lost)
		}
	})
}

func TestATruncationThatAStartHasSeenSurvivesAPowerCut(t *testing.T) {
	for seed := range uint64(10) {
		withStore(t, defaultLimits(), func(f *fixture) {
			l := f.log("t", nil)
			f.fill(l, 3)
			f.checkpoint()
			var killed *memfs.FS
			f.onOp(memfs.OpSync, logSuffix, func() error { killed = f.disk.Kill(); return nil })
			if l.Truncate(1) == nil || f.store.Close() == nil {
				f.Fatal("the truncation was not cut short")
			}
			f.disk = killed
			f.open()
			f.wantFilled(f.log("t", nil), 0, 1)
			f.cutPower(seed)
			f.open()
			f.wantFilled(f.log("t", nil), 0, 1)
		})
	}
}

func TestAFolderThatTheCheckpointDoesNotListIsNeverEmptied(t *testing.T) {
	for _, clean := range []bool{true, false} {
		withStore(t, defaultLimits(), func(f *fixture) {
			l := f.log("t", func(c *config.Topic) { smallSegments(c); c.RetentionBytes = 1 })
			f.fill(l, 30)
			f.store.retain()
			f.checkpoint()
			must(f, f.disk.Rename(dataDir+"/t-0", "/backup"))
			must(f, f.disk.SyncDir("/"))
			f.store.Delete(l)
			if f.checkpoint(); !clean {
				f.cutPower(1)
			}
			_ = f.store.Close()
			must(f, f.disk.Rename("/backup", dataDir+"/t-0"))
			if f.open(); clean {
				f.wantFilled(f.log("t", nil), 26, 30)
			} else if names := f.files("t-0"); !strings.HasSuffix(names[0], damagedSuffix) {
				f.Errorf("the folder holds %v", names)
			}
		})
	}
}

func TestDeletingATopicSparesAnotherPartitionsFolder(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		f.fill(f.log("t", nil), 2)
		f.fill(f.log("u", nil), 5)
		must(f, f.store.Close())
		must(f, vfs.RemoveAll(f.disk, dataDir+"/t-0"))
		must(f, f.disk.Rename(dataDir+"/u-0", dataDir+"/t-0"))
		f.open()
		f.store.Delete(f.log("t", nil))
		f.checkpoint()
		again := f.store.Log(testID("t", 2))
		again.Configure(topicConfig(nil), false)
		f.fill(again, 1)
		must(f, f.store.Close())
		must(f, f.disk.Rename(dataDir+"/"+f.foldersEndingIn(foreignSuffix)[0], dataDir+"/u-0"))
		f.repair(0)
		f.wantFilled(f.log("u", nil), 0, 5)
	})
}

func TestALogNeverInheritsAStrayFoldersBytes(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		must(f, f.store.Close())
		for _, folder := range []string{"t-0", uniqueFolder(testID("t", 1))} {
			must(f, f.disk.Mkdir(dataDir+"/"+folder))
			must(f, vfs.ReplaceFile(f.disk, dataDir+"/"+folder+"/00000000000000000000.log", make([]byte, 5000)))
		}
		f.open()
		f.fill(f.log("t", smallSegments), 20)
		f.restart()
		f.wantFilled(f.log("t", nil), 0, 20)
	})
}

func TestATruncationLeavesNoIndexEntryPastTheCut(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		f.fill(l, 100)
		f.checkpoint()
		cut := l.active()
		must(f, l.Truncate(20))
		if got, want := f.size(cut.index.file.name()), int64(cut.index.count)*indexEntrySize; got != want {
			f.Errorf("the index has %d bytes, want %d", got, want)
		}
	})
}

func TestAJournalFileThatIsShortenedOrRemovedIsNoTornWrite(t *testing.T) {
	for seed, size := range []int64{-1, 0, 100, vfs.BlockSize, 2 * vfs.BlockSize, 2*vfs.BlockSize + 40} {
		withStore(t, defaultLimits(), func(f *fixture) {
			f.fill(f.log("t", nil), 3)
			if f.cutPower(uint64(seed)); size < 0 {
				must(f, f.disk.Remove(firstJournal))
			} else {
				f.edit(firstJournal, func(file vfs.File) error { return file.Truncate(size) })
			}
			f.wantDamage(f.tryOpen(), firstJournal)
		})
	}
}

func TestDamageToTheLastRoundIsFoundAfterAKill(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		f.fill(f.log("t", nil), 3)
		f.disk = f.disk.Kill()
		_ = f.store.Close()
		f.disk.FlipBit(firstJournal, 2*vfs.BlockSize+50)
		f.wantDamage(f.tryOpen(), firstJournal)
	})
}

func TestAfterALossInTheJournalEachLogEndsBeforeItsHole(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		for range 3 {
			f.fill(f.log("t", nil), 1)
			f.fill(f.log("whole", nil), 1)
		}
		f.cutPower(1)
		f.disk.FlipBit(firstJournal, 2*vfs.BlockSize+50)
		calls, refusal := 0, errors.New("cannot note the loss")
		f.beforeLoss = func() error { return refusal }
		if err := f.tryOpen(); !errors.Is(err, refusal) {
			f.Errorf("the start gives %v", err)
		}
		f.beforeLoss = func() error { calls++; return nil }
		for range 2 {
			f.open()
			f.wantFilled(f.log("t", nil), 0, 1)
			f.wantFilled(f.log("whole", nil), 0, 3)
			f.cutPower(1)
		}
		if calls != 1 {
			f.Errorf("the loss was reported %d times", calls)
		}
	})
}
