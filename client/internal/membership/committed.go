package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// Versions of OffsetFetch.
const (
	lastFetchOfOneGroup = 7
	fetchWithEpoch      = 9 // Also the last that names topics.
)

// Committed returns the group's offset for each partition. It waits for the outcome of any
// transaction that is committing one (KIP-447), and goes on through failures until ctx ends.
func (m *Member) Committed(ctx context.Context, partitions []cluster.TopicPartition) (map[cluster.TopicPartition]Offset, error) {
	if len(partitions) == 0 {
		return map[cluster.TopicPartition]Offset{}, nil // A request for none would be taken for all.
	}
	for attempt := 1; ; attempt++ {
		at, _ := m.session.current()
		committed, err := m.fetchOnce(ctx, at, partitions)
		if err == nil {
			return committed, nil
		}
		if m.heard(at, err); errors.Is(err, kerr.StaleMemberEpoch) {
			if awaitChange(ctx, at, attempt) {
				continue
			}
			err = cluster.Expired(ctx, err)
		}
		return nil, fmt.Errorf("fetch the committed offsets: %w", err)
	}
}

// fetchOnce asks under one standing.
func (m *Member) fetchOnce(ctx context.Context, at standing, partitions []cluster.TopicPartition) (map[cluster.TopicPartition]Offset, error) {
	committed := make(map[cluster.TopicPartition]Offset, len(partitions))
	_, err := cluster.Call(ctx, m.cluster, m.route(transport.Commit), m.fetchRequest(at, partitions), func(r *kmsg.OffsetFetchResponse) error {
		listed, err := offsetsIn(SoleGroup(r))
		if err != nil {
			return err
		}
		for _, tp := range partitions {
			offset, ok := listed[tp]
			if !ok {
				return errLeftOut // To take that for "none" could skip records.
			}
			committed[tp] = offset
		}
		return nil
	})
	return committed, err
}

func (m *Member) fetchRequest(at standing, partitions []cluster.TopicPartition) transport.Request {
	req := &kmsg.OffsetFetchRequest{Group: m.cfg.Group, RequireStable: true}
	for _, tp := range slices.SortedFunc(slices.Values(partitions), cluster.TopicPartition.Compare) {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != tp.Topic {
			req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: tp.Topic})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, tp.Partition)
	}
	if m.cfg.Protocol == Classic || at.generation < 0 {
		return transport.Request{Request: req, Max: lastFetchOfOneGroup}
	}
	group := kmsg.OffsetFetchRequestGroup{Group: m.cfg.Group, MemberID: &at.id, MemberEpoch: at.generation}
	for _, t := range req.Topics {
		group.Topics = append(group.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	req.Groups = []kmsg.OffsetFetchRequestGroup{group}
	return transport.Request{Request: req, Min: fetchWithEpoch, Max: fetchWithEpoch}
}

// SoleGroup returns the answer about one group, from a reply of any version.
func SoleGroup(r *kmsg.OffsetFetchResponse) kmsg.OffsetFetchResponseGroup {
	if len(r.Groups) > 0 {
		return r.Groups[0]
	}
	g := kmsg.OffsetFetchResponseGroup{ErrorCode: r.ErrorCode}
	for _, t := range r.Topics {
		topic := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(p))
		}
		g.Topics = append(g.Topics, topic)
	}
	return g
}

func offsetsIn(g kmsg.OffsetFetchResponseGroup) (map[cluster.TopicPartition]Offset, error) {
	if g.ErrorCode != 0 {
		return nil, cluster.Refusal(g.ErrorCode, nil)
	}
	offsets := map[cluster.TopicPartition]Offset{}
	for _, t := range g.Topics {
		for _, p := range t.Partitions {
			offset := NoOffset
			switch {
			case p.ErrorCode == 0 && p.Offset >= 0:
				offset = Offset{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch}
			case p.ErrorCode != 0:
				return nil, fmt.Errorf("topic %q: %w", t.Topic, cluster.Refusal(p.ErrorCode, nil))
			}
			offsets[cluster.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = offset
		}
	}
	return offsets, nil
}
