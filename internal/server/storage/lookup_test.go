package storage

import (
	"testing"
	"time"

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
