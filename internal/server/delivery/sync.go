package delivery

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/share"
)

// One call is of at most so many partitions, and ends with the one that brings it to so many runs.
const maxRoundPartitions, maxRoundRuns = 1000, 100_000

// round is one call to the coordinator.
type round struct {
	request  share.Sync
	settings config.Group
	loads    []ticket // One for each of the request's.
	saves    []ticket
}

// sync calls the coordinator for as long as there is something to ask. What gathers during one call shares the next.
func (g *group) sync() {
	var pause time.Duration
	for r := g.beginRound(); r != nil; r = g.beginRound() {
		r.findStarts()
		reply, err := g.manager.opts.Shares.Sync(g.manager.ctx, &r.request)
		g.endRound(r, reply, err)
		if err == nil {
			pause = 0
			continue
		}
		if pause = longer(pause); pause == maxPause {
			g.warn("a share group gets no records until its state can be stored; trying again", err)
		}
		notify.Sleep(g.manager.ctx, pause) // The loop ends if the manager has closed.
	}
}

// beginRound returns nil if the goroutine is to end.
func (g *group) beginRound() *round {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.unsynced = slices.DeleteFunc(g.unsynced, func(p *partition) bool { return p.dropped != nil })
	if len(g.unsynced) == 0 || g.manager.ctx.Err() != nil {
		g.syncing = false
		return nil
	}
	r := &round{request: share.Sync{Group: g.id}, settings: g.settings}
	taken := 0
	for runs := 0; taken < min(len(g.unsynced), maxRoundPartitions) && runs < maxRoundRuns; taken++ {
		runs += r.add(g.unsynced[taken])
	}
	g.unsynced = slices.Delete(g.unsynced, 0, taken)
	return r
}

// add returns the number of runs that the partition has to save.
func (r *round) add(p *partition) (runs int) {
	p.unsynced = false
	if p.records == nil {
		// Each try has an epoch of its own, so that one which arrives late cannot undo the next.
		p.fence = share.Fence{LeaderEpoch: p.source.LeaderEpoch(), StateEpoch: p.group.manager.stateEpoch.Add(1)}
		r.request.Loads = append(r.request.Loads, share.Load{ID: p.id, Fence: p.fence, Start: p.start})
		r.loads = append(r.loads, ticket{p, p.asked})
		return 0
	}
	save := share.Save{ID: p.id, Fence: p.fence}
	if p.noted > p.saved {
		save.Changes, save.State = p.noted, p.records.State()
	}
	r.request.Saves, r.saves = append(r.request.Saves, save), append(r.saves, ticket{p, p.asked})
	return len(save.State.Runs)
}

// findStarts looks up where each partition would start. That is kept from the first try,
// so that a coordinator that is slow to come does not make a group skip records.
func (r *round) findStarts() {
	for i := range r.request.Loads {
		if load := &r.request.Loads[i]; load.Start == share.NoOffset {
			load.Start = startOf(r.loads[i].partition.source, &r.settings)
		}
	}
}

// startOf follows share.auto.offset.reset. It returns share.NoOffset if the log cannot tell yet.
func startOf(source *replica.Partition, settings *config.Group) int64 {
	found, reset := replica.NoOffset, settings.ShareAutoOffsetReset
	var err error
	switch {
	case reset.Earliest:
		found, err = source.Earliest()
	case reset.ByDuration:
		found, err = source.OffsetForTime(max(time.Now().Add(-reset.Duration).UnixMilli(), 0), isolationOf(settings))
	}
	if err == nil && found == replica.NoOffset {
		found, err = source.Latest(isolationOf(settings))
	}
	if err != nil {
		return share.NoOffset
	}
	return found.Offset
}

func isolationOf(settings *config.Group) replica.Isolation {
	if settings.ShareReadCommitted {
		return replica.ReadCommitted
	}
	return replica.ReadUncommitted
}

// endRound takes in the reply, or after a failure has the partitions ask again.
func (g *group) endRound(r *round, reply share.Synced, failure error) {
	g.mu.Lock()
	defer g.unlock()
	for i, t := range r.loads {
		p := t.partition
		switch p.start = r.request.Loads[i].Start; {
		case p.dropped != nil:
		case failure != nil:
			p.ask()
		default:
			p.endLoad(t, reply.Loads[i])
		}
	}
	for i, t := range r.saves {
		switch p := t.partition; {
		case p.dropped != nil:
		case failure != nil:
			p.ask()
		default:
			p.endSave(t, &r.request.Saves[i], reply.Saves[i])
		}
	}
	g.announce()
}

func (p *partition) endLoad(t ticket, loaded share.Loaded) {
	g := p.group
	switch {
	case loaded.Err == nil:
		p.records = share.NewPartition(loaded.State, &g.rules)
		p.confirmed, p.confirmedAt = t.number, time.Now()
		p.findDead(loaded.State)
		p.wakeFirst()
	case errors.Is(loaded.Err, kerr.FencedLeaderEpoch):
		p.drop(kerr.NotLeaderForPartition)
	default:
		if errors.Is(loaded.Err, kerr.GroupIDNotFound) {
			p.start = share.NoOffset // It would be out of date by the time that the group has members.
		}
		if p.pause = longer(p.pause); p.pause == maxPause {
			g.warn("a share group cannot start on a partition; trying again", loaded.Err)
		}
		g.timers.Start(&p.timer, time.Now().Add(p.pause))
	}
}

func (p *partition) endSave(t ticket, save *share.Save, refusal error) {
	switch {
	case errors.Is(refusal, kerr.FencedLeaderEpoch):
		p.drop(kerr.NotLeaderForPartition)
	case errors.Is(refusal, kerr.PolicyViolation):
		p.group.warn("a share group's acknowledgements cannot be stored, so their records will be delivered again", refusal)
		fallthrough
	case refusal != nil:
		p.drop(share.ErrNotHeld)
	default:
		p.confirmed, p.confirmedAt = t.number, time.Now()
		p.saved = max(p.saved, save.Changes)
		if save.Changes > 0 && save.Changes >= p.archived { // An older state would bring back records that have their letters.
			p.findDead(save.State)
		}
		p.evictIfUnused()
	}
}
