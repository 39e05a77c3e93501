package accumulator

import (
	"context"
	"slices"
	"sync"
)

// watchers is what a batch keeps for callbacks and interceptors. It is small, because every byte
// of it moves from the core that sends to the one that delivers.
type watchers struct {
	records  []watcher         // By place in the batch, up to the last record that is watched.
	contexts []context.Context // The same, but empty unless there are interceptors.
	spare    *watchers         // Takes the two lists back to their pool. Nil until one is watched.
}

type watcher struct {
	timestamp int64
	sizes     Sizes
	callback  any // It may be nil.
}

// minWatchers spares a small batch the first few doublings of its list.
const minWatchers = 16

var spareWatchers = sync.Pool{New: func() any { return new(watchers) }}

func (w *watchers) empty() bool { return w.spare == nil }

// add notes the newest record of the batch. Either all records are intercepted or none is.
func (w *watchers) add(ticket Ticket, r *Record) {
	if w.spare == nil {
		w.spare = spareWatchers.Get().(*watchers)
		w.records, w.contexts = w.spare.records, w.spare.contexts
		warm(w.records, minWatchers)
	}
	i := int(ticket.index)
	if i >= cap(w.records) {
		w.records = slices.Grow(w.records, max(i+1, minWatchers))
	}
	w.records = w.records[:i+1] // Those skipped are zero.
	w.records[i].timestamp, w.records[i].sizes, w.records[i].callback = ticket.Timestamp, ticket.Sizes, r.Callback
	if r.Intercepted != nil {
		w.contexts = append(w.contexts, r.Intercepted)
	}
}

// tell gives each watcher its outcome, and returns how many of them have a callback.
func (w *watchers) tell(result *Result, notify Notify) (callbacks int) {
	for i := range w.records {
		r := &w.records[i]
		var intercepted context.Context
		if len(w.contexts) > 0 {
			intercepted = w.contexts[i]
		}
		if r.callback != nil {
			callbacks++
		} else if intercepted == nil {
			continue
		}
		notify(intercepted, Ticket{Result: result, Timestamp: r.timestamp, index: int32(i), Sizes: r.sizes}, r.callback)
	}
	return callbacks
}

// split hands the watchers before a place to first, and the others to second.
func (w *watchers) split(place int, first, second *watchers) {
	if w.empty() {
		return
	}
	r, c := min(place, len(w.records)), min(place, len(w.contexts))
	*first = watchers{slices.Clip(w.records[:r]), slices.Clip(w.contexts[:c]), w.spare}
	*second = watchers{w.records[r:], w.contexts[c:], new(watchers)}
	*w = watchers{}
}

func (w *watchers) release() {
	clear(w.records)
	clear(w.contexts)
	w.spare.records, w.spare.contexts = w.records[:0], w.contexts[:0]
	spareWatchers.Put(w.spare)
	*w = watchers{}
}
