package replica

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/stats"
	"github.com/klamm-io/klamm/internal/server/storage"
)

// Apply creates, reconfigures and deletes replicas as the delta says, and gives each its role. The first image must
// hold this run's registration, and its delta must be the whole image.
func (m *Manager) Apply(image *metadata.Image, delta metadata.Delta) {
	m.applying <- struct{}{}
	defer func() { <-m.applying }()
	if first := m.image.Swap(image) == nil; first {
		m.deleteOrphans(image)
	}
	m.delete(delta.Deleted)
	changed, dynamic := slices.Values(delta.Changed), image.DynamicConfig(m.nodeID)
	if delta.BrokerConfigs {
		changed = image.Topics()
		leaderRate, followerRate := m.opts.Config.Throttles(dynamic)
		m.leaderThrottle.setRate(leaderRate)
		m.followerThrottle.setRate(followerRate)
	}
	for meta := range changed {
		old := m.TopicByID(meta.ID)
		if old != nil && !delta.BrokerConfigs && maps.Equal(old.meta.Configs, meta.Configs) {
			m.update(old, meta, old.Config)
		} else {
			m.update(old, meta, m.opts.Config.Topic(dynamic, meta.Configs))
		}
	}
	m.dropIdleSources()
	for _, f := range m.allFeeds() {
		notify.Send(f.applied)
	}
	if delta.Brokers {
		notify.Send(m.reviewWanted) // A follower that has caught up may have been waiting only for that.
	}
}

// deleteOrphans deletes the logs whose deletion, or whose move to another node, this one did not see or finish.
func (m *Manager) deleteOrphans(image *metadata.Image) {
	var orphans []*storage.Log
	for _, log := range m.opts.Store.Logs() {
		id := log.ID()
		switch topic := image.TopicByID(id.TopicID); {
		case id.CreatedAt > image.Index || topic != nil && int(id.Partition) >= len(topic.Partitions):
			m.opts.Logger.Warn("keeping a partition that the metadata does not list", "topic", id.Topic, "partition", id.Partition)
		case topic == nil || !slices.Contains(topic.Partitions[id.Partition].Replicas, m.nodeID):
			orphans = append(orphans, log)
		}
	}
	if len(orphans) > 0 {
		m.opts.Logger.Info("deleting partitions whose topics are gone or that have moved to other nodes", "count", len(orphans))
		m.opts.Store.Delete(orphans...)
	}
}

// delete hands the store all the logs at once. The checkpoint that it then starts would otherwise write out
// those that are about to go.
func (m *Manager) delete(topics []*metadata.Topic) {
	var logs []*storage.Log
	for _, meta := range topics {
		topic := asTopic(m.byID.LoadAndDelete(meta.ID))
		if topic == nil {
			continue
		}
		m.byName.Delete(topic.Name)
		topic.resign(kerr.UnknownTopicOrPartition)
		for _, p := range topic.replicas {
			if p != nil {
				logs = append(logs, p.log)
			}
		}
	}
	if len(logs) > 0 {
		m.opts.Store.Delete(logs...)
	}
}

// update replaces old, which is nil for a new topic.
func (m *Manager) update(old *Topic, meta *metadata.Topic, cfg config.Topic) {
	topic := newTopic(meta, cfg)
	reconfigured := old != nil && old.Config != cfg
	if old != nil {
		copy(topic.replicas, old.replicas)
		topic.Traffic = old.Traffic
	} else {
		topic.Traffic = new(stats.Records)
	}
	var moved []*storage.Log
	for n, p := range topic.replicas {
		switch state := &meta.Partitions[n]; {
		case !slices.Contains(state.Replicas, m.nodeID):
			if p != nil {
				p.resign(kerr.NotLeaderForPartition)
				moved, topic.replicas[n] = append(moved, p.log), nil
			}
		case p == nil:
			log := m.opts.Store.Log(storage.ID{Topic: meta.Name, TopicID: meta.ID, Partition: int32(n), CreatedAt: meta.CreatedAt})
			log.Configure(cfg, topic.Internal)
			topic.replicas[n] = m.begin(log, state, &topic.Config)
		case reconfigured:
			p.log.Configure(cfg, topic.Internal)
			fallthrough
		case state.PartitionEpoch != old.meta.Partitions[n].PartitionEpoch:
			topic.replicas[n] = p.successor(state, &topic.Config)
		}
	}
	m.byID.Store(topic.ID, topic)
	m.byName.Store(topic.Name, topic)
	if len(moved) > 0 {
		m.opts.Store.Delete(moved...)
	}
}

// successor returns the partition for a later state, which is p unless that ends its epoch.
func (p *Partition) successor(state *metadata.Partition, cfg *config.Topic) *Partition {
	if state.Leader == p.manager.nodeID {
		p.manager.changes.count(&p.state, state) // Only Apply writes p.state.
	}
	if state.LeaderEpoch == p.epoch {
		p.configure(state, cfg)
		return p
	}
	p.resign(kerr.NotLeaderForPartition)
	return p.manager.begin(p.log, state, cfg)
}
