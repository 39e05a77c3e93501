package replica

import (
	"sync"
	"sync/atomic"

	"github.com/klamm-io/klamm/internal/notify"
)

// queue hands things that need attention to one goroutine. A thing is in it at most once, which bounds it.
type queue[T any] struct {
	wake chan struct{} // Gets a send when the queue stops being empty.

	mu      sync.Mutex
	entries []entry[T]

	taken []entry[T] // The consumer's.
}

type entry[T any] struct {
	item   T
	queued *atomic.Bool
}

func newQueue[T any]() *queue[T] { return &queue[T]{wake: make(chan struct{}, 1)} }

// push adds an item, unless the flag that it keeps for this queue says that it is there.
func (q *queue[T]) push(item T, queued *atomic.Bool) {
	if !queued.Load() && !queued.Swap(true) {
		q.enter(entry[T]{item, queued})
	}
}

// add is push for an item that comes only once, and so needs no flag.
func (q *queue[T]) add(item T) { q.enter(entry[T]{item: item}) }

func (q *queue[T]) enter(e entry[T]) {
	q.mu.Lock()
	q.entries = append(q.entries, e)
	first := len(q.entries) == 1
	q.mu.Unlock()
	if first {
		notify.Send(q.wake)
	}
}

// drain yields the items that are waiting. From just before its turn, each can be pushed again.
// Those that the caller does not reach are lost.
func (q *queue[T]) drain(yield func(T) bool) {
	q.mu.Lock()
	q.entries, q.taken = q.taken[:0], q.entries
	q.mu.Unlock()
	defer clear(q.taken)
	for _, e := range q.taken {
		if e.queued != nil {
			e.queued.Store(false)
		}
		if !yield(e.item) {
			return
		}
	}
}
