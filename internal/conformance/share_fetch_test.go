package conformance

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestShareRecordsGoToOneMemberUntilAcknowledged(t *testing.T) {
	q := parallel(t).newQueue(fromEarliest).fill(3, 2)
	first := q.newTaker().wantTaken(taken{0, 4, 1})
	other := q.newTaker().wantNothing()

	q.wantCode("another member's records", other.tryAck(acking(0, 0, ackAccept)), kerr.InvalidRecordState)
	first.ack(acking(0, 4, ackRelease, ackAccept, ackRelease, ackReject, ackGap))
	q.wantCode("acknowledging twice", first.tryAck(acking(1, 1, ackRelease)), kerr.InvalidRecordState)
	q.awaitLag(2)

	other.wantTaken(taken{0, 0, 2}, taken{2, 2, 2}).ack(acking(0, 0, ackAccept), acking(2, 2, ackAccept)).wantNothing()
	q.awaitLag(0)
	q.wantCode("offsets before the start", other.tryAck(acking(0, 1, ackAccept)), none)
}

func TestShareFetchAcknowledgesAndAcquiresAtOnce(t *testing.T) {
	q := parallel(t).newQueue(fromEarliest).fill(2)
	m := q.newTaker().wantTaken(taken{0, 1, 1})
	q.fill(3)
	req := m.request(acking(0, 1, ackAccept))
	req.MaxWaitMillis = foreverMillis
	reply := call(m.client, 1, req)
	q.wantCode("acknowledgement", m.outcome(reply).AcknowledgeErrorCode, none)
	want(q.client, "acquired", m.acquired(m.outcome(reply)), []taken{{2, 4, 1}})
	want(q.client, "lock duration", reply.AcquisitionLockTimeoutMillis, 30_000)
}

func TestShareAcknowledgementsOfAPartitionFailTogether(t *testing.T) {
	q := parallel(t).newQueue(fromEarliest).fill(4)
	m := q.newTaker().wantTaken(taken{0, 3, 1})
	for what, acks := range map[string][]ack{
		"backwards":     {acking(0, 0, ackAccept), acking(2, 1, ackAccept)},
		"out of order":  {acking(2, 3, ackAccept), acking(0, 1, ackAccept)},
		"no type":       {acking(0, 1)},
		"too few types": {acking(0, 2, ackAccept, ackAccept)},
		"unknown type":  {acking(0, 0, ackAccept), acking(1, 1, 5)},
	} {
		q.wantCode(what, m.tryAck(acks...), kerr.InvalidRequest)
	}
	q.wantCode("never acquired", m.tryAck(acking(0, 0, ackAccept), acking(9, 9, ackAccept)), kerr.InvalidRecordState, kerr.InvalidRequest)
	q.wantCode("renewal at v1", m.ackWith(1, m.ackRequest(acking(0, 0, ackRenew))), kerr.InvalidRequest)
	m.ack(acking(0, 3, ackRelease)).wantTaken(taken{0, 3, 2})
}

func TestShareFetchStopsAtABatchOrAtTheRecordLimit(t *testing.T) {
	m := parallel(t).newQueue(fromEarliest).fill(5, 5, 5, 5).newTaker()
	want(m.client, "to the end of a batch", m.take(func(req *kmsg.ShareFetchRequest) { req.MaxRecords = 7 }), []taken{{0, 9, 1}})
	want(m.client, "exactly", m.take(atMost(3)), []taken{{10, 12, 1}})
	want(m.client, "one batch over the bytes", m.take(func(req *kmsg.ShareFetchRequest) { req.MaxBytes = 1 }), []taken{{13, 14, 1}})
}

func TestShareFetchWaitsForRecordsAndForRoom(t *testing.T) {
	q := parallel(t).newQueue(fromEarliest, "share.partition.max.record.locks=100").fill(50)
	holder, waiter := q.newTaker().wantTaken(taken{0, 49, 1}), q.newTaker()
	await := func(cause func()) []taken {
		req := waiter.request()
		req.MaxWaitMillis = foreverMillis
		reply := send(waiter.client, 2, req)
		cause()
		return waiter.acquired(waiter.outcome(reply()))
	}
	want(q.client, "after a produce", await(func() { q.fill(50) }), []taken{{50, 99, 1}})
	q.fill(10)
	waiter.wantNothing()
	want(q.client, "after an accept", await(func() { holder.ack(acking(0, 49, ackAccept)) }), []taken{{100, 109, 1}})
}

func TestShareLockRunsOutUnlessRenewed(t *testing.T) {
	q := parallel(t).newQueue(fromEarliest).fill(2)
	m, other := q.newTaker().wantTaken(taken{0, 1, 1}), q.newTaker()
	q.setOnGroup(q.group, "share.record.lock.duration.ms", "1000")
	renewal := m.request(acking(1, 1, ackRenew))
	renewal.IsRenewAck, renewal.MinBytes, renewal.MaxBytes, renewal.MaxRecords = true, 0, 0, 0
	q.ok("renewing", m.outcome(call(m.client, 2, renewal)).AcknowledgeErrorCode)
	q.setOnGroup(q.group, "share.record.lock.duration.ms", "60000")

	other.wantTaken(taken{1, 1, 2}) // Only that lock was set again, for the shorter time.
	q.wantCode("after the lock ran out", m.tryAck(acking(1, 1, ackAccept)), kerr.InvalidRecordState)

	q.setOnGroup(q.group, "share.renew.acknowledge.enable", "false")
	q.wantCode("renewal turned off", m.tryAck(acking(0, 0, ackRenew)), kerr.InvalidRecordState)
	renewal = m.request(acking(0, 0, ackRenew))
	renewal.IsRenewAck = true
	q.wantCode("renewing and fetching", call(m.client, 2, renewal).ErrorCode, kerr.InvalidRequest)
}

func TestShareRecordIsGivenUpAtTheDeliveryLimit(t *testing.T) {
	q := parallel(t).newQueue(fromEarliest, "share.delivery.count.limit=3").fill(2)
	m := q.newTaker()
	m.wantTaken(taken{0, 1, 1}).ack(acking(0, 1, ackRelease))
	m.wantTaken(taken{0, 1, 2}).ack(acking(0, 1, ackRelease))
	m.wantTaken(taken{0, 0, 3}).ack(acking(0, 0, ackRelease)) // A last delivery goes alone.
	m.wantTaken(taken{1, 1, 3}).ack(acking(1, 1, ackRelease))
	m.wantNothing()
	q.awaitLag(0)
}

func TestShareSessionReleasesItsRecordsWhenItEnds(t *testing.T) {
	q := parallel(t).newQueue(fromEarliest).fill(3)
	closer := q.newTaker().wantTaken(taken{0, 2, 1})
	closer.close(acking(0, 0, ackAccept))
	q.wantCode("after the close", call(closer.client, 2, closer.request()).ErrorCode, kerr.ShareSessionNotFound)

	lost := q.newTaker().wantTaken(taken{1, 2, 2})
	q.check(lost.conn.Close())
	want(q.client, "after a disconnection", q.newTaker().take()[0].Deliveries, 3)
}

func TestShareSessionChecksItsEpochs(t *testing.T) {
	q := parallel(t).newQueue(fromEarliest).fill(1)
	m := q.newTaker()
	at := func(epoch int32, acks ...ack) int16 {
		m.epoch = epoch
		return call(m.client, 2, m.request(acks...)).ErrorCode
	}
	q.wantCode("opening by acknowledging", call(m.client, 2, m.ackRequest()).ErrorCode, kerr.InvalidShareSessionEpoch)
	q.wantCode("no session", at(1), kerr.ShareSessionNotFound)
	q.wantCode("closing no session", at(-1), kerr.ShareSessionNotFound)
	q.wantCode("opening with acknowledgements", at(0, acking(0, 0, ackAccept)), kerr.InvalidRequest)

	m.epoch = 0
	m.wantTaken(taken{0, 0, 1})
	q.wantCode("a skipped epoch", at(m.epoch+1), kerr.InvalidShareSessionEpoch)
	q.wantCode("opening again", at(0), none)
	m.ack(acking(0, 0, ackAccept))

	m.id = ""
	q.wantCode("no member id", at(0), kerr.InvalidRequest)
}

func TestShareSessionRemembersAndForgetsPartitions(t *testing.T) {
	q := parallel(t).newQueue(fromEarliest)
	m := q.newTaker().wantNothing()
	unnamed := func(req *kmsg.ShareFetchRequest) { req.Topics = nil }
	q.fill(1)
	want(q.client, "remembered", m.take(unnamed), []taken{{0, 0, 1}})

	q.fill(1)
	want(q.client, "forgotten", m.poll(unnamed, func(req *kmsg.ShareFetchRequest) {
		req.ForgottenTopicsData = []kmsg.ShareFetchRequestForgottenTopicsData{{TopicID: q.topicID, Partitions: []int32{0}}}
	}), nil)
	m.ack(acking(0, 0, ackAccept))
	q.newTaker().wantTaken(taken{1, 1, 1})
}

func TestShareFetchRefusesUnknownPartitions(t *testing.T) {
	q := parallel(t).newQueue()
	m := q.newTaker()
	req := m.request()
	req.Topics[0].Partitions[0].Partition = 7
	q.wantCode("partition", m.outcome(call(m.client, 2, req)).ErrorCode, kerr.UnknownTopicOrPartition)

	m = q.newTaker()
	req = m.request()
	req.Topics[0].TopicID = [16]byte{1, 2, 3}
	q.wantCode("topic", m.outcome(call(m.client, 2, req)).ErrorCode, kerr.UnknownTopicID)
}

func TestShareGroupStartsWhereItsConfigSays(t *testing.T) {
	c := parallel(t)
	topic, now := c.newTopic(), time.Now()
	c.store(topic, stamped(now.Add(-3*time.Hour).UnixMilli()))
	c.store(topic, stamped(now.Add(-time.Minute).UnixMilli()))
	c.newQueueOf(topic, "share.auto.offset.reset=by_duration:PT1H").newTaker().wantTaken(taken{1, 1, 1})

	latest := c.newQueueOf(topic)
	m := latest.newTaker()
	var got []taken
	c.await("a new record", func() bool { latest.fill(1); got = m.poll(); return got != nil })
	if got[0].First < 2 {
		t.Errorf("got %v, which was there before the group", got)
	}
}

func TestShareGroupSkipsRecordsThatWereDeleted(t *testing.T) {
	q := parallel(t).newQueue(fromEarliest).fill(2, 2, 2)
	m := q.newTaker()
	want(q.client, "acquired", m.take(atMost(2)), []taken{{0, 1, 1}})
	q.trim(q.topic, 4)
	m.ack(acking(0, 1, ackRelease)).wantTaken(taken{4, 5, 1})
}

func TestShareIsolationLevelHidesOpenAndAbortedTransactions(t *testing.T) {
	c := parallel(t)
	q := c.newQueue(fromEarliest, "share.isolation.level=read_committed")
	p := c.newProducer(version2)
	p.put(q.topic, "aborted")
	p.end(abortIt)
	p.put(q.topic, "committed")
	m := q.newTaker()
	if slices.ContainsFunc(m.poll(), func(r taken) bool { return r.First == 0 || r.Last >= 2 }) {
		t.Error("acquired a record that is not committed")
	}
	c.newQueueOf(q.topic, fromEarliest).newTaker().wantFirstKey("aborted")

	p.end(commitIt)
	m.wantFirstKey("committed")
}

// wantFirstKey checks the first record that a member gets. Kafka also hands out the offsets of markers.
func (m *taker) wantFirstKey(key string) {
	m.Helper()
	m.await("a record", func() bool {
		ranges := m.poll()
		for _, b := range m.readLog(m.queue.topic) {
			if !b.IsControl() && slices.ContainsFunc(ranges, func(r taken) bool { return r.First <= b.BaseOffset() && b.BaseOffset() <= r.Last }) {
				want(m.client, "the first key", m.entries(b)[0].Key, key)
				return true
			}
		}
		return false
	})
}

func TestShareAcknowledgementsSurviveAKill(t *testing.T) {
	q := dial(t).newQueue(fromEarliest).fill(4)
	q.newTaker().wantTaken(taken{0, 3, 1}).ack(acking(0, 2, ackRelease, ackAccept, ackReject))
	q.client = restart(t)
	q.awaitLeader(q.topic, 0)
	q.awaitCoordinator(q.group)
	q.awaitLag(2)
	q.newTaker().wantTaken(taken{0, 0, 2}, taken{3, 3, 1})
}
