package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

// topicRef is a topic as a request names it: by name or by id, with the other left zero.
type topicRef struct {
	name string
	id   [16]byte
}

// partitionRef is a partition as a request names it.
type partitionRef struct {
	topicRef
	partition int32
}

// topicLookup is the outcome of looking for a topic, which all its partitions in a request share.
type topicLookup struct {
	topic *replica.Topic
	err   error
}

// topicNamed finds a topic for a client that has the right that the call's API needs. The right is checked first,
// so that a client without it cannot tell whether the topic exists.
func (c *Call) topicNamed(name string) topicLookup {
	if err := c.permit(name); err != nil {
		return topicLookup{err: err}
	}
	return c.server.topicNamed(name)
}

// topicNamed asks for no right.
func (s *Server) topicNamed(name string) topicLookup {
	if topic := s.replicas.Topic(name); topic != nil {
		return topicLookup{topic: topic}
	}
	return topicLookup{err: kerr.UnknownTopicOrPartition}
}

// topic is topicNamed for Produce and Fetch.
func (c *Call) topic(ref topicRef) topicLookup {
	lookup := c.anyTopic(ref)
	switch {
	case lookup.err == nil:
		lookup.err = c.permitRecords(c.api.needs.operation, lookup.topic)
	case c.header.Version < wire.FirstTopicIDVersion:
		lookup.err = cmp.Or(c.permit(ref.name), lookup.err)
	}
	return lookup
}

// anyTopic is topic, but asks for no right.
func (c *Call) anyTopic(ref topicRef) topicLookup {
	if c.header.Version < wire.FirstTopicIDVersion {
		return c.server.topicNamed(ref.name)
	}
	if topic := c.server.replicas.TopicByID(ref.id); topic != nil {
		return topicLookup{topic: topic}
	}
	return topicLookup{err: kerr.UnknownTopicID}
}

// anyEpoch is the leader epoch of a client that does not know it.
const anyEpoch = -1

// leader returns a partition that this node leads, in the epoch that the client believes current.
func (l topicLookup) leader(n, leaderEpoch int32) (*replica.Partition, error) {
	if l.err != nil {
		return nil, l.err
	}
	return l.topic.PartitionAt(n, leaderEpoch)
}

// inSync is leader for a request that a follower in the in-sync set can serve too.
func (l topicLookup) inSync(n, leaderEpoch int32) (*replica.Partition, error) {
	if l.err != nil {
		return nil, l.err
	}
	return l.topic.ReplicaAt(n, leaderEpoch)
}

// mentions counts how often a request names each partition.
type mentions map[mention]int

type mention struct {
	topic     string
	partition int32
}

// first counts a mention, and reports whether there was none before.
func (m mentions) first(topic string, partition int32) bool {
	key := mention{topic, partition}
	m[key]++
	return m[key] == 1
}

func (m mentions) repeated(topic string, partition int32) bool {
	return m[mention{topic, partition}] > 1
}
