package share

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/wire"
)

var t0 = time.Unix(1_700_000_000, 0)

func testRules() *Rules {
	return &Rules{LockDuration: 10 * time.Second, DeliveryLimit: 5, MaxLocks: 20, Renewal: true}
}

type ranges = []wire.AcquiredRecords

func span(first, last int64, deliveries int16) wire.AcquiredRecords {
	return wire.AcquiredRecords{FirstOffset: first, LastOffset: last, DeliveryCount: deliveries}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func TestAcquire(t *testing.T) {
	tens := []Batch{{0, 10, false}, {10, 20, false}, {20, 30, false}}
	for name, c := range map[string]struct {
		runs    []Run
		demand  Demand
		batches []Batch
		want    ranges
	}{
		"goes on to the end of a batch":       {nil, Demand{MaxRecords: 11, BatchSize: 100}, tens, ranges{span(0, 19, 1)}},
		"stops at an exact limit":             {nil, Demand{MaxRecords: 11, Exact: true}, tens, ranges{span(0, 10, 1)}},
		"begins a range after the batch size": {nil, Demand{MaxRecords: 20, BatchSize: 5}, tens, ranges{span(0, 9, 1), span(10, 19, 1)}},
		"stops at the bound on locks":         {nil, Demand{MaxRecords: 99, BatchSize: 100}, tens, ranges{span(0, 19, 1)}},
		"passes that bound to end a batch":    {nil, Demand{MaxRecords: 99}, []Batch{{0, 25, false}}, ranges{span(0, 24, 1)}},
		"keeps that bound if exact":           {nil, Demand{MaxRecords: 99, Exact: true}, []Batch{{0, 25, false}}, ranges{span(0, 19, 1)}},
		"cuts a huge batch": {
			nil, Demand{MaxRecords: 1}, []Batch{{0, 1e6, false}}, ranges{span(0, maxOvershoot, 1)},
		},
		"leaves out gaps and void batches, and does not count them": {
			nil, Demand{MaxRecords: 4, Exact: true},
			[]Batch{{1e9, 1e9 + 2, false}, {1e9 + 2, 2e9, true}, {3e9, 3e9 + 5, false}}, ranges{span(1e9, 1e9+1, 1), span(3e9, 3e9+1, 1)},
		},
		"is not held up by one slow record": {
			[]Run{{0, 1, Rejected, 1}, {1, 25, Done, 0}}, Demand{MaxRecords: 99}, tens, ranges{span(25, 29, 1)},
		},
		"delivers again at the bound on locks": {
			[]Run{{0, 5, Available, 0}, {5, 25, Available, 1}}, Demand{MaxRecords: 99, BatchSize: 100}, tens, ranges{span(5, 24, 2)},
		},
		"sends a last delivery alone": {[]Run{{0, 5, Available, 4}}, Demand{MaxRecords: 99}, tens, ranges{span(0, 0, 5)}},
		"keeps a last delivery out of a reply that has others": {
			[]Run{{0, 2, Available, 1}, {2, 3, Available, 4}}, Demand{MaxRecords: 99}, tens, ranges{span(0, 1, 2)},
		},
	} {
		p := NewPartition(State{Runs: c.runs}, testRules())
		equal(t, name, p.Acquire(nil, 1, &c.demand, 0, c.batches), c.want)
	}
}

// holding returns a partition in which owner 1 has offsets 10 to 13, and owner 2 has 14.
func holding(rules *Rules) *Partition {
	p := NewPartition(State{Start: 10}, rules)
	p.Acquire(nil, 1, &Demand{MaxRecords: 1}, 10, []Batch{{10, 14, false}})
	p.Acquire(nil, 2, &Demand{MaxRecords: 1}, 14, []Batch{{14, 15, false}})
	return p
}

func TestAcknowledge(t *testing.T) {
	unchanged := State{Start: 10, Runs: []Run{}}
	for name, c := range map[string]struct {
		acks []Acknowledgement
		rule func(*Rules)
		want State
		err  error
	}{
		"moves the start": {acks: []Acknowledgement{{10, 12, []int8{Accept, Gap, Reject}}}, want: State{13, []Run{}}},
		"counts a failed delivery": {
			acks: []Acknowledgement{{10, 10, []int8{Release}}, {12, 13, []int8{Accept}}},
			want: State{10, []Run{{10, 11, Available, 1}, {11, 12, Available, 0}, {12, 14, Done, 0}}},
		},
		"gives up at the limit": {
			acks: []Acknowledgement{{10, 13, []int8{Release}}}, rule: func(r *Rules) { r.DeliveryLimit = 1 }, want: State{14, []Run{}},
		},
		"keeps records for their dead letters": {
			acks: []Acknowledgement{{10, 11, []int8{Reject, Release}}}, rule: func(r *Rules) { r.DeliveryLimit, r.DeadLetters = 1, true },
			want: State{10, []Run{{10, 11, Rejected, 1}, {11, 12, Exhausted, 1}}},
		},
		"ignores offsets before the start": {acks: []Acknowledgement{{8, 10, []int8{Release, Reject, Accept}}}, want: State{11, []Run{}}},
		"refuses another's record":         {acks: []Acknowledgement{{10, 14, []int8{Accept}}}, want: unchanged, err: ErrNotHeld},
		"refuses what was never acquired": {
			acks: []Acknowledgement{{10, 10, []int8{Accept}}, {15, math.MaxInt64 - 1, []int8{Accept}}}, want: unchanged, err: ErrNotHeld,
		},
		"refuses a renewal that is turned off": {
			acks: []Acknowledgement{{10, 11, []int8{Accept, Renew}}}, rule: func(r *Rules) { r.Renewal = false }, want: unchanged, err: errNoRenewal,
		},
	} {
		rules := testRules()
		if c.rule != nil {
			c.rule(rules)
		}
		p := holding(rules)
		equal(t, name, p.Acknowledge(1, t0, c.acks), c.err)
		equal(t, name, p.State(), c.want)
	}
}

func TestMalformedAcknowledgementsAreRefused(t *testing.T) {
	one := []int8{Accept}
	for name, acks := range map[string][]Acknowledgement{
		"negative":        {{-1, 0, one}},
		"backwards":       {{2, 1, one}},
		"endless":         {{0, math.MaxInt64, one}},
		"overlapping":     {{0, 2, one}, {2, 3, one}},
		"no type":         {{0, 0, nil}},
		"too many types":  {{0, 0, []int8{Accept, Accept}}},
		"unknown type":    {{0, 1, []int8{Accept, -1}}},
		"a stray renewal": {{0, 0, []int8{Renew}}},
	} {
		if err := CheckAcknowledgements(acks, false); !errors.Is(err, kerr.InvalidRequest) {
			t.Errorf("%s: got %v, want INVALID_REQUEST", name, err)
		}
	}
}

func TestLocksRunOnlyOnceTheRecordsAreSent(t *testing.T) {
	p := holding(testRules())
	p.Deliver(2, t0, ranges{span(14, 14, 1)})
	equal(t, "the next deadline", p.Expire(t0), t0.Add(10*time.Second))
	equal(t, "the one after", p.Expire(t0.Add(time.Hour)), time.Time{})
	equal(t, "who holds a lock", []bool{p.Holds(1), p.Holds(2)}, []bool{true, false})
}

func BenchmarkAcquireAndAcceptEachRecord(b *testing.B) {
	const members, records = 8, 250
	p := NewPartition(State{}, &Rules{LockDuration: time.Minute, DeliveryLimit: 5, MaxLocks: members * records})
	types := slices.Repeat([]int8{Accept}, records)
	var held [members]ranges
	for i := 0; b.Loop(); i++ {
		m, first := i%members, int64(i)*records
		for _, r := range held[m] {
			if err := p.Acknowledge(Owner(m+1), t0, []Acknowledgement{{r.FirstOffset, r.LastOffset, types}}); err != nil {
				b.Fatal(err)
			}
		}
		held[m] = p.Acquire(held[m][:0], Owner(m+1), &Demand{MaxRecords: records}, first, []Batch{{first, first + records, false}})
	}
}
