package share

import (
	"math"
	"slices"
	"time"
)

// action is a step in the life of a record.
type action uint8

const (
	// These leave the stored state as it is.
	lock action = iota
	renew
	unlock // As if the record had not been acquired.

	finish
	release
	reject
)

// edit is an action that is planned for the offsets from first up to end.
type edit struct {
	first, end int64
	action     action
}

// plan adds an edit, which must lie after the last and not before the start.
func (p *Partition) plan(first, end int64, a action) {
	if n := len(p.edits); n > 0 && p.edits[n-1].end == first && p.edits[n-1].action == a {
		p.edits[n-1].end = end
	} else {
		p.edits = append(p.edits, edit{first, end, a})
	}
}

// planSkip plans to finish the available records among offsets that have nothing to deliver.
func (p *Partition) planSkip(first, end int64) {
	for r := range p.between(first, end) {
		if r.Status == Available {
			p.plan(r.First, r.End, finish)
		}
	}
}

// apply carries out the planned edits. The owner and the time are for those that set a lock.
func (p *Partition) apply(owner Owner, now time.Time) {
	if len(p.edits) == 0 {
		return
	}
	deadline := now.Add(p.rules.LockDuration)
	runs, next := p.spare[:0], p.start
	for _, e := range p.edits {
		for r := range p.between(next, e.first) {
			runs = appendRun(runs, r)
		}
		for r := range p.between(e.first, e.end) {
			runs = appendRun(runs, p.after(r.Run, e.action, owner, deadline))
		}
		if next = e.end; e.action >= finish {
			p.changes++
		}
	}
	for r := range p.between(next, math.MaxInt64) {
		runs = appendRun(runs, r)
	}
	p.runs, p.spare, p.edits = runs, p.runs, p.edits[:0]
	p.tidy()
}

// after returns what an action makes of a run.
func (p *Partition) after(r Run, a action, owner Owner, deadline time.Time) run {
	switch {
	case a == lock:
		r.Status, r.Deliveries = acquired, r.Deliveries+1
		return run{Run: r, owner: owner}
	case a == renew:
		return run{r, owner, deadline}
	case a == unlock:
		r.Status, r.Deliveries = Available, r.Deliveries-1
	case a == release && int(r.Deliveries) < p.rules.DeliveryLimit:
		r.Status = Available
	case a == release && p.rules.DeadLetters:
		r.Status = Exhausted
	case a == reject && p.rules.DeadLetters:
		r.Status = Rejected
	default:
		r.Status, r.Deliveries = Done, 0
	}
	return run{Run: r}
}

// appendRun joins r to the last run if only their offsets differ.
func appendRun(runs []run, r run) []run {
	if n := len(runs); n > 0 {
		last := &runs[n-1]
		if last.Status == r.Status && last.Deliveries == r.Deliveries && last.owner == r.owner && last.deadline.Equal(r.deadline) {
			last.End = r.End
			return runs
		}
	}
	return append(runs, r)
}

// tidy moves the start past what is done, counts the locks, and gives back the memory of a burst.
func (p *Partition) tidy() {
	const maxKept = 64
	if n := len(p.runs); n > 0 && p.runs[n-1].fresh() {
		p.runs = p.runs[:n-1]
	}
	if len(p.runs) > 0 && p.runs[0].Status == Done {
		p.start = p.runs[0].End
		p.runs = slices.Delete(p.runs, 0, 1)
	}
	p.locks = 0
	for i := range p.runs {
		if r := &p.runs[i]; r.Deliveries > 0 {
			p.locks += r.len()
		}
	}
	if len(p.runs) == 0 && max(cap(p.runs), cap(p.spare), cap(p.edits)) > maxKept {
		p.runs, p.spare, p.edits = nil, nil, nil
	}
}
