package storage

import (
	"errors"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
)

func smallSegments(c *config.Topic) { c.SegmentBytes = 1000 }

// drawnBatch is what a test knows of a batch that it has appended.
type drawnBatch struct {
	base       int64
	size       int
	timestamps []int64
}

func TestReadsAndLookupsAgreeWithAScanOfTheLog(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			store, err := open(testOptions(newDisk(t), nil), tinyLimits())
			must(t, err)
			defer store.Close()
			l := store.Log(testID("t", 1))
			l.Configure(topicConfig(func(c *config.Topic) {
				c.SegmentBytes, c.IndexIntervalBytes = rapid.Int64Range(1000, 50_000).Draw(t, "segment"), rapid.Int64Range(0, 300).Draw(t, "interval")
			}), false)
			var batches []drawnBatch
			for range rapid.IntRange(1, 250).Draw(t, "batches") {
				var b record.Builder
				timestamps := rapid.SliceOfN(rapid.Int64Range(1, 500), 1, 3).Draw(t, "timestamps")
				for _, timestamp := range timestamps {
					b.Add(timestamp, nil, make([]byte, timestamp%100))
				}
				result, err := l.Append(b.Build(), 0)
				must(t, err)
				batches = append(batches, drawnBatch{result.BaseOffset, b.Size(), timestamps})
			}
			synctest.Wait()
			end := l.Offsets().End
			start := rapid.Int64Range(0, end).Draw(t, "start")
			must(t, l.DeleteBefore(start))
			must(t, store.checkpoint(false))
			for range 10 {
				limit := end
				if i := rapid.IntRange(0, len(batches)).Draw(t, "limit"); i < len(batches) {
					limit = batches[i].base
				}
				checkRead(t, l, batches, rapid.Int64Range(start, end).Draw(t, "offset"), limit)
				checkLookups(t, l, batches, start, limit)
			}
		})
	})
}

func checkRead(t *rapid.T, l *Log, batches []drawnBatch, offset, limit int64) {
	maxBytes, atLeastOne := rapid.IntRange(0, 20_000).Draw(t, "maxBytes"), rapid.Bool().Draw(t, "atLeastOne")
	segmentEnd := l.endOf(l.segmentFor(offset))
	wantBytes, wantMore, first := 0, false, int64(-1)
	for _, b := range batches {
		if b.base+int64(len(b.timestamps)) <= offset || b.base >= limit {
			continue
		}
		if wantMore = b.base >= segmentEnd || wantBytes+b.size > maxBytes && (wantBytes > 0 || !atLeastOne); wantMore {
			break
		}
		if wantBytes += b.size; first < 0 {
			first = b.base
		}
	}
	records, more, err := read(l, offset, limit, maxBytes, atLeastOne)
	must(t, err)
	var data []byte
	if records != nil {
		data, err = records.AppendTo(nil)
		records.Release()
		must(t, err)
	}
	if len(data) != wantBytes || more != wantMore || wantBytes > 0 && record.Batch(data).BaseOffset() != first {
		t.Fatalf("read %d bytes with more=%v, want %d from offset %d with more=%v", len(data), more, wantBytes, first, wantMore)
	}
}

func checkLookups(t *rapid.T, l *Log, batches []drawnBatch, start, limit int64) {
	timestamp := rapid.Int64Range(0, 501).Draw(t, "timestamp")
	var first, latest TimeOffset
	for _, b := range batches {
		for i, at := range b.timestamps {
			if r := (TimeOffset{Offset: b.base + int64(i), Timestamp: at}); r.Offset >= start && r.Offset < limit {
				if first.Timestamp == 0 && at >= timestamp {
					first = r
				}
				if at > latest.Timestamp {
					latest = r
				}
			}
		}
	}
	if got, found, err := l.OffsetForTime(timestamp, limit); got != first || found != (first.Timestamp > 0) || err != nil {
		t.Fatalf("OffsetForTime gives %+v, %v, %v, want %+v", got, found, err, first)
	}
	if got, found, err := l.MaxTimestamp(limit); got != latest || found != (latest.Timestamp > 0) || err != nil {
		t.Fatalf("MaxTimestamp gives %+v, %v, %v, want %+v", got, found, err, latest)
	}
}

func TestAReadOutsideTheLogIsOutOfRange(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		f.fill(l, 5)
		must(f, l.DeleteBefore(2))
		for offset, want := range map[int64]error{1: ErrOutOfRange, 2: nil, 5: nil, 6: ErrOutOfRange} {
			records, _, err := read(l, offset, 5, 1000, true)
			if records != nil {
				records.Release()
			}
			if !errors.Is(err, want) {
				f.Errorf("a read at %d gives %v, want %v", offset, err, want)
			}
		}
	})
}

func TestLocatedRecordsOutliveTheirSegment(t *testing.T) {
	withStore(t, tinyLimits(), func(f *fixture) {
		l := f.log("t", smallSegments)
		f.fill(l, 40)
		records, _, err := read(l, 0, 40, 500, true)
		must(f, err)
		defer records.Release()
		must(f, l.DeleteBefore(40))
		f.store.retain()
		f.checkpoint()
		file, pos := records.File()
		data := make(record.Batch, records.Len())
		if _, err := file.ReadAt(data, pos); err != nil || data.BaseOffset() != 0 || slices.Contains(f.files("t-0"), "00000000000000000000.log") {
			f.Errorf("read gives %v, with the files %v", err, f.files("t-0"))
		}
	})
}

func TestSegmentsRollBySizeAgeAndIndexSize(t *testing.T) {
	for name, change := range map[string]func(*config.Topic){
		"size":  func(c *config.Topic) { c.SegmentBytes = 3 * int64(len(batchOf("k", "0000"))) },
		"age":   func(c *config.Topic) { c.SegmentMs = 2500 },
		"index": func(c *config.Topic) { c.IndexIntervalBytes, c.SegmentIndexBytes = 0, 16 },
	} {
		withStore(t, defaultLimits(), func(f *fixture) {
			l := f.log("t", change)
			for range 7 {
				f.fill(l, 1)
				time.Sleep(time.Second)
			}
			f.checkpoint()
			if got := segmentBases(f.files("t-0")); !slices.Equal(got, []int64{0, 3, 6}) {
				f.Errorf("by %s, segments start at %v", name, got)
			}
		})
	}
}

func TestABatchLargerThanASegmentIsRefused(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", smallSegments)
		if _, err := l.Append(sized(1000), 0); !errors.Is(err, ErrLargerThanSegment) || l.Offsets().End != 0 {
			f.Errorf("got %v, and offsets %+v", err, l.Offsets())
		}
	})
}

func TestSequencesAreCheckedAcrossRestarts(t *testing.T) {
	steps := []struct {
		id       int64
		epoch    int16
		sequence int32
		offset   int64
		err      error
	}{
		{1, 0, 3, 0, ErrOutOfOrderSequence}, // The log was never written.
		{1, 0, 0, 0, nil}, {1, 0, 1, 1, nil}, {1, 0, 2, 2, nil}, {1, 0, 3, 3, nil}, {1, 0, 4, 4, nil}, {1, 0, 5, 5, nil},
		{1, 0, 5, 5, nil}, {1, 0, 1, 1, nil}, {1, 0, 0, 0, ErrOutOfOrderSequence}, {1, 0, 8, 0, ErrOutOfOrderSequence},
		{1, 1, 6, 0, ErrOutOfOrderSequence}, {1, 1, 0, 6, nil}, {1, 0, 6, 0, ErrProducerFenced},
		{2, 0, math.MaxInt32, 7, nil}, {2, 0, 0, 8, nil},
	}
	withStore(t, defaultLimits(), func(f *fixture) {
		for i, step := range steps {
			result, err := f.log("t", nil).Append(from(step.id, step.epoch, step.sequence, batchOf("k", "v")), 0)
			if !errors.Is(err, step.err) || result.BaseOffset != step.offset {
				f.Errorf("%+v gives %+v and %v", step, result, err)
			}
			if synctest.Wait(); i%2 == 0 {
				f.cutPower(uint64(i))
			}
			_ = f.store.Close()
			f.open()
		}
	})
}

func TestAProducerExpiresByTheClockAndNotByItsTimestamps(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", func(c *config.Topic) { c.RetentionMs = -1 })
		f.store.Start()
		var old record.Builder
		old.Add(1, nil, nil)
		f.write(l, from(9, 2, 0, old.Build()))
		time.Sleep(23 * time.Hour)
		if got := l.Producers(); !slices.Equal(got, []Producer{{ID: 9, Epoch: 2, LastTimestamp: 1, CoordinatorEpoch: -1, TransactionStart: -1}}) {
			f.Errorf("producers are %+v", got)
		}
		if time.Sleep(2 * time.Hour); l.HasProducer(9) {
			f.Error("the producer is still known after a day")
		}
	})
}

func TestEpochsEndWhereTheNextBegins(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		for _, epoch := range []int32{2, 2, 5, 7, 7} {
			_, err := l.Append(batchOf("k", "v"), epoch)
			must(f, err)
		}
		f.restart()
		l = f.log("t", nil)
		l.BeginEpoch(8)
		l.BeginEpoch(9)
		check := func(wants map[int32]epochStart) {
			for asked, want := range wants {
				if epoch, end := l.EndOfEpoch(asked); (epochStart{epoch, end}) != want {
					f.Errorf("epoch %d gives (%d, %d), want %v", asked, epoch, end, want)
				}
			}
		}
		check(map[int32]epochStart{-1: {-1, -1}, 1: {1, 0}, 2: {2, 2}, 4: {2, 2}, 5: {5, 3}, 8: {7, 5}, 9: {9, 5}, 10: {-1, -1}})
		must(f, l.Truncate(3))
		check(map[int32]epochStart{5: {5, 3}, 7: {-1, -1}})
	})
}

func TestTruncatedRecordsStayGoneAndTheLogGoesOnInANewFile(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		f.fill(l, 3)
		f.write(l, batchOf("k", "wrong", "k", "wrong"))
		f.write(l, batchOf("k", "wrong"))
		must(f, l.Truncate(4))
		f.fill(l, 1)
		f.cutPower(1)
		f.open()
		f.wantFilled(f.log("t", nil), 0, 4)
		if got := segmentBases(f.files("t-0")); !slices.Equal(got, []int64{0, 3}) {
			f.Errorf("segments start at %v", got)
		}
	})
}

func TestADeletedTopicLeavesItsFolderToTheNextOfItsName(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		old := f.log("t", nil)
		f.fill(old, 5)
		f.checkpoint()
		f.store.Delete(old)
		fresh := f.store.Log(testID("t", 2))
		fresh.Configure(topicConfig(nil), false)
		f.fill(fresh, 2)
		if _, err := old.Append(sized(1), 0); !errors.Is(err, ErrDeleted) {
			f.Errorf("an append to the deleted log gives %v", err)
		}
		f.restart()
		if got := f.files(""); !slices.Equal(got, []string{"checkpoint", "journal", "t-0"}) || len(f.store.Logs()) != 1 {
			f.Errorf("the data folder holds %v", got)
		}
		f.wantFilled(f.store.Log(testID("t", 2)), 0, 2)
	})
}

func TestTopicsThatDifferOnlyInCaseGetDifferentFolders(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		lower, upper := f.log("t", nil), f.log("T", nil)
		if folderKey(lower.folder) == folderKey(upper.folder) {
			f.Errorf("the folders are %q and %q", lower.folder, upper.folder)
		}
		f.fill(lower, 1)
		f.fill(upper, 2)
		f.cutPower(1)
		f.open()
		f.wantFilled(f.log("T", nil), 0, 2)
		f.wantFilled(f.log("t", nil), 0, 1)
	})
}
