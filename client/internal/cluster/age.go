package cluster

import "time"

// Age is the time since the latest refresh, or zero before the first.
func (s *Snapshot) Age() time.Duration {
	if s.takenAt.IsZero() {
		return 0
	}
	return time.Since(s.takenAt)
}
