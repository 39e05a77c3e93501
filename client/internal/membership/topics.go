package membership

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/transport"
)

const (
	// leaderRefresh is how often a leader looks for new topics and partitions.
	leaderRefresh = 15 * time.Second
	// provisionalLife lets every member fetch a provisional assignment before the next rebalance.
	provisionalLife = time.Second
)

// subscribe returns the topics to join with, and the number of partitions of each.
func (m *Member) subscribe(ctx context.Context) (map[string]int32, error) {
	// The rebalance may be for a new topic that this member's pattern matches too.
	snapshot, err := m.describe(ctx, m.cfg.Topics, m.cfg.Pattern != nil)
	if err != nil {
		return nil, fmt.Errorf("look up the topics: %w", err)
	}
	return m.subscription(snapshot)
}

// describe returns a snapshot that speaks of the topics. Unless it must be fresh, the one at hand
// will do: watch makes up for it if it proves to be out of date.
func (m *Member) describe(ctx context.Context, topics []string, fresh bool) (*cluster.Snapshot, error) {
	snapshot := m.cluster.Snapshot()
	if !fresh && !slices.ContainsFunc(topics, func(name string) bool { return snapshot.Topic(name) == nil }) {
		return snapshot, nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return m.cluster.Update(ctx, topics...)
}

// subscription returns the size of each topic that the member wants. It fails for one that is
// named and can never be read.
func (m *Member) subscription(s *cluster.Snapshot) (map[string]int32, error) {
	sizes := sizesOf(s, m.cfg.Topics)
	for name, size := range sizes {
		t := s.Topic(name)
		switch {
		case size > 0:
			delete(m.missing, name)
		case t == nil || t.Err == nil:
		case !transport.Retriable(t.Err):
			return nil, fmt.Errorf("topic %q: %w", name, t.Err)
		case errors.Is(t.Err, kerr.UnknownTopicOrPartition) && !m.missing[name]:
			m.missing[name] = true
			m.logger.Warn("a topic does not exist; it will be read once it is created", "topic", name)
		}
	}
	if m.cfg.Pattern != nil {
		for name, t := range s.Topics {
			if !t.Internal && len(t.Partitions) > 0 && m.cfg.Pattern.MatchString(name) {
				sizes[name] = int32(len(t.Partitions))
			}
		}
	}
	return sizes, nil
}

// sizesOf counts no partitions for a topic that is missing.
func sizesOf(s *cluster.Snapshot, topics []string) map[string]int32 {
	sizes := make(map[string]int32, len(topics))
	for _, name := range topics {
		sizes[name] = 0
		if t := s.Topic(name); t != nil {
			sizes[name] = int32(len(t.Partitions))
		}
	}
	return sizes
}

// watch returns when it is time to join again. It compares the topics with the sizes that went
// into the generation, so a change at any moment since then is noticed.
func (m *Member) watch(ctx context.Context, g *generation) error {
	led := slices.Collect(maps.Keys(g.led))
	var refresh, expired <-chan time.Time
	if g.led != nil {
		defer m.cluster.Hold(led...)()
		refresh = time.Tick(leaderRefresh)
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
		if !maps.EqualFunc(sizes, g.sizes, func(_, _ int32) bool { return true }) || !maps.Equal(sizesOf(snapshot, led), g.led) {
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
func (m *Member) hasOrphans(ctx context.Context, sizes map[string]int32) bool {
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
