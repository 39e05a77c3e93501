package conformance

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The member epochs with a meaning of their own.
const (
	leaveEpoch       = -1
	staticLeaveEpoch = -2
)

// assignment has the partitions of each topic, by id and in order.
type assignment map[[16]byte][]int32

func (a assignment) add(topicID [16]byte, partitions []int32) {
	if len(partitions) > 0 {
		a[topicID] = slices.Sorted(slices.Values(partitions))
	}
}

func (a assignment) count() (n int) {
	for _, partitions := range a {
		n += len(partitions)
	}
	return n
}

func described(of kmsg.Assignment) assignment {
	a := assignment{}
	for _, topic := range of.TopicPartitions {
		a.add(topic.TopicID, topic.Partitions)
	}
	return a
}

// newTopicOf creates a topic, and returns its name and id.
func (c *client) newTopicOf(partitions int32) (string, [16]byte) {
	c.Helper()
	topic := c.create(topicSpec(newName(), partitions))
	return topic, c.metadata(topic).TopicID
}

// consumer is a member of a consumer group (KIP-848).
type consumer struct {
	*client
	join  kmsg.ConsumerGroupHeartbeatRequest // Holds the group, the member id and the instance id.
	epoch int32
	owned assignment // What the coordinator last gave it.
}

// newConsumer returns a consumer of the topics that has not joined yet.
func (c *client) newConsumer(group string, topics ...string) *consumer {
	return &consumer{client: c, join: kmsg.ConsumerGroupHeartbeatRequest{
		Group: group, MemberID: newName(), RebalanceTimeoutMillis: foreverMillis,
		SubscribedTopicNames: append([]string{}, topics...), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}}
}

func (m *consumer) id() string { return m.join.MemberID }

// request returns a heartbeat that changes nothing.
func (m *consumer) request(epoch int32) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Group: m.join.Group, MemberID: m.id(), InstanceID: m.join.InstanceID, MemberEpoch: epoch, RebalanceTimeoutMillis: -1,
	}
}

// owning returns a heartbeat that reports the partitions as owned.
func (m *consumer) owning(epoch int32, owned assignment) *kmsg.ConsumerGroupHeartbeatRequest {
	req := m.request(epoch)
	req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	for id, partitions := range owned {
		req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: id, Partitions: partitions})
	}
	return req
}

// try sends a heartbeat, and takes no notice of the reply.
func (m *consumer) try(req *kmsg.ConsumerGroupHeartbeatRequest) (code int16) {
	m.Helper()
	return call(m.client, 1, req).ErrorCode
}

// beatWith sends a heartbeat that must succeed, and takes the epoch and assignment of the reply.
func (m *consumer) beatWith(req *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	m.Helper()
	reply := call(m.client, 1, req)
	m.ok("ConsumerGroupHeartbeat", reply.ErrorCode)
	m.epoch = reply.MemberEpoch
	if reply.Assignment != nil {
		m.owned = assignment{}
		for _, topic := range reply.Assignment.Topics {
			m.owned.add(topic.TopicID, topic.Partitions)
		}
	}
	return reply
}

// beat confirms the last assignment.
func (m *consumer) beat() { m.Helper(); m.beatWith(m.owning(m.epoch, m.owned)) }

func (m *consumer) enter() *consumer { m.Helper(); m.beatWith(&m.join); return m }

// awaitOwning sends heartbeats until m has been given that many partitions. It does not confirm them.
func (m *consumer) awaitOwning(count int) *consumer {
	m.Helper()
	m.await(strconv.Itoa(count)+" partitions", func() bool {
		if m.owned.count() != count {
			m.beat()
		}
		return m.owned.count() == count
	})
	return m
}

// converge has the members send heartbeats until their group is stable with that many partitions assigned.
// No partition may have two owners on the way.
func converge(partitions int, members ...*consumer) {
	c := members[0].client
	c.Helper()
	c.await("a stable group", func() bool {
		for _, m := range members {
			m.beat()
			wantOneOwnerEach(members)
		}
		g, total := c.describeConsumers(members[0].join.Group), 0
		for _, m := range members {
			if m.epoch != g.Epoch {
				return false
			}
			total += m.owned.count()
		}
		return g.State == "Stable" && total == partitions
	})
}

func wantOneOwnerEach(members []*consumer) {
	members[0].Helper()
	all := assignment{}
	for _, m := range members {
		for id, partitions := range m.owned {
			if slices.ContainsFunc(partitions, func(p int32) bool { return slices.Contains(all[id], p) }) {
				m.Fatalf("%s was given %v while others own %v", m.id(), partitions, all[id])
			}
			all[id] = append(all[id], partitions...)
		}
	}
}

func (m *consumer) commitRequest(topic string, epoch int32) *kmsg.OffsetCommitRequest {
	req := commitRequest(m.join.Group, 1, topic)
	req.Generation, req.MemberID, req.InstanceID = epoch, m.id(), m.join.InstanceID
	return req
}

func (c *client) describeConsumers(group string) kmsg.ConsumerGroupDescribeResponseGroup {
	c.Helper()
	return only(c, call(c, 1, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}}).Groups)
}

// setOnGroup changes a group's config, and waits until it shows.
func (c *client) setOnGroup(group, key, value string) {
	c.Helper()
	req := alterTopicRequest(group, kmsg.IncrementalAlterConfigOpSet, key, value)
	req.Resources[0].ResourceType = kmsg.ConfigResourceTypeGroupConfig
	c.ok(key, c.alter(req))
	c.await(key, func() bool { return c.configs(kmsg.ConfigResourceTypeGroupConfig, group, key)[key].Value == value })
}

// sharer is a member of a share group (KIP-932).
type sharer struct {
	*client
	join     kmsg.ShareGroupHeartbeatRequest // Holds the group and the member id.
	epoch    int32
	assigned assignment
}

// newSharer returns a member for the topics that has not joined yet.
func (c *client) newSharer(group string, topics ...string) *sharer {
	return &sharer{client: c, join: kmsg.ShareGroupHeartbeatRequest{GroupID: group, MemberID: newName(), SubscribedTopicNames: topics}}
}

// request returns a heartbeat that changes nothing.
func (m *sharer) request(epoch int32) *kmsg.ShareGroupHeartbeatRequest {
	return &kmsg.ShareGroupHeartbeatRequest{GroupID: m.join.GroupID, MemberID: m.join.MemberID, MemberEpoch: epoch}
}

// try sends a heartbeat, and takes no notice of the reply.
func (m *sharer) try(req *kmsg.ShareGroupHeartbeatRequest) (code int16) {
	m.Helper()
	return call(m.client, 1, req).ErrorCode
}

// beatWith sends a heartbeat that must succeed, and takes the epoch and assignment of the reply.
func (m *sharer) beatWith(req *kmsg.ShareGroupHeartbeatRequest) *kmsg.ShareGroupHeartbeatResponse {
	m.Helper()
	reply := call(m.client, 1, req)
	m.ok("ShareGroupHeartbeat", reply.ErrorCode)
	m.epoch = reply.MemberEpoch
	if reply.Assignment != nil {
		m.assigned = assignment{}
		for _, topic := range reply.Assignment.TopicPartitions {
			m.assigned.add(topic.TopicID, topic.Partitions)
		}
	}
	return reply
}

func (m *sharer) beat()          { m.Helper(); m.beatWith(m.request(m.epoch)) }
func (m *sharer) enter() *sharer { m.Helper(); m.beatWith(&m.join); return m }

// awaitAssigned sends heartbeats until m has that many partitions.
func (m *sharer) awaitAssigned(count int) *sharer {
	m.Helper()
	m.await(strconv.Itoa(count)+" partitions", func() bool { m.beat(); return m.assigned.count() == count })
	return m
}

func (c *client) describeSharers(group string) kmsg.ShareGroupDescribeResponseGroup {
	c.Helper()
	return only(c, call(c, 1, &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{group}}).Groups)
}
