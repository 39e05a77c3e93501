package group

import (
	"cmp"
	"slices"
)

// expireOffsets removes the offsets that have outlived their retention, and the groups that are left with nothing.
// A share group stays, because its place in each partition is kept elsewhere.
func (s *Shard) expireOffsets() {
	for _, g := range s.sortedGroups() {
		g.expireOffsets()
		if !g.hasMembers() && !g.hasOffsets() && len(g.pending) == 0 && g.kind() != Share {
			g.erase()
		}
	}
}

// expireOffsets follows KIP-211: an offset is kept while the group consumes its topic. Its retention
// counts from its commit, or from when the group became empty if that was later.
func (g *group) expireOffsets() {
	var emptySinceMs int64
	switch {
	case g.modern != nil && !g.hasMembers():
		emptySinceMs = g.modern.assignedAtMs
	case g.modern != nil:
	case g.state == Empty:
		emptySinceMs = g.stateSinceMs
	case g.state != Stable || g.protocolType != consumerProtocolType:
		return // There is no telling what the members use.
	}
	nowMs, retentionMs := g.shard.turn.Now.UnixMilli(), g.shard.config.OffsetsRetention.Milliseconds()
	subscribed := g.subscription()
	g.dropOffsets(func(topic string) bool { return !subscribed.includes(topic) }, func(tp TopicPartition, c committed) bool {
		switch {
		case g.pendingOffsets[tp] != nil:
			return false
		case c.expireMs != 0:
			return nowMs >= c.expireMs
		}
		return nowMs-max(c.commitMs, emptySinceMs) >= retentionMs
	})
}

func (s *Shard) dropOffsetsOfTopics(deleted []string) {
	names := make(map[string]bool, len(deleted))
	for _, name := range deleted {
		names[name] = true
	}
	var stale []offsetPlace // Only these are sorted.
	for _, g := range s.groups {
		stale = g.findOffsets(stale, func(topic string) bool { return names[topic] }, s.isStale)
	}
	dropOffsetsAt(stale)
}

// isStale reports whether an offset is for a topic that no longer exists.
func (s *Shard) isStale(tp TopicPartition, c committed) bool {
	topic := s.turn.Topic(tp.Topic)
	return topic == nil || c.topicID != topic.ID && c.topicID != noTopicID
}

func anyTopic(string) bool { return true }

// dropOffsets removes the offsets that [group.findOffsets] finds.
func (g *group) dropOffsets(inTopic func(string) bool, matches func(TopicPartition, committed) bool) {
	dropOffsetsAt(g.findOffsets(nil, inTopic, matches))
}

// findOffsets appends the partitions whose latest offset, pending or not, matches.
func (g *group) findOffsets(found []offsetPlace, inTopic func(string) bool, matches func(TopicPartition, committed) bool) []offsetPlace {
	for topic, partitions := range g.offsets {
		if !inTopic(topic) {
			continue
		}
		for partition, c := range partitions {
			if tp := (TopicPartition{Topic: topic, Partition: partition}); g.pendingOffsets[tp] == nil && matches(tp, c) {
				found = append(found, offsetPlace{g, tp})
			}
		}
	}
	for tp := range g.pendingOffsets {
		if c, _ := g.latestOffset(tp); inTopic(tp.Topic) && matches(tp, c) {
			found = append(found, offsetPlace{g, tp})
		}
	}
	return found
}

func dropOffsetsAt(places []offsetPlace) {
	slices.SortFunc(places, func(a, b offsetPlace) int {
		return cmp.Or(cmp.Compare(a.group.id, b.group.id), a.compare(b.TopicPartition))
	})
	for _, place := range places {
		place.group.writeOffsetTombstone(place.TopicPartition)
	}
}
