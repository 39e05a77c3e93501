package replica

import (
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/controller"
)

// unknown is the synced offset of a follower that has yet to report.
const unknown = -1

// leading is what a leader knows of the other replicas. The partition's mu guards it.
type leading struct {
	epochStart int64 // The end of the log when the epoch began.
	followers  []*follower
	replicated int64 // Every replica has the log below this.
	throttled  bool
	caching    bool
	// proposal is the change to the in-sync set that the controller may be about to make. There is one at a time.
	proposal *controller.ISRChange
}

// follower is another replica, as its leader sees it.
type follower struct {
	id           int32
	subscription *subscription // The latest, which may have ended.
	progress

	// The high watermark waits for a follower that is joining just as for one that is in sync, because
	// the controller may have added it, and may elect it, before the leader hears of that.
	inSync, joining bool

	// When the follower has synced up to target, it has all that the leader had at targetAt.
	target               int64
	targetAt, caughtUpAt time.Time
}

func (f *follower) counted() bool { return f.inSync || f.joining }

func (f *follower) connected() bool { return f.subscription != nil && !f.subscription.ended.Load() }

func (l *leading) follower(id int32) *follower {
	for _, f := range l.followers {
		if f.id == id {
			return f
		}
	}
	return nil
}

// configureLeader follows the partition's state. Within an epoch, replicas are only ever added. The caller holds mu.
func (p *Partition) configureLeader(cfg *config.Topic) {
	l, self := p.leading, p.manager.nodeID
	l.throttled, l.caching = cfg.LeaderThrottled.Has(p.id().Partition, self), cfg.WriteCaching
	if len(p.state.Replicas) == 1 {
		return
	}
	if l.proposal != nil && l.proposal.PartitionEpoch != p.state.PartitionEpoch {
		l.proposal = nil // It has been decided, or can no longer be.
	}
	now := time.Now()
	for _, id := range p.state.Replicas {
		if id == self {
			continue
		}
		f := l.follower(id)
		if f == nil {
			f = &follower{id: id, progress: progress{synced: unknown}}
			l.followers = append(l.followers, f)
		}
		if inSync := slices.Contains(p.state.ISR, id); inSync != f.inSync {
			f.inSync, f.joining = inSync, false
			f.targetAt, f.caughtUpAt = time.Time{}, time.Time{}
			if inSync {
				f.targetAt, f.caughtUpAt = now, now
			}
		}
	}
	if !p.hasFollowers.Swap(true) {
		p.manager.supervise(p, true)
	}
	p.reviewISR(now)
}

// countReplicas returns the offset below which records are committed, or 0 if it cannot vouch for any.
// The caller holds mu.
func (p *Partition) countReplicas() (committed int64) {
	l := p.leading
	committed, before := p.synced.Load(), l.replicated
	l.replicated = committed
	for _, f := range l.followers {
		l.replicated = max(0, min(l.replicated, f.synced))
		if l.caching && !f.connected() { // A power cut may have taken some of what it reported.
			l.replicated = 0
		}
		if f.counted() {
			committed = min(committed, f.synced)
		}
	}
	if p.log.SetReplicated(l.replicated); l.replicated != before {
		l.promptFeedsSoon()
	}
	if p.belowMinISR.Load() {
		return 0
	}
	return committed
}

// noteProgress takes a follower's report.
func (p *Partition) noteProgress(s *subscription, reported progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.leading.follower(s.feed.broker.Broker)
	if f.subscription != s || p.Err() != nil {
		return
	}
	trimmed := reported.start != f.start
	f.progress = reported
	if !f.inSync {
		p.reviewISR(time.Now())
	}
	p.settle()
	if trimmed {
		p.announce()
	}
}

// Holds reports whether a broker's replica is in sync, and can serve a consumer that is at offset.
func (p *Partition) Holds(broker int32, offset int64) bool {
	if p.leading == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.leading.follower(broker)
	return f != nil && f.inSync && f.connected() && f.start <= offset && offset <= f.synced
}

// promptFeeds has the followers sent what was just appended. The caller holds mu.
func (l *leading) promptFeeds() {
	for _, f := range l.followers {
		if f.connected() {
			f.subscription.prompt()
		}
	}
}

// promptFeedsSoon is for news that can wait a little for the next records. The caller holds mu.
func (l *leading) promptFeedsSoon() {
	for _, f := range l.followers {
		if f.connected() {
			f.subscription.promptSoon()
		}
	}
}
