package share

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// modelRecord is one offset, followed through its life with no ranges.
type modelRecord struct {
	exists     bool
	status     Status
	deliveries int16
	owner      Owner
	deadline   time.Time
}

// model holds a Partition to what each record should do.
type model struct {
	rules   *Rules
	p       *Partition
	now     time.Time
	batches []Batch
	records []modelRecord
	// As of the last step that moved Changes.
	saved   State
	changes uint64
}

func TestPartitionFollowsEachRecordThroughReloads(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		t.Repeat(map[string]func(*rapid.T){
			"acquire": m.acquire, "acquire more": m.acquire, "acknowledge": m.acknowledge, "acknowledge more": m.acknowledge,
			"expire": m.expire, "leave": m.leave, "archive": m.archive, "trim": m.trim, "reload": m.reload, "": m.check,
		})
		m.drain(t)
	})
}

func newModel(t *rapid.T) *model {
	m := &model{now: t0, rules: &Rules{
		LockDuration: 3 * time.Second, Renewal: true, DeadLetters: rapid.Bool().Draw(t, "dead letters"),
		DeliveryLimit: rapid.IntRange(2, 4).Draw(t, "limit"), MaxLocks: rapid.IntRange(1, 20).Draw(t, "locks"),
	}}
	m.p = NewPartition(State{}, m.rules)
	for range 12 {
		m.records = append(m.records, make([]modelRecord, rapid.SampledFrom([]int{0, 0, 3}).Draw(t, "gap"))...)
		size, void := rapid.IntRange(1, 6).Draw(t, "size"), rapid.IntRange(0, 4).Draw(t, "void") == 4
		m.batches = append(m.batches, Batch{int64(len(m.records)), int64(len(m.records) + size), void})
		m.records = append(m.records, slices.Repeat([]modelRecord{{exists: !void}}, size)...)
	}
	return m
}

func drawOwner(t *rapid.T) Owner { return Owner(rapid.IntRange(1, 3).Draw(t, "owner")) }

func (m *model) locks() (n int) {
	for _, r := range m.records {
		if r.deliveries > 0 {
			n++
		}
	}
	return n
}

// take acquires as a leader would, and returns what it got.
func (m *model) take(t *rapid.T, owner Owner, demand Demand, maxBatches int) ranges {
	from, _, ok := m.p.Next()
	i := slices.IndexFunc(m.batches, func(b Batch) bool { return b.End > from })
	if !ok || i < 0 {
		return nil
	}
	wanted, locks := demand.MaxRecords, m.locks()
	got := m.p.Acquire(nil, owner, &demand, from, m.batches[i:min(i+maxBatches, len(m.batches))])
	for _, a := range got {
		for offset := a.FirstOffset; offset <= a.LastOffset; offset++ {
			r := &m.records[offset]
			if !r.exists || r.status != Available || a.DeliveryCount != r.deliveries+1 {
				t.Fatalf("acquired %+v, where offset %d is %+v", a, offset, *r)
			}
			*r = modelRecord{true, acquired, a.DeliveryCount, owner, m.now.Add(m.rules.LockDuration)}
			wanted--
		}
	}
	bound := m.rules.MaxLocks
	if !demand.Exact {
		bound += 5 // The rest of a batch.
	}
	if demand.Exact && wanted < 0 || m.locks() > max(bound, locks) {
		t.Fatalf("acquired %v, which leaves %d of the demand and makes %d locks", got, wanted, m.locks())
	}
	return got
}

func (m *model) acquire(t *rapid.T) {
	owner := drawOwner(t)
	demand := Demand{MaxRecords: rapid.Int64Range(1, 12).Draw(t, "records"), Exact: rapid.Bool().Draw(t, "exact"), BatchSize: 4}
	got := m.take(t, owner, demand, rapid.IntRange(1, 4).Draw(t, "batches"))
	if rapid.IntRange(0, 5).Draw(t, "unsent") < 5 {
		m.p.Deliver(owner, m.now, got)
		return
	}
	m.p.GiveBack(got)
	for _, a := range got {
		for offset := a.FirstOffset; offset <= a.LastOffset; offset++ {
			m.records[offset] = modelRecord{exists: true, deliveries: a.DeliveryCount - 1}
		}
	}
}

func (m *model) settle(r *modelRecord, kind int8) {
	exhausted := int(r.deliveries) >= m.rules.DeliveryLimit
	switch r.owner = 0; {
	case kind == Release && !exhausted:
		r.status = Available
	case kind == Release && m.rules.DeadLetters:
		r.status = Exhausted
	case kind == Reject && m.rules.DeadLetters:
		r.status = Rejected
	default:
		r.status, r.deliveries = Done, 0
	}
}

func (m *model) acknowledge(t *rapid.T) {
	var held []int
	for offset, r := range m.records {
		if r.status == acquired {
			held = append(held, offset)
		}
	}
	if held == nil {
		return
	}
	first := rapid.SampledFrom(held).Draw(t, "first")
	owner := m.records[first].owner
	types := rapid.SliceOfN(rapid.Int8Range(Gap, Renew), 1, min(4, len(m.records)-first)).Draw(t, "types")
	records := m.records[first:][:len(types)]
	valid := !slices.ContainsFunc(records, func(r modelRecord) bool { return r.owner != owner })
	err := m.p.Acknowledge(owner, m.now, []Acknowledgement{{int64(first), int64(first + len(types) - 1), types}})
	if valid != (err == nil) {
		t.Fatalf("got %v for %+v", err, records)
	}
	for i := 0; valid && i < len(types); i++ {
		if types[i] == Renew {
			records[i].deadline = m.now.Add(m.rules.LockDuration)
		} else {
			m.settle(&records[i], types[i])
		}
	}
}

func (m *model) releaseIf(released func(modelRecord) bool) {
	for i, r := range m.records {
		if r.status == acquired && released(r) {
			m.settle(&m.records[i], Release)
		}
	}
}

func (m *model) expire(t *rapid.T) {
	m.now = m.now.Add(time.Duration(rapid.IntRange(1, 3).Draw(t, "seconds")) * time.Second)
	m.releaseIf(func(r modelRecord) bool { return !r.deadline.After(m.now) })
	var want time.Time
	for _, r := range m.records {
		if r.status == acquired && (want.IsZero() || r.deadline.Before(want)) {
			want = r.deadline
		}
	}
	if got := m.p.Expire(m.now); !got.Equal(want) {
		t.Fatalf("the next deadline is %v, want %v", got, want)
	}
}

func (m *model) leave(t *rapid.T) {
	owner := drawOwner(t)
	if want := slices.ContainsFunc(m.records, func(r modelRecord) bool { return r.owner == owner }); m.p.Holds(owner) != want {
		t.Fatalf("Holds is not %v", want)
	}
	m.p.ReleaseAll(owner)
	m.releaseIf(func(r modelRecord) bool { return r.owner == owner })
}

func (m *model) archive(*rapid.T) {
	m.p.Archive(slices.DeleteFunc(m.p.State().Runs, func(r Run) bool { return !r.Dead() }))
	for i, r := range m.records {
		if r.status == Rejected || r.status == Exhausted {
			m.settle(&m.records[i], Accept)
		}
	}
}

func (m *model) trim(t *rapid.T) {
	logStart := min(int(m.p.start)+rapid.IntRange(0, 2).Draw(t, "trimmed"), len(m.records))
	m.p.SkipTo(int64(logStart))
	for i, r := range m.records[:logStart] {
		if r.status == Available {
			m.settle(&m.records[i], Accept)
		}
	}
}

// reload starts from what was last saved, as a new leader would.
func (m *model) reload(t *rapid.T) {
	st, err := readValue(appendValue(nil, stored{State: m.saved}))
	if err != nil {
		t.Fatal(err)
	}
	m.p, m.changes = NewPartition(st.State, m.rules), 0
	for i, r := range m.records {
		if r.status == acquired {
			m.records[i] = modelRecord{exists: true, deliveries: r.deliveries - 1}
		}
	}
}

func (m *model) check(t *rapid.T) {
	if m.p.Changes() != m.changes {
		m.saved, m.changes = m.p.State(), m.p.Changes()
	}
	for i, want := range m.records {
		got := run{Run: Run{Status: Done}}
		for got = range m.p.between(int64(i), int64(i)+1) {
			break
		}
		if want.exists && (got.Status != want.status || got.Deliveries != want.deliveries || got.owner != want.owner) {
			t.Fatalf("offset %d is %+v, want %+v", i, got, want)
		}
	}
	if m.p.locks != int64(m.locks()) {
		t.Fatalf("counted %d locks, want %d", m.p.locks, m.locks())
	}
}

// drain checks that a member which accepts all that it gets comes to the end.
func (m *model) drain(t *rapid.T) {
	m.reload(t)
	m.archive(t)
	for range len(m.records) {
		for _, a := range m.take(t, 1, Demand{MaxRecords: 5}, 2) {
			if err := m.p.Acknowledge(1, m.now, []Acknowledgement{{a.FirstOffset, a.LastOffset, []int8{Accept}}}); err != nil {
				t.Fatal(err)
			}
			for offset := a.FirstOffset; offset <= a.LastOffset; offset++ {
				m.settle(&m.records[offset], Accept)
			}
		}
	}
	if m.check(t); m.p.start != int64(len(m.records)) {
		t.Fatalf("stuck at %+v", m.p.State())
	}
}
