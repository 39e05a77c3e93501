package conformance

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// wantWait checks that a fetch waits for nine tenths of its maximum or more.
func (c *client) wantWait(what string, req *kmsg.FetchRequest) *kmsg.FetchResponse {
	c.Helper()
	start := time.Now()
	reply := call(c, 11, req)
	c.ok(what, reply.ErrorCode)
	if took := time.Since(start); took.Milliseconds() < int64(req.MaxWaitMillis)*9/10 {
		c.Errorf("%s took %v, want %d ms", what, took, req.MaxWaitMillis)
	}
	return reply
}

// inSession returns a fetch that changes nothing in its session.
func inSession(id, epoch, maxWaitMillis int32) *kmsg.FetchRequest {
	req := waiting(fetchRequest("", 0), maxWaitMillis)
	req.SessionID, req.SessionEpoch, req.Topics = id, epoch, nil
	return req
}

func (c *client) openSession(req *kmsg.FetchRequest) (id int32) {
	c.Helper()
	req.SessionEpoch = 0
	reply := call(c, 11, req)
	if c.ok("open a session", reply.ErrorCode); reply.SessionID == 0 {
		c.Fatal("the session was declined")
	}
	return reply.SessionID
}

func TestOnlyTheFirstBatchOfAFetchMayExceedItsLimits(t *testing.T) {
	c := parallel(t)
	topic := c.create(topicSpec(newName(), 3))
	for _, n := range []int32{1, 2} {
		c.ok("Produce", c.produceWith(9, produceRequest(topic, n, series(50, 1000))).ErrorCode)
	}
	for _, order := range [][]int32{{0, 1, 2}, {0, 2, 1}} {
		req := fetchRequest(topic, 0, order...)
		req.MaxBytes = 100
		for i := range order {
			req.Topics[0].Partitions[i].PartitionMaxBytes = 100
		}
		got := map[int32]int{}
		for _, p := range only(c, call(c, 11, req).Topics).Partitions {
			got[p.Partition] = len(c.batches(p))
		}
		want(c, "whole batches by partition", got, map[int32]int{0: 0, order[1]: 1, order[2]: 0})
	}
}

func TestFetchStopsAtThePartitionsLimit(t *testing.T) {
	c := parallel(t)
	topic, batch := c.newTopic(), series(10, 100)
	for range 4 {
		c.store(topic, batch)
	}
	req := fetchRequest(topic, 15, 0)
	req.Topics[0].Partitions[0].PartitionMaxBytes = int32(3*len(batch) - 1)
	var got []int64
	for _, b := range c.batches(c.onlyFetched(call(c, 11, req))) {
		got = append(got, b.BaseOffset())
	}
	want(c, "base offsets", got, []int64{10, 20})
}

func TestIdleFetchWaitsInASessionToo(t *testing.T) {
	c := parallel(t)
	req := waiting(fetchRequest(c.newTopic(), 0, 0), 1000)
	req.SessionEpoch = 0
	id := c.wantWait("the first fetch", req).SessionID
	c.wantWait("the next in the session", inSession(id, 1, 1000))
}

func TestProduceWakesAWaitingFetch(t *testing.T) {
	c := parallel(t)
	topic, plain, incremental := c.newTopic(), dial(t), dial(t)
	id := incremental.openSession(fetchRequest(topic, 0, 0))
	waiters := []func() *kmsg.FetchResponse{
		send(plain, 11, waiting(fetchRequest(topic, 0, 0), foreverMillis)),
		send(incremental, 11, inSession(id, 1, foreverMillis)),
	}
	time.Sleep(200 * time.Millisecond) // No request shows that a fetch is parked.
	c.store(topic, stamped(t0))
	for _, receive := range waiters {
		want(c, "batches", len(c.batches(c.onlyFetched(receive()))), 1)
	}
}

func TestFetchWaitsForMinBytes(t *testing.T) {
	c := parallel(t)
	topic, batch := c.newTopic(), stamped(t0)
	c.store(topic, batch)
	req := waiting(fetchRequest(topic, 0, 0), 500)
	req.MinBytes = int32(3 * len(batch))
	want(c, "batches at the deadline", len(c.batches(c.onlyFetched(c.wantWait("too little data", req)))), 1)

	req.MaxWaitMillis = foreverMillis
	receive := send(dial(t), 11, req)
	c.store(topic, batch)
	c.store(topic, batch)
	want(c, "batches once there is enough", len(c.batches(c.onlyFetched(receive()))), 3)
}

func TestSessionReportsOnlyChangesAndChecksItsEpoch(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	c.store(topic, series(10, 10))
	id := c.openSession(fetchRequest(topic, 10, 0))
	c.trim(topic, 5)
	want(c, "log start", c.onlyFetched(call(c, 11, inSession(id, 1, 500))).LogStartOffset, 5)
	want(c, "topics when nothing changed", c.wantWait("epoch 2", inSession(id, 2, 500)).Topics, nil)
	c.wantCode("a skipped epoch", call(c, 11, inSession(id, 9, 500)).ErrorCode, kerr.InvalidFetchSessionEpoch)
	c.wantCode("an invented session", call(c, 11, inSession(id^0x2aaaaaaa, 1, 500)).ErrorCode, kerr.FetchSessionIDNotFound)
}

func TestSessionAddsAndForgetsPartitionsAndCloses(t *testing.T) {
	c := parallel(t)
	old, added := c.newTopic(), c.newTopic()
	id := c.openSession(fetchRequest(old, 0, 0))
	c.store(old, stamped(t0))
	c.store(added, stamped(t0))

	req := fetchRequest(added, 0, 0)
	req.SessionID, req.SessionEpoch = id, 1
	req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: old, Partitions: []int32{0}}}
	want(c, "topic", only(c, call(c, 11, req).Topics).Topic, added)
	want(c, "unread batches come again", len(c.batches(c.onlyFetched(call(c, 11, inSession(id, 2, 0))))), 1)

	want(c, "the id after a close", call(c, 11, inSession(id, -1, 0)).SessionID, 0)
	c.wantCode("a closed session", call(c, 11, inSession(id, 3, 0)).ErrorCode, kerr.FetchSessionIDNotFound)
}

func TestSessionTakesTurnsWhenOnlyOneBatchFits(t *testing.T) {
	c := parallel(t)
	topic := c.create(topicSpec(newName(), 3))
	id := c.openSession(fetchRequest(topic, 0, 0, 1, 2))
	for n := range int32(3) {
		c.ok("Produce", c.produceWith(9, produceRequest(topic, n, stamped(t0))).ErrorCode)
	}
	served := map[int32]int{}
	for epoch := range int32(3) {
		req := inSession(id, epoch+1, 0)
		req.MaxBytes = 1
		for _, topic := range call(c, 11, req).Topics {
			for _, p := range topic.Partitions {
				served[p.Partition] += len(c.batches(p))
			}
		}
	}
	want(c, "batches by partition", served, map[int32]int{0: 1, 1: 1, 2: 1})
}

func TestFetchAtTheEndIsEmptyAndPastItFailsAtOnce(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	c.store(topic, series(10, 10))
	p := c.fetch(topic, 10)
	want(c, "batches", c.batches(p), nil)
	want(c, "high watermark, last stable offset, log start and read replica",
		[]int64{p.HighWatermark, p.LastStableOffset, p.LogStartOffset, int64(p.PreferredReadReplica)}, []int64{10, 10, 0, -1})
	p = c.onlyFetched(call(c, 11, waiting(fetchRequest(topic, 11, 0), foreverMillis)))
	c.wantCode("past the end", p.ErrorCode, kerr.OffsetOutOfRange)
}

func TestRecordsAreEmptyAndNeverNull(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	for _, version := range []int16{11, 12} {
		for right, req := range map[*kerr.Error]*kmsg.FetchRequest{
			none:                         fetchRequest(topic, 0, 0),
			kerr.UnknownTopicOrPartition: fetchRequest(topic, 0, 9),
			kerr.OffsetOutOfRange:        fetchRequest(topic, 9, 0),
		} {
			p := c.onlyFetched(call(c, version, req))
			c.wantCode("Fetch", p.ErrorCode, right)
			if p.RecordBatches == nil || len(p.RecordBatches) > 0 { // kmsg decodes only null as nil.
				t.Errorf("v%d with %s has records %#v", version, right.Message, p.RecordBatches)
			}
		}
	}
}

func TestDeletingATopicEndsItsWaitingFetch(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	receive := send(dial(t), 11, waiting(fetchRequest(topic, 0, 0), foreverMillis))
	time.Sleep(200 * time.Millisecond) // No request shows that a fetch is parked.
	c.deleteTopic(topic)
	c.wantCode("Fetch", c.onlyFetched(receive()).ErrorCode, kerr.UnknownTopicOrPartition, kerr.NotLeaderForPartition)
}
