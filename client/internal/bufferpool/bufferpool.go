// Package bufferpool bounds and reuses the memory of a producer's batches. Invariants:
//   - Buffers in use and idle ones together never exceed the budget, and none is made before it is needed.
//   - Those who wait are served strictly in order of arrival, and nobody is served past them.
//   - Nobody waits while enough memory lies idle.
package bufferpool

import (
	"container/list"
	"context"
	"errors"
	"math/bits"
	"sync"
	"time"
)

var (
	// ErrExhausted means that the memory did not come free in time, or is more than the whole budget.
	ErrExhausted = errors.New("buffer pool is exhausted")
	// ErrClosed means that the pool has been closed.
	ErrClosed = errors.New("buffer pool is closed")
)

// smallest is the size of the smallest buffer.
const smallest = 512

// BufferPool lends buffers out of a fixed budget. Sizes up to a limit are rounded up to a power of
// two, or to that limit, and such buffers are reused. Larger ones are exact, and are not kept.
type BufferPool struct {
	total   int
	largest int
	onWait  func()

	mu      sync.Mutex
	used    int
	idle    [bits.UintSize][][]byte // By class.
	idleSum int
	waiters list.List // Of *waiter.
	closed  bool
	waited  time.Duration
	refused int64
}

type waiter struct {
	size   int
	served chan struct{} // Closed once the fields below are set.
	buf    []byte        // Nil if the memory is reserved but yet to be allocated.
	err    error
}

// New returns a pool of totalBytes that reuses buffers of up to largestBytes.
// It calls onWait, with no lock held, whenever somebody has begun to wait.
func New(totalBytes, largestBytes int, onWait func()) *BufferPool {
	return &BufferPool{total: totalBytes, largest: min(max(largestBytes, smallest), totalBytes), onWait: onWait}
}

func class(size int) int { return bits.Len(uint(size - 1)) }

func (p *BufferPool) round(size int) int {
	if size > p.largest {
		return size
	}
	return min(1<<class(max(size, smallest)), p.largest)
}

// TryGet returns an empty buffer with room for size bytes, or nil if that would take waiting.
func (p *BufferPool) TryGet(size int) []byte {
	size = p.round(size)
	p.mu.Lock()
	if !p.canServe(size) {
		p.mu.Unlock()
		return nil
	}
	buf := p.reserve(size)
	p.mu.Unlock()
	return allocated(buf, size)
}

// Get is TryGet that waits its turn, for at most maxWait.
func (p *BufferPool) Get(ctx context.Context, size int, maxWait time.Duration) ([]byte, error) {
	w := &waiter{size: p.round(size), served: make(chan struct{})}
	if place := p.enter(w, maxWait > 0); place != nil {
		p.onWait()
		p.wait(ctx, w, place, maxWait)
	}
	if w.err != nil {
		return nil, w.err
	}
	return allocated(w.buf, w.size), nil
}

// enter answers w at once and returns nil, or returns its place in the line.
func (p *BufferPool) enter(w *waiter, mayWait bool) *list.Element {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		w.err = ErrClosed
	case p.canServe(w.size):
		w.buf = p.reserve(w.size)
	case !mayWait || w.size > p.total:
		w.err = ErrExhausted
		p.refused++
	default:
		return p.waiters.PushBack(w)
	}
	return nil
}

func (p *BufferPool) wait(ctx context.Context, w *waiter, place *list.Element, maxWait time.Duration) {
	start, timer := time.Now(), time.NewTimer(maxWait)
	defer timer.Stop()
	select {
	case <-w.served:
	case <-timer.C:
	case <-ctx.Done():
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.waited += time.Since(start)
	select {
	case <-w.served:
		return
	default:
	}
	if w.err = ctx.Err(); w.err == nil {
		w.err = ErrExhausted
		p.refused++
	}
	p.waiters.Remove(place)
	p.serve()
}

// Put takes back a buffer that the pool lent, which nothing may refer to any more.
func (p *BufferPool) Put(buf []byte) {
	size := cap(buf)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used -= size
	if size <= p.largest && !p.closed {
		p.idle[class(size)] = append(p.idle[class(size)], buf[:0])
		p.idleSum += size
	}
	p.serve()
}

func (p *BufferPool) canServe(size int) bool {
	return !p.closed && p.waiters.Len() == 0 && p.used+size <= p.total
}

// serve answers waiters from the head of the line. As nobody passes the head, whatever is released
// gathers until the head has enough.
func (p *BufferPool) serve() {
	for place := p.waiters.Front(); place != nil; place = p.waiters.Front() {
		w := place.Value.(*waiter)
		switch {
		case p.closed:
			w.err = ErrClosed
		case p.used+w.size <= p.total:
			w.buf = p.reserve(w.size)
		default:
			return
		}
		p.waiters.Remove(place)
		close(w.served)
	}
}

// reserve returns an idle buffer, or makes room for a new one and returns nil.
func (p *BufferPool) reserve(size int) []byte {
	p.used += size
	if size <= p.largest && len(p.idle[class(size)]) > 0 {
		return p.takeIdle(class(size))
	}
	for c := 0; p.used+p.idleSum > p.total; {
		if len(p.idle[c]) == 0 {
			c++
		} else {
			p.takeIdle(c)
		}
	}
	return nil
}

func (p *BufferPool) takeIdle(class int) []byte {
	last := len(p.idle[class]) - 1
	buf := p.idle[class][last]
	p.idle[class][last], p.idle[class] = nil, p.idle[class][:last]
	p.idleSum -= cap(buf)
	return buf
}

func allocated(buf []byte, size int) []byte {
	if buf == nil {
		return make([]byte, 0, size)
	}
	return buf
}

// Close fails all who wait and all who ask later, and lets go of the idle buffers.
func (p *BufferPool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	clear(p.idle[:])
	p.idleSum = 0
	p.serve()
}

// Stats is the state of a pool, and its counts since it was made.
type Stats struct {
	TotalBytes     int
	AvailableBytes int // Idle buffers included.
	Waiters        int
	WaitTime       time.Duration
	Exhausted      int64 // How often Get returned ErrExhausted.
}

// Stats returns the pool's figures.
func (p *BufferPool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Stats{p.total, p.total - p.used, p.waiters.Len(), p.waited, p.refused}
}
