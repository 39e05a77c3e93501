package conformance

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The types of acknowledgement.
const (
	ackGap int8 = iota
	ackAccept
	ackRelease
	ackReject
	ackRenew
)

const fromEarliest = "share.auto.offset.reset=earliest"

// queue is a share group that reads partition 0 of a topic.
type queue struct {
	*client
	group, topic string
	topicID      [16]byte
	member       *sharer // Kafka keeps no state of a partition until it has been assigned.
}

// newQueue returns a group with a new topic. Each config is the group's, as "key=value".
func (c *client) newQueue(configs ...string) *queue {
	c.Helper()
	return c.newQueueOf(c.newTopic(), configs...)
}

func (c *client) newQueueOf(topic string, configs ...string) *queue {
	c.Helper()
	q := &queue{client: c, group: c.newGroup(), topic: topic, topicID: c.metadata(topic).TopicID}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		c.setOnGroup(q.group, key, value)
	}
	return q.join()
}

func (q *queue) join() *queue {
	q.Helper()
	q.member = q.newSharer(q.group, q.topic).enter().awaitAssigned(len(q.metadata(q.topic).Partitions))
	return q
}

func (q *queue) leave() {
	q.Helper()
	q.ok("leaving", q.member.try(q.member.request(leaveEpoch)))
}

// fill stores a batch of each size.
func (q *queue) fill(sizes ...int) *queue {
	q.Helper()
	for _, size := range sizes {
		q.store(q.topic, stamped(slices.Repeat([]int64{-1}, size)...))
	}
	return q
}

// progress is how far a group has come.
type progress struct{ Start, Lag int64 }

func (q *queue) describeOffsetsRequest() *kmsg.DescribeShareGroupOffsetsRequest {
	return &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{
		GroupID: q.group, Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: q.topic, Partitions: []int32{0}}},
	}}}
}

func (q *queue) progress() (got progress) {
	q.Helper()
	q.settle("DescribeShareGroupOffsets", func() int16 {
		group := only(q.client, call(q.client, 1, q.describeOffsetsRequest()).Groups)
		if group.ErrorCode != 0 {
			return group.ErrorCode
		}
		p := only(q.client, only(q.client, group.Topics).Partitions)
		got = progress{p.StartOffset, p.Lag}
		return p.ErrorCode
	})
	return got
}

// awaitLag waits until so many records are not done. Kafka stores a start offset one write late, so that is not checked.
func (q *queue) awaitLag(lag int64) {
	q.Helper()
	q.await("the lag", func() bool { return q.progress().Lag == lag })
}

// taker is a share session, on a connection of its own.
type taker struct {
	*client
	queue *queue
	id    string
	epoch int32 // Of its next request.
}

func (q *queue) newTaker() *taker {
	q.Helper()
	return &taker{client: dialAddr(q.T, q.conn.RemoteAddr().String()), queue: q, id: newName()}
}

// taken is a range of acquired offsets.
type taken struct {
	First, Last int64
	Deliveries  int16
}

// ack acknowledges a range of offsets.
type ack struct {
	first, last int64
	types       []int8
}

func acking(first, last int64, types ...int8) ack { return ack{first, last, types} }

func (m *taker) nextEpoch() int32 {
	m.epoch++
	return m.epoch - 1
}

// request returns the session's next fetch, which does not wait.
func (m *taker) request(acks ...ack) *kmsg.ShareFetchRequest {
	var p kmsg.ShareFetchRequestTopicPartition
	for _, a := range acks {
		p.AcknowledgementBatches = append(p.AcknowledgementBatches, kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{
			FirstOffset: a.first, LastOffset: a.last, AcknowledgeTypes: a.types,
		})
	}
	return &kmsg.ShareFetchRequest{
		GroupID: &m.queue.group, MemberID: &m.id, ShareSessionEpoch: m.nextEpoch(),
		MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: 500, BatchSize: 500,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: m.queue.topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{p}}},
	}
}

// outcome returns the one partition of a successful reply, or the zero value if the reply has no news.
func (m *taker) outcome(reply *kmsg.ShareFetchResponse) (p kmsg.ShareFetchResponseTopicPartition) {
	m.Helper()
	m.ok("ShareFetch", reply.ErrorCode)
	if len(reply.Topics) == 0 {
		return p
	}
	return only(m.client, only(m.client, reply.Topics).Partitions)
}

// acquired returns the ranges of an outcome, joined where they can be. Each must have come with its batches.
func (m *taker) acquired(p kmsg.ShareFetchResponseTopicPartition) (ranges []taken) {
	m.Helper()
	m.ok("ShareFetch", p.ErrorCode)
	batches := m.batches(kmsg.FetchResponseTopicPartition{RecordBatches: p.Records})
	for _, a := range p.AcquiredRecords {
		if len(batches) == 0 || batches[0].BaseOffset() > a.FirstOffset || batches[len(batches)-1].LastOffset() < a.LastOffset {
			m.Fatalf("offsets %d to %d came without their records", a.FirstOffset, a.LastOffset)
		}
		if n := len(ranges); n > 0 && ranges[n-1].Last+1 == a.FirstOffset && ranges[n-1].Deliveries == a.DeliveryCount {
			ranges[n-1].Last = a.LastOffset
		} else {
			ranges = append(ranges, taken{a.FirstOffset, a.LastOffset, a.DeliveryCount})
		}
	}
	return ranges
}

// poll fetches once, and waits only briefly.
func (m *taker) poll(changes ...func(*kmsg.ShareFetchRequest)) []taken {
	m.Helper()
	req := m.request()
	req.MaxWaitMillis = 50
	for _, change := range changes {
		change(req)
	}
	return m.acquired(m.outcome(call(m.client, 2, req)))
}

// take fetches until it gets something.
func (m *taker) take(changes ...func(*kmsg.ShareFetchRequest)) (ranges []taken) {
	m.Helper()
	m.await("records", func() bool { ranges = m.poll(changes...); return ranges != nil })
	return ranges
}

func (m *taker) wantTaken(ranges ...taken) *taker {
	m.Helper()
	want(m.client, "acquired", m.take(), ranges)
	return m
}

func (m *taker) wantNothing() *taker {
	m.Helper()
	want(m.client, "acquired", m.poll(), nil)
	return m
}

// atMost asks for exactly so many records, if there are so many (KIP-1206).
func atMost(records int32) func(*kmsg.ShareFetchRequest) {
	return func(req *kmsg.ShareFetchRequest) { req.MaxRecords, req.ShareAcquireMode = records, 1 }
}

func (m *taker) ackRequest(acks ...ack) *kmsg.ShareAcknowledgeRequest {
	req := &kmsg.ShareAcknowledgeRequest{GroupID: &m.queue.group, MemberID: &m.id, ShareSessionEpoch: m.nextEpoch()}
	var p kmsg.ShareAcknowledgeRequestTopicPartition
	for _, a := range acks {
		req.IsRenewAck = req.IsRenewAck || slices.Contains(a.types, ackRenew)
		p.AcknowledgementBatches = append(p.AcknowledgementBatches, kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{
			FirstOffset: a.first, LastOffset: a.last, AcknowledgeTypes: a.types,
		})
	}
	if len(acks) > 0 {
		req.Topics = []kmsg.ShareAcknowledgeRequestTopic{{TopicID: m.queue.topicID, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{p}}}
	}
	return req
}

func (m *taker) ackWith(version int16, req *kmsg.ShareAcknowledgeRequest) (code int16) {
	m.Helper()
	reply := call(m.client, version, req)
	m.ok("ShareAcknowledge", reply.ErrorCode)
	return only(m.client, only(m.client, reply.Topics).Partitions).ErrorCode
}

func (m *taker) tryAck(acks ...ack) (code int16) {
	m.Helper()
	return m.ackWith(2, m.ackRequest(acks...))
}

func (m *taker) ack(acks ...ack) *taker {
	m.Helper()
	m.ok("acknowledging", m.tryAck(acks...))
	return m
}

// close ends the session, with its last acknowledgements.
func (m *taker) close(acks ...ack) {
	m.Helper()
	req := m.ackRequest(acks...)
	req.ShareSessionEpoch = -1
	m.ok("closing the session", call(m.client, 2, req).ErrorCode)
}
