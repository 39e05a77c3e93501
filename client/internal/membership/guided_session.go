package membership

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

// assignment has the numbers of some partitions, in order, by topic id.
type assignment map[[16]byte][]int32

func (a assignment) equal(other assignment) bool { return maps.EqualFunc(a, other, slices.Equal) }

func (a assignment) has(id [16]byte, partition int32) bool {
	_, found := slices.BinarySearch(a[id], partition)
	return found
}

// claim is what a member says of itself.
type claim struct {
	topics []string // In order.
	held   assignment
	joins  int // A join makes the coordinator forget earlier claims.
}

func (c *claim) equal(other *claim) bool {
	return c.joins == other.joins && slices.Equal(c.topics, other.topics) && c.held.equal(other.held)
}

// direction is the coordinator's answer to a heartbeat.
type direction struct {
	epoch    int32
	interval time.Duration
	target   assignment // Nil if it has not changed.
}

// guidance is the part of a session that only the guided protocol uses.
type guidance struct {
	topics   []string
	target   assignment
	topicIDs map[string][16]byte // Of the partitions that are owned.
	joins    int
}

// beginRound sets the subscription, and reports whether that has changed. Interrupt is called once this round is in vain.
func (s *session) beginRound(interrupt context.CancelFunc, topics []string) (_ standing, changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.interrupt = interrupt; s.fatal != nil {
		interrupt()
	}
	changed, s.topics = !slices.Equal(s.topics, topics), topics
	return s.now, changed
}

// admitted records the answer to a join.
func (s *session) admitted(d direction, sent time.Time) {
	s.change(func() {
		s.now.generation, s.interval, s.target, s.contact = d.epoch, d.interval, d.target, sent
		s.joins++
	})
}

// directed takes in the answer to a heartbeat that was sent under a standing, and reports whether the target has changed.
func (s *session) directed(at standing, d direction) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at != s.now {
		return false
	}
	if s.interval = d.interval; d.epoch != at.generation {
		s.now.generation = d.epoch
		s.announce()
	}
	if d.target == nil || d.target.equal(s.target) {
		return false
	}
	s.target = d.target
	s.interrupt()
	return true
}

// claim holds all of the target from the moment that it is known, besides what has yet to be given up. The
// coordinator may hand on at once what a heartbeat leaves out, and a round may start on the target at any time.
func (s *session) claim() *claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := make(assignment, len(s.target))
	for id, numbers := range s.target {
		held[id] = slices.Clone(numbers)
	}
	for _, tp := range s.surplus() {
		id := s.topicIDs[tp.Topic]
		held[id] = append(held[id], tp.Partition)
	}
	for _, numbers := range held {
		slices.Sort(numbers)
	}
	return &claim{topics: s.topics, held: held, joins: s.joins}
}

// surplus returns the partitions that are owned, and are not in the target. The caller holds mu.
func (s *session) surplus() (surplus []cluster.TopicPartition) {
	for tp := range s.owned {
		if !s.target.has(s.topicIDs[tp.Topic], tp.Partition) {
			surplus = append(surplus, tp)
		}
	}
	return surplus
}

// reconcile returns the partitions that must be given up. If there are none, the member takes those of its target
// whose topics the snapshot knows, and resolved says whether that is all of them.
func (s *session) reconcile(snapshot *cluster.Snapshot) (surplus []cluster.TopicPartition, resolved bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if surplus = s.surplus(); len(surplus) > 0 {
		return surplus, false
	}
	ids := map[string][16]byte{}
	for _, name := range s.topics {
		if t := snapshot.Topics[name]; t != nil && s.target[t.ID] != nil {
			ids[name] = t.ID
		}
	}
	for tp := range s.owned { // A topic that is created again goes by its old id until that is given up.
		ids[tp.Topic] = s.topicIDs[tp.Topic]
	}
	s.topicIDs = ids
	s.tenures++
	for name, id := range ids {
		for _, n := range s.target[id] {
			if tp := (cluster.TopicPartition{Topic: name, Partition: n}); s.owned[tp] == 0 {
				s.owned[tp] = s.tenures
			}
		}
	}
	return nil, len(ids) == len(s.target)
}
