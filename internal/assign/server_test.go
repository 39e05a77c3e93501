package assign

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestUniformIsLevelInOneRoundAndThenStays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, sizes := drawGroup(t, rapid.Bool().Draw(t, "uniform"))
		plan := Uniform.Assign(members, sizes)
		mustBeComplete(t, plan, members, sizes)
		mustBeLevel(t, plan, members)
		if diff := cmp.Diff(plan, Uniform.Assign(following(plan, members), sizes)); diff != "" {
			t.Fatalf("the next plan differs:\n%s", diff)
		}
	})
}

func TestUniformTakesFromTheMemberThatHearsFirst(t *testing.T) {
	for due, id := range []string{"a", "b", "c"} {
		members := []Member{subscriber("a", "x"), subscriber("b", "x"), subscriber("c", "x"), subscriber("new", "x")}
		for i := range int32(3) {
			members[i].Owned, members[i].HeardAt = Partitions{"x": {2 * i, 2*i + 1}}, time.Unix(45, 0)
		}
		members[due].HeardAt = time.Unix(41, 0)
		if plan := Uniform.Assign(members, map[string]int32{"x": 6}); count(plan[id]) != 1 || count(plan["new"]) != 1 {
			t.Errorf("%s is due first, and the plan is %v", id, plan)
		}
	}
}

func TestSimpleLeavesNoPartitionUnreadAndNoMemberIdle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, sizes := drawGroup(t, rapid.Bool().Draw(t, "uniform"))
		for _, topic := range topicNames {
			sizes[topic] /= rapid.Int32Range(1, 8).Draw(t, "divisor")
		}
		for range 2 {
			plan := Simple.Assign(members, sizes)
			for _, m := range members {
				wanted := 0
				for _, topic := range m.Topics {
					wanted += int(sizes[topic])
					for n := range sizes[topic] {
						if !slices.ContainsFunc(members, func(m Member) bool { return plan[m.ID].Has(topic, n) }) {
							t.Fatalf("nobody reads %s-%d in %v", topic, n, plan)
						}
					}
				}
				owners(t, plan, []Member{m}, sizes)
				if wanted > 0 && count(plan[m.ID]) == 0 {
					t.Fatalf("%s is idle in %v", m.ID, plan)
				}
			}
			members = following(plan, members)
		}
	})
}

func TestSimpleSharesOnlyWhenPartitionsAreTooFew(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members, sizes := drawGroup(t, true)
		sizes["x"] += int32(len(members))
		plan := Simple.Assign(members, sizes)
		mustBeComplete(t, plan, members, sizes)
		mustBeLevel(t, plan, members)
	})
}
