package storage

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
)

const commit, abort = true, false

func within(producerID int64, epoch int16, sequence int32, b record.Batch) record.Batch {
	from(producerID, epoch, sequence, b).SetTransactional()
	return b
}

// send writes keys and values in the producer's transaction, at its epoch and its next sequence.
func (f *fixture) send(l *Log, producerID int64, keysAndValues ...string) {
	f.Helper()
	p := f.producer(l, producerID)
	_, err := l.AppendVerified(within(producerID, p.Epoch, p.LastSequence+1, batchOf(keysAndValues...)), 0, l.Offsets().End)
	must(f, err)
	synctest.Wait()
}

// end writes a marker that raises the producer's epoch.
func (f *fixture) end(l *Log, producerID int64, commit bool) {
	f.Helper()
	_, err := l.WriteMarker(record.Marker{ProducerID: producerID, ProducerEpoch: f.producer(l, producerID).Epoch + 1, Commit: commit}, -1, 0)
	must(f, err)
	synctest.Wait()
}

func (f *fixture) producer(l *Log, id int64) Producer {
	for _, p := range l.Producers() {
		if p.ID == id {
			return p
		}
	}
	return Producer{LastSequence: -1}
}

func (f *fixture) wantStable(l *Log, highWatermark, want int64) {
	f.Helper()
	if l.SetCommitted(highWatermark); l.LastStable(highWatermark) != want {
		f.Errorf("with %d committed, the log is stable below %d, want %d", highWatermark, l.LastStable(highWatermark), want)
	}
}

// wantCommitted checks the keys and values that a consumer of committed records gets, each as key=value.
func (f *fixture) wantCommitted(l *Log, want string) {
	f.Helper()
	bounds := l.Offsets()
	l.SetCommitted(bounds.End)
	batches, err := committedBatches(l, bounds.Start, l.LastStable(bounds.End), 100)
	must(f, err)
	var got []string
	for _, b := range batches {
		records, _, err := appendRecords(nil, l.store.coder, b, bounds.Start)
		must(f, err)
		for _, r := range records {
			got = append(got, r.key+"="+r.value)
		}
	}
	if strings.Join(got, " ") != want {
		f.Errorf("a consumer gets %q, want %q", got, want)
	}
}

func (f *fixture) wantMarkers(l *Log, want ...int64) {
	f.Helper()
	data, err := copyOf(l, 1000)
	must(f, err)
	var got []int64
	for _, b := range split(data) {
		if b.IsControl() {
			got = append(got, b.BaseOffset())
		}
	}
	if !slices.Equal(got, want) {
		f.Errorf("the markers are at %v, want %v", got, want)
	}
}

func (f *fixture) want(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Errorf("got error %v, want %v", err, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

func (f *fixture) loseCheckpoint() {
	f.Helper()
	must(f, f.store.Close())
	must(f, f.disk.Remove(dataDir+"/"+checkpointName))
	f.open()
}

func TestTheLastStableOffsetWaitsForMarkersToBeCommitted(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		l.SetCommitted(0)
		f.fill(l, 1)
		f.send(l, 1, "k", "v")
		f.send(l, 2, "k", "v")
		f.send(l, 3, "k", "v")
		f.end(l, 2, abort)
		f.end(l, 1, commit)
		f.wantStable(l, 5, 1)
		f.restart()
		l = f.store.Log(l.id)
		f.wantStable(l, 5, 1)
		f.wantStable(l, 6, 3)
	})
}

func TestOnlyAVerifiedBatchOpensATransaction(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		try := func(epoch int16, sequence int32, verifiedAt int64, want error) {
			t.Helper()
			f.want(l.CheckTransaction(1, epoch, verifiedAt), want)
			f.want(errOf(l.AppendVerified(within(1, epoch, sequence, batchOf("k", "v")), 0, verifiedAt)), want)
		}
		try(0, 0, Unverified, ErrUnverified)
		try(0, 7, Unverified, ErrUnverified) // Which comes before its sequence.
		try(0, 0, 0, nil)
		try(0, 1, Unverified, nil)
		try(1, 0, Unverified, ErrUnverified)
		f.want(errOf(l.Append(from(1, 0, 2, batchOf("k", "v")), 0)), ErrTransactionOpen)

		f.want(errOf(l.WriteMarker(record.Marker{ProducerID: 1}, -1, 0)), nil)
		f.restart()
		l = f.log("t", nil)
		if result, err := l.Append(within(1, 0, 1, batchOf("k", "v")), 0); err != nil || !result.Duplicate {
			f.Errorf("a retry after the marker gives %+v, %v", result, err)
		}
		try(0, 2, 2, ErrUnverified) // The marker came while the coordinator was being asked.
		try(0, 2, 3, nil)
		f.end(l, 1, abort)
		try(0, 3, 5, ErrProducerFenced)
		f.want(errOf(l.AppendVerified(within(1, 1, 3, batchOf("k", "v")), 0, 5)), ErrOutOfOrderSequence)
		try(1, -1, 5, nil) // A coordinator's batches have no sequence, and are never duplicates.
		try(1, -1, Unverified, nil)
		try(1, 0, Unverified, nil)
		if got := f.producer(l, 1); got != (Producer{1, 1, 0, got.LastTimestamp, 0, 5}) || l.Offsets().End != 8 {
			f.Errorf("the producer is %+v, and the log has %+v", got, l.Offsets())
		}
	})
}

func TestMarkersThatAreStaleOrLateAreNotAppended(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		mark := func(epoch int16, coordinatorEpoch int32, serial int64, want string) {
			t.Helper()
			result, err := l.WriteMarker(record.Marker{ProducerID: 1, ProducerEpoch: epoch, CoordinatorEpoch: coordinatorEpoch}, serial, 0)
			if got := fmt.Sprint(result.EndOffset, result.Duplicate, err); !strings.HasPrefix(got, want) {
				f.Errorf("the marker gives %q, want %q", got, want)
			}
		}
		mark(3, 5, 10, "1 false <nil>")
		mark(2, 5, 11, "0 false "+ErrProducerFenced.Error())
		mark(3, 4, 11, "0 false "+ErrCoordinatorFenced.Error())
		f.send(l, 1, "k", "v")
		mark(3, 5, 10, "1 true <nil>")
		f.wantStable(l, 2, 1)
		mark(3, 5, -1, "3 false <nil>")
		mark(3, 5, 9, "3 true <nil>")
		mark(3, 6, 0, "4 false <nil>")
		must(f, l.Truncate(3))
		mark(3, 6, 0, "4 false <nil>")
		l.BeginEpoch(1)
		mark(3, 6, 0, "5 false <nil>")
	})
}

func TestAProducerThatALogFirstMeetsAtAMarkerGoesOnWithItsSequence(t *testing.T) {
	for start, want := range map[int64]error{0: ErrOutOfOrderSequence, 10: nil} {
		withStore(t, defaultLimits(), func(f *fixture) {
			l := f.log("t", nil)
			must(f, l.Reset(start)) // Only a log that starts later can have missed batches.
			f.end(l, 1, commit)
			f.restart()
			l = f.log("t", nil)
			f.want(errOf(l.AppendVerified(within(1, 0, 8, batchOf("k", "v")), 0, start+1)), ErrProducerFenced)
			f.want(errOf(l.AppendVerified(within(1, 1, 8, batchOf("k", "v")), 0, start+1)), want)
			f.want(errOf(l.AppendVerified(within(1, 1, 20, batchOf("k", "v")), 0, start+1)), ErrOutOfOrderSequence)
		})
	}
}

func TestAMarkerMayUseTheDisksReserve(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		f.send(l, 1, "k", "v")
		f.disk.SetCapacity(4 << 20)
		f.store.room.Store(0)
		var err error
		for err == nil {
			_, err = l.Append(sized(300<<10), 0)
		}
		for err = nil; err == nil; synctest.Wait() {
			_, err = l.Append(sized(20<<10), 0)
		}
		for err = nil; err == nil; {
			_, err = l.Append(sized(4), 0)
		}
		f.want(err, ErrDiskFull)
		f.end(l, 1, commit)
		f.wantStable(l, l.Offsets().Synced, l.Offsets().End)
	})
}

func TestAnOpenTransactionHoldsBackRetentionAndKeepsItsProducer(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", func(c *config.Topic) { c.SegmentMs, c.RetentionMs = 100, 1000 })
		f.store.Start()
		f.fill(l, 1)
		time.Sleep(time.Second)
		f.send(l, 1, "k", "v")
		if time.Sleep(48 * time.Hour); l.Offsets().Start != 1 || !l.HasProducer(1) {
			f.Errorf("the log has %+v and the producers %+v", l.Offsets(), l.Producers())
		}
		f.end(l, 1, abort)
		if time.Sleep(25 * time.Hour); l.Offsets().Start != 3 || l.HasProducer(1) {
			f.Errorf("after the marker, the log has %+v and the producers %+v", l.Offsets(), l.Producers())
		}
	})
}

func TestACutThatRemovesAMarkerReopensItsTransaction(t *testing.T) {
	for _, committed := range []bool{false, true} {
		withStore(t, defaultLimits(), func(f *fixture) {
			l := f.log("t", func(c *config.Topic) { c.SegmentBytes = 2 << 20 })
			l.SetCommitted(0)
			f.fill(l, 1)
			f.send(l, 1, "k", "doomed")
			for range recallBytes>>20 + 1 {
				f.write(l, sized(1<<20))
			}
			cut := l.Offsets().End
			if f.end(l, 1, abort); committed { // As before an unclean election.
				l.SetCommitted(cut + 1)
			}
			f.restart()
			l = f.store.Log(l.id)
			l.Configure(topicConfig(nil), false)
			must(f, l.Truncate(cut))
			f.wantStable(l, cut, 1)
			if got := f.producer(l, 1); got.Epoch != 0 || got.LastSequence != 0 || got.TransactionStart != 1 {
				f.Errorf("the producer is %+v", got)
			}
			f.end(l, 1, commit)
			if aborts, err := l.aborts(0, noOffset); len(aborts) > 0 || err != nil {
				f.Errorf("the aborts are %v, %v", aborts, err)
			}
			f.wantStable(l, cut+1, cut+1)
		})
	}
}
