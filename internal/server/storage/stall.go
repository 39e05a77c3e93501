package storage

import (
	"sync"
	"time"
)

// stall times one kind of work that acknowledgements wait for.
type stall struct {
	mu       sync.Mutex
	underWay int
	since    time.Time // When some last ended, or when there was last none.
}

func (s *stall) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.underWay++; s.underWay == 1 {
		s.since = time.Now()
	}
}

func (s *stall) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.underWay--; s.underWay > 0 {
		s.since = time.Now()
	}
}

func (s *stall) duration() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.underWay == 0 {
		return 0
	}
	return time.Since(s.since)
}

// Stalled returns for how long appends have been waiting for the disk with no result. A checkpoint does not count,
// since it may have gigabytes to sync.
func (s *Store) Stalled() time.Duration {
	return max(s.committer.rounds.duration(), s.committer.selfSyncs.duration())
}
