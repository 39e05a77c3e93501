package membership

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// topicRefresh is how often a member that has to notice new topics or partitions looks for them.
const topicRefresh = 15 * time.Second

// subscribe returns the topics to join with, and the number of partitions of each.
func (m *Member) subscribe(ctx context.Context, fresh bool) (map[string]int32, error) {
	snapshot, err := m.describe(ctx, m.cfg.Topics, fresh)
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

func sameTopics(a, b map[string]int32) bool {
	return maps.EqualFunc(a, b, func(_, _ int32) bool { return true })
}
