package fetcher

import (
	"slices"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

const (
	// followTime is how long a follower is read before the leader is asked to choose again.
	followTime = time.Minute
	// leadersOnlyTime is how long leaders are told no rack after a follower has failed. A leader that is told one
	// sends no records, and may well name the same follower.
	leadersOnlyTime = 10 * time.Second
	// followerPatience is how long a follower may be silent beyond the time that it was asked to wait.
	followerPatience = 2 * transport.OverdueAfter
)

// referral is a leader's word that a stream is better read from a follower (KIP-392). The zero value is none.
type referral struct {
	broker, leaderEpoch int32
	until               time.Time
}

// refer takes in the follower that a leader has named.
func (a *ask) refer(follower int32) {
	a.stream.referral = referral{broker: follower, leaderEpoch: a.leaderEpoch, until: time.Now().Add(followTime)}
}

// follower returns the follower to read a stream from, for as long as its referral holds.
func (f *Fetcher) follower(p *round, s *Stream, partition *cluster.Partition) (transport.Node, bool) {
	r := s.referral
	if !r.until.After(p.now) || r.leaderEpoch != partition.LeaderEpoch || r.broker == partition.Leader {
		s.referral = referral{}
		return transport.Node{}, false
	}
	broker, listed := p.snapshot.Brokers[r.broker]
	if !listed || !slices.Contains(partition.ISR, r.broker) || f.sources[r.broker].silent(p) {
		f.backToLeader(s)
		return transport.Node{}, false
	}
	return broker.Node, true
}

// silent reports whether the source, which may be nil, has let its Fetch wait for too long.
func (src *source) silent(p *round) bool {
	return src != nil && src.flight != nil && p.due(retry{at: src.flight.sent.Add(src.flight.maxWait + followerPatience)})
}

// backToLeader gives up on a stream's follower.
func (f *Fetcher) backToLeader(s *Stream) {
	s.referral, f.leadersOnlyUntil = referral{}, time.Now().Add(leadersOnlyTime)
	f.cluster.Refresh()
	f.replan()
}

// rack returns the rack to name in a Fetch.
func (f *Fetcher) rack(p *round, asks []ask) string {
	if p.now.Before(f.leadersOnlyUntil) && !slices.ContainsFunc(asks, func(a ask) bool { return a.ofFollower }) {
		return ""
	}
	return f.config.Rack
}
