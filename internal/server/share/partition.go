package share

import (
	"iter"
	"math"
	"sort"
	"time"
)

// Rules are the settings of a group that its partitions follow.
type Rules struct {
	LockDuration  time.Duration
	DeliveryLimit int
	// MaxLocks bounds the records that have been delivered and are not yet done.
	MaxLocks    int
	Renewal     bool
	DeadLetters bool
}

// Owner identifies the holder of a lock. It is never 0.
type Owner uint64

// Partition is one group's view of one partition. Each change takes one pass over its runs, whose number follows
// from the bound on locks and not from the offsets that they span: a slow record does not hold up those after it.
type Partition struct {
	rules   *Rules
	start   int64
	runs    []run // They follow one another from start. The first is not done, and the last is not fresh.
	locks   int64 // The records that count against MaxLocks.
	changes uint64

	spare []run // Memory for the next runs.
	edits []edit
}

// run is a Run with its lock, if it is acquired.
type run struct {
	Run
	owner    Owner
	deadline time.Time // Zero until the records are sent.
}

// NewPartition carries on from a stored state. The rules may be changed between calls.
func NewPartition(state State, rules *Rules) *Partition {
	p := &Partition{rules: rules, start: state.Start}
	for _, r := range state.Runs {
		p.runs = append(p.runs, run{Run: r})
	}
	p.tidy()
	return p
}

// Changes rises whenever [Partition.State] may have changed.
func (p *Partition) Changes() uint64 { return p.changes }

// State returns what to store. A delivery counts there only once it has failed, so that the loss of a leader
// cannot use up the deliveries of a record that no member has received.
func (p *Partition) State() State {
	var runs []Run
	for _, r := range p.runs {
		if r.Status == acquired {
			r.Status, r.Deliveries = Available, r.Deliveries-1
		}
		if n := len(runs); n > 0 && runs[n-1].Status == r.Status && runs[n-1].Deliveries == r.Deliveries {
			runs[n-1].End = r.End
		} else {
			runs = append(runs, r.Run)
		}
	}
	if n := len(runs); n > 0 && runs[n-1].fresh() {
		runs = runs[:n-1]
	}
	return State{Start: p.start, Runs: runs}
}

// Holds reports whether the owner has a lock.
func (p *Partition) Holds(owner Owner) bool {
	for i := range p.runs {
		if p.runs[i].owner == owner {
			return true
		}
	}
	return false
}

// Expire releases the records whose locks have run out. It returns when the next will, or zero if none is left.
func (p *Partition) Expire(now time.Time) (next time.Time) {
	for _, r := range p.runs {
		switch {
		case r.deadline.IsZero():
		case !r.deadline.After(now):
			p.plan(r.First, r.End, release)
		case next.IsZero() || r.deadline.Before(next):
			next = r.deadline
		}
	}
	p.apply(0, now)
	return next
}

// ReleaseAll releases the records of an owner that has gone.
func (p *Partition) ReleaseAll(owner Owner) {
	for _, r := range p.runs {
		if r.owner == owner {
			p.plan(r.First, r.End, release)
		}
	}
	p.apply(0, time.Time{})
}

// SkipTo gives up the available records below the start of the log. Those that are locked can still be acknowledged.
func (p *Partition) SkipTo(logStart int64) {
	p.planSkip(p.start, logStart)
	p.apply(0, time.Time{})
}

// Archive finishes the records of dead runs, in order of offset, whose dead letters are safe.
func (p *Partition) Archive(dead []Run) {
	for _, d := range dead {
		for r := range p.between(d.First, d.End) {
			if r.Dead() {
				p.plan(r.First, r.End, finish)
			}
		}
	}
	p.apply(0, time.Time{})
}

// between yields the runs from first up to end, cut to fit. It leaves out what is before the start.
func (p *Partition) between(first, end int64) iter.Seq[run] {
	return func(yield func(run) bool) {
		next := max(first, p.start)
		for i := sort.Search(len(p.runs), func(i int) bool { return p.runs[i].End > next }); next < end; i++ {
			r := p.runAt(i)
			r.First, r.End = next, min(r.End, end)
			if !yield(r) {
				return
			}
			next = r.End
		}
	}
}

// runAt returns a run by its index. After the last comes one of fresh records that has no end.
func (p *Partition) runAt(i int) run {
	if i < len(p.runs) {
		return p.runs[i]
	}
	first := p.start
	if i > 0 {
		first = p.runs[i-1].End
	}
	return run{Run: Run{First: first, End: math.MaxInt64}}
}
