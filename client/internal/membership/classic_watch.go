package membership

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/transport"
)

// provisionalLife lets every member fetch a provisional assignment before the next rebalance.
const provisionalLife = time.Second

// watch returns when it is time to join again. It compares the topics with the sizes that went
// into the generation, so a change at any moment since then is noticed.
func (m *classic) watch(ctx context.Context, g *generation) error {
	led := slices.Collect(maps.Keys(g.led))
	var refresh, expired <-chan time.Time
	if g.led != nil {
		defer m.cluster.Hold(led...)()
		refresh = time.Tick(topicRefresh)
	}
	if g.provisional {
		expired = time.After(provisionalLife)
	}
	for doubt := g.inherited; ; doubt = false {
		snapshot := m.cluster.Snapshot()
		sizes, err := m.subscription(snapshot)
		if err != nil {
			return err
		}
		if !sameTopics(sizes, g.sizes) || !maps.Equal(sizesOf(snapshot, led), g.led) {
			return nil
		}
		// A leader from another library may never look for new partitions.
		if g.led == nil && !maps.Equal(sizes, g.sizes) {
			g.sizes, doubt = sizes, true
		}
		if doubt && m.hasOrphans(ctx, sizes) {
			return nil
		}
		select {
		case <-snapshot.Changed():
			if errors.Is(m.cluster.Snapshot().Err, transport.ErrClosed) {
				return transport.ErrClosed
			}
		case <-refresh:
			m.cluster.Refresh()
		case <-expired:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

// hasOrphans reports whether some partition of the topics has no owner in the group. If it cannot
// find out it says so too, because a needless rebalance does less harm than an unread partition.
func (m *classic) hasOrphans(ctx context.Context, sizes map[string]int32) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	req := &kmsg.DescribeGroupsRequest{Groups: []string{m.cfg.Group}}
	reply, err := cluster.Call(ctx, m.cluster, m.route(transport.Commit), req, func(r *kmsg.DescribeGroupsResponse) error {
		if len(r.Groups) != 1 {
			return transport.ErrProtocol
		}
		return cluster.Refusal(r.Groups[0].ErrorCode, nil)
	})
	if err != nil {
		return true
	}
	unowned := maps.Clone(sizes)
	for _, member := range reply.Groups[0].Members {
		assigned, _ := assign.DecodeAssignment(member.MemberAssignment) // A damaged one owns nothing.
		for topic, numbers := range assigned {
			unowned[topic] -= int32(len(numbers))
		}
	}
	return slices.ContainsFunc(slices.Collect(maps.Values(unowned)), func(n int32) bool { return n > 0 })
}
