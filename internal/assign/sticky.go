package assign

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// placeSticky leaves partitions with their holders, deals out the rest, and
// then passes partitions from fuller members to emptier ones until no chain of
// such passes would make the loads more even.
//
// It first does all that it can with the partitions that nobody holds. So the
// round that follows a revocation takes nothing more away, and ends the rebalance.
func placeSticky(g *group) {
	g.placeWithHolders()
	b := newBalancer(g, poolsOf(g))
	b.level(false)
	b.level(true)
	for _, t := range g.topics {
		for n := range t.partitions {
			if p := &t.partitions[n]; p.claimed && p.owner != p.holder {
				p.owner = nobody
			}
		}
	}
}

// pool is the partitions of all topics that have the same subscribers. They
// are interchangeable, so the usual group, with one subscription, has one pool.
type pool struct {
	subscribers []int32
	topics      []*topic
	partitions  []*partition
	searched    int // The last search that came by.
}

// share is what one member has of one pool. It is never empty.
type share struct {
	pool         *pool
	held, gained []*partition
}

type seat struct {
	load    int
	shares  []*share
	settled bool // No chain of passes from here can help.

	// How the last search that came by got here.
	searched int
	giver    int32
	source   *share
}

type balancer struct {
	seats    []seat
	searches int
	reached  []int32 // By the last search.
}

func newBalancer(g *group, pools []*pool) *balancer {
	b := &balancer{seats: make([]seat, len(g.members))}
	for _, pool := range pools {
		for _, p := range pool.partitions {
			if p.holder != nobody {
				b.give(p.holder, pool, p)
			}
		}
	}
	for _, pool := range pools {
		b.deal(pool)
	}
	return b
}

// deal gives each partition that nobody holds to the emptiest subscriber. It goes round them once for each level that it fills.
func (b *balancer) deal(pool *pool) {
	level, next := b.seats[b.emptiest(pool)].load, 0
	for _, p := range pool.partitions {
		if p.holder != nobody {
			continue
		}
		for b.seats[pool.subscribers[next]].load > level {
			if next++; next == len(pool.subscribers) {
				level, next = level+1, 0
			}
		}
		b.give(pool.subscribers[next], pool, p)
	}
}

// poolsOf returns first the pools that leave the least choice.
func poolsOf(g *group) (pools []*pool) {
	bySubscribers := map[string]*pool{}
	var key []byte
	for _, t := range g.topics {
		key = key[:0]
		for _, member := range t.subscribers {
			key = binary.BigEndian.AppendUint32(key, uint32(member))
		}
		found := bySubscribers[string(key)]
		if found == nil {
			found = &pool{subscribers: t.subscribers}
			bySubscribers[string(key)], pools = found, append(pools, found)
		}
		found.topics = append(found.topics, t)
		for n := range t.partitions {
			found.partitions = append(found.partitions, &t.partitions[n])
		}
	}
	slices.SortStableFunc(pools, func(a, b *pool) int { return cmp.Compare(len(a.subscribers), len(b.subscribers)) })
	return pools
}

// level evens out the loads. Unless takeHeld is set, it moves no partition
// away from its holder.
func (b *balancer) level(takeHeld bool) {
	for i := range b.seats {
		b.seats[i].settled = false
	}
	for from := b.fullest(); from != nobody; from = b.fullest() {
		to := b.search(from, takeHeld)
		if to == nobody {
			// Whatever these members have can only go to each other, and they are level.
			for _, member := range b.reached {
				b.seats[member].settled = true
			}
			continue
		}
		for ; to != from; to = b.seats[to].giver {
			s := &b.seats[to]
			b.give(to, s.source.pool, b.take(s.giver, s.source))
		}
	}
}

// search looks, breadth first, for the shortest chain of passes that ends at a
// member with at least two partitions fewer than from, and returns that member.
func (b *balancer) search(from int32, takeHeld bool) int32 {
	b.searches++
	b.seats[from].searched = b.searches
	b.reached = append(b.reached[:0], from)
	for i := 0; i < len(b.reached); i++ { //nolint:intrange // The list grows as the search goes.
		giver := b.reached[i]
		for _, source := range b.seats[giver].shares {
			if source.pool.searched == b.searches || !takeHeld && len(source.gained) == 0 {
				continue
			}
			b.reach(giver, source)
			if to := b.emptiest(source.pool); b.seats[to].load <= b.seats[from].load-2 {
				return to
			}
		}
	}
	return nobody
}

// reach adds to the search the members that giver could pass a partition of source to.
func (b *balancer) reach(giver int32, source *share) {
	source.pool.searched = b.searches
	for _, member := range source.pool.subscribers {
		if s := &b.seats[member]; s.searched != b.searches && !s.settled {
			s.searched, s.giver, s.source = b.searches, giver, source
			b.reached = append(b.reached, member)
		}
	}
}

func (b *balancer) fullest() int32 {
	best, most := int32(nobody), 0
	for i := range b.seats {
		if s := &b.seats[i]; s.load > most && !s.settled {
			best, most = int32(i), s.load
		}
	}
	return best
}

func (b *balancer) emptiest(pool *pool) int32 {
	best := pool.subscribers[0]
	for _, member := range pool.subscribers {
		if b.seats[member].load < b.seats[best].load {
			best = member
		}
	}
	return best
}

func (b *balancer) give(member int32, pool *pool, p *partition) {
	s := &b.seats[member]
	// The share is most often the one that was added last.
	i := len(s.shares) - 1
	for i >= 0 && s.shares[i].pool != pool {
		i--
	}
	if i < 0 {
		i, s.shares = len(s.shares), append(s.shares, &share{pool: pool})
	}
	if to := s.shares[i]; p.holder == member {
		to.held = append(to.held, p)
	} else {
		to.gained = append(to.gained, p)
	}
	p.owner = member
	s.load++
}

// take removes a partition from a member's share: one that it gained, if it can.
func (b *balancer) take(member int32, from *share) *partition {
	list := &from.gained
	if len(*list) == 0 {
		list = &from.held
	}
	// Picking at a different place each time gives a newcomer a mix of topics.
	i, last := b.searches%len(*list), len(*list)-1
	p := (*list)[i]
	(*list)[i], *list = (*list)[last], (*list)[:last]

	s := &b.seats[member]
	s.load--
	if len(from.held)+len(from.gained) == 0 {
		at := slices.Index(s.shares, from)
		s.shares = slices.Delete(s.shares, at, at+1)
	}
	return p
}
