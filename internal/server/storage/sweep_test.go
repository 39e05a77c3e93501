package storage

import (
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

const (
	shrinkSteps    = 10
	shrinkStepTime = time.Second
)

// shrinkingDisk takes its time over a large file, which it finds in use until a given time.
type shrinkingDisk struct {
	*memfs.FS
	inUseUntil time.Time
	steps      atomic.Int64
}

func (d *shrinkingDisk) Shrink(name string, goOn func() bool) error {
	if info, err := d.Stat(name); err != nil || info.Size <= vfs.ShrinkStepBytes {
		return err
	}
	if time.Now().Before(d.inUseUntil) {
		return vfs.ErrInUse
	}
	for range shrinkSteps {
		time.Sleep(shrinkStepTime)
		if d.steps.Add(1); !goOn() {
			break
		}
	}
	return nil
}

// withLargeSegments gives a test a log with some large segments that retention would drop.
func withLargeSegments(t *testing.T, count int, test func(*fixture, *shrinkingDisk, *Log)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, disk: newDisk(t), limits: defaultLimits(), fatal: make(chan error, 1)}
		disk := &shrinkingDisk{FS: f.disk}
		opts := testOptions(disk, func(err error) { t.Error(err) })
		opts.Config.RetentionCheckInterval = 3 * shrinkSteps * shrinkStepTime
		var err error
		f.store, err = Open(opts)
		must(t, err)
		defer func() { _ = f.store.Close() }()
		l := f.log("t", func(c *config.Topic) { c.SegmentBytes, c.RetentionBytes = vfs.ShrinkStepBytes+1000, 0 })
		for large := sized(vfs.ShrinkStepBytes); count > 0; count-- {
			f.write(l, large)
		}
		test(f, disk, l)
	})
}

func (f *fixture) wantUnsweptAfter(d time.Duration, want int) {
	f.Helper()
	time.Sleep(d)
	synctest.Wait()
	f.wantFolders(deletedSuffix, want)
}

func TestLargeFilesAreFreedInStepsWhileTheDiskHasHalfItsTimeForWriters(t *testing.T) {
	for name, drop := range map[string]func(*Log){
		"retention":     func(l *Log) { l.store.retain() },
		"deleted topic": func(l *Log) { l.store.Delete(l) },
	} {
		t.Run(name, func(t *testing.T) {
			withLargeSegments(t, 1, func(f *fixture, _ *shrinkingDisk, l *Log) {
				drop(l)
				f.wantUnsweptAfter(2*shrinkSteps*shrinkStepTime-1, 1)
				f.checkpoint() // Which does not wait for it.
				f.wantUnsweptAfter(0, 1)
				f.wantUnsweptAfter(1, 0)
			})
		})
	}
}

func TestSweepHurriesOnceItHasFallenBehindRetention(t *testing.T) {
	withLargeSegments(t, 3, func(f *fixture, _ *shrinkingDisk, l *Log) {
		f.store.Delete(l)
		f.wantUnsweptAfter(f.store.config.RetentionCheckInterval+2*shrinkStepTime, 0)
	})
}

func TestSweepHurriesWhenSpaceIsShort(t *testing.T) {
	withLargeSegments(t, 1, func(f *fixture, _ *shrinkingDisk, _ *Log) {
		f.store.retain()
		f.wantUnsweptAfter(shrinkStepTime, 1)
		f.disk.SetCapacity(3 * vfs.ShrinkStepBytes / 2)
		f.wantUnsweptAfter(shrinkStepTime, 0)
	})
}

func TestSweepWaitsForAFetchButNotForOneThatIsStuck(t *testing.T) {
	for inUse, wantSteps := range map[time.Duration]int64{retryDelay / 2: shrinkSteps, time.Hour: 0} {
		withLargeSegments(t, 1, func(f *fixture, disk *shrinkingDisk, _ *Log) {
			disk.inUseUntil = time.Now().Add(inUse)
			f.store.retain()
			f.wantUnsweptAfter(time.Minute, 0)
			if got := disk.steps.Load(); got != wantSteps {
				f.Errorf("a file in use for %v was freed in %d steps, want %d", inUse, got, wantSteps)
			}
		})
	}
}

func TestNextStartFinishesASweep(t *testing.T) {
	withLargeSegments(t, 1, func(f *fixture, _ *shrinkingDisk, _ *Log) {
		f.store.retain()
		f.wantUnsweptAfter(shrinkStepTime, 1)
		must(f, f.store.Close())
		f.wantUnsweptAfter(0, 1)
		f.open()
		f.wantUnsweptAfter(0, 0)
		f.wantFilled(f.log("t", nil), 1, 1)
	})
}

func TestSegmentThatCannotBeMovedAsideIsRemovedAtOnce(t *testing.T) {
	withLargeSegments(t, 1, func(f *fixture, _ *shrinkingDisk, _ *Log) {
		const name = "00000000000000000000.log"
		f.onOp(memfs.OpRename, name, func() error { return syscall.ENOSPC })
		f.store.retain()
		if f.wantUnsweptAfter(0, 0); slices.Contains(f.files("t-0"), name) {
			f.Error("the segment is still there")
		}
	})
}
