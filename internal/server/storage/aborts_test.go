package storage

import (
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
