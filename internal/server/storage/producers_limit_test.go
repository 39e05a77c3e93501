package storage

import (
	"errors"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
)

const fewProducerStates = 100

func batchFrom(producerID int64, sequence int32) record.Batch {
	var b record.Builder
	b.Add(time.Now().UnixMilli(), nil, []byte("x"))
	return b.BuildFor(producerID, 0, sequence)
}

func transactionFrom(producerID int64) record.Batch {
	b := batchFrom(producerID, 0)
	b.SetTransactional()
	return b
}

func withCrowdedStore(t *testing.T, test func(*fixture)) {
	t.Helper()
	withStore(t, defaultLimits(), func(f *fixture) {
		f.config = config.Default()
		f.config.MaxProducerStates = fewProducerStates
		f.restart()
		test(f)
	})
}

// inventProducers appends under new ids until one is refused, and returns how many were not.
func (f *fixture) inventProducers(l *Log, firstID int64) (taken int64) {
	f.Helper()
	for ; taken <= fewProducerStates; taken++ {
		_, err := l.Append(batchFrom(firstID+taken, 0), 0)
		if errors.Is(err, ErrTooManyProducers) {
			return taken
		}
		must(f, err)
	}
	f.Fatal("no producer was refused")
	return 0
}

func TestFloodOfProducersCostsNoOtherItsState(t *testing.T) {
	withCrowdedStore(t, func(f *fixture) {
		const busy, inTransaction = 1, 2
		flooded, quiet := f.log("flooded", nil), f.log("quiet", nil)
		_, err := flooded.AppendVerified(transactionFrom(inTransaction), 0, 0)
		must(f, err)
		var taken int64
		for minute := range int32(8) {
			_, err := flooded.Append(batchFrom(busy, minute), 0)
			must(f, err)
			taken += f.inventProducers(flooded, 1000*int64(minute+1))
			_, err = quiet.Append(batchFrom(int64(minute), 0), 0)
			must(f, err)
			time.Sleep(time.Minute)
			if again, err := flooded.Append(batchFrom(busy, minute), 0); err != nil || !again.Duplicate {
				f.Fatalf("in minute %d, a retry got %+v and %v", minute, again, err)
			}
		}
		if taken <= fewProducerStates || !flooded.HasProducer(inTransaction) {
			f.Errorf("%d new producers were taken, and the open transaction's is known: %t", taken, flooded.HasProducer(inTransaction))
		}
	})
}

func TestProducerThatMayBeRetryingDoesNotExpireEarly(t *testing.T) {
	const retrying = 1000
	for name, wait := range map[string]func(*fixture, *Log){
		"its retries reach the log": func(f *fixture, l *Log) {
			for range 10 {
				time.Sleep(time.Minute)
				_, err := l.Append(batchFrom(retrying, 0), 0)
				must(f, err)
			}
		},
		"its batch is not committed": func(_ *fixture, l *Log) {
			l.SetCommitted(0)
			time.Sleep(10 * time.Minute)
		},
		"the node was down": func(f *fixture, _ *Log) {
			must(f, f.store.Close())
			time.Sleep(time.Hour)
			f.open()
			f.log("a", nil)
			time.Sleep(time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withCrowdedStore(t, func(f *fixture) {
				l := f.log("a", nil)
				_, err := l.Append(batchFrom(retrying, 0), 0)
				must(f, err)
				f.inventProducers(l, 0)
				wait(f, l)
				if again, err := f.log("a", nil).Append(batchFrom(retrying, 0), 0); err != nil || again.BaseOffset != 0 {
					f.Errorf("the retry got %+v and %v, want the original", again, err)
				}
			})
		})
	}
}

func TestProducersAreCountedThroughRestartAndDeletion(t *testing.T) {
	withCrowdedStore(t, func(f *fixture) {
		taken := f.inventProducers(f.log("a", nil), 0)
		f.restart()
		if more := f.inventProducers(f.log("a", nil), 1000); more != 0 {
			f.Errorf("a restart made room for %d", more)
		}
		f.store.Delete(f.log("a", nil))
		if again := f.inventProducers(f.log("b", nil), 0); again != taken {
			f.Errorf("a deletion made room for %d, want %d", again, taken)
		}
	})
}

func TestStrangersMarkerTakesNoRoomButVoidsVerifications(t *testing.T) {
	withCrowdedStore(t, func(f *fixture) {
		const stranger = 1000
		l := f.log("a", nil)
		verifiedAt := f.inventProducers(l, 0)
		_, err := l.WriteMarker(record.Marker{ProducerID: stranger}, 0, 0)
		must(f, err)
		if got := len(l.Producers()); int64(got) != verifiedAt {
			f.Errorf("the log has %d producers, want %d", got, verifiedAt)
		}
		time.Sleep(10 * time.Minute)
		if _, err := l.AppendVerified(transactionFrom(stranger), 0, verifiedAt); !errors.Is(err, ErrUnverified) {
			f.Errorf("a batch that was verified before the marker got %v", err)
		}
	})
}
