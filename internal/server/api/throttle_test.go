package api_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

// halfSecondBurst makes the sums of these tests round.
var halfSecondBurst = map[string]string{"quota.window.num": "10", "controller.quota.window.num": "10", "num.partitions": "4"}

// setQuota sets the default of every user, or removes it if the value is zero.
func setQuota(t *testing.T, c *nodetest.Conn, key string, value float64) {
	t.Helper()
	resp := nodetest.Ask[*kmsg.AlterClientQuotasResponse](c, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user"}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: value, Remove: value == 0}},
	}}})
	if err := kerr.ErrorForCode(resp.Entries[0].ErrorCode); err != nil {
		t.Fatal(err)
	}
}

func bodyBytes(req kmsg.Request) float64 { return float64(len(req.AppendTo(nil))) }

func wantThrottle(t *testing.T, resp kmsg.ThrottleResponse, want time.Duration) {
	t.Helper()
	if millis, _ := resp.Throttle(); int64(millis) != want.Milliseconds() {
		t.Fatalf("%T has a throttle time of %d ms, want %v", resp, millis, want)
	}
}

func TestThrottledProducerIsAnsweredAtOnceAndThenMuted(t *testing.T) {
	for _, version := range []int16{3, 9} { // Clients pause by themselves only from v6 (KIP-219).
		withOrders(t, halfSecondBurst, func(t *testing.T, m *nodetest.Machine) {
			req, c := produceTo("orders", batchOf("a"), 0), m.Dial()
			req.Version = version
			setQuota(t, c, "producer_byte_rate", bodyBytes(req))
			start := time.Now()
			wantThrottle(t, nodetest.Ask[*kmsg.ProduceResponse](c, req), 500*time.Millisecond)
			mustFetch(t, m.Dial(), fetchFrom("orders", 0, 0), "0:a")
			wantElapsed(t, start, 0)
			mustFetch(t, c, fetchFrom("orders", 0, 0), "0:a")
			wantElapsed(t, start, 500*time.Millisecond)

			setQuota(t, m.Dial(), "producer_byte_rate", 0)
			wantThrottle(t, nodetest.Ask[*kmsg.ProduceResponse](c, req), 0)
		})
	}
}

func TestProduceThatWaitsItsTurnOutlastsItsSenderOnlyWithNoAcks(t *testing.T) {
	withOrders(t, halfSecondBurst, func(t *testing.T, m *nodetest.Machine) {
		setQuota(t, m.Dial(), "producer_byte_rate", 10)
		for i, acks := range []int16{0, 1, 0} {
			req, c := produceTo("orders", batchOf(fmt.Sprint(i)), 0), m.Dial()
			req.Acks = acks
			c.Send(req)
			_ = c.Close()
			synctest.Wait()
		}
		time.Sleep(time.Second)
		mustFetch(t, m.Dial(), fetchFrom("orders", 0, 0), "0:0")
		time.Sleep(time.Minute)
		mustFetch(t, m.Dial(), fetchFrom("orders", 0, 0), "0:0,2")
	})
}

func TestQuotasOutliveARestartAndDoNotDelayAStop(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		setQuota(t, m.Dial(), "producer_byte_rate", 1)
		m.Crash(1)
		m.MustBoot()
		req := produceTo("orders", batchOf("a"), 0)
		if resp := nodetest.Ask[*kmsg.ProduceResponse](m.Dial(), req); resp.ThrottleMillis == 0 {
			t.Error("the quota is gone")
		}
		req.Acks = 0
		m.Dial().Send(req)
		synctest.Wait()
		start := time.Now()
		if err := m.Stop(); err != nil || time.Since(start) > time.Second {
			t.Errorf("the stop gave %v after %v", err, time.Since(start))
		}
	})
}

func TestThrottledFetchHasNoRecordsAndItsSessionLosesNone(t *testing.T) {
	withOrders(t, halfSecondBurst, func(t *testing.T, m *nodetest.Machine) {
		m.Produce("orders", 0, "a")
		m.Produce("orders", 1, "b")
		c := m.Dial()
		setQuota(t, c, "consumer_byte_rate", float64(len(batchOf("a"))))
		start := time.Now()
		first := mustFetch(t, c, inSession(fetchFrom("orders", 0, 0, 1), 0, 0), "0:a 1:")
		wantThrottle(t, first, 0)
		refused := mustFetch(t, c, waiting(inSession(fetchFrom("orders", 1, 0), first.SessionID, 1), time.Minute), "")
		wantThrottle(t, refused, 500*time.Millisecond)
		wantThrottle(t, mustFetch(t, m.Dial(), fetchFrom("orders", 0, 1), "1:"), 500*time.Millisecond)
		wantElapsed(t, start, 0)
		mustFetch(t, c, inSession(fetchFrom("", 0), first.SessionID, 2), "1:b")
		wantElapsed(t, start, 500*time.Millisecond)
	})
}

// slowReads has each fetch of the first record of "orders" hold its handler slot for a time.
func slowReads(m *nodetest.Machine, d time.Duration) {
	m.Produce("orders", 0, "a")
	_ = m.Stop() // So that the record is no longer in memory.
	m.MustBoot()
	nodetest.Ask[*kmsg.FetchResponse](m.Dial(), fetchFrom("orders", 0, 0))
	m.Disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpRead {
			time.Sleep(d)
		}
		return nil
	})
}

func TestRequestTimeIsTimeOnAHandlerAndNotTimeSpentWaiting(t *testing.T) {
	withOrders(t, halfSecondBurst, func(t *testing.T, m *nodetest.Machine) {
		slowReads(m, 100*time.Millisecond)
		c := m.Dial()
		setQuota(t, c, "request_percentage", 10)
		wantThrottle(t, mustFetch(t, c, waiting(fetchFrom("orders", 0, 1), time.Minute), "1:"), 0)

		start := time.Now()
		mustFetch(t, c, fetchFrom("orders", 0, 0), "0:a")
		pause := 10*time.Since(start) - 500*time.Millisecond

		start = time.Now()
		exempt := produceTo("orders", batchOf("b"), 1)
		exempt.Acks = 0
		other := m.Dial()
		other.Send(exempt)
		other.Send(exempt)
		_ = other.Close()
		nodetest.Ask[*kmsg.WriteTxnMarkersResponse](m.Dial(), &kmsg.WriteTxnMarkersRequest{Version: 1})
		wantElapsed(t, start, 0)
		synctest.Wait()
		mustProduce(t, m.Dial(), produceTo("orders", batchOf("c"), 1), nil, 2)
		wantElapsed(t, start, pause)

		start = time.Now()
		resp := nodetest.Ask[*kmsg.ListOffsetsResponse](c, &kmsg.ListOffsetsRequest{Version: 3, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
			Topic: "orders", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: 1}},
		}}})
		wantThrottle(t, resp, 9*time.Since(start))
	})
}

func creating(version int16, partitions int32, names ...string) *kmsg.CreateTopicsRequest {
	req := &kmsg.CreateTopicsRequest{Version: version, TimeoutMillis: 30_000}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1})
	}
	return req
}

func mustCreate(t *testing.T, c *nodetest.Conn, req *kmsg.CreateTopicsRequest, pause time.Duration, want ...error) {
	t.Helper()
	resp := nodetest.Ask[*kmsg.CreateTopicsResponse](c, req)
	for i, topic := range resp.Topics {
		if got := kerr.ErrorForCode(topic.ErrorCode); !errors.Is(got, want[i]) {
			t.Fatalf("creating %q gave %v, want %v", topic.Topic, got, want[i])
		}
	}
	wantThrottle(t, resp, pause)
}

func TestStrictRequestsAreRefusedOnceTheBurstOfPartitionsIsSpent(t *testing.T) {
	withOrders(t, halfSecondBurst, func(t *testing.T, m *nodetest.Machine) {
		setQuota(t, m.Dial(), "controller_mutation_rate", 1)
		start, over := time.Now(), kerr.ThrottlingQuotaExceeded
		mustCreate(t, m.Dial(), creating(6, 50, "not valid"), 0, kerr.InvalidTopicException)
		mustCreate(t, m.Dial(), creating(6, -1, "a", "b", "c", "d", "orders"), 2*time.Second, nil, nil, nil, over, kerr.TopicAlreadyExists)
		check := creating(6, 50, "e")
		check.ValidateOnly = true
		mustCreate(t, m.Dial(), check, 0, nil)

		grown := nodetest.Ask[*kmsg.CreatePartitionsResponse](m.Dial(),
			&kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "a", Count: 5}}})
		deleted := nodetest.Ask[*kmsg.DeleteTopicsResponse](m.Dial(), &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"a"}})
		if grown.Topics[0].ErrorCode != over.Code || deleted.Topics[0].ErrorCode != over.Code {
			t.Errorf("got %+v and %+v, want %v", grown, deleted, over)
		}
		wantThrottle(t, grown, 2*time.Second)
		wantThrottle(t, deleted, 2*time.Second)

		c, auto := m.Dial(), metadataRequest(12, true, "auto")
		if resp := nodetest.Ask[*kmsg.MetadataResponse](c, auto); resp.Topics[0].ErrorCode != kerr.UnknownTopicOrPartition.Code {
			t.Errorf("auto-creation gave %+v, want an unknown topic", resp.Topics[0])
		}
		if resp := nodetest.Ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"}); resp.ErrorCode != 0 {
			t.Errorf("the topic of offsets was not created: %+v", resp)
		}
		wantElapsed(t, start, 0)
		time.Sleep(2 * time.Second)
		if resp := nodetest.Ask[*kmsg.MetadataResponse](c, auto); resp.Topics[0].ErrorCode != 0 {
			t.Errorf("after the pause, auto-creation gave %+v", resp.Topics[0])
		}
		mustCreate(t, c, creating(6, 1, "d"), 4*time.Second, over)
	})
}

func TestPermissiveRequestsAreServedAndThenMuted(t *testing.T) {
	withOrders(t, halfSecondBurst, func(t *testing.T, m *nodetest.Machine) {
		c := m.Dial()
		setQuota(t, c, "controller_mutation_rate", 1)
		start := time.Now()
		mustCreate(t, c, creating(5, 12, "a", "b"), 14*time.Second, nil, nil)
		wantElapsed(t, start, 0)
		wantThrottle(t, nodetest.Ask[*kmsg.CreatePartitionsResponse](c,
			&kmsg.CreatePartitionsRequest{Version: 2, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "a", Count: 15}}}), 3*time.Second)
		wantThrottle(t, nodetest.Ask[*kmsg.DeleteTopicsResponse](m.Dial(), &kmsg.DeleteTopicsRequest{Version: 4, TopicNames: []string{"a"}}), 18*time.Second)
		wantElapsed(t, start, 14*time.Second)
		mustCreate(t, m.Dial(), creating(5, 43, "c"), 61*time.Second, nil)
		mustCreate(t, m.Dial(), creating(5, 1, "d"), 61*time.Second, kerr.RequestTimedOut)
	})
}

func TestQuotasReachEveryNodeAndNeverSlowReplication(t *testing.T) {
	onTrio(t, func(c trio) {
		setQuota(c.t, c.dial(2), "consumer_byte_rate", 1)
		setQuota(c.t, c.dial(3), "producer_byte_rate", 1000)
		c.settle()
		start := time.Now()
		resp := nodetest.Ask[*kmsg.ProduceResponse](c.dial(1), produceTo("orders", batchOf(strings.Repeat("a", 100_000)), 0))
		c.wantCode("Produce", resp.Topics[0].Partitions[0].ErrorCode, nil)
		c.want("throttled for its own bytes alone", resp.ThrottleMillis/1000, 99)
		c.want("replicated at once", time.Since(start) < time.Second, true)
	})
}

func TestControllersServeAndObeyQuotas(t *testing.T) {
	onTrio(t, func(c trio) {
		conn := c.dial(c.Controller())
		setQuota(c.t, conn, "controller_mutation_rate", 1)
		described := nodetest.Ask[*kmsg.DescribeClientQuotasResponse](conn, &kmsg.DescribeClientQuotasRequest{})
		c.want("entities", len(described.Entries), 1)
		created := nodetest.Ask[*kmsg.CreateTopicsResponse](conn, creating(7, 12, "a", "b"))
		c.wantCode("the first topic", created.Topics[0].ErrorCode, nil)
		c.wantCode("the second topic", created.Topics[1].ErrorCode, kerr.ThrottlingQuotaExceeded)
	})
}
