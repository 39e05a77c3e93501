package group

import (
	"maps"
	"slices"
)

// expireOffsets removes the offsets that have outlived their retention, and the groups that are left with nothing.
func (s *Shard) expireOffsets() {
	for _, g := range s.sortedGroups() {
		g.expireOffsets()
		if g.state == Empty && len(g.offsets) == 0 && len(g.pending) == 0 {
			g.writeGroup(nil)
		}
	}
}

// expireOffsets follows KIP-211: an offset is kept while the group consumes its topic. Its retention
// counts from its commit, or from when the group became empty if that was later.
func (g *group) expireOffsets() {
	var emptySinceMs int64
	switch {
	case g.state == Empty:
		emptySinceMs = g.stateSinceMs
	case g.state != Stable || g.protocolType != consumerProtocolType:
		return // There is no telling what the members use.
	}
	nowMs, retentionMs := g.shard.turn.Now.UnixMilli(), g.shard.config.OffsetsRetention.Milliseconds()
	expired := func(c committed) bool {
		if c.expireMs != 0 {
			return nowMs >= c.expireMs
		}
		return nowMs-max(c.commitMs, emptySinceMs) >= retentionMs
	}
	subscribed := g.subscription()
	for _, topic := range slices.Sorted(maps.Keys(g.offsets)) {
		if !subscribed.includes(topic) {
			g.dropOffsets(topic, expired)
		}
	}
}

func (s *Shard) dropOffsetsOfTopics(deleted []string) {
	names := make(map[string]bool, len(deleted))
	for _, name := range deleted {
		names[name] = true
	}
	affected := make(map[string][]string) // Topics by group. Only these are sorted.
	for id, g := range s.groups {
		for topic := range g.offsets {
			if names[topic] {
				affected[id] = append(affected[id], topic)
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(affected)) {
		slices.Sort(affected[id])
		s.groups[id].dropStaleOffsets(affected[id])
	}
}

// dropStaleOffsets removes those offsets under the given names whose topic no longer exists.
func (g *group) dropStaleOffsets(names []string) {
	for _, name := range names {
		topic := g.shard.turn.Topics.Topic(name)
		g.dropOffsets(name, func(c committed) bool {
			return topic == nil || c.topicID != topic.ID && c.topicID != noTopicID
		})
	}
}

// dropOffsets removes the topic's offsets that match.
func (g *group) dropOffsets(topic string, matches func(committed) bool) {
	var partitions []int32
	for partition, c := range g.offsets[topic] {
		if matches(c) {
			partitions = append(partitions, partition)
		}
	}
	slices.Sort(partitions)
	for _, partition := range partitions {
		g.writeOffsetTombstone(TopicPartition{Topic: topic, Partition: partition})
	}
}
