package api_test

import (
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
)

func TestThrottledProducersDoNotUseUpTheMemoryOfAWaitingConsumer(t *testing.T) {
	withOrders(t, map[string]string{"queued.max.response.bytes": "1048576"}, func(t *testing.T, m *nodetest.Machine) {
		const partitions, producers = 60, 12
		m.CreateTopic("wide", partitions, nil)
		all := make([]int32, partitions)
		for i := range all {
			all[i] = int32(i)
		}
		neighbour, poll := m.Dial(), waiting(fetchFrom("wide", 0, all...), time.Minute)
		neighbour.Send(poll)
		synctest.Wait()

		req := produceTo("orders", batchOf(strings.Repeat("a", 200_000)), 0)
		setQuota(t, m.Dial(), "producer_byte_rate", bodyBytes(req))
		var conns []*nodetest.Conn
		for range producers {
			conns = append(conns, m.Dial())
			conns[len(conns)-1].Send(req)
			synctest.Wait()
		}
		if _, err := neighbour.Receive(poll); err != nil {
			t.Fatalf("the consumer got %v", err)
		}
		for _, c := range conns {
			if p := nodetest.Reply[*kmsg.ProduceResponse](c, req).Topics[0].Partitions[0]; p.ErrorCode != 0 {
				t.Errorf("a producer got %+v", p)
			}
		}
	})
}

// The producers keep five requests in flight and count time as Java's does: a request's timeout starts when it is sent,
// and grows by the throttle time of each reply before its own.
func TestProducersThatShareAModestQuotaDoNotTimeOut(t *testing.T) {
	const producers, inFlight, requestSeconds, timeout = 8, 5, 5, 30 * time.Second
	request := func() kmsg.Request { return produceTo("orders", batchOf("a"), 0) }
	underQuota(t, "producer_byte_rate", math.Floor(bodyBytes(request())/requestSeconds), func(l *load) {
		for range producers {
			c, req := l.Dial(), request()
			for range inFlight {
				c.Send(req)
			}
			l.running.Go(func() {
				deadline := time.Now().Add(timeout)
				for range inFlight {
					resp, err := c.Receive(req)
					if err != nil || time.Now().After(deadline) {
						t.Errorf("got %v, %v after the deadline", err, time.Since(deadline))
						return
					}
					millis, _ := resp.(kmsg.ThrottleResponse).Throttle()
					deadline = deadline.Add(time.Duration(millis) * time.Millisecond)
				}
			})
		}
		start := time.Now()
		l.running.Wait()
		if got, least := time.Since(start), producers*(inFlight-2)*requestSeconds*time.Second; got < least || l.stored() != producers*inFlight {
			t.Errorf("%d records were stored in %v, want %d in over %v", l.stored(), got, producers*inFlight, least)
		}
	})
}

func TestNewConnectionsCanBorrowOnlyAMinuteOfQuota(t *testing.T) {
	withOrders(t, halfSecondBurst, func(t *testing.T, m *nodetest.Machine) {
		req := produceTo("orders", batchOf("a"), 0)
		setQuota(t, m.Dial(), "producer_byte_rate", math.Ceil(bodyBytes(req)/60))
		mustProduce(t, m.Dial(), req, nil, 0)
		mustProduce(t, m.Dial(), req, nil, 1)
		mustProduce(t, m.Dial(), req, kerr.RequestTimedOut, -1)
		mustFetch(t, m.Dial(), fetchFrom("orders", 0, 0), "0:a,a")
	})
}

func TestDebtOfRequestTimeDoesNotHoldUpHeartbeatsForLong(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		slowReads(m, time.Second)
		c := m.Dial()
		setQuota(t, c, "request_percentage", 1)
		mustFetch(t, c, fetchFrom("orders", 0, 0), "0:a")
		synctest.Wait()
		start, member := time.Now(), m.Dial()
		for range 2 {
			wantThrottle(t, nodetest.Ask[*kmsg.HeartbeatResponse](member, &kmsg.HeartbeatRequest{Version: 2, Group: "g"}), 2*time.Second)
		}
		wantElapsed(t, start, 6*time.Second)
	})
}

func TestConsumersOfBatchesTooLargeToWaitForTakeTurns(t *testing.T) {
	const consumers, batchSeconds, rounds = 4, 10, 3
	underQuota(t, "consumer_byte_rate", recordBytes/batchSeconds, func(l *load) {
		l.fill(1)
		var taken [consumers]atomic.Int64
		for i := range taken {
			c, req, lag := l.connect(), fetchFrom("orders", 0, 0), time.Duration(i+1)*time.Millisecond
			var sent int32
			l.loop(func() {
				time.Sleep(lag)
				_, _ = c.Write(frameOf(req, sent))
				sent++
				if resp, err := c.Receive(req); err == nil {
					fetched := resp.(*kmsg.FetchResponse)
					taken[i].Add(int64(len(fetched.Topics[0].Partitions[0].RecordBatches) / recordBytes))
					time.Sleep(time.Duration(fetched.ThrottleMillis) * time.Millisecond)
				}
			})
		}
		time.Sleep(consumers * batchSeconds * rounds * time.Second)
		for i := range taken {
			if got := taken[i].Load(); got < rounds-1 || got > rounds+1 {
				t.Errorf("consumer %d got %d batches, want about %d", i, got, rounds)
			}
		}
	})
}
