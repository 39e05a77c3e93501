package membership

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/clienttest"
)

// joinFranz starts a franz-go member, whose partitions the world keeps track of like any other's.
func (w *world) joinFranz(options ...kgo.Opt) (p *probe, quit func()) {
	p = &probe{world: w, has: map[partition]Offset{}}
	w.locked(func() { w.probes = append(w.probes, p) })
	flatten := func(byTopic map[string][]int32) (partitions []partition) {
		for _, n := range byTopic["t"] {
			partitions = append(partitions, partition{Topic: "t", Partition: n})
		}
		return partitions
	}
	client := w.Client(append(options, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.FetchMaxWait(time.Minute),
		kgo.OnPartitionsAssigned(func(ctx context.Context, _ *kgo.Client, added map[string][]int32) {
			for _, tp := range flatten(added) {
				p.Assigned(ctx, map[partition]Offset{tp: {}})
			}
		}),
		kgo.OnPartitionsRevoked(func(ctx context.Context, _ *kgo.Client, removed map[string][]int32) {
			p.Revoked(ctx, flatten(removed), false)
		}))...)
	settle()
	return p, client.Close
}

func TestMembersOfFranzGoAreReplacedOneAtATime(t *testing.T) {
	for name, options := range map[string][]kgo.Opt{
		"defaults":    nil,
		"range":       {kgo.Balancers(kgo.RangeBalancer())},
		"round robin": {kgo.Balancers(kgo.RoundRobinBalancer())},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, 6, func(t *testing.T, w *world) {
				share := func(members ...*probe) {
					t.Helper()
					for i, p := range members {
						if len(p.partitions()) != 6/len(members) || p.lost > 0 {
							t.Fatalf("member %d of %d has %v, and lost %d", i, len(members), p.partitions(), p.lost)
						}
					}
				}
				x, quitX := w.joinFranz(options...)
				y, quitY := w.joinFranz(options...)
				a := w.join()
				share(x, y, a)
				quitX()
				b := w.join()
				share(y, a, b)
				quitY()
				settle()
				share(a, b)

				// And back again, under a leader of ours.
				x, _ = w.joinFranz(options...)
				share(a, b, x)
			})
		})
	}
}

func TestPartitionsThatAnEagerLeaderGivesAwayAreLost(t *testing.T) {
	inWorld(t, 6, func(t *testing.T, w *world) {
		w.joinFranz(kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer()))
		a := w.join()
		before := a.partitions()
		w.locked(func() { w.overlap = true })
		w.join(offering(assign.Range), static("first"))
		after := a.partitions()
		if len(after) != 2 || a.lost == 0 {
			t.Fatalf("the member went from %v to %v, and lost %d", before, after, a.lost)
		}
		for _, tp := range before {
			if err := a.commit(1, tp); errors.Is(err, ErrLost) == (tp == after[0] || tp == after[1]) {
				t.Errorf("with %v, a commit for %v gave %v", after, tp, err)
			}
		}
	})
}

func TestFollowerNoticesPartitionsThatItsLeaderDoesNot(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		leader, follower := w.newMember(offering(assign.Range)), w.newMember()
		leader.Start()
		settle()
		follower.Start()
		settle()
		joins := leader.relay.Count(kmsg.JoinGroup)
		leader.relay.Intercept(func(c *clienttest.Call) {
			if r, ok := c.Serve().(*kmsg.MetadataResponse); ok && leader.relay.Count(kmsg.JoinGroup) == joins {
				r.Topics[0].Partitions = r.Topics[0].Partitions[:2]
			}
		})
		if _, err := w.admin.UpdatePartitions(t.Context(), 4, "t"); err != nil {
			t.Fatal(err)
		}
		time.Sleep(6 * time.Minute)
		if got := len(leader.partitions()) + len(follower.partitions()); got != 4 {
			t.Errorf("%d partitions have an owner, want 4", got)
		}
	})
}
