// Package replica keeps this node's partitions in step with the metadata, and serves those that it leads.
// It knows nothing of requests or connections. Invariants:
//   - Start <= LastStable <= HighWatermark <= Synced <= End, so a consumer sees only what is on disk.
//   - A [Partition] is one leader epoch. When the epoch ends, nothing more is appended through it, its offsets
//     stand still, and all who wait on it are woken.
//   - The high watermark never moves back, and stands still below min.insync.replicas (KIP-966).
//   - A log is deleted only by metadata that is known to be at least as new as the log.
//   - Finding a partition takes no lock.
package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/storage"
)

// ErrMetadataLost means that the data folder holds records of a topic that the metadata has never heard of.
var ErrMetadataLost = errors.New("the metadata log is older than the data")

// Options are what a manager needs. All are required.
type Options struct {
	Config *config.Config
	Store  *storage.Store
	Logger *slog.Logger
	// ReplayedIndex is the index of the last metadata entry that was on disk when the node started.
	ReplayedIndex uint64
}

// Manager holds this node's replicas. Apply and Close must be called one at a time; the rest is safe for
// concurrent use.
type Manager struct {
	opts         Options
	byName, byID sync.Map // Of *Topic.
	reconciled   bool     // The logs found on disk have been compared with an image.
}

// NewManager returns a manager with no partitions, or [ErrMetadataLost]. Call it before the node adds to the
// metadata log, which would hide the loss.
func NewManager(opts Options) (*Manager, error) {
	for _, log := range opts.Store.Logs() {
		if id := log.ID(); id.CreatedAt > opts.ReplayedIndex {
			return nil, fmt.Errorf("%w: topic %q was created by entry %d, but the log ends at entry %d; "+
				"nothing was deleted; restore the folder \"raft\" in %q from a copy as new as the rest",
				ErrMetadataLost, id.Topic, id.CreatedAt, opts.ReplayedIndex, opts.Config.LogDir)
		}
	}
	return &Manager{opts: opts}, nil
}

// Topic returns the named topic, or nil.
func (m *Manager) Topic(name string) *Topic { return asTopic(m.byName.Load(name)) }

// TopicByID returns the topic with that id, or nil.
func (m *Manager) TopicByID(id [16]byte) *Topic { return asTopic(m.byID.Load(id)) }

func asTopic(value any, _ bool) *Topic {
	topic, _ := value.(*Topic)
	return topic
}

// Partition returns a partition that this node leads, in its current epoch.
func (m *Manager) Partition(topic string, n int32) (*Partition, error) {
	t := m.Topic(topic)
	if t == nil {
		return nil, kerr.UnknownTopicOrPartition
	}
	return t.Partition(n)
}

// Apply creates, reconfigures and deletes logs as the delta says. The first delta must be the whole image.
func (m *Manager) Apply(image *metadata.Image, delta metadata.Delta) {
	if !m.reconciled {
		m.reconciled = true
		m.deleteOrphans(image)
	}
	for _, topic := range delta.Deleted {
		m.delete(topic.ID)
	}
	changed := slices.Values(delta.Changed)
	if delta.BrokerConfigs {
		changed = image.Topics()
	}
	dynamic := image.DynamicConfig(m.opts.Config.NodeID)
	for topic := range changed {
		m.update(topic, m.opts.Config.Topic(dynamic, topic.Configs))
	}
}

// Close ends every epoch. It leaves the store open.
func (m *Manager) Close() {
	for _, topic := range m.byID.Range {
		topic.(*Topic).resign(kerr.NotLeaderForPartition)
	}
}

// deleteOrphans deletes the logs of topics whose deletion the node did not live to finish, or did not see.
func (m *Manager) deleteOrphans(image *metadata.Image) {
	var orphans []*storage.Log
	for _, log := range m.opts.Store.Logs() {
		id := log.ID()
		switch topic := image.TopicByID(id.TopicID); {
		case topic == nil:
			m.opts.Logger.Info("deleting a partition whose topic is gone", "topic", id.Topic, "partition", id.Partition)
			orphans = append(orphans, log)
		case int(id.Partition) >= len(topic.Partitions):
			m.opts.Logger.Warn("keeping a partition that the metadata does not list; add partitions to its topic to read it",
				"topic", id.Topic, "partition", id.Partition)
		}
	}
	if len(orphans) > 0 {
		m.opts.Store.Delete(orphans...)
	}
}

func (m *Manager) delete(id [16]byte) {
	topic := asTopic(m.byID.LoadAndDelete(id))
	if topic == nil {
		return
	}
	m.byName.Delete(topic.Name)
	topic.resign(kerr.UnknownTopicOrPartition)
	var logs []*storage.Log
	for _, r := range topic.replicas {
		if r.log != nil {
			logs = append(logs, r.log)
		}
	}
	m.opts.Store.Delete(logs...)
}

func (m *Manager) update(meta *metadata.Topic, cfg config.Topic) {
	topic := newTopic(meta, cfg)
	reconfigured := false
	if old := m.TopicByID(meta.ID); old != nil {
		copy(topic.replicas, old.replicas)
		reconfigured = old.Config != cfg
	}
	for n, state := range meta.Partitions {
		r := &topic.replicas[n]
		switch {
		case r.log == nil && slices.Contains(state.Replicas, m.opts.Config.NodeID):
			r.log = m.opts.Store.Log(storage.ID{
				Topic: meta.Name, TopicID: meta.ID, Partition: int32(n), CreatedAt: meta.CreatedAt,
			})
			r.log.Configure(cfg, topic.Internal)
		case r.log != nil && reconfigured:
			r.log.Configure(cfg, topic.Internal)
		}
		r.takeRole(m.opts.Config.NodeID, state, &topic.Config)
	}
	m.byID.Store(topic.ID, topic)
	m.byName.Store(topic.Name, topic)
}
