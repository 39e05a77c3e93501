// Package assign divides partitions among the members of a consumer group, and
// encodes what members and their leader tell each other. It does no I/O.
// Invariants:
//   - A plan depends on what the members say, not on the order they come in.
//   - A partition goes only to a member that subscribes to its topic, and to
//     at most one, except under [Simple].
//   - An eager plan gives out every partition that has a subscriber. A
//     cooperative one holds back those that must change hands, until a later
//     round in which the old owner no longer claims them.
package assign

import (
	"cmp"
	"slices"
	"time"
)

// Partitions is a set of partitions: for each topic, its numbers in order.
type Partitions map[string][]int32

// Has reports whether a partition is in the set.
func (p Partitions) Has(topic string, partition int32) bool {
	_, found := slices.BinarySearch(p[topic], partition)
	return found
}

// Member is a member of a group, as its leader sees it.
type Member struct {
	ID         string
	InstanceID string // Empty unless the member is static.
	Subscription
	// HeardAt is the time of its last heartbeat, which only a coordinator knows. The earliest is the next that is due.
	HeardAt time.Time
}

// Plan is each member's partitions, by member id. Every member has an entry.
type Plan map[string]Partitions

// Assignor is one way of dividing partitions.
type Assignor struct {
	// Name is the protocol's name in JoinGroup, which all clients share.
	Name string
	// Cooperative members keep their partitions while the group rebalances
	// (KIP-429). Under an eager assignor they first give up all of them.
	Cooperative bool

	place func(*group)
}

var (
	// Range gives each subscriber a run of each topic's partitions, so topics
	// of equal size put the same partition number on the same member.
	Range = Assignor{Name: "range", place: placeRanges}
	// RoundRobin deals all partitions to the members in turn.
	RoundRobin = Assignor{Name: "roundrobin", place: placeInTurn}
	// CooperativeSticky evens out the members' loads as far as their
	// subscriptions allow, and otherwise leaves partitions where they are.
	CooperativeSticky = Assignor{Name: "cooperative-sticky", Cooperative: true, place: placeSticky}
)

// Assign divides the partitions of topics, whose sizes are given by name.
func (a Assignor) Assign(members []Member, sizes map[string]int32) Plan {
	g := newGroup(members, sizes)
	a.place(g)
	return g.plan()
}

// Keep returns the plan in which members keep what they hold and gain nothing.
func Keep(members []Member, sizes map[string]int32) Plan {
	g := newGroup(members, sizes)
	g.placeWithHolders()
	return g.plan()
}

// nobody stands where a member's index would.
const nobody = -1

// group is a plan in the making. Members are known by their index.
type group struct {
	members []Member
	topics  []*topic // Those with partitions and subscribers, by name.
	byName  map[string]*topic
}

type topic struct {
	name        string
	subscribers []int32 // In order.
	size        int
	partitions  []partition // A whole number of copies of them all. Only [Simple] makes more than one.
}

func (t *topic) hasSubscriber(member int32) bool {
	_, found := slices.BinarySearch(t.subscribers, member)
	return found
}

type partition struct {
	owner   int32 // In the plan.
	holder  int32 // Before it.
	claimed bool  // Some member says that it holds the partition, rightly or not.
}

func newGroup(members []Member, sizes map[string]int32) *group {
	g := &group{members: slices.SortedFunc(slices.Values(members), compareMembers), byName: map[string]*topic{}}
	for i, m := range g.members {
		for _, name := range m.Topics {
			t := g.byName[name]
			if t == nil {
				if sizes[name] <= 0 {
					continue
				}
				t = &topic{name: name, size: int(sizes[name])}
				t.partitions = slices.Repeat([]partition{{owner: nobody, holder: nobody}}, t.size)
				g.byName[name], g.topics = t, append(g.topics, t)
			}
			if n := len(t.subscribers); n == 0 || t.subscribers[n-1] != int32(i) {
				t.subscribers = append(t.subscribers, int32(i))
			}
		}
	}
	slices.SortFunc(g.topics, func(a, b *topic) int { return cmp.Compare(a.name, b.name) })
	return g
}

// compareMembers puts static members first, by instance id, so that their
// places outlast the new member id that each restart brings (KIP-345).
func compareMembers(a, b Member) int {
	switch {
	case a.InstanceID != "" && b.InstanceID == "":
		return -1
	case a.InstanceID == "" && b.InstanceID != "":
		return 1
	}
	return cmp.Or(cmp.Compare(a.InstanceID, b.InstanceID), cmp.Compare(a.ID, b.ID))
}

// placeWithHolders finds who holds each partition, and leaves it there if that
// member still subscribes. Of rival claims the one from the later generation
// stands. In a tie neither does, so that both members let go.
func (g *group) placeWithHolders() {
	latest := map[*partition]int32{}
	for i, m := range g.members {
		for name, numbers := range m.Owned {
			t := g.byName[name]
			if t == nil {
				continue
			}
			subscribes := t.hasSubscriber(int32(i))
			for _, n := range numbers {
				if n < 0 || int(n) >= len(t.partitions) {
					continue
				}
				switch p := &t.partitions[n]; {
				case !p.claimed || m.Generation > latest[p]:
					*p, latest[p] = partition{owner: nobody, holder: nobody, claimed: true}, m.Generation
					if subscribes {
						p.owner, p.holder = int32(i), int32(i)
					}
				case m.Generation == latest[p]:
					p.owner, p.holder = nobody, nobody
				}
			}
		}
	}
}

func (g *group) plan() Plan {
	plan := make(Plan, len(g.members))
	for _, m := range g.members {
		plan[m.ID] = Partitions{}
	}
	for _, t := range g.topics {
		for n := range t.size {
			for at := n; at < len(t.partitions) && t.partitions[at].owner != nobody; at += t.size {
				owned := plan[g.members[t.partitions[at].owner].ID]
				if numbers := owned[t.name]; len(numbers) == 0 || numbers[len(numbers)-1] != int32(n) {
					owned[t.name] = append(numbers, int32(n))
				}
			}
		}
	}
	return plan
}
