package machine

import (
	"cmp"
	"errors"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/record"
)

func TestTimersFireByDeadlineThenByAge(t *testing.T) {
	type setting struct{ timer, second int }
	rapid.Check(t, func(t *rapid.T) {
		var ts Timers
		var fired []int
		var model []setting // Oldest first.
		timers := make([]Timer, 8)
		for i := range timers {
			timers[i].Fire = func() { fired = append(fired, i) }
		}
		for range rapid.IntRange(0, 50).Draw(t, "steps") {
			s := setting{rapid.IntRange(0, 7).Draw(t, "timer"), rapid.IntRange(0, 5).Draw(t, "second")}
			model = slices.DeleteFunc(model, func(old setting) bool { return old.timer == s.timer })
			if s.second == 0 {
				ts.Stop(&timers[s.timer])
			} else {
				ts.Start(&timers[s.timer], time.Unix(int64(s.second), 0))
				model = append(model, s)
			}
		}

		ts.FireDue(time.Unix(4, 0))
		slices.SortStableFunc(model, func(a, b setting) int { return cmp.Compare(a.second, b.second) })
		var want []int
		var next time.Time
		for _, s := range model {
			if s.second <= 4 {
				want = append(want, s.timer)
			} else {
				next = time.Unix(5, 0)
			}
		}
		if !slices.Equal(fired, want) || !ts.Next().Equal(next) {
			t.Fatalf("fired %v with the next at %v, want %v and %v", fired, ts.Next(), want, next)
		}
	})
}

func TestTurnKeepsReservedRecordsInOneBatch(t *testing.T) {
	const valueBytes = 100
	var turn Turn
	turn.Begin(time.Unix(1, 0), nil, record.HeaderSize+3*(RecordOverhead+valueBytes))
	write := func(count int) {
		for range count {
			turn.Write(nil, make([]byte, valueBytes))
		}
	}
	write(2)
	if turn.Reserve(4*(RecordOverhead+valueBytes)) || !turn.Reserve(3*(RecordOverhead+valueBytes)) {
		t.Fatal("want room for three records, and not for four")
	}
	write(3)
	write(4)
	turn.Write(nil, make([]byte, 10*valueBytes))

	var counts []int32
	err := turn.End(func(b record.Batch) error {
		counts = append(counts, b.Count())
		return b.CheckCRC()
	}, nil)
	if want := []int32{2, 3, 3, 1, 1}; err != nil || !slices.Equal(counts, want) {
		t.Errorf("got batches of %v records and %v, want %v", counts, err, want)
	}
}

func TestTurnThatCannotAppendSendsNoReplyAndIsForgotten(t *testing.T) {
	var turn Turn
	turn.Begin(time.Unix(1, 0), nil, 1000)
	turn.Write([]byte("k"), nil)
	turn.Reply(1, nil, nil)
	failure := errors.New("no space")
	refuse, reply := func(record.Batch) error { return failure }, func(Reply) { t.Error("a reply was sent") }
	if err := turn.End(refuse, reply); !errors.Is(err, failure) {
		t.Errorf("End returned %v, want %v", err, failure)
	}
	if err := turn.End(refuse, reply); err != nil {
		t.Errorf("the next turn still had a batch: %v", err)
	}
}
