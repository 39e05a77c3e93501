package storage

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

// syncsWaited has writers append over and over, each to its own log, and returns for how many syncs' time an append
// waited on average. A writer pauses between its answer and its next append. The clock is the bubble's.
func syncsWaited(t *testing.T, syncTime time.Duration, writers int, pause func(*rand.Rand) time.Duration) (mean float64) {
	t.Helper()
	const appends = 100
	withStore(t, defaultLimits(), func(f *fixture) {
		f.onOp(memfs.OpSync, journalSuffix, func() error { time.Sleep(syncTime); return nil })
		var waited atomic.Int64
		var group sync.WaitGroup
		for i := range writers {
			l, synced, random := f.log(fmt.Sprint("t", i), nil), make(chan int64, 1), rand.New(rand.NewPCG(1, uint64(i)))
			l.OnSynced(func(offset int64) { synced <- offset })
			group.Go(func() {
				for range appends {
					time.Sleep(pause(random))
					began := time.Now()
					if _, err := l.Append(sized(10), 0); err != nil {
						f.Error(err)
						return
					}
					<-synced
					waited.Add(int64(time.Since(began)))
				}
			})
		}
		group.Wait()
		mean = float64(waited.Load()) / float64(writers*appends) / float64(syncTime)
	})
	return mean
}

func TestRoundsLingerOnlyWhereWritersGain(t *testing.T) {
	const slow, quick = 5 * time.Millisecond, time.Millisecond
	within := func(d time.Duration) func(*rand.Rand) time.Duration {
		return func(r *rand.Rand) time.Duration { return 1 + time.Duration(r.Int64N(int64(d))) }
	}
	for name, c := range map[string]struct {
		syncTime    time.Duration
		writers     int
		pause       time.Duration
		least, most float64
	}{
		"writers that send again at once share a sync": {slow, 3, slow / 10, 1, 1.2},
		"a lone writer never waits":                    {slow, 1, slow, 1, 1.03},
		// Each waits out half of the round before its own.
		"writers with a pace of their own are not held up": {slow, 20, 10 * slow, 1.4, 1.55},
		"a quick disk has no wait":                         {quick, 3, quick / 10, 1.9, 2},
	} {
		if got := syncsWaited(t, c.syncTime, c.writers, within(c.pause)); got < c.least || got > c.most {
			t.Errorf("%s: an append took %.2f syncs, want %v to %v", name, got, c.least, c.most)
		}
	}
}

func TestLargeRoundsDoNotMakeAQuickDiskPassForSlow(t *testing.T) {
	const writers, appends, size = 8, 15, 80 << 10
	const syncTime, timePerAppend = 100 * time.Microsecond, time.Millisecond
	withStore(t, defaultLimits(), func(f *fixture) {
		var unsynced, busy atomic.Int64
		f.onOp(memfs.OpSync, journalSuffix, func() error {
			took := syncTime + time.Duration(unsynced.Swap(0))*timePerAppend
			time.Sleep(took)
			busy.Add(int64(took))
			return nil
		})
		f.write(f.log("small", nil), sized(10))
		began, batch := time.Now(), sized(size)
		busy.Store(0)
		var group sync.WaitGroup
		for i := range writers {
			l, synced, own := f.log(fmt.Sprint("t", i), nil), make(chan int64, 1), slices.Clone(batch)
			l.OnSynced(func(offset int64) { synced <- offset })
			group.Go(func() {
				time.Sleep(time.Duration(i) * timePerAppend / 3)
				for range appends {
					time.Sleep(timePerAppend + time.Duration(i))
					unsynced.Add(1)
					if _, err := l.Append(own, 0); err != nil {
						f.Error(err)
						return
					}
					<-synced
				}
			})
		}
		group.Wait()
		if share := float64(busy.Load()) / float64(time.Since(began)); share < 0.97 {
			f.Errorf("with more to write than it can take, the disk was busy for %.2f of the time", share)
		}
	})
}
