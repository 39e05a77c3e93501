package delivery

import (
	"container/list"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/share"
)

// partition is a share partition from its load until it is dropped, which is no later than the end of the leader epoch.
// The group's mutex guards all but the first three fields.
type partition struct {
	group  *group
	id     share.PartitionID
	source *replica.Partition

	records *share.Partition // Nil until it is loaded, and once it is dropped.
	dropped error            // Why, if it has been.
	start   int64            // Where to start if the group has no state, or share.NoOffset until that is looked up.
	fence   share.Fence
	timer   machine.Timer // For the next lock to run out, or before the load, for the next try.
	due     time.Time     // When the timer fires, if it is running for a lock.
	pause   time.Duration // Between tries to load.

	seats int
	queue list.List // Of the wake channels of the fetches under way. Only the first may acquire.

	unsynced         bool   // It is in the group's list.
	asked, confirmed uint64 // The numbers of tickets.
	confirmedAt      time.Time
	// These are counts of records.Changes: the last that has a ticket, that is committed, and that archived dead records.
	noted, saved, archived uint64
}

// partitionOf returns the share partition for a leader epoch, which it starts to load if it is new.
func (g *group) partitionOf(id share.PartitionID, source *replica.Partition) (*partition, error) {
	if err := source.Err(); err != nil { // Checked under the mutex, so that Apply cannot miss a partition.
		return nil, err
	}
	p := g.partitions[id]
	if p != nil && p.source == source {
		return p, nil
	}
	if p != nil {
		p.drop(p.source.Err())
	}
	p = &partition{group: g, id: id, source: source, start: share.NoOffset}
	p.timer.Fire = p.fire
	g.partitions[id] = p
	p.ask()
	return p, nil
}

// ticket is the wait for the coordinator to confirm a partition, with all the changes made before the ticket was taken.
// The zero value is a wait that has succeeded.
type ticket struct {
	partition *partition
	number    uint64
}

func (t ticket) outcome() (decided bool, err error) {
	if t.partition == nil || t.partition.confirmed >= t.number {
		return true, nil
	}
	return t.partition.dropped != nil, t.partition.dropped
}

// ask puts the partition in the next call to the coordinator.
func (p *partition) ask() ticket {
	if !p.unsynced {
		p.unsynced = true
		p.group.unsynced = append(p.group.unsynced, p)
	}
	p.asked++
	return ticket{p, p.asked}
}

// changed follows any change to the records: it has them saved, and lets the first in the queue look at them.
func (p *partition) changed() {
	p.note()
	p.wakeFirst()
}

// note has the records saved if they need it.
func (p *partition) note() {
	if changes := p.records.Changes(); changes > p.noted {
		p.noted = changes
		p.ask()
	}
}

func (p *partition) wakeFirst() {
	if first := p.queue.Front(); first != nil {
		notify.Send(first.Value.(chan struct{}))
	}
}

// locked follows the setting or renewal of locks. A timer that is early is left alone.
func (p *partition) locked(now time.Time) {
	if deadline := now.Add(p.group.rules.LockDuration); !p.timer.Running() || deadline.Before(p.due) {
		p.expireAt(deadline)
	}
}

func (p *partition) expireAt(deadline time.Time) {
	p.due = deadline
	p.group.timers.Start(&p.timer, deadline)
}

func (p *partition) fire() {
	if p.records == nil {
		p.ask()
		return
	}
	if next := p.records.Expire(time.Now()); !next.IsZero() {
		p.expireAt(next)
	}
	p.changed()
}

// evictIfUnused drops a partition that has no member, and so no lock, and nothing left to do.
func (p *partition) evictIfUnused() {
	saved := p.records == nil || p.noted == p.saved
	if p.seats == 0 && saved && p.dropped == nil && p.group.dead[p] == nil {
		p.drop(share.ErrNotHeld)
	}
}

// drop forgets the partition, and fails its tickets with the reason.
func (p *partition) drop(reason error) {
	g := p.group
	p.records, p.dropped = nil, reason
	delete(g.partitions, p.id)
	delete(g.dead, p)
	g.timers.Stop(&p.timer)
	g.announce()
	for place := p.queue.Front(); place != nil; place = place.Next() {
		notify.Send(place.Value.(chan struct{}))
	}
}
