package machine

import (
	"container/heap"
	"time"
)

// Timer is one deadline. Its owner embeds it, sets Fire, and does not copy it while it runs.
type Timer struct {
	// Fire is called when the deadline passes. It may start and stop timers, this one included.
	Fire func()

	at       time.Time
	sequence uint64
	position int // One more than its index in the heap, so that the zero Timer is stopped.
}

// Running reports whether the timer has been started, and has neither fired nor been stopped.
func (t *Timer) Running() bool { return t.position > 0 }

// At returns the deadline that was last set.
func (t *Timer) At() time.Time { return t.at }

// Timers orders a machine's deadlines. Every operation is logarithmic in their number, and
// equal deadlines fire in the order in which they were set. The zero value is ready to use.
type Timers struct {
	queue    timerQueue
	sequence uint64
}

// Start sets the timer's deadline, replacing any that it had.
func (ts *Timers) Start(t *Timer, at time.Time) {
	ts.sequence++
	t.at, t.sequence = at, ts.sequence
	if t.Running() {
		heap.Fix(&ts.queue, t.position-1)
	} else {
		heap.Push(&ts.queue, t)
	}
}

// Stop cancels the timer, if it is running.
func (ts *Timers) Stop(t *Timer) {
	if t.Running() {
		heap.Remove(&ts.queue, t.position-1)
	}
}

// Next returns the earliest deadline, or the zero time if there is none.
func (ts *Timers) Next() time.Time {
	if len(ts.queue) == 0 {
		return time.Time{}
	}
	return ts.queue[0].at
}

// FireDue fires every timer whose deadline is not after now, earliest first.
func (ts *Timers) FireDue(now time.Time) {
	for len(ts.queue) > 0 && !ts.queue[0].at.After(now) {
		t := ts.queue[0]
		ts.Stop(t)
		t.Fire()
	}
}

// timerQueue implements [heap.Interface].
type timerQueue []*Timer

func (q *timerQueue) Len() int { return len(*q) }

func (q *timerQueue) Less(i, j int) bool {
	a, b := (*q)[i], (*q)[j]
	if order := a.at.Compare(b.at); order != 0 {
		return order < 0
	}
	return a.sequence < b.sequence
}

func (q *timerQueue) Swap(i, j int) {
	s := *q
	s[i], s[j] = s[j], s[i]
	s[i].position, s[j].position = i+1, j+1
}

func (q *timerQueue) Push(timer any) {
	t, _ := timer.(*Timer)
	*q = append(*q, t)
	t.position = len(*q)
}

func (q *timerQueue) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	t.position = 0
	return t
}
