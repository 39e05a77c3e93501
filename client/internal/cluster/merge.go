package cluster

import (
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/transport"
)

// maxBrokerLag is how long a broker's metadata may be taken to be merely behind. Where topics have
// no ids, epochs that stay low for longer show that the topic was deleted and created again.
const maxBrokerLag = 30 * time.Second

// trackedTopic is what is remembered about a topic in use, beyond any one snapshot.
type trackedTopic struct {
	used     atomic.Bool // Set by readers of snapshots, and folded into lastUsed by each refresh.
	lastUsed time.Time
	holds    int
	named    bool // It was asked for by name, rather than only listed among all topics.

	known       *Topic // The latest description that was not an error.
	formerID    [16]byte
	missing     bool      // The cluster has said since then that the topic does not exist.
	behindSince time.Time // Since when replies have been older than known. Zero if the last was not.
}

// merge returns the snapshot that follows from a reply, and whether it differs from the last.
// The caller holds mu.
func (c *Cluster) merge(req *kmsg.MetadataRequest, reply *kmsg.MetadataResponse) (next Snapshot, news bool) {
	old := c.Snapshot()
	next = Snapshot{Controller: reply.ControllerID, Brokers: map[int32]Broker{}, Topics: map[string]*Topic{}, learnedAt: time.Now()}
	if reply.ClusterID != nil {
		next.ClusterID = *reply.ClusterID
	}
	for _, b := range reply.Brokers {
		next.Brokers[b.NodeID] = NewBroker(b.NodeID, b.Host, b.Port, b.Rack)
	}

	for name, described := range c.answers(req, reply) {
		tracked := c.topics[name]
		if tracked == nil {
			tracked = &trackedTopic{}
			c.topics[name] = tracked
		}
		t := tracked.accept(name, described)
		if !tracked.behindSince.IsZero() {
			keepLeaders(t, old.Brokers, next.Brokers)
		}
		t.findAvailable(next.Brokers)
		if before := old.Topics[name]; before.equal(t) {
			t = before
		} else {
			news = true
		}
		if t.Err == nil {
			tracked.known = t
		}
		next.Topics[name] = t
		if tracked.unsettled(t) {
			c.want(afterBackoff)
		}
	}
	maps.DeleteFunc(c.topics, func(name string, t *trackedTopic) bool { return !t.named && next.Topics[name] == nil })
	return next, news || len(old.Topics) != len(next.Topics) || !maps.Equal(old.Brokers, next.Brokers)
}

// answers pairs each topic with its part of the reply. One that was wanted but is not listed does not exist.
func (c *Cluster) answers(req *kmsg.MetadataRequest, reply *kmsg.MetadataResponse) map[string]*kmsg.MetadataResponseTopic {
	answers := make(map[string]*kmsg.MetadataResponseTopic, len(reply.Topics))
	unknown := &kmsg.MetadataResponseTopic{ErrorCode: kerr.UnknownTopicOrPartition.Code}
	for _, t := range req.Topics {
		answers[*t.Topic] = unknown
	}
	all := req.Topics == nil
	for name, tracked := range c.topics {
		if all && tracked.named {
			answers[name] = unknown
		}
	}
	for i, t := range reply.Topics {
		if all || answers[*t.Topic] != nil {
			answers[*t.Topic] = &reply.Topics[i]
		}
	}
	return answers
}

// accept returns a topic as a reply describes it, except where newer facts are already known.
func (tracked *trackedTopic) accept(name string, described *kmsg.MetadataResponseTopic) *Topic {
	t := &Topic{Name: name, ID: described.TopicID, Internal: described.IsInternal, Err: Refusal(described.ErrorCode, nil), used: &tracked.used}
	known, wasMissing, behindSince := tracked.known, tracked.missing, tracked.behindSince
	tracked.behindSince = time.Time{}
	if known != nil {
		t.Generation = known.Generation
	}
	if known != nil && errors.Is(t.Err, kerr.InvalidReplicationFactor) {
		// Kafka 2.8, while it starts, may try to create a topic that it has yet to load, and find no broker for it.
		t.Err = Refusal(kerr.LeaderNotAvailable.Code, new("The broker does not know the topic, and has too few brokers to create it."))
	}
	if t.Err != nil {
		tracked.missing = wasMissing || errors.Is(t.Err, kerr.UnknownTopicOrPartition)
		return t
	}
	tracked.missing = false
	t.Partitions = make([]Partition, len(described.Partitions))
	for _, p := range described.Partitions {
		t.Partitions[p.Partition] = Partition{Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR}
	}
	if known == nil {
		return t
	}

	hasIDs := t.ID != [16]byte{} && known.ID != [16]byte{}
	behindTooLong := !behindSince.IsZero() && time.Since(behindSince) >= maxBrokerLag
	switch {
	case hasIDs && t.ID == tracked.formerID && !behindTooLong: // The broker has yet to hear of the deletion.
		t.ID, t.Partitions = known.ID, known.Partitions
	case hasIDs && t.ID != known.ID:
		tracked.formerID = known.ID
		t.Generation++
		return t
	case !hasIDs && (wasMissing || behindTooLong && t.olderThan(known)):
		t.Generation++
		return t
	case t.olderThan(known):
		t.keepNewer(known)
	default:
		return t
	}
	if tracked.behindSince = behindSince; behindSince.IsZero() {
		tracked.behindSince = time.Now()
	}
	return t
}

// unsettled reports whether t is expected to change soon in a way that someone is waiting for.
func (tracked *trackedTopic) unsettled(t *Topic) bool {
	return !tracked.behindSince.IsZero() ||
		tracked.holds > 0 && (transport.Retriable(t.Err) || len(t.Available) < len(t.Partitions))
}

// olderThan reports whether t lacks a partition, or an election, that known has.
func (t *Topic) olderThan(known *Topic) bool {
	for i, p := range known.Partitions {
		if i >= len(t.Partitions) || t.Partitions[i].olderThan(p) {
			return true
		}
	}
	return false
}

func (p Partition) olderThan(known Partition) bool {
	return p.LeaderEpoch >= 0 && p.LeaderEpoch < known.LeaderEpoch
}

// keepNewer takes from known the partitions of which it has the newer facts.
func (t *Topic) keepNewer(known *Topic) {
	for i, p := range known.Partitions {
		if i >= len(t.Partitions) {
			t.Partitions = append(t.Partitions, p)
		} else if t.Partitions[i].olderThan(p) {
			t.Partitions[i] = p
		}
	}
}

// keepLeaders adds to brokers those leaders of t that a lagging broker has not heard of.
func keepLeaders(t *Topic, old, brokers map[int32]Broker) {
	for _, p := range t.Partitions {
		if _, listed := brokers[p.Leader]; !listed {
			if leader, ok := old[p.Leader]; ok {
				brokers[p.Leader] = leader
			}
		}
	}
}

func (t *Topic) equal(other *Topic) bool {
	return t != nil && t.used == other.used && t.ID == other.ID && t.Generation == other.Generation &&
		errors.Is(t.Err, other.Err) && slices.Equal(t.Available, other.Available) &&
		slices.EqualFunc(t.Partitions, other.Partitions, func(a, b Partition) bool {
			return a.Leader == b.Leader && a.LeaderEpoch == b.LeaderEpoch && slices.Equal(a.Replicas, b.Replicas) && slices.Equal(a.ISR, b.ISR)
		})
}

// Hint is a broker's word that a partition has a new leader (KIP-951).
type Hint struct {
	Topic                          string
	Partition, Leader, LeaderEpoch int32
}

// ApplyHints moves partitions to their new leaders without waiting for a refresh, and asks for one.
// It ignores a hint that is no newer than what is known. Brokers has the addresses that came with the hints.
func (c *Cluster) ApplyHints(hints []Hint, brokers []Broker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.want(afterBackoff)
	next := *c.Snapshot()
	if len(next.Topics) == 0 {
		return
	}
	next.Brokers, next.Topics = maps.Clone(next.Brokers), maps.Clone(next.Topics)
	for _, b := range brokers {
		if b.ID >= 0 {
			next.Brokers[b.ID] = b
		}
	}
	moved := map[string]bool{}
	for _, h := range hints {
		t := next.Topics[h.Topic]
		if _, ok := next.Brokers[h.Leader]; !ok || t == nil || h.Partition < 0 || int(h.Partition) >= len(t.Partitions) ||
			h.LeaderEpoch <= t.Partitions[h.Partition].LeaderEpoch {
			continue
		}
		if !moved[h.Topic] {
			t = new(*t)
			t.Partitions = slices.Clone(t.Partitions)
			next.Topics[h.Topic], moved[h.Topic] = t, true
		}
		t.Partitions[h.Partition].Leader, t.Partitions[h.Partition].LeaderEpoch = h.Leader, h.LeaderEpoch
	}
	for name := range moved {
		next.Topics[name].findAvailable(next.Brokers)
		if tracked := c.topics[name]; tracked != nil {
			tracked.known = next.Topics[name]
		}
	}
	if len(moved) > 0 {
		c.publish(next)
	}
}
