package storage

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

func TestASearchByTimeOpensNoSegmentThatItPasses(t *testing.T) {
	const segments = 20
	lim := defaultLimits()
	lim.openFiles = 2
	withStore(t, lim, func(f *fixture) {
		l := f.log("t", func(c *config.Topic) { c.SegmentMs = 1 })
		for range segments {
			time.Sleep(time.Second)
			f.write(l, batchOf("k", "v"))
		}
		f.checkpoint()
		opened, want := f.count(memfs.OpOpen, logSuffix), TimeOffset{Offset: segments - 1, Timestamp: time.Now().UnixMilli()}
		byTime, _, err := l.OffsetForTime(want.Timestamp, segments)
		must(f, err)
		latest, _, err := l.MaxTimestamp(segments)
		must(f, err)
		if byTime != want || latest != want || opened.Load() > 3 {
			f.Errorf("the searches open %d segments, and find %v and %v, want %v", opened.Load(), byTime, latest, want)
		}
	})
}

func batchAt(timestamp int64, key string) record.Batch {
	var b record.Builder
	b.Add(timestamp, []byte(key), []byte("v"))
	return b.Build()
}

func (f *fixture) wantLatest(l *Log, limit, offset, timestamp int64) {
	f.Helper()
	if got, found, err := l.MaxTimestamp(limit); !found || err != nil || got.Offset != offset || got.Timestamp != timestamp {
		f.Errorf("the latest below %d is %v (%t, %v), want offset %d at %d", limit, got, found, err, offset, timestamp)
	}
}

func TestTheLatestTimestampIsNotThatOfABatchWhichCompactionHasEmptied(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		now := time.Now().UnixMilli()
		l := f.log("t", func(c *config.Topic) { c.Compact, c.SegmentMs, c.IndexIntervalBytes = true, 1000, 1 })
		f.write(l, from(1, 0, 0, batchAt(now+9, "k"))) // Each producer's last batch stays as a header.
		f.write(l, from(2, 0, 0, batchAt(now+8, "k")))
		f.write(l, batchAt(now+2, "other"))
		f.write(l, batchAt(now+1, "k"))
		time.Sleep(time.Minute)
		f.write(l, batchAt(now+60_000, "next"))
		l.SetCommitted(5)
		f.store.compact()
		if left := f.contents(l); len(left) != 3 {
			f.Fatalf("compaction has left %v", left)
		}
		f.wantLatest(l, 3, 2, now+2)
		f.wantLatest(l, 4, 2, now+2)
	})
}

func TestTheLatestTimestampIsFoundThoughItsFirstHolderIsDeletedMeanwhile(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		now, l := time.Now().UnixMilli(), f.log("t", nil)
		for _, timestamp := range []int64{now + 9, now + 2, now + 1} {
			f.write(l, batchAt(timestamp, "k"))
		}
		f.checkpoint()
		var deleted atomic.Bool
		f.onOp(memfs.OpRead, logSuffix, func() error {
			if deleted.Swap(true) {
				return nil
			}
			return l.DeleteBefore(1)
		})
		f.wantLatest(l, 2, 1, now+2)
	})
}
