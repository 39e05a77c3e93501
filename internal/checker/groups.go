package checker

import "slices"

// tenure is one member's hold on one partition. The coordinator gave it before the event assigned, and had not taken
// it back at the event proven.
type tenure struct {
	member                    int
	assigned, claimed, proven int
}

func (c *checker) applyTenure(e Event) {
	key := groupPartition{e.Group, e.Partition}
	if e.Kind == Assign {
		c.tenures[key] = slices.Insert(c.tenures[key], 0, &tenure{member: e.Member, assigned: c.event})
		return
	}
	latest := slices.IndexFunc(c.tenures[key], func(t *tenure) bool { return t.member == e.Member })
	if latest < 0 {
		c.report(Phantom, "member %d of group %q was never given %s", e.Member, e.Group, e.Partition)
		return
	}
	own := c.tenures[key][latest]
	if e.Kind == Claim {
		own.claimed = c.event
		return
	}
	own.proven = own.claimed
	for _, other := range c.tenures[key] {
		if other.member != own.member && other.assigned < own.proven && own.assigned < other.proven {
			c.report(TwoOwners, "%s in group %q was member %d's from event %d to %d, and member %d's from %d to %d",
				e.Partition, e.Group, own.member, own.assigned, own.proven, other.member, other.assigned, other.proven)
		}
	}
}

// queue is what a share group has done in one partition, by offset.
type queue struct {
	accepted, rejected, lettered map[int64]bool
	settled                      map[int64]int // The first event that says so.
}

func (c *checker) applyShare(e Event) {
	key, p := groupPartition{e.Group, e.Partition}, c.partition(e.Partition)
	if c.queues[key] == nil {
		c.queues[key] = &queue{map[int64]bool{}, map[int64]bool{}, map[int64]bool{}, map[int64]int{}}
	}
	switch q := c.queues[key]; e.Kind {
	case Deliver:
		entry := Entry{e.Offset, e.Record}
		p.read(0, entry)
		// An older member may have got it before, under a lock that has since run out.
		if at := q.settled[e.Offset]; at > 0 && at < c.joined[e.Member] {
			p.report(Returned, entry, "was settled at event %d, before member %d of group %q began", at, e.Member, e.Group)
		}
	case Accept:
		q.accepted[e.Offset] = true
	case Reject:
		q.rejected[e.Offset] = true
	case Settled:
		if q.settled[e.Offset] == 0 {
			q.settled[e.Offset] = c.event
		}
	case Letter:
		q.lettered[e.Offset] = true
	default:
		q.checkDrained(p, e.Group)
	}
}

// checkDrained allows no record to run out of deliveries, so the group needs a limit that faults do not reach.
func (q *queue) checkDrained(p *partition, group string) {
	for _, e := range p.lasting() {
		switch {
		case q.accepted[e.Offset]:
		case !q.rejected[e.Offset]:
			p.report(Dropped, e, "was neither accepted nor rejected, and group %q is done with it", group)
		case !q.lettered[e.Offset]:
			p.report(Dropped, e, "was rejected by group %q, and has no dead letter", group)
		}
	}
}
