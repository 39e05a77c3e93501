package replica

import (
	"slices"
	"sync/atomic"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// following is a follower's side of replication, for one partition and epoch.
type following struct {
	partition *Partition
	source    *source

	prompted, paused, failed, toMend atomic.Bool

	// The partition's mu guards the rest.
	slot  int64 // Of the latest fetch.
	phase phase
	// leader is what the leader last said of its log.
	leader   bounds
	reported progress
	// trimmed is the start of the log, as far as that is durable.
	trimmed   int64
	throttled bool
	allowance int64 // What the leader has been allowed and has not used.

	// No fetch begins while a cut is wanted. Once it is under way, cutDone is set.
	cut     *cut
	cutDone chan struct{}
}

// phase is how far a standing fetch has come.
type phase int8

const (
	asked    phase = iota // The leader has yet to compare logs.
	accepted              // Records flow.
	over                  // The next fetch needs a new slot.
)

func newFollowing(p *Partition, state *metadata.Partition, cfg *config.Topic) *following {
	m := p.manager
	f := &following{partition: p, source: m.sourceFor(state.Leader)}
	// No leader of this epoch has heard from this run of the node, so none can be about to count on it.
	if !holdsAllCommitted(state, m.nodeID) && (p.damaged() || cfg.Compact && mayHaveMissedTombstones(p, state)) {
		f.cut = &cut{reset: true}
	}
	return f
}

// mayHaveMissedTombstones reports whether the log may have values whose tombstones the leader has dropped. They are
// kept until every replica has them, but some may have gone before this one came or lost its log. So it cannot finish
// a copy that it began elsewhere or earlier.
func mayHaveMissedTombstones(p *Partition, state *metadata.Partition) bool {
	return slices.Contains(state.Rebuilding, p.manager.nodeID) && p.log.Offsets().End > 0
}

func (f *following) prompt() { f.source.prompted.push(f, &f.prompted) }

// configure follows the partition's state. The caller holds mu.
func (f *following) configure(cfg *config.Topic) {
	p := f.partition
	f.throttled = !p.inSync.Load() && cfg.FollowerThrottled.Has(p.id().Partition, p.manager.nodeID)
	if f.cut != nil || p.inSync.Load() && p.log.HasOldCopy() {
		f.mend()
	}
	f.prompt()
}

// stop ends the fetch of a partition whose epoch has ended, and waits for a cut that is under way.
func (f *following) stop() {
	f.source.remove(f)
	f.prompt()
	f.partition.mu.Lock()
	done := f.cutDone
	f.partition.mu.Unlock()
	if done != nil {
		<-done
	}
}

// appendRequests appends what the leader has yet to be told. Only the source's writer calls it.
func (f *following) appendRequests(dst []byte) []byte {
	p, s := f.partition, f.source
	p.mu.Lock()
	defer p.mu.Unlock()
	standing := s.inSlot(f.slot) == f
	if standing && (f.phase == over || p.Err() != nil) {
		s.freeSlot(f.slot)
		dst, standing = (&request{kind: kindStop, slot: f.slot}).appendTo(dst), false
	}
	switch {
	case !standing && p.Err() == nil && f.cut == nil && !f.failed.Load() && p.log.Err() == nil:
		f.slot, f.phase, f.reported, f.allowance = s.takeSlot(f), asked, progress{synced: unknown}, 0
		fetch := request{kind: kindFetch, slot: f.slot, partition: p.id(), leaderEpoch: p.epoch, allowance: f.allow()}
		fetch.lastEpoch, fetch.offset = p.log.Tip()
		return fetch.appendTo(dst)
	case standing && f.phase == accepted:
		now := progress{start: f.trimmed, synced: p.synced.Load()}
		if allowance := f.allow(); allowance != 0 || now != f.reported {
			f.reported = now
			return (&request{kind: kindProgress, slot: f.slot, progress: now, allowance: allowance}).appendTo(dst)
		}
	}
	return dst
}

// allow returns a new allowance for the leader, or 0 if there is none to give. The caller holds mu.
func (f *following) allow() int64 {
	p := f.partition
	switch {
	case f.throttled && f.allowance == unlimited: // Only a new fetch can take that back.
		f.phase = over
		f.prompt()
		return 0
	case !f.throttled && f.allowance != unlimited:
		f.allowance = unlimited
	case f.allowance == 0 && f.leader.end > p.log.Offsets().End:
		if f.allowance = int64(p.manager.followerThrottle.take(p.manager.opts.Config.ReplicaFetchMaxBytes)); f.allowance == 0 {
			f.source.paused.push(f, &f.paused)
		}
	default:
		return 0
	}
	return f.allowance
}

// handle acts on a leader's message. Only the source's reader calls it.
func (f *following) handle(r *reply) {
	p := f.partition
	p.mu.Lock() // Held through the append, so that neither the epoch nor the fetch can end in the middle of it.
	defer p.mu.Unlock()
	if p.Err() != nil || f.slot != r.slot || f.phase == over {
		return
	}
	switch r.kind {
	case kindDiverged:
		f.endFetch(f.cutToMatch(r.epoch, r.offset))
	case kindRestart:
		f.endFetch(&cut{offset: r.offset, reset: true})
	default:
		if err := f.store(r); err != nil {
			p.manager.warn("cannot store records from the leader; will try again", p.log, err)
			f.source.failed.push(f, &f.failed)
			f.endFetch(nil)
		}
	}
}

func (f *following) endFetch(c *cut) {
	if f.phase, f.cut = over, c; c != nil {
		f.mend()
	}
	f.prompt()
}

// cutToMatch returns the cut that removes what the leader cannot have, given where an epoch ends in its log.
// The next fetch may show that more must go (KIP-279).
func (f *following) cutToMatch(epoch int32, leaderEnd int64) *cut {
	log := f.partition.log
	_, ownEnd := log.EndOfEpoch(epoch)
	end := log.Offsets().End
	offset := min(leaderEnd, end)
	if ownEnd >= 0 {
		offset = min(offset, ownEnd)
	}
	// If there is nothing to cut, the log is empty, and what differs is only the epoch that it remembers.
	return &cut{offset: offset, reset: offset == end}
}

// store appends the records of a message, and takes in its bounds. The caller holds mu.
func (f *following) store(r *reply) error {
	p := f.partition
	news := f.phase == asked || f.throttled
	if len(r.records) > 0 {
		offsets, err := p.log.AppendCopy(r.records)
		if err != nil {
			return err
		}
		if offsets.Synced > p.synced.Load() { // With write.caching, no sync will say so.
			p.synced.Store(offsets.Synced)
			news = true
		}
		if f.allowance > 0 {
			p.manager.followerThrottle.correct(int(f.allowance), len(r.records))
			f.allowance = 0
		}
	}
	f.phase, f.leader = accepted, r.bounds
	p.log.SetReplicated(r.replicated)
	p.settle()
	if r.start > f.trimmed {
		f.mend()
	}
	if news {
		f.prompt()
	}
	return nil
}
