package accumulator

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"weak"
)

// topicSet finds topics by name, and lets go of those that are idle. A send may still hold an idle topic, and two sets of
// queues for one name would break the order of its records. So a name gets a new Topic only once the old is collected.
type topicSet struct {
	inUse atomic.Pointer[map[string]*Topic] // Copied on write.

	mu   sync.Mutex
	idle map[string]weak.Pointer[Topic]
}

// Topic returns the named topic, or nil if it is not in use.
func (a *RecordAccumulator) Topic(name string) *Topic { return (*a.topics.inUse.Load())[name] }

// AddTopic returns the named topic, which it puts in use.
func (a *RecordAccumulator) AddTopic(name string) *Topic {
	if t := a.Topic(name); t != nil {
		return t
	}
	set := &a.topics
	set.mu.Lock()
	defer set.mu.Unlock()
	inUse := maps.Clone(*set.inUse.Load())
	t := cmp.Or(inUse[name], set.idle[name].Value())
	if t == nil {
		t = newTopic(a, name)
	}
	inUse[name] = t
	delete(set.idle, name)
	set.inUse.Store(&inUse)
	t.idle.Store(false)
	return t
}

// shedTopics follows a new snapshot. It drops the layouts that would keep older ones alive, and lets go of the topics that
// the metadata has dropped as unused.
func (l *Backlog) shedTopics() {
	set := &l.acc.topics
	set.mu.Lock()
	defer set.mu.Unlock()
	maps.DeleteFunc(set.idle, func(_ string, t weak.Pointer[Topic]) bool { return t.Value() == nil })
	inUse := maps.Clone(*set.inUse.Load())
	for name, t := range inUse {
		if layout := t.Layout(); layout != nil && layout.Snapshot != l.snapshot {
			t.layout.CompareAndSwap(layout, nil)
		}
		if l.snapshot.Topics[name] == nil && l.release(t) {
			t.idle.Store(true)
			set.idle[name] = weak.Make(t)
			delete(inUse, name)
		}
	}
	set.inUse.Store(&inUse)
}

// release reports whether the topic can be forgotten. If so, new queues for its partitions will begin in an epoch that
// these have not used, where no broker can take their first batches for duplicates.
func (l *Backlog) release(t *Topic) bool {
	t.mu.Lock()
	queues := t.queues
	t.mu.Unlock()
	// A transactional producer cannot choose its epoch. In the older protocol it keeps one for good.
	needed := func(q *queue) bool {
		return len(q.batches) > 0 || q.inFlight > 0 || q.next != noStamp && q.next.sameEpoch(l.transactor)
	}
	if slices.ContainsFunc(queues, needed) {
		return false
	}
	for _, q := range queues {
		l.leaveEpochOf(q)
		q.mu.Lock()
		if q.open == nil && q.expectedBytes > 0 {
			q.expectedBytes = 0
			l.acc.usedQueues.Add(-1)
		}
		q.mu.Unlock()
	}
	return true
}
