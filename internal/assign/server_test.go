package assign

import (
	"slices"
	"testing"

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
