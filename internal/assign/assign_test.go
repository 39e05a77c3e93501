package assign

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func subscriber(id string, topics ...string) Member {
	return Member{ID: id, Subscription: Subscription{Topics: topics, Generation: NoGeneration}}
}

func (m Member) holding(generation int32, owned Partitions) Member {
	m.Generation, m.Owned = generation, owned
	return m
}

func (m Member) static(instance string) Member {
	m.InstanceID = instance
	return m
}

func TestPlans(t *testing.T) {
	sizes := map[string]int32{"x": 3, "y": 3, "z": 1}
	for name, c := range map[string]struct {
		assign  func([]Member, map[string]int32) Plan
		members []Member
		want    Plan
	}{
		"range gives the first members the extra partition of each topic": {
			Range.Assign, []Member{subscriber("b", "x", "y"), subscriber("a", "x", "y")},
			Plan{"a": {"x": {0, 1}, "y": {0, 1}}, "b": {"x": {2}, "y": {2}}},
		},
		"range orders static members by instance, before the others": {
			Range.Assign, []Member{subscriber("a", "x"), subscriber("b", "x").static("2"), subscriber("c", "x").static("1")},
			Plan{"c": {"x": {0}}, "b": {"x": {1}}, "a": {"x": {2}}},
		},
		"a missing or repeated topic does no harm": {
			Range.Assign, []Member{subscriber("a", "z", "z", "missing"), subscriber("b", "z")},
			Plan{"a": {"z": {0}}, "b": {}},
		},
		"round robin carries the turn from topic to topic": {
			RoundRobin.Assign, []Member{subscriber("a", "x", "y"), subscriber("b", "x", "y")},
			Plan{"a": {"x": {0, 2}, "y": {1}}, "b": {"x": {1}, "y": {0, 2}}},
		},
		"round robin passes over members that do not subscribe": {
			RoundRobin.Assign, []Member{subscriber("a", "x"), subscriber("b", "x", "y"), subscriber("c", "y", "z")},
			Plan{"a": {"x": {0, 2}}, "b": {"x": {1}, "y": {0, 2}}, "c": {"y": {1}, "z": {0}}},
		},
		"the claim from the later generation stands": {
			CooperativeSticky.Assign, []Member{subscriber("a", "z").holding(4, Partitions{"z": {0}}), subscriber("b", "z").holding(5, Partitions{"z": {0}})},
			Plan{"a": {}, "b": {"z": {0}}},
		},
		"both sides of a tie let go": {
			CooperativeSticky.Assign, []Member{subscriber("a", "z").holding(5, Partitions{"z": {0}}), subscriber("b", "z").holding(5, Partitions{"z": {0}})},
			Plan{"a": {}, "b": {}},
		},
		"a partition waits for a holder that no longer subscribes": {
			CooperativeSticky.Assign, []Member{subscriber("a").holding(5, Partitions{"z": {0, 7}}), subscriber("b", "z")},
			Plan{"a": {}, "b": {}},
		},
		"keep moves nothing": {
			Keep, []Member{subscriber("a", "x").holding(5, Partitions{"x": {0, 1}}), subscriber("b", "x")},
			Plan{"a": {"x": {0, 1}}, "b": {}},
		},
	} {
		if diff := cmp.Diff(c.want, c.assign(c.members, sizes)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

type place struct {
	topic string
	n     int32
}

type failer interface{ Fatalf(string, ...any) }

// owners fails if a partition has two owners, does not exist, or is with a member that does not want it.
func owners(t failer, plan Plan, members []Member, sizes map[string]int32) map[place]string {
	owner := map[place]string{}
	for _, m := range members {
		for topic, numbers := range plan[m.ID] {
			for _, n := range numbers {
				if other, taken := owner[place{topic, n}]; taken || n >= sizes[topic] || !slices.Contains(m.Topics, topic) {
					t.Fatalf("%s got %s-%d of %d, which %q has; it wants %q", m.ID, topic, n, sizes[topic], other, m.Topics)
				}
				owner[place{topic, n}] = m.ID
			}
		}
	}
	return owner
}

func mustBeComplete(t failer, plan Plan, members []Member, sizes map[string]int32) {
	wanted, total := map[string]bool{}, 0
	for _, m := range members {
		for _, topic := range m.Topics {
			if !wanted[topic] {
				wanted[topic], total = true, total+int(sizes[topic])
			}
		}
	}
	if got := len(owners(t, plan, members, sizes)); got != total {
		t.Fatalf("%d of %d partitions have an owner", got, total)
	}
}

func count(p Partitions) (n int) {
	for _, numbers := range p {
		n += len(numbers)
	}
	return n
}

// mustBeLevel fails if a chain of passes leads from a member to one with at least two partitions fewer.
func mustBeLevel(t failer, plan Plan, members []Member) {
	for _, from := range members {
		reached := []string{from.ID}
		for i := 0; i < len(reached); i++ {
			for _, to := range members {
				if !slices.Contains(reached, to.ID) && slices.ContainsFunc(to.Topics, func(topic string) bool { return len(plan[reached[i]][topic]) > 0 }) {
					if reached = append(reached, to.ID); count(plan[to.ID]) <= count(plan[from.ID])-2 {
						t.Fatalf("%s could pass a partition on to %s in %v", from.ID, to.ID, plan)
					}
				}
			}
		}
	}
}

var topicNames = []string{"v", "w", "x", "y", "z"}

// drawGroup returns members that hold an arbitrary part of the partitions, in any state of balance.
func drawGroup(t *rapid.T, uniform bool) ([]Member, map[string]int32) {
	members := make([]Member, rapid.IntRange(1, 8).Draw(t, "members"))
	for i := range members {
		members[i] = subscriber(fmt.Sprint("m", i), topicNames...).holding(1, Partitions{})
		if !uniform {
			members[i].Topics = rapid.SliceOfN(rapid.SampledFrom(topicNames), 0, 4).Draw(t, "topics")
		}
	}
	sizes := map[string]int32{}
	for _, topic := range topicNames {
		sizes[topic] = rapid.Int32Range(0, 12).Draw(t, "size")
		for n := range sizes[topic] {
			if i := rapid.IntRange(-1, len(members)-1).Draw(t, "holder"); i >= 0 {
				members[i].Owned[topic] = append(members[i].Owned[topic], n)
			}
		}
	}
	return members, sizes
}

func following(plan Plan, members []Member) []Member {
	next := slices.Clone(members)
	for i, m := range next {
		next[i] = m.holding(m.Generation+1, plan[m.ID])
	}
	return next
}

func TestEagerPlansGiveEachPartitionOneOwner(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, sizes := drawGroup(t, false)
		mustBeComplete(t, Range.Assign(members, sizes), members, sizes)
		mustBeComplete(t, RoundRobin.Assign(members, sizes), members, sizes)
	})
}

func TestEagerPlansAreEven(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, sizes := drawGroup(t, true)
		mustBeLevel(t, RoundRobin.Assign(members, sizes), members)
		mustBeLevel(t, Range.Assign(members, map[string]int32{"x": sizes["x"]}), members)
	})
}

func TestPlansDoNotDependOnTheOrderOfMembers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, sizes := drawGroup(t, false)
		shuffled := rapid.Permutation(members).Draw(t, "order")
		for _, a := range []Assignor{Range, RoundRobin, CooperativeSticky} {
			if diff := cmp.Diff(a.Assign(members, sizes), a.Assign(shuffled, sizes)); diff != "" {
				t.Fatalf("%s: %s", a.Name, diff)
			}
		}
	})
}

func TestCooperativeRebalanceHandsOverInTwoRounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, sizes := drawGroup(t, rapid.Bool().Draw(t, "uniform"))
		first := CooperativeSticky.Assign(members, sizes)
		for p, owner := range owners(t, first, members, sizes) {
			for _, m := range members {
				if m.ID != owner && m.Owned.Has(p.topic, p.n) {
					t.Fatalf("%v went to %s while %s held it", p, owner, m.ID)
				}
			}
		}

		members = following(first, members)
		second := CooperativeSticky.Assign(members, sizes)
		mustBeComplete(t, second, members, sizes)
		mustBeLevel(t, second, members)
		if diff := cmp.Diff(second, CooperativeSticky.Assign(following(second, members), sizes)); diff != "" {
			t.Fatalf("a balanced group changed: %s", diff)
		}
	})
}

func TestStickyMovesTheFewestPartitionsInAUniformGroup(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, sizes := drawGroup(t, true)
		plan := rapid.SampledFrom([]*Assignor{&CooperativeSticky, &Uniform}).Draw(t, "assignor").Assign(members, sizes)
		var total, moved, fewest int
		for _, size := range sizes {
			total += int(size)
		}
		quota, extras := total/len(members), total%len(members)
		for _, m := range members {
			for topic, numbers := range m.Owned {
				moved += len(slices.DeleteFunc(slices.Clone(numbers), func(n int32) bool { return plan[m.ID].Has(topic, n) }))
			}
			if over := count(m.Owned) - quota; over > 0 {
				fewest += over - min(extras, 1)
				extras = max(extras-1, 0)
			}
		}
		if moved != fewest {
			t.Fatalf("moved %d partitions, want %d", moved, fewest)
		}
	})
}

// largeGroups returns groups of 500 members, over 10,000 partitions that one member holds as far as it can.
func largeGroups() (groups map[string][]Member, sizes map[string]int32) {
	sizes, groups = map[string]int32{}, map[string][]Member{}
	for i := range 500 {
		sizes[fmt.Sprintf("t%03d", i)] = 20
	}
	topics, random := slices.Sorted(maps.Keys(sizes)), rand.New(rand.NewPCG(1, 2))
	for name, subscription := range map[string]func(i int) []string{
		"uniform": func(int) []string { return topics },
		"nested":  func(i int) []string { return topics[i:] },
		"chain":   func(i int) []string { return topics[i/2 : min(i+2, 500)] },
		"random": func(int) []string {
			return slices.DeleteFunc(slices.Clone(topics), func(string) bool { return random.IntN(2) == 0 })
		},
	} {
		members := make([]Member, 500)
		for i := range members {
			members[i] = subscriber(fmt.Sprintf("m%03d", i), subscription(i)...)
		}
		members[0].Owned = Range.Assign(members[:1], sizes)[members[0].ID]
		groups[name] = members
	}
	return groups, sizes
}

func TestLargeGroupsSettle(t *testing.T) {
	groups, sizes := largeGroups()
	for name, members := range groups {
		members = following(CooperativeSticky.Assign(members, sizes), members)
		plan := CooperativeSticky.Assign(members, sizes)
		for id, owned := range plan {
			if count(owned) != 20 {
				t.Fatalf("%s: %s has %d partitions, want 20", name, id, count(owned))
			}
		}
	}
}

func BenchmarkLargeGroup(b *testing.B) {
	groups, sizes := largeGroups()
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		for _, a := range []Assignor{Range, RoundRobin, CooperativeSticky, Uniform} {
			b.Run(name+"/"+a.Name, func(b *testing.B) {
				for b.Loop() {
					a.Assign(groups[name], sizes)
				}
			})
		}
	}
}
