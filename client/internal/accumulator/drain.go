package accumulator

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/transport"
)

var errNoLeader = errors.New("the partition has no leader")

// Broker is the line of partitions that have a batch for one leader. A partition that has been
// served goes to the back, so none starves.
type Broker struct {
	Node transport.Node

	queues  []*queue
	readyAt time.Duration // The earliest of theirs.
	blocked bool          // It has ready data and cannot take a request.
}

// Ready reports whether one of the broker's batches is done lingering.
func (b *Broker) Ready(now time.Duration) bool { return b.readyAt <= now }

func (b *Broker) hurry() {
	for _, q := range b.queues {
		q.readyAt, b.readyAt = 0, 0
	}
}

// Brokers returns every broker that has led a partition with data.
func (l *Backlog) Brokers() []*Broker { return l.brokers }

func (l *Backlog) broker(node transport.Node) *Broker {
	for _, b := range l.brokers {
		if b.Node.ID == node.ID {
			b.Node = node
			return b
		}
	}
	b := &Broker{Node: node, readyAt: Never}
	l.brokers = append(l.brokers, b)
	return b
}

// Block notes that a ready broker cannot take a request, and that the Sender will be woken when it can.
func (l *Backlog) Block(b *Broker, now time.Duration) { l.setBlocked(b, true, now) }

func (l *Backlog) setBlocked(b *Broker, blocked bool, now time.Duration) {
	if b.blocked != blocked && l.config.AvailabilityTimeout > 0 {
		stalled := maps.Clone(*l.acc.stalled.Load())
		if stalled[b.Node.ID] = now; !blocked {
			delete(stalled, b.Node.ID)
		}
		l.acc.stalled.Store(&stalled)
	}
	b.blocked = blocked
}

// list puts a queue where its next batch will be found: with its leader, or among those that wait.
// One that is held up by its own requests is listed when they end.
func (l *Backlog) list(q *queue, now time.Duration) {
	b := q.firstUnsent()
	if b == nil || !q.listed && !l.place(q, b, now) || q.leader == nil {
		return
	}
	q.readyAt = 0
	if b.number > l.hurriedThrough && b.count == 0 && !b.result.hurried.Load() {
		q.readyAt = After(b.created, l.config.Linger)
	}
	q.leader.readyAt = min(q.leader.readyAt, q.readyAt)
}

// place reports whether it listed q, whose next batch is b, with its leader.
func (l *Backlog) place(q *queue, b *ProducerBatch, now time.Duration) bool {
	topic := l.snapshot.Topic(q.topic.name)
	if topic != nil && topic.Err != nil && !transport.Retriable(topic.Err) {
		l.failUnsent(q, topic.Err)
		return false
	}
	if t := b.transaction; t != nil && t.Enlists() && q.enlistedIn != t {
		q.listed, l.unenlisted = true, append(l.unenlisted, q)
		return false
	}
	node, epoch, ok := l.snapshot.Leader(q.topic.name, q.partition)
	if !ok {
		l.cluster.Refresh(q.topic.name)
		l.wait(q, After(now, l.config.RetryBackoff.Max))
		return false
	}
	leader := l.broker(node)
	switch q.leaderEpoch = epoch; {
	case q.mustWait(b, leader, l.config.MaxInFlight):
	case b.backsOff(now, epoch):
		l.wait(q, b.retryAt)
	default:
		q.listed, q.leader = true, leader
		leader.queues = append(leader.queues, q)
	}
	return q.leader != nil
}

// backsOff reports whether it is too early for a retry, which it never is for a newer leader.
func (b *ProducerBatch) backsOff(now time.Duration, leaderEpoch int32) bool {
	return now < b.retryAt && leaderEpoch <= b.leaderEpoch
}

func (l *Backlog) wait(q *queue, until time.Duration) {
	q.listed = true
	l.waiting, l.waitingUntil = append(l.waiting, q), min(l.waitingUntil, until)
}

func (l *Backlog) relist(queues []*queue, now time.Duration) {
	for _, q := range queues {
		q.listed, q.leader = false, nil
		l.list(q, now)
	}
}

func (l *Backlog) relistWaiting(now time.Duration) {
	queues := l.waiting
	l.waiting, l.waitingUntil = nil, Never
	l.relist(queues, now)
}

func (l *Backlog) relistAll(now time.Duration) {
	var queues []*queue
	for _, b := range l.brokers {
		queues = append(queues, b.queues...)
		b.queues, b.readyAt = b.queues[:0], Never
	}
	l.relistWaiting(now)
	l.relist(queues, now)
	for _, b := range l.brokers {
		if !b.Ready(now) {
			l.setBlocked(b, false, now)
		}
	}
}

// curtailDeposed shortens the wait for brokers that hold batches of partitions which they no longer lead.
// Such a broker may be hung, and nothing can go to the new leader until its request has ended.
func (l *Backlog) curtailDeposed() {
	var deposed []*Broker
	for b := l.oldest; b != nil; b = b.newer {
		if !b.inFlight {
			continue
		}
		to := b.result.queue.flyingTo
		if leader, _, ok := l.snapshot.Leader(b.Topic(), b.Partition()); ok && leader.ID != to.Node.ID && !slices.Contains(deposed, to) {
			deposed = append(deposed, to)
			l.cluster.Network().Curtail(transport.Target{Node: to.Node, Purpose: transport.Produce})
		}
	}
}

// Drain appends to batches those for one request: at most one of each partition, ready or not, up
// to MaxRequestBytes. There may be none. Each must be given back by one of the methods in outcome.go.
func (l *Backlog) Drain(batches []*ProducerBatch, from *Broker, now time.Duration) []*ProducerBatch {
	l.setBlocked(from, false, now)
	served, requestBytes := 0, 0
	for _, q := range from.queues {
		if b := q.firstUnsent(); b != nil && !q.mustWait(b, from, l.config.MaxInFlight) && !b.backsOff(now, q.leaderEpoch) {
			room := l.config.MaxRequestBytes - requestBytes
			if requestBytes == 0 {
				room = anyRoom
			}
			bytes, fits := q.closeIfFits(b, room)
			// A transaction that makes no request leaves its epoch to the next, so it must spend no sequence.
			if !fits || b.transaction != nil && !b.transaction.depart() || l.config.Idempotent && !l.assignSequence(q, b, now) {
				break
			}
			l.launch(q, b, from, now)
			batches, requestBytes = append(batches, b), requestBytes+bytes
		}
		served++
	}

	l.drained = append(l.drained[:0], from.queues[:served]...)
	from.queues, from.readyAt = slices.Delete(from.queues, 0, served), Never
	for _, q := range from.queues {
		from.readyAt = min(from.readyAt, q.readyAt)
	}
	l.relist(l.drained, now)
	return batches
}

func (l *Backlog) launch(q *queue, b *ProducerBatch, to *Broker, now time.Duration) {
	if b.encoded == nil {
		l.acc.counters.queueNanos.Add(int64(max(now-b.created, 0)))
	}
	if b.leaderEpoch != q.leaderEpoch {
		b.failures = 0
	}
	b.holds.Add(1)
	b.inFlight, b.leaderEpoch = true, q.leaderEpoch
	q.inFlight++
	q.flyingTo = to
}

// FailBroker fails all that is queued for a broker which cannot be used.
func (l *Backlog) FailBroker(b *Broker, err error, now time.Duration) {
	for _, q := range b.queues {
		l.failUnsent(q, err)
	}
	l.relistAll(now)
}

func (l *Backlog) failUnsent(q *queue, err error) {
	for b := q.firstUnsent(); b != nil; b = q.firstUnsent() {
		l.fail(b, err, nil)
	}
}
