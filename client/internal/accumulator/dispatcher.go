package accumulator

import (
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/klamm-io/klamm/internal/notify"
)

// dispatcher runs callbacks on a goroutine of its own, so that a slow one holds up no request.
// Its list is bounded by the pool, because a batch keeps its buffer until its turn comes.
type dispatcher struct {
	notify Notify
	wake   chan struct{}
	done   chan struct{}

	goroutine string      // Set before busy first is.
	busy      atomic.Bool // Callbacks are running.

	mu      sync.Mutex
	tasks   []task
	stopped bool
}

// task is a batch to deliver, or a flush to release.
type task struct {
	batch   *ProducerBatch
	flushed chan struct{}
}

func newDispatcher(notify Notify) *dispatcher {
	return &dispatcher{notify: notify, wake: make(chan struct{}, 1), done: make(chan struct{})}
}

func (d *dispatcher) push(t task) {
	d.mu.Lock()
	d.tasks = append(d.tasks, t)
	d.mu.Unlock()
	notify.Send(d.wake)
}

// stop returns when all tasks have been run.
func (d *dispatcher) stop() {
	d.mu.Lock()
	d.stopped = true
	d.mu.Unlock()
	notify.Send(d.wake)
	<-d.done
}

func (d *dispatcher) run() {
	defer close(d.done)
	d.goroutine = goroutineID()
	var tasks []task
	for stopped := false; !stopped; {
		<-d.wake
		d.mu.Lock()
		tasks, d.tasks, stopped = d.tasks, tasks[:0], d.stopped
		d.mu.Unlock()
		for _, t := range tasks {
			if t.batch != nil {
				d.deliver(t.batch)
			} else {
				close(t.flushed)
			}
		}
		clear(tasks)
	}
}

// deliver frees a settled batch's memory, tells its watchers and resolves its futures.
// Any goroutine may call it for a batch that has no watchers.
func (d *dispatcher) deliver(b *ProducerBatch) {
	b.release()
	unseen := b.count
	if !b.watchers.empty() {
		d.busy.Store(true)
		unseen -= b.watchers.tell(&b.result, d.notify)
		d.busy.Store(false)
		b.watchers.release()
	}
	if f := b.result.failure; f != nil && unseen > 0 && b.transaction == nil { // A transaction reports its own.
		b.result.acc.unseen.add(f, unseen)
	}
	b.result.resolve()
}

// isCaller reports whether it was called from a callback. A marked context would not do, since a
// callback can use any. The costly check is made only by those about to block while a callback runs.
func (d *dispatcher) isCaller() bool { return d.busy.Load() && d.goroutine == goroutineID() }

// goroutineID reads the number from the first line of a stack trace, "goroutine 7 [running]:".
func goroutineID() string {
	trace := make([]byte, 32)
	trace = trace[:runtime.Stack(trace, false)]
	id, _, _ := strings.Cut(strings.TrimPrefix(string(trace), "goroutine "), " ")
	return id
}
