package replica

import (
	"maps"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/controller"
)

// joinLag is how close a follower must be for the high watermark to start waiting for it. Without that wait, the
// follower of a busy leader might never be level with the high watermark at the moment of a report.
const joinLag = 500 * time.Millisecond

// reviewISR proposes to the controller that followers leave or join the in-sync set. The caller holds mu, and
// settles afterwards.
func (p *Partition) reviewISR(now time.Time) {
	l, log := p.leading, p.log.Offsets()
	var add []controller.Sender
	var remove []int32
	for _, f := range l.followers {
		lag := f.measureLag(log.End, now)
		switch {
		case l.proposal != nil:
		case f.inSync:
			if p.manager.tooFarBehind(f, lag) {
				remove = append(remove, f.id)
			}
		default:
			f.joining = lag <= joinLag && f.connected() && p.manager.isActive(f.subscription.feed.broker)
			// Below the epoch's start there may be committed records that the high watermark does not yet cover.
			if f.joining && f.synced >= max(p.highWatermark.Load(), l.epochStart) && f.start >= log.Start {
				add = append(add, f.subscription.feed.broker)
			}
		}
		if f.start < log.Start && f.connected() {
			f.subscription.promptSoon() // Retention tells nobody.
		}
	}
	if add != nil || remove != nil {
		l.proposal = &controller.ISRChange{
			PartitionID: p.id(), LeaderEpoch: p.epoch, PartitionEpoch: p.state.PartitionEpoch, Add: add, Remove: remove,
		}
		p.report()
	}
}

// measureLag returns how long ago the leader last had nothing that the follower now lacks.
func (f *follower) measureLag(end int64, now time.Time) time.Duration {
	if f.synced >= f.target {
		f.caughtUpAt, f.target, f.targetAt = f.targetAt, end, now
	}
	if f.synced >= end {
		f.caughtUpAt = now
	}
	return now.Sub(f.caughtUpAt)
}

// tooFarBehind is patient with a follower that is slow, but not with one that is not fetching at all.
func (m *Manager) tooFarBehind(f *follower, lag time.Duration) bool {
	cfg := m.opts.Config
	return lag > cfg.ReplicaLagTimeMax || !f.connected() && lag > cfg.SessionTimeout
}

// isActive reports whether the controller would let that run of a broker join an in-sync set.
func (m *Manager) isActive(run controller.Sender) bool {
	broker := m.Image().Broker(run.Broker)
	return broker.Active() && broker.Epoch == run.Epoch
}

// supervise says whether p leads followers, whose lag must then be looked at now and again.
func (m *Manager) supervise(p *Partition, on bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !on {
		delete(m.supervised, p)
		return
	}
	if m.supervised[p] = struct{}{}; len(m.supervised) == 1 {
		notify.Send(m.reviewWanted)
	}
}

// runSupervisor does not tick on a node that has no followers.
func (m *Manager) runSupervisor() {
	var due <-chan time.Time
	for {
		select {
		case <-m.running.Done():
			return
		case <-m.reviewWanted:
		case <-due:
		}
		m.mu.Lock()
		partitions := slices.Collect(maps.Keys(m.supervised))
		m.mu.Unlock()
		now := time.Now()
		for _, p := range partitions {
			p.review(now)
		}
		if due = nil; len(partitions) > 0 {
			due = time.After(min(m.opts.Config.SessionTimeout, m.opts.Config.ReplicaLagTimeMax) / 4)
		}
	}
}

func (p *Partition) review(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Err() != nil {
		return
	}
	p.reviewISR(now)
	p.settle()
	missed := func(f *follower) bool { return f.counted() && !f.connected() }
	if p.stranded.Store(slices.ContainsFunc(p.leading.followers, missed) && !p.manager.opts.InContact()); p.stranded.Load() {
		p.wakeAllWaiters() // Their producers would otherwise wait out their timeouts before they look for the next leader.
	}
}
