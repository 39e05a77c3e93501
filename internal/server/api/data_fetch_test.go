package api_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
)

func TestParkedFetchesHoldNoHandlerAndMissNoRecord(t *testing.T) {
	const consumers, records = 20, 50
	withOrders(t, map[string]string{"num.io.threads": "1"}, func(t *testing.T, m *nodetest.Machine) {
		start := time.Now()
		var running sync.WaitGroup
		for i := range int32(consumers) {
			c, sessions := m.Dial(), i%2 == 0
			running.Go(func() {
				id := int32(0)
				for offset, epoch := int64(0), int32(0); offset < records; epoch++ {
					req := waiting(fetchFrom("orders", offset, 0), time.Hour)
					if sessions {
						inSession(req, id, epoch)
					}
					resp := nodetest.Ask[*kmsg.FetchResponse](c, req)
					id, offset = resp.SessionID, resp.Topics[0].Partitions[0].HighWatermark
				}
			})
		}
		synctest.Wait()
		producer := m.Dial()
		for offset := range int64(records) {
			mustProduce(t, producer, produceTo("orders", batchOf("a"), 0), nil, offset)
		}
		running.Wait()
		wantElapsed(t, start, 0)
	})
}

func TestFetchWaitsForMinBytes(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		size := int32(len(batchOf("a")))
		start, consumer, producer := time.Now(), m.Dial(), m.Dial()
		req := waiting(fetchFrom("orders", 0, 0, 1), time.Minute)
		req.MinBytes = 2 * size
		consumer.Send(req)
		for n := range int32(2) {
			time.Sleep(time.Second)
			mustProduce(t, producer, produceTo("orders", batchOf("a"), n), nil, 0)
		}
		fetched(t, consumer, req, "0:a 1:a")
		wantElapsed(t, start, 2*time.Second)

		req.MinBytes = 3 * size
		mustFetch(t, consumer, req, "0:a 1:a")
		wantElapsed(t, start, 2*time.Second+time.Minute)
	})
}

func TestFetchOfABacklogDoesNotWaitForBytesThatCannotFit(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		m.Produce("orders", 0, "a", "b", "c")
		start, req := time.Now(), waiting(fetchFrom("orders", 0, 0), time.Minute)
		req.MinBytes = int32(len(batchOf("a"))) * 5 / 2
		req.Topics[0].Partitions[0].PartitionMaxBytes = req.MinBytes
		mustFetch(t, m.Dial(), req, "0:a,b")
		wantElapsed(t, start, 0)
	})
}

func TestFetchKeepsToTheBrokersCap(t *testing.T) {
	withOrders(t, map[string]string{"fetch.max.bytes": "1024"}, func(t *testing.T, m *nodetest.Machine) {
		value := strings.Repeat("a", 600)
		mustProduce(t, m.Dial(), produceTo("orders", batchOf(value), 0, 0, 1), nil, 0)
		mustFetch(t, m.Dial(), fetchFrom("orders", 0, 0, 1), "0:"+value+" 1:")
	})
}

func TestFetchAnswersOnceForARepeatedPartition(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		m.Produce("orders", 0, "a")
		mustFetch(t, m.Dial(), fetchFrom("orders", 0, make([]int32, 20_000)...), "0:a")
	})
}

func TestFetchByTopicID(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		m.Produce("orders", 0, "a")
		c, req := m.Dial(), inSession(fetchFrom("", 0, 0), 0, 0)
		req.Version, req.Topics[0].TopicID = 18, idOfOrders(m)
		id := mustFetch(t, c, req, "0:a").SessionID
		mustFetch(t, c, inSession(fetchFrom("", 0), id, 1), "FETCH_SESSION_TOPIC_ID_ERROR")

		deleteOrders(m)
		m.CreateTopic("orders", 1, nil)
		m.Produce("orders", 0, "b")
		mustFetch(t, c, inSession(req, id, 1), "0:UNKNOWN_TOPIC_ID")
	})
}

func TestFetchTellsWhereAClientsLogDiverges(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		m.Produce("orders", 0, "a")
		m.Kill()
		m.MustBoot()
		m.Produce("orders", 0, "b", "c")
		c, req := m.Dial(), fetchFrom("orders", 2, 0)
		asked := &req.Topics[0].Partitions[0]
		asked.LastFetchedEpoch = 0
		if got := mustFetch(t, c, req, "0:").Topics[0].Partitions[0].DivergingEpoch; got.Epoch != 0 || got.EndOffset != 1 {
			t.Errorf("the diverging epoch is %+v, want epoch 0 ending at 1", got)
		}
		asked.LastFetchedEpoch = 1
		mustFetch(t, c, req, "0:c")
		asked.CurrentLeaderEpoch = 0
		mustFetch(t, c, req, "0:FENCED_LEADER_EPOCH")
	})
}

func TestSessionRepliesHoldOnlyNews(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		c := m.Dial()
		id, epoch := mustFetch(t, c, inSession(fetchFrom("orders", 0, 0, 1, 2), 0, 0), "0: 1: 2:").SessionID, int32(0)
		next := func(req *kmsg.FetchRequest) *kmsg.FetchRequest {
			epoch++
			return inSession(req, id, epoch)
		}
		mustFetch(t, c, next(fetchFrom("", 0)), "")

		m.Produce("orders", 1, "a")
		mustFetch(t, c, next(fetchFrom("", 0)), "1:a")
		mustFetch(t, c, next(fetchFrom("", 0)), "1:a") // The consumer has not moved on.
		mustFetch(t, c, next(fetchFrom("orders", 1, 1)), "")
		mustFetch(t, c, next(fetchFrom("orders", 0, 1)), "1:a") // It has gone back.

		m.Produce("orders", 2, "b")
		forget := next(fetchFrom("", 0))
		forget.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "orders", Partitions: []int32{1, 2}}}
		mustFetch(t, c, forget, "")

		parked := next(waiting(fetchFrom("", 0), time.Hour))
		c.Send(parked)
		m.Produce("orders", 2, "c")
		m.Produce("orders", 0, "d")
		fetched(t, c, parked, "0:d")

		mustFetch(t, c, inSession(fetchFrom("", 0), id, -1), "")
		mustFetch(t, c, next(fetchFrom("", 0)), "FETCH_SESSION_ID_NOT_FOUND")
	})
}

func TestBusyPartitionsOfASessionTakeTurns(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		c := m.Dial()
		mustProduce(t, c, produceTo("orders", batchOf("a"), 0, 1, 2), nil, 0)
		req := inSession(fetchFrom("orders", 0, 0, 1, 2), 0, 0)
		req.MaxBytes = 1
		id := mustFetch(t, c, req, "0:a 1: 2:").SessionID
		req.Topics = nil
		for epoch := int32(1); epoch < 6; epoch++ {
			mustFetch(t, c, inSession(req, id, epoch), fmt.Sprintf("%d:a", epoch%3))
		}
	})
}

func TestSessionCacheEvictsOnlyIdleSessions(t *testing.T) {
	withOrders(t, map[string]string{"max.incremental.fetch.session.cache.slots": "2"}, func(t *testing.T, m *nodetest.Machine) {
		c := m.Dial()
		open := func() int32 { return mustFetch(t, c, inSession(fetchFrom("orders", 0, 0), 0, 0), "0:").SessionID }
		ids := []int32{open(), open(), open()}
		if slices.Index(ids, 0) != 2 {
			t.Fatalf("got sessions %v, want two and then none", ids)
		}
		time.Sleep(3 * time.Minute)
		mustFetch(t, c, inSession(fetchFrom("", 0), ids[0], 1), "")
		if open() == 0 {
			t.Fatal("an idle session kept its place")
		}
		mustFetch(t, c, inSession(fetchFrom("", 0), ids[0], 2), "")
		mustFetch(t, c, inSession(fetchFrom("", 0), ids[1], 1), "FETCH_SESSION_ID_NOT_FOUND")
	})
}

func TestSessionCanBeReplacedWhileItsFetchIsParked(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		old, fresh := m.Dial(), m.Dial()
		id := mustFetch(t, old, inSession(fetchFrom("orders", 0, 0), 0, 0), "0:").SessionID
		parked := inSession(waiting(fetchFrom("", 0), time.Hour), id, 1)
		old.Send(parked)
		synctest.Wait()
		mustFetch(t, fresh, inSession(fetchFrom("", 0), id, 2), "INVALID_FETCH_SESSION_EPOCH")
		replacement := mustFetch(t, fresh, inSession(fetchFrom("orders", 0, 0), id, 0), "0:").SessionID

		m.Produce("orders", 0, "a")
		fetched(t, old, parked, "0:a")
		mustFetch(t, old, inSession(fetchFrom("", 0), id, 2), "FETCH_SESSION_ID_NOT_FOUND")
		mustFetch(t, fresh, inSession(fetchFrom("", 0), replacement, 1), "0:a")
	})
}
