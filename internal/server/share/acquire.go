package share

import (
	"math"
	"time"

	"github.com/klamm-io/klamm/internal/wire"
)

// maxOvershoot is how many records beyond a limit may be acquired to reach the end of their batch.
// It bounds the size of a state whatever the size of a batch.
const maxOvershoot = 10_000

// Demand is what one fetch asks of all its partitions together.
type Demand struct {
	// MaxRecords falls as records are acquired.
	MaxRecords int64
	// Exact forbids going beyond a limit to reach the end of a batch (KIP-1206).
	Exact bool
	// BatchSize is the number of records after which the next batch begins a new range.
	BatchSize int64

	served bool
}

// Batch is the offsets of a record batch, from First up to End.
type Batch struct {
	First, End int64
	// Void says that it has nothing to deliver: it is a marker, is aborted, or was emptied by compaction.
	Void bool
}

// Next returns the first offsets that could be acquired now, whether or not the log has them yet.
func (p *Partition) Next() (first, end int64, ok bool) {
	room := int64(p.rules.MaxLocks) - p.locks
	for r := range p.between(p.start, math.MaxInt64) {
		switch {
		case r.Status != Available:
		case !r.fresh():
			return r.First, r.End, true
		case room > 0:
			return r.First, r.First + min(r.len(), room), true
		}
	}
	return 0, 0, false
}

// Acquire locks available records of the batches, which are all that the log has from an offset up to their end.
// It appends what it locked to ranges, which must then go to [Partition.Deliver] or [Partition.GiveBack].
// Until then the locks cannot run out, which would use up the deliveries of records that nobody was sent.
func (p *Partition) Acquire(ranges []wire.AcquiredRecords, owner Owner, demand *Demand, from int64, batches []Batch) []wire.AcquiredRecords {
	a := acquisition{p: p, Demand: demand, room: int64(p.rules.MaxLocks) - p.locks, ranges: ranges}
	for _, b := range batches {
		if b.Void {
			b.First = b.End
		}
		p.planSkip(from, b.First)
		if !a.take(max(from, b.First), b.End) {
			break
		}
		from = b.End
	}
	p.apply(owner, time.Time{})
	return a.ranges
}

// acquisition is a call of Acquire under way.
type acquisition struct {
	*Demand
	p      *Partition
	room   int64 // For fresh records.
	ranges []wire.AcquiredRecords
}

// take plans to lock the available records of one batch, and reports whether to go on to the next.
func (a *acquisition) take(first, end int64) bool {
	var overDemand, overRoom int64
	if !a.Exact && a.MaxRecords > 0 {
		overDemand = maxOvershoot
	}
	if !a.Exact && a.room > 0 {
		overRoom = maxOvershoot
	}
	for r := range a.p.between(first, end) {
		count := min(r.len(), a.MaxRecords+overDemand)
		if r.fresh() {
			count = min(count, a.room+overRoom)
		}
		switch {
		case r.Status != Available || count <= 0:
		case !a.p.isLastChance(r.Run):
			a.lock(r.Run, count, r.First == first)
		case a.served:
			return false
		default:
			a.lock(r.Run, 1, true)
			a.MaxRecords = 0
			return false
		}
	}
	return a.MaxRecords > 0
}

// isLastChance reports whether records have failed again and again, and have one delivery left. Each then goes
// alone, so that a record which crashes its consumers does not take its neighbours with it.
func (p *Partition) isLastChance(r Run) bool {
	return r.Deliveries > 1 && int(r.Deliveries)+1 >= p.rules.DeliveryLimit
}

// lock plans to lock the first records of a run.
func (a *acquisition) lock(r Run, count int64, beginsBatch bool) {
	a.p.plan(r.First, r.First+count, lock)
	a.MaxRecords, a.served = a.MaxRecords-count, true
	if r.fresh() {
		a.room -= count
	}
	next := wire.AcquiredRecords{FirstOffset: r.First, LastOffset: r.First + count - 1, DeliveryCount: r.Deliveries + 1}
	if n := len(a.ranges); n > 0 {
		last := &a.ranges[n-1]
		full := beginsBatch && !a.Exact && last.LastOffset-last.FirstOffset+1 >= a.BatchSize
		if !full && last.LastOffset+1 == next.FirstOffset && last.DeliveryCount == next.DeliveryCount {
			last.LastOffset = next.LastOffset
			return
		}
	}
	a.ranges = append(a.ranges, next)
}

// Deliver starts the time of the locks on acquired ranges, which are about to be sent.
func (p *Partition) Deliver(owner Owner, now time.Time, ranges []wire.AcquiredRecords) {
	p.planEach(ranges, renew)
	p.apply(owner, now)
}

// GiveBack undoes the acquisition of ranges that will not be sent.
func (p *Partition) GiveBack(ranges []wire.AcquiredRecords) {
	p.planEach(ranges, unlock)
	p.apply(0, time.Time{})
}

func (p *Partition) planEach(ranges []wire.AcquiredRecords, a action) {
	for _, r := range ranges {
		p.plan(r.FirstOffset, r.LastOffset+1, a)
	}
}
