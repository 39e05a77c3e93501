package storage

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
	"github.com/klamm-io/klamm/internal/server/vfs/overlay"
)

// repair repairs every log of a closed store, opens it, and returns the offsets that the log "t" has lost.
func (f *fixture) repair(end int64) (lost []int64) {
	f.Helper()
	o, err := OpenOffline(testOptions(f.disk, nil))
	must(f, err)
	for _, l := range o.Logs() {
		_, err := o.Repair(l)
		must(f, err)
	}
	must(f, o.Close())
	f.open()
	l := f.log("t", nil)
	f.fill(l, 1)
	all := f.contents(l)
	for offset := range end + 1 {
		if !slices.Contains(all, stored{offset, "k", fmt.Sprintf("%04d", offset)}) {
			lost = append(lost, offset)
		}
	}
	if len(all)+len(lost) != int(end)+1 {
		f.Errorf("after the repair, the log holds %v", all)
	}
	return lost
}

func TestARepairLosesOnlyTheDamagedBatch(t *testing.T) {
	size := int64(len(batchOf("k", "0000")))
	for _, offset := range []int64{0, 4, 9} {
		for pos := range size {
			if pos >= 12 && pos < 16 {
				continue // No CRC covers the leader epoch.
			}
			withStore(t, defaultLimits(), func(f *fixture) {
				f.fill(f.log("t", nil), 10)
				must(f, f.store.Close())
				f.disk.FlipBit(firstSegment, offset*size+pos)
				if lost := f.repair(10); !slices.Equal(lost, []int64{offset}) {
					f.Errorf("with byte %d of batch %d flipped, the repair loses %v", pos, offset, lost)
				}
				if !slices.ContainsFunc(f.files("t-0"), func(name string) bool { return strings.HasSuffix(name, damagedSuffix) }) {
					f.Errorf("the damaged bytes are not among %v", f.files("t-0"))
				}
			})
		}
	}
}

func TestARepairUsesNoOffsetAgainWhenFilesAreGone(t *testing.T) {
	for lost, harm := range map[int]func(*fixture){
		13: func(f *fixture) { must(f, f.disk.Remove(firstSegment)) },
		1:  func(f *fixture) { must(f, f.disk.Remove(dataDir+"/t-0/00000000000000000039.log")) },
		40: func(f *fixture) { must(f, vfs.RemoveAll(f.disk, dataDir+"/t-0")) },
	} {
		withStore(t, defaultLimits(), func(f *fixture) {
			f.fill(f.log("t", smallSegments), 40)
			must(f, f.store.Close())
			harm(f)
			if got := f.repair(40); len(got) != lost {
				f.Errorf("the repair loses %v, want %d records", got, lost)
			}
		})
	}
}

func TestARepairKeepsTheJournalsOtherRounds(t *testing.T) {
	for round := range int64(3) {
		withStore(t, defaultLimits(), func(f *fixture) {
			f.fill(f.log("t", nil), 4)
			time.Sleep(2 * sealDelay)
			f.cutPower(1)
			f.disk.FlipBit(firstJournal, round*vfs.BlockSize+60)
			if lost := f.repair(4); !slices.Equal(lost, []int64{round}) {
				f.Errorf("with round %d damaged, the repair loses %v", round, lost)
			}
		})
	}
}

func TestARepairThatIsCutShortCanBeRunAgain(t *testing.T) {
	for calls, finished := 0, false; !finished; calls += 3 {
		withStore(t, defaultLimits(), func(f *fixture) {
			f.fill(f.log("t", smallSegments), 20)
			must(f, f.store.Close())
			f.disk.FlipBit(firstSegment, 100)
			disk, left := f.disk, make(chan struct{}, calls)
			disk.SetHook(func(memfs.Op) error {
				select {
				case left <- struct{}{}:
				default:
					disk.Kill()
				}
				return nil
			})
			if o, err := OpenOffline(testOptions(disk, nil)); err == nil {
				_, _ = o.Repair(o.Logs()[0])
				finished = o.Close() == nil
			}
			f.disk = disk.Crash(uint64(calls))
			if lost := f.repair(20); !slices.Equal(lost, []int64{1}) {
				f.Errorf("after a crash at call %d, the repair loses %v", calls, lost)
			}
		})
	}
}

func TestAnOverlayShowsJournalledRecordsAndChangesNothing(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		f.fill(f.log("t", nil), 3)
		f.cutPower(1)
		o, err := OpenOffline(testOptions(overlay.New(f.disk), nil))
		must(f, err)
		var offsets []int64
		for piece, err := range o.Pieces(o.Logs()[0]) {
			must(f, err)
			offsets = append(offsets, piece.Batch.BaseOffset())
		}
		must(f, o.Close())
		if !slices.Equal(offsets, []int64{0, 1, 2}) || len(f.files("t-0")) > 0 {
			f.Errorf("found the offsets %v, and left the files %v", offsets, f.files("t-0"))
		}
	})
}

func TestAnotherPartitionsFolderIsNotWrittenTo(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		f.fill(f.log("t", nil), 2)
		f.fill(f.log("u", nil), 5)
		f.checkpoint()
		f.fill(f.log("t", nil), 1)
		f.cutPower(1)
		swap := func() {
			for _, move := range [][2]string{{"/t-0", "/x"}, {"/u-0", "/t-0"}, {"/x", "/u-0"}} {
				must(f, f.disk.Rename(dataDir+move[0], dataDir+move[1]))
			}
		}
		swap()
		if err := f.tryOpen(); err == nil || !strings.Contains(err.Error(), "another partition") {
			f.Fatalf("the start gives %v", err)
		}
		swap()
		f.open()
		f.wantFilled(f.log("t", nil), 0, 3)
		f.wantFilled(f.log("u", nil), 0, 5)
	})
}

func TestARepairBringsNoDeletedRecordBack(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", smallSegments)
		f.fill(l, 20)
		f.checkpoint()
		f.fill(l, 10)
		must(f, l.DeleteBefore(25))
		f.cutPower(1)
		must(f, f.disk.Remove(firstSegment))
		f.repair(30)
		f.wantFilled(f.log("t", nil), 25, 31)
	})
}

func TestAFolderFromBeforeACompactionIsRefusedAndRepairedWhole(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		f.fill(f.log("t", smallSegments), 30)
		f.checkpoint()
		backup := map[string][]byte{}
		for _, name := range f.files("t-0") {
			data, err := vfs.ReadFile(f.disk, dataDir+"/t-0/"+name)
			must(f, err)
			backup[dataDir+"/t-0/"+name] = data
		}
		f.log("t", compacted)
		f.store.compact()
		must(f, f.store.Close())
		for path, data := range backup {
			must(f, vfs.ReplaceFile(f.disk, path, data))
		}
		f.open()
		f.wantDamage(f.log("t", nil).Err(), firstSegment)
		must(f, f.store.Close())
		if lost := f.repair(30); len(lost) > 0 {
			f.Errorf("the repair loses %v", lost)
		}
	})
}
