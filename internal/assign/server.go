package assign

import (
	"cmp"
	"slices"
)

// The assignors that a coordinator runs, beside [Range]. It sees to the handover itself, so they hold nothing back.
var (
	// Uniform is as even and as sticky as [CooperativeSticky] (KIP-848).
	Uniform = Assignor{Name: "uniform", place: placeUniform}
	// Simple is Uniform for a share group (KIP-932). Where there are more members than partitions,
	// it gives each partition to several, so that no member is idle.
	Simple = Assignor{Name: "simple", place: placeShared}
)

func placeUniform(g *group) {
	g.placeWithHolders()
	g.balance()
}

// placeShared makes enough copies of each partition to go round, and spreads the copies.
func placeShared(g *group) {
	for _, pool := range poolsOf(g) {
		copies := (len(pool.subscribers) + len(pool.partitions) - 1) / len(pool.partitions)
		for _, t := range pool.topics {
			t.partitions = slices.Repeat(t.partitions, copies)
		}
	}
	for i, m := range g.members {
		for name, numbers := range m.Owned {
			if t := g.byName[name]; t != nil && t.hasSubscriber(int32(i)) {
				t.holdCopies(int32(i), numbers)
			}
		}
	}
	g.balance()
}

// holdCopies leaves the member a copy of each partition, where one is still free.
func (t *topic) holdCopies(member int32, numbers []int32) {
	for _, n := range numbers {
		if n < 0 || int(n) >= t.size {
			continue
		}
		for at := int(n); at < len(t.partitions); at += t.size {
			if p := &t.partitions[at]; p.holder == nobody {
				p.owner, p.holder = member, member
				break
			}
		}
	}
}

func (g *group) balance() {
	pools := poolsOf(g)
	b := newBalancer(g, pools)
	if len(pools) == 1 {
		b.levelPool(pools[0], g.members)
		return
	}
	b.level(false)
	b.level(true)
}

// levelPool is level for the usual group, which has one subscription, in time that does not grow with the square of its size.
func (b *balancer) levelPool(pool *pool, all []Member) {
	held := func(member int32) int {
		if shares := b.seats[member].shares; len(shares) > 0 {
			return len(shares[0].held)
		}
		return 0
	}
	// Those who hold the most may keep the partitions that are left over. Of equals, the one to give a partition up is
	// the one that will hear of it first, so a newcomer to a large group need not wait for a whole heartbeat interval.
	members := slices.Clone(pool.subscribers)
	slices.SortStableFunc(members, func(x, y int32) int {
		if held(x) == held(y) && held(x) > len(pool.partitions)/len(members) {
			return all[y].HeardAt.Compare(all[x].HeardAt)
		}
		return cmp.Compare(held(y), held(x))
	})
	quota := func(rank int) int { return (len(pool.partitions) + len(members) - 1 - rank) / len(members) }

	var spare []*partition
	for rank, member := range members {
		for s := &b.seats[member]; s.load > quota(rank); {
			b.searches++
			spare = append(spare, b.take(member, s.shares[0]))
		}
	}
	for rank, member := range members {
		for b.seats[member].load < quota(rank) {
			b.give(member, pool, spare[0])
			spare = spare[1:]
		}
	}
}
