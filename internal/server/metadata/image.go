// Package metadata is the picture of the cluster, an [Image], and the records that change it.
// It decides nothing and does no I/O. Invariants:
//   - An image, and all that it points to, never changes, so any goroutine may read it with no lock.
//   - The same records at the same indexes give the same image, on every node and in every later release.
//   - A change costs in proportion to the topics that it touches; the rest is shared with the image before.
//   - A record that is not understood, or does not fit the image, is an error and is never skipped.
package metadata

import (
	"iter"
	"strings"

	"github.com/klamm-io/klamm/internal/server/config"
)

// AllBrokers stands for a broker id where settings are the defaults of the whole cluster.
const AllBrokers int32 = -1

// Image is the state of the cluster after the log entry at Index.
type Image struct {
	Index uint64
	// NextProducerID is the lowest producer id that has never been handed out.
	NextProducerID int64
	// Version says which records the log may hold. It rises only once every member can read them.
	Version uint64

	topicsByName table[*Topic]
	topicsByID   table[*Topic]
	// topicsByMetric holds only the topics that have a '.' or '_' in their names.
	topicsByMetric table[*Topic]
	partitions     int

	members       table[*Member]
	brokers       table[*Broker]
	brokerConfigs table[map[string]string]
	groupConfigs  table[map[string]string]
	features      table[int16] // Only those that a record has set.
	acls          *ACLs        // Nil until there has been one.
	users         table[[]Credential]
	saltKey       string
	quotas        *Quotas
}

// Empty returns the image of a cluster with no history.
func Empty() *Image { return new(Image) }

// Topic returns the named topic, or nil.
func (im *Image) Topic(name string) *Topic {
	topic, _ := im.topicsByName.get(name)
	return topic
}

// TopicByID returns the topic with that id, or nil.
func (im *Image) TopicByID(id [16]byte) *Topic {
	topic, _ := im.topicsByID.get(string(id[:]))
	return topic
}

// TopicByMetricName returns the topic whose [MetricName] is the same as that of name, or nil.
func (im *Image) TopicByMetricName(name string) *Topic {
	if !hasSeparator(name) {
		return im.Topic(name)
	}
	topic, _ := im.topicsByMetric.get(MetricName(name))
	return topic
}

// Topics yields every topic, in order of name.
func (im *Image) Topics() iter.Seq[*Topic] { return im.TopicsFrom("") }

// TopicsFrom yields the topics whose names do not sort before first, in order of name.
func (im *Image) TopicsFrom(first string) iter.Seq[*Topic] {
	return func(yield func(*Topic) bool) {
		im.topicsByName.from(first, func(_ string, topic *Topic) bool { return yield(topic) })
	}
}

// TopicCount returns the number of topics.
func (im *Image) TopicCount() int { return im.topicsByName.len() }

// PartitionCount returns the number of partitions in all topics together.
func (im *Image) PartitionCount() int { return im.partitions }

// Broker returns the registration of a broker, or nil.
func (im *Image) Broker(id int32) *Broker {
	broker, _ := im.brokers.get(brokerKey(id))
	return broker
}

// Brokers yields every registered broker, in order of id.
func (im *Image) Brokers() iter.Seq[*Broker] {
	return func(yield func(*Broker) bool) {
		im.brokers.all(func(_ string, broker *Broker) bool { return yield(broker) })
	}
}

// BrokerCount returns the number of registered brokers.
func (im *Image) BrokerCount() int { return im.brokers.len() }

// BrokerConfigs returns the settings that were changed at run time for one broker, or for [AllBrokers].
func (im *Image) BrokerConfigs(id int32) map[string]string {
	configs, _ := im.brokerConfigs.get(brokerKey(id))
	return configs
}

// DynamicConfig returns all the run-time settings that bear on a broker.
func (im *Image) DynamicConfig(id int32) config.Dynamic {
	return config.Dynamic{Broker: im.BrokerConfigs(id), Cluster: im.BrokerConfigs(AllBrokers)}
}

// clone returns an image that may be changed without affecting im.
func (im *Image) clone() *Image {
	next := *im
	next.topicsByName.fork()
	next.topicsByID.fork()
	next.topicsByMetric.fork()
	next.members.fork()
	next.brokers.fork()
	next.brokerConfigs.fork()
	next.groupConfigs.fork()
	next.features.fork()
	next.users.fork()
	return &next
}

// putTopic adds a topic, or replaces the one with its id.
func (im *Image) putTopic(topic *Topic) {
	if old := im.TopicByID(topic.ID); old != nil {
		im.partitions -= len(old.Partitions)
	}
	im.topicsByID.set(string(topic.ID[:]), topic)
	im.partitions += len(topic.Partitions)
	im.topicsByName.set(topic.Name, topic)
	if hasSeparator(topic.Name) {
		im.topicsByMetric.set(MetricName(topic.Name), topic)
	}
}

func (im *Image) removeTopic(topic *Topic) {
	im.partitions -= len(topic.Partitions)
	im.topicsByID.delete(string(topic.ID[:]))
	im.topicsByName.delete(topic.Name)
	im.topicsByMetric.delete(MetricName(topic.Name))
}

func hasSeparator(name string) bool { return strings.ContainsAny(name, "._") }
