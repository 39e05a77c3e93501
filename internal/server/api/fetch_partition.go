package api

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/stats"
	"github.com/klamm-io/klamm/internal/wire"
)

// fetchPartition is one partition of a session.
type fetchPartition struct {
	session *fetchSession
	partitionRef
	watch              replica.Watch
	pending, forgotten bool

	// What the consumer asks for.
	offset                        int64
	maxBytes                      int
	leaderEpoch, lastFetchedEpoch int32

	// What the last reading found.
	source   *replica.Partition
	seen     replica.Version
	found    wire.FetchReplyPartition
	traffic  *stats.Records // Of its topic.
	bytes    int            // Of its records, if it found any.
	caughtUp bool           // There was nothing to send.
	served   bool           // The reply has records of it.

	// What the consumer was last told.
	told partitionBounds
}

type partitionBounds struct{ highWatermark, lastStable, start int64 }

// Changed is called by the partition, on any goroutine.
func (p *fetchPartition) Changed() {
	s := p.session
	s.mu.Lock()
	s.changed = append(s.changed, p)
	s.mu.Unlock()
	notify.Send(s.wake)
}

func (p *fetchPartition) bounds() partitionBounds {
	return partitionBounds{p.found.HighWatermark, p.found.LastStableOffset, p.found.LogStartOffset}
}

// hasNews reports whether an incremental reply must have the partition.
func (p *fetchPartition) hasNews() bool {
	return p.found.Records != nil || p.found.ErrorCode != 0 || p.redirected() || p.bounds() != p.told
}

// redirected reports whether the consumer is told to fetch from another offset or replica.
func (p *fetchPartition) redirected() bool {
	return p.found.DivergingEpoch != nil || p.found.PreferredReadReplica != nil
}

func (p *fetchPartition) fail(code int16) {
	p.found = wire.FetchReplyPartition{Partition: p.partition, ErrorCode: code, HighWatermark: -1, LastStableOffset: -1, LogStartOffset: -1}
}

// divergence returns where the client's last epoch ends, if the client has records beyond that (KIP-595).
// A follower cannot tell, since it may be the one that is behind.
func (p *fetchPartition) divergence() (*wire.EpochEnd, error) {
	if p.lastFetchedEpoch < 0 || !p.source.Leads() {
		return nil, nil
	}
	end, err := p.source.EndOfEpoch(p.lastFetchedEpoch)
	switch {
	case err != nil:
		return nil, err
	case end.Epoch < 0 || p.offset < p.source.Offsets().Start:
		return nil, kerr.OffsetOutOfRange
	case end.Epoch < p.lastFetchedEpoch || end.EndOffset < p.offset:
		return new(end), nil
	}
	return nil, nil
}
