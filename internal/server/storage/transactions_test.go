package storage

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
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

// abortMany writes short transactions, and now and then ends one of three long ones. It returns those that it aborts.
func (f *fixture) abortMany(l *Log, random *rand.Rand, count int) (aborts []Abort) {
	var data []byte
	first, offset := map[int64]int64{}, l.Offsets().End
	add := func(b record.Batch) {
		b.SetBaseOffset(offset)
		b.SetLeaderEpoch(0)
		data, offset = append(data, b...), offset+1
	}
	for len(aborts) < count || len(first) > 0 {
		id := max(0, random.Int64N(1000)-996)
		if len(aborts) >= count {
			id = random.Int64N(4)
		}
		if _, open := first[id]; open {
			add(record.Marker{ProducerID: id}.Batch(0))
			aborts = append(aborts, Abort{id, first[id], offset - 1})
			delete(first, id)
		} else if len(aborts) < count {
			first[id] = offset
			add(within(id, 0, -1, batchOf("k", "v")))
		}
	}
	must(f, errOf(l.AppendCopy(data)))
	synctest.Wait()
	return aborts
}

func (f *fixture) wantAborts(l *Log, random *rand.Rand, all []Abort) {
	f.Helper()
	for range 30 {
		from := random.Int64N(l.Offsets().End)
		limit := from + 1 + random.Int64N([]int64{5, 2000}[random.IntN(2)])
		want := slices.DeleteFunc(slices.Clone(all), func(a Abort) bool { return a.MarkerOffset < from || a.FirstOffset >= limit })
		if got, err := l.aborts(from, limit); err != nil || !slices.Equal(got, want) {
			f.Fatalf("from %d to %d, there are %d aborts, want %d; %v", from, limit, len(got), len(want), err)
		}
	}
}

func TestTheIndexListsExactlyTheAbortsThatOverlap(t *testing.T) {
	index := func(f *fixture) string {
		names := f.files("t-0")
		return dataDir + "/t-0/" + names[slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, abortsSuffix) })]
	}
	for name, upset := range map[string]func(*fixture){
		"restart":         (*fixture).restart,
		"power cut":       func(f *fixture) { f.cutPower(1); f.open() },
		"lost checkpoint": (*fixture).loseCheckpoint,
		"flipped bit":     func(f *fixture) { f.restart(); f.disk.FlipBit(index(f), 300*abortEntrySize) },
		"missing index":   func(f *fixture) { f.restart(); must(f, f.disk.Remove(index(f))) },
	} {
		t.Run(name, func(t *testing.T) {
			withStore(t, defaultLimits(), func(f *fixture) {
				sized := func(c *config.Topic) { c.SegmentBytes = 150_000 }
				l, random := f.log("t", sized), rand.New(rand.NewPCG(1, 2))
				all := f.abortMany(l, random, 1300)
				f.checkpoint()
				all = append(all, f.abortMany(l, random, 400)...)
				f.wantAborts(l, random, all)
				upset(f)
				l = f.log("t", sized)
				f.wantAborts(l, random, all)

				must(f, l.Truncate(all[1500].MarkerOffset))
				all = all[:1500]
				f.restart()
				f.wantAborts(f.log("t", sized), random, all)
			})
		})
	}
}

func TestManyAbortsCostNeitherACheckpointNorAReadMore(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", nil)
		f.send(l, 9, "k", "overlaps all")
		all := f.abortMany(l, rand.New(rand.NewPCG(1, 2)), 20*abortPageEntries)
		f.end(l, 9, abort)
		f.restart()
		if l = f.log("t", nil); len(l.saved) > 1000 {
			f.Errorf("the log takes %d bytes of a checkpoint", len(l.saved))
		}
		from := all[len(all)/2].MarkerOffset
		must(f, errOf(l.aborts(from, from+1)))
		var reads atomic.Int64
		f.disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpRead {
				reads.Add(1)
			}
			return nil
		})
		if got, err := l.aborts(from, from+1); err != nil || len(got) < 2 || reads.Load() > 5 {
			f.Errorf("with %d reads, the aborts are %v, %v", reads.Load(), got, err)
		}
	})
}

func TestCompactionDropsAbortedRecordsAndThenTheirMarkers(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", compacted)
		f.send(l, 1, "k", "good")
		f.end(l, 1, commit) // At 1.
		f.send(l, 1, "k", "bad", "j", "bad")
		time.Sleep(time.Second)
		f.send(l, 1, "k", "")
		f.end(l, 1, abort) // At 5.
		f.send(l, 1, "last", "superseded")
		f.end(l, 1, commit) // At 7.
		f.write(l, batchOf("last", "x"))
		f.end(l, 1, abort) // At 9, and the producer's last.
		f.compact(l)
		f.wantCommitted(l, "k=good last=x last=x")
		if got := f.contents(l); len(got) != 7 {
			f.Errorf("beside four markers, the log holds %v", got)
		}
		f.wantMarkers(l, 1, 5, 7, 9)

		l.SetReplicated(7)
		f.store.Start()
		time.Sleep(50 * time.Second)
		f.wantMarkers(l, 1, 5, 7, 9)
		time.Sleep(50 * time.Second)
		f.wantMarkers(l, 1, 7, 9)
		l.SetReplicated(noOffset)
		time.Sleep(50 * time.Second)
		f.wantMarkers(l, 1, 9)

		f.loseCheckpoint()
		l = f.log("t", compacted)
		f.wantCommitted(l, "k=good last=x last=x")
		if got := f.producer(l, 1); got.Epoch != 4 || got.CoordinatorEpoch != 0 || got.TransactionStart != -1 {
			f.Errorf("the producer is %+v", got)
		}
	})
}

func TestCompactionStopsAtAnOpenTransaction(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", compacted)
		f.write(l, batchOf("k", "good"))
		time.Sleep(time.Second)
		f.send(l, 1, "k", "bad")
		f.compact(l)
		f.end(l, 1, abort)
		f.wantCommitted(l, "k=good last=x")
	})
}

func TestAReadThatCompactionOvertakesStillListsItsAborts(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l := f.log("t", compacted)
		f.send(l, 1, "k", "bad")
		f.end(l, 1, abort)
		overtaken := false
		found, err := l.Read(Query{Limit: 2, ListAborts: true, While: func(record.Batch) bool {
			if !overtaken {
				overtaken = true
				f.compact(l)
			}
			return true
		}})
		must(f, err)
		defer found.Records.Release()
		data, err := found.Records.AppendTo(nil)
		if batches := split(data); err != nil || len(batches) != 1 || !batches[0].IsControl() {
			f.Errorf("the read has %d batches, with the aborts %v; %v", len(batches), found.Aborted, err)
		}
	})
}

func TestARepairWritesLostMarkersAgain(t *testing.T) {
	const all = "a=1 c=3 e=5 plain=x"
	for lost, want := range map[int64]string{1: all, 4: all, 5: all, 7: all, 9: all, 11: all, 6: "a=1 e=5 plain=x"} {
		withStore(t, defaultLimits(), func(f *fixture) {
			l := f.log("t", smallSegments)
			f.send(l, 1, "a", "1")
			f.end(l, 1, commit)
			f.send(l, 1, "b", "2")
			f.send(l, 2, "b", "2")
			f.end(l, 2, abort)
			f.end(l, 1, abort)
			f.send(l, 1, "c", "3")
			f.end(l, 1, commit)
			f.send(l, 1, "d", "4")
			f.end(l, 1, abort)
			f.send(l, 1, "e", "5")
			f.end(l, 1, commit)
			must(f, f.store.Close())

			o, err := OpenOffline(testOptions(f.disk, nil))
			must(f, err)
			for p, err := range o.Pieces(o.Logs()[0]) {
				if must(f, err); p.Batch != nil && p.Batch.BaseOffset() == lost {
					f.disk.FlipBit(p.Path, p.Position+p.Size-1)
				}
			}
			if removed, err := o.Repair(o.Logs()[0]); len(removed) != 1 || err != nil {
				f.Fatalf("the repair takes out %v, %v", removed, err)
			}
			must(f, o.Close())
			f.open()
			l = f.log("t", nil)
			f.write(l, batchOf("plain", "x"))
			f.wantCommitted(l, want)
		})
	}
}
