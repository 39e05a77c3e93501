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
	generation int32 // Or the member epoch.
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
	owned   map[cluster.TopicPartition]int
	tenures int
	// announced is what the listener takes to be its own, by tenure.
	announced map[cluster.TopicPartition]int
	guidance
	interval  time.Duration      // Between heartbeats.
	interrupt context.CancelFunc // Ends the current round.
	fatal     error
}

func newSession(interval time.Duration) *session {
	return &session{
		now:   standing{generation: assign.NoGeneration, changed: make(chan struct{})},
		owned: map[cluster.TopicPartition]int{}, announced: map[cluster.TopicPartition]int{},
		interval: interval, interrupt: func() {},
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
	s.target = nil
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

func (s *session) forgetFailure() { s.change(func() { s.fatal = nil }) }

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

func (s *session) heartbeatInterval() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.interval
}

// holdings returns the standing, and the tenure of each partition that is owned under it.
func (s *session) holdings() (standing, map[cluster.TopicPartition]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.now, maps.Clone(s.owned)
}

// named records the id that the member is to join with.
func (s *session) named(id string) { s.change(func() { s.now.id = id }) }

// release gives partitions up.
func (s *session) release(partitions []cluster.TopicPartition) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, tp := range partitions {
		delete(s.owned, tp)
	}
}

// unannounced returns the tenures of the partitions that the listener has yet to hear of.
func (s *session) unannounced() map[cluster.TopicPartition]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	fresh := maps.Clone(s.owned)
	maps.DeleteFunc(fresh, func(tp cluster.TopicPartition, _ int) bool { return s.announced[tp] != 0 })
	return fresh
}

func (s *session) announcedAmong(partitions []cluster.TopicPartition) []cluster.TopicPartition {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(partitions), func(tp cluster.TopicPartition) bool { return s.announced[tp] == 0 })
}

func (s *session) noteAnnounced(tenures map[cluster.TopicPartition]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(s.announced, tenures)
}

func (s *session) noteWithdrawn(partitions []cluster.TopicPartition) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, tp := range partitions {
		delete(s.announced, tp)
	}
}

// lost returns the partitions that have been taken from the member since the listener heard of them.
func (s *session) lost() (lost []cluster.TopicPartition) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for tp, tenure := range s.announced {
		if s.owned[tp] != tenure {
			lost = append(lost, tp)
		}
	}
	return lost
}

// unbroken returns the standing, and whether all the partitions have been the member's since the listener heard of them.
func (s *session) unbroken(partitions []cluster.TopicPartition) (standing, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.now, !slices.ContainsFunc(partitions, func(tp cluster.TopicPartition) bool {
		return s.owned[tp] == 0 || s.owned[tp] != s.announced[tp]
	})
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
	case !isExpulsion(err):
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
	return errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.FencedMemberEpoch)
}
