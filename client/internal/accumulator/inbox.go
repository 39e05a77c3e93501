package accumulator

import (
	"time"

	"github.com/klamm-io/klamm/internal/notify"
)

// inbox is the news for the Sender.
type inbox struct {
	opened  []*ProducerBatch
	hurried []*queue // A batch of each is full or awaited.
	flushes []chan struct{}
	closed  bool
}

// Wake ends the Sender's sleep, or its next one.
func (a *RecordAccumulator) Wake() { notify.Send(a.wake) }

// announce passes a new batch to the Sender, unless the accumulator is closed.
func (a *RecordAccumulator) announce(b *ProducerBatch) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.inbox.closed {
		return false
	}
	a.inbox.opened = append(a.inbox.opened, b)
	if due := After(b.created, a.config.Linger); due < a.wakeAt {
		a.wakeAt = 0
		a.Wake()
	}
	return true
}

// hurry ends the linger of a batch.
func (a *RecordAccumulator) hurry(r *Result) {
	if r.hurried.Swap(true) {
		return
	}
	a.mu.Lock()
	a.inbox.hurried = append(a.inbox.hurried, r.queue)
	a.mu.Unlock()
	a.Wake()
}

// Flush ends the linger of every batch so far. The channel is closed when their outcomes have
// been delivered. It is nil if the accumulator is closed.
func (a *RecordAccumulator) Flush() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.inbox.closed {
		return nil
	}
	done := make(chan struct{})
	a.inbox.flushes = append(a.inbox.flushes, done)
	a.Wake()
	return done
}

func (l *Backlog) readInbox(now time.Duration) {
	a := l.acc
	a.mu.Lock()
	in := a.inbox
	a.inbox, l.spare = l.spare, inbox{opened: in.opened[:0], hurried: in.hurried[:0]}
	a.inbox.closed = in.closed
	a.wakeAt = 0 // SleepUntil will look at what comes meanwhile.
	a.mu.Unlock()

	l.closed, l.active = in.closed, l.active || len(in.opened) > 0
	for _, b := range in.opened {
		if t := b.result.queue.topic; t.idle.Load() { // Its sequences are about to matter again.
			a.AddTopic(t.name)
		}
		l.opened++
		b.number = l.opened
		l.link(b, l.newest)
		b.result.queue.batches = append(b.result.queue.batches, b)
		l.list(b.result.queue, now)
	}
	clear(in.opened)
	for _, q := range in.hurried {
		l.list(q, now)
	}
	for _, done := range in.flushes {
		l.flushes = append(l.flushes, flush{l.opened, done})
	}
	if l.hurriedThrough < l.opened && (len(in.flushes) > 0 || l.closed || a.pool.Stats().Waiters > 0) {
		l.hurriedThrough = l.opened
		for _, broker := range l.brokers {
			broker.hurry()
		}
	}
}
