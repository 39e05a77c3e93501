package accumulator

import (
	"cmp"
	"fmt"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// Backlog is the side of an accumulator that belongs to the Sender's goroutine: every batch that
// has no outcome yet, and which of them may go to which broker.
type Backlog struct {
	acc      *RecordAccumulator
	config   *Config
	cluster  *cluster.Cluster
	snapshot *cluster.Snapshot
	spare    inbox

	producer    stamp // The newest id and epoch, with sequence 0.
	producerErr error
	transactor  stamp // That of the latest transaction to send.

	oldest, newest *ProducerBatch // Linked by age, and so by when they expire.
	opened         uint64         // The number of the newest batch.
	hurriedThrough uint64         // No batch up to this number lingers.
	flushes        []flush
	closed         bool
	active         bool // The last update brought a new batch.

	brokers      []*Broker
	waiting      []*queue // For a leader, or for the end of a backoff.
	waitingUntil time.Duration
	drained      []*queue
	unenlisted   []*queue // To be added to their transaction.
}

type flush struct {
	through uint64
	done    chan struct{}
}

// NewBacklog returns the one backlog of an accumulator, and starts the goroutine for callbacks.
func NewBacklog(a *RecordAccumulator, c *cluster.Cluster) *Backlog {
	go a.dispatcher.run()
	return &Backlog{acc: a, config: &a.config, cluster: c, snapshot: c.Snapshot(), producer: noStamp, transactor: noStamp, waitingUntil: Never}
}

// Woken has a value when there is news. Others who have news for the Sender may send on it, without blocking.
func (l *Backlog) Woken() chan struct{} { return l.acc.wake }

// Changed is closed when the metadata that the last Update used is outdated.
func (l *Backlog) Changed() <-chan struct{} { return l.snapshot.Changed() }

// Update takes in new batches and metadata, ends backoffs and fails what has expired.
func (l *Backlog) Update(now time.Duration) {
	snapshot := l.cluster.Snapshot()
	moved := snapshot != l.snapshot
	l.snapshot = snapshot
	l.readInbox(now)
	if moved {
		l.curtailDeposed()
		l.shedTopics()
	}
	if expired := l.expire(now); expired || moved {
		l.relistAll(now)
	} else if now >= l.waitingUntil {
		l.relistWaiting(now)
	}
	if l.Doomed() {
		l.FailAll(l.Transaction().dropped())
	}
}

// SleepUntil returns when the Sender must next call Update unasked, given that its timer is already
// set for armed. A batch that may linger until then does not wake it.
func (l *Backlog) SleepUntil(now, armed time.Duration) time.Duration {
	until := min(armed, l.waitingUntil)
	if l.oldest != nil {
		until = min(until, l.expiry(l.oldest))
	}
	for _, broker := range l.brokers {
		if !broker.blocked {
			until = min(until, broker.readyAt)
		}
	}
	if l.active && l.config.Linger > 0 { // More are likely, and one tick costs less than a wake-up for each.
		until = min(until, After(now, l.config.Linger))
	}
	l.active = false

	a := l.acc
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.inbox.opened) > 0 {
		until = min(until, After(a.inbox.opened[0].created, l.config.Linger))
	}
	a.wakeAt = until
	return until
}

// link puts b after another batch, which is nil only if there is none.
func (l *Backlog) link(b, after *ProducerBatch) {
	if b.older = after; after == nil {
		l.oldest = b
	} else {
		b.newer, after.newer = after.newer, b
	}
	if b.newer == nil {
		l.newest = b
	} else {
		b.newer.older = b
	}
}

func (l *Backlog) unlink(b *ProducerBatch) {
	if b.older == nil {
		l.oldest = b.newer
	} else {
		b.older.newer = b.newer
	}
	if b.newer == nil {
		l.newest = b.older
	} else {
		b.newer.older = b.older
	}
	b.older, b.newer = nil, nil
}

// ReleaseFlushes ends each flush whose batches all have their outcomes.
func (l *Backlog) ReleaseFlushes() {
	for len(l.flushes) > 0 && (l.oldest == nil || l.oldest.number > l.flushes[0].through) {
		l.acc.dispatcher.push(task{flushed: l.flushes[0].done})
		l.flushes = l.flushes[1:]
	}
}

func (l *Backlog) expiry(b *ProducerBatch) time.Duration {
	return After(b.created, l.config.DeliveryTimeout)
}

func (l *Backlog) expire(now time.Duration) (expired bool) {
	for l.oldest != nil && now >= l.expiry(l.oldest) {
		err := fmt.Errorf("%w: not acknowledged within DeliveryTimeout (%v)", transport.ErrTimeout, l.config.DeliveryTimeout)
		if cause := l.holdUp(l.oldest); cause != nil {
			err = fmt.Errorf("%w: %w", err, cause)
		}
		l.fail(l.oldest, err, nil)
		expired = true
	}
	return expired
}

// holdUp returns the likely reason why b has not been delivered, or nil.
func (l *Backlog) holdUp(b *ProducerBatch) error {
	if err := cmp.Or(b.result.queue.lastErr, l.producerErr); err != nil {
		return err
	}
	if t := l.snapshot.Topics[b.Topic()]; t != nil && t.Err != nil {
		return t.Err
	}
	if _, _, ok := l.snapshot.Leader(b.Topic(), b.Partition()); !ok {
		return errNoLeader
	}
	return l.cluster.Network().LastError()
}

// Abort fails every batch that has no outcome. The accumulator must be closed.
func (l *Backlog) Abort(err error) {
	l.readInbox(l.acc.Now())
	l.acc.counters.abandoned.Add(int64(l.FailAll(err)))
}

// FailAll fails every batch that the last Update knew, and returns the number of their records.
func (l *Backlog) FailAll(err error) (records int) {
	for b := l.oldest; b != nil; b = l.oldest {
		l.fail(b, err, nil)
		records += b.count
	}
	l.relistAll(l.acc.Now())
	return records
}

// Finished reports whether the accumulator is closed and every batch has its outcome.
func (l *Backlog) Finished() bool { return l.closed && l.oldest == nil }

// Stop follows Finished, and returns when the last callback has.
func (l *Backlog) Stop() {
	l.ReleaseFlushes()
	l.acc.dispatcher.stop()
	l.acc.unseen.close()
}
