package membership

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/assign"
)

type phase int8

const (
	outside phase = iota // Not started.
	steady               // No JoinGroup or SyncGroup is under way.
	joining              // The coordinator may move on to the next generation at any moment.
	syncing              // It has, and the member does not yet know its part.
)

// standing is the member's place in the group at one moment.
type standing struct {
	id         string
	generation int32
	phase      phase
	// changed is closed when the standing is out of date.
	changed chan struct{}
}

// session is what joins, heartbeats and commits share. Each sends its request under a standing,
// and what the reply says of the member counts only if that standing is still the current one.
type session struct {
	mu  sync.Mutex
	now standing
	// contact is the latest time at which the coordinator is known to have counted the member in.
	contact time.Time
	// owned has a tenure for each partition: a number that changes if it goes away and comes back.
	owned     map[cluster.TopicPartition]int
	tenures   int
	interrupt context.CancelFunc // Ends the current round.
	fatal     error
}

func newSession() *session {
	return &session{
		now:   standing{generation: assign.NoGeneration, changed: make(chan struct{})},
		owned: map[cluster.TopicPartition]int{}, interrupt: func() {},
	}
}

// change applies f under the lock, and wakes all who wait on the standing.
func (s *session) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	s.announce()
}

// announce wakes all who wait on the standing. The caller holds mu.
func (s *session) announce() {
	close(s.now.changed)
	s.now.changed = make(chan struct{})
}

// expel forgets the generation and its partitions, and ends the round. The caller holds mu.
func (s *session) expel() {
	s.now.generation = assign.NoGeneration
	clear(s.owned)
	s.interrupt()
}

func (s *session) open() { s.change(func() { s.now.phase = steady }) }

// close returns the id to leave with, once.
func (s *session) close() (id string) {
	s.change(func() {
		s.expel()
		id, s.now.id = s.now.id, ""
	})
	return id
}

func (s *session) fail(err error) {
	s.change(func() {
		s.expel()
		s.fatal = err
	})
}

func (s *session) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fatal
}

func (s *session) current() (at standing, contact time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.now, s.contact
}

// holdings returns the standing, and the tenure of each partition that is owned under it.
func (s *session) holdings() (standing, map[cluster.TopicPartition]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.now, maps.Clone(s.owned)
}

// beginJoin returns the member's id and its claim. Interrupt is called once this round is in vain.
func (s *session) beginJoin(interrupt context.CancelFunc) (id string, claim assign.Subscription) {
	s.change(func() {
		s.now.phase, s.interrupt = joining, interrupt
		id, claim = s.now.id, assign.Subscription{Owned: assign.Partitions{}, Generation: s.now.generation}
		for tp := range s.owned {
			claim.Owned[tp.Topic] = append(claim.Owned[tp.Topic], tp.Partition)
		}
		if s.fatal != nil {
			interrupt()
		}
	})
	for _, numbers := range claim.Owned {
		slices.Sort(numbers)
	}
	return id, claim
}

// named records the id that the member is to join with.
func (s *session) named(id string) { s.change(func() { s.now.id = id }) }

// joined records a new generation. In one that the member missed, anyone may have had its partitions.
func (s *session) joined(id string, generation int32) {
	s.change(func() {
		if step := generation - s.now.generation; step != 0 && step != 1 {
			clear(s.owned)
		}
		s.now.id, s.now.generation, s.now.phase, s.contact = id, generation, syncing, time.Now()
	})
}

// synced records the member's assignment, and returns the partitions that it holds besides. Under
// an eager assignor there are none, because their next owners do not wait: they are lost.
func (s *session) synced(assigned assign.Partitions, cooperative bool) (surplus []cluster.TopicPartition) {
	s.change(func() {
		s.now.phase = steady
		if s.now.generation == assign.NoGeneration {
			return // The session ran out while the reply was on its way.
		}
		for tp := range s.owned {
			switch {
			case assigned.Has(tp.Topic, tp.Partition):
			case cooperative:
				surplus = append(surplus, tp)
			default:
				delete(s.owned, tp)
			}
		}
		s.tenures++
		for topic, numbers := range assigned {
			for _, n := range numbers {
				if tp := (cluster.TopicPartition{Topic: topic, Partition: n}); s.owned[tp] == 0 {
					s.owned[tp] = s.tenures
				}
			}
		}
	})
	return surplus
}

// joinFailed ends a join that brought no assignment.
func (s *session) joinFailed(err error, cooperative bool) {
	s.change(func() {
		if s.now.phase == syncing && !cooperative {
			clear(s.owned) // The plan may have reached the others.
		}
		s.now.phase = steady
		s.obey(err)
	})
}

// release gives partitions up.
func (s *session) release(partitions []cluster.TopicPartition) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, tp := range partitions {
		delete(s.owned, tp)
	}
}

// heard takes in the coordinator's answer to a request that was sent under a standing. During a
// join it is the join's own reply that decides.
func (s *session) heard(at standing, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at == s.now && at.phase == steady && s.obey(err) {
		s.announce()
	}
}

// obey acts on what an error says of the member, and reports whether the standing has changed.
// The caller holds mu.
func (s *session) obey(err error) bool {
	switch {
	case errors.Is(err, kerr.RebalanceInProgress):
		s.interrupt()
		return false
	case errors.Is(err, kerr.FencedInstanceID):
		s.fatal = err
	case errors.Is(err, kerr.UnknownMemberID):
		s.now.id = ""
	case !errors.Is(err, kerr.IllegalGeneration):
		return false
	}
	s.expel()
	return true
}

// touch notes that the coordinator counted the member in at some time after sent.
func (s *session) touch(sent time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sent.After(s.contact) {
		s.contact = sent
	}
}

// expire expels the member if it has been out of contact for the timeout, and reports whether it did.
func (s *session) expire(timeout time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.now.generation == assign.NoGeneration || time.Since(s.contact) < timeout {
		return false
	}
	s.expel()
	s.announce()
	return true
}

// isExpulsion reports whether err says that the group has gone on without the member.
func isExpulsion(err error) bool {
	return errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.IllegalGeneration)
}
