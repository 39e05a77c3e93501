package api_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// load is clients that go as fast as they may, and ignore every error.
type load struct {
	*nodetest.Machine
	t       *testing.T
	ctx     context.Context
	running sync.WaitGroup
	taken   atomic.Int64 // The records that consumers have had.
}

// underQuota runs a test against a node that gives every user a quota.
func underQuota(t *testing.T, key string, quota float64, test func(*load)) {
	t.Helper()
	withOrders(t, map[string]string{"offsets.topic.num.partitions": "1", "share.coordinator.state.topic.num.partitions": "1"},
		func(t *testing.T, m *nodetest.Machine) {
			setQuota(t, m.Dial(), key, quota)
			ctx, cancel := context.WithCancel(t.Context())
			l := &load{Machine: m, t: t, ctx: ctx}
			defer l.running.Wait()
			defer cancel()
			test(l)
		})
}

// loop repeats a step until the test ends.
func (l *load) loop(step func()) {
	l.running.Go(func() {
		for l.ctx.Err() == nil {
			step()
		}
	})
}

// connect returns a connection that closes when the load ends. Any goroutine may call it.
func (l *load) connect() *nodetest.Conn {
	conn, err := l.Net.Dial(l.t.Context(), "tcp", nodetest.Addr)
	if err != nil {
		panic(err)
	}
	context.AfterFunc(l.ctx, func() { _ = conn.Close() })
	return &nodetest.Conn{Conn: conn}
}

// askAnew sends a request on a connection of its own, and returns nil if there is no reply.
func (l *load) askAnew(req kmsg.Request) kmsg.Response {
	c := l.connect()
	defer c.Close()
	_, _ = c.Write(frameOf(req, 0))
	resp, _ := c.Receive(req)
	return resp
}

func frameOf(req kmsg.Request, correlationID int32) []byte {
	return new(kmsg.RequestFormatter).AppendRequest(nil, req, correlationID)
}

// stored returns the number of records in the first partition.
func (l *load) stored() int64 {
	c := l.connect()
	defer c.Close()
	req := &kmsg.ListOffsetsRequest{Version: 1, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: "orders", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: -1}},
	}}}
	return l.askAnew(req).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset
}

// wantRate checks that a count, which starts from zero, grows within 10% of a rate in every ten seconds,
// and within 5% over the whole time.
func (l *load) wantRate(perSecond float64, seconds int, count func() int64) {
	l.t.Helper()
	counts := []int64{0}
	check := func(from int, tolerance float64) {
		l.t.Helper()
		now := len(counts) - 1
		if got := float64(counts[now]-counts[from]) / float64(now-from); math.Abs(got/perSecond-1) > tolerance {
			l.t.Fatalf("from second %d to %d the rate is %.1f, want %.1f: %v", from, now, got, perSecond, counts)
		}
	}
	for second := 1; second <= seconds; second++ {
		time.Sleep(time.Second)
		synctest.Wait()
		if counts = append(counts, count()); second >= 10 {
			check(second-10, 0.1)
		}
	}
	check(0, 0.05)
}

func TestProducersGetTheirQuotaWhateverTheyDo(t *testing.T) {
	pipeline := func(l *load, req kmsg.Request) {
		c, frame := l.connect(), frameOf(req, 0)
		l.running.Go(func() {
			for err := error(nil); err == nil; {
				_, err = c.Write(frame)
			}
		})
		l.running.Go(func() { _, _ = io.Copy(io.Discard, c) })
	}
	reconnect := func(l *load, req kmsg.Request) { l.loop(func() { l.askAnew(req) }) }
	for _, way := range []struct {
		name                            string
		send                            func(*load, kmsg.Request)
		acks                            int16
		connections, perSecond, seconds int
	}{
		{"small requests", pipeline, -1, 1, 50, 20},
		{"large requests for minutes", pipeline, -1, 1, 4, 120},
		{"no acks", pipeline, 0, 1, 10, 20},
		{"many connections", pipeline, -1, 100, 10, 30},
		{"a connection for each request", reconnect, -1, 20, 10, 20},
	} {
		t.Run(way.name, func(t *testing.T) {
			request := func() kmsg.Request {
				req := produceTo("orders", batchOf(strings.Repeat("a", 2000)), 0)
				req.Acks = way.acks
				return req
			}
			underQuota(t, "producer_byte_rate", bodyBytes(request())*float64(way.perSecond), func(l *load) {
				for range way.connections {
					way.send(l, request())
				}
				l.wantRate(float64(way.perSecond), way.seconds, l.stored)
			})
		})
	}
}

// Stock clients are given ten records a second.
const recordBytes, recordsPerSecond = 4000, 10

func (l *load) connection() client.Connection { return client.Connection{Dial: l.Net.Dial} }

func (l *load) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func TestStockProducersGetTheirQuota(t *testing.T) {
	const batchBytes = 2*recordBytes + 500
	value := make([]byte, recordBytes)
	for name, start := range map[string]func(*load){
		"klamm": func(l *load) {
			p, err := client.NewProducer(client.ProducerConfig{
				Brokers: []string{nodetest.Addr}, Connection: l.connection(), BatchBytes: batchBytes, BufferBytes: 1 << 20,
			})
			l.must(err)
			l.t.Cleanup(func() { _ = p.Close(l.ctx) })
			record := client.Record{Topic: "orders", Partition: client.InPartition(0), Value: value}
			l.loop(func() { p.SendFunc(l.ctx, record, func(client.Metadata, error) {}) })
		},
		"franz-go": func(l *load) {
			p := l.Client(kgo.ProducerBatchMaxBytes(batchBytes), kgo.MaxBufferedRecords(100), kgo.ProducerBatchCompression(kgo.NoCompression()))
			l.loop(func() { p.Produce(l.ctx, &kgo.Record{Topic: "orders", Value: value}, nil) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			underQuota(t, "producer_byte_rate", recordBytes*recordsPerSecond, func(l *load) {
				start(l)
				l.wantRate(recordsPerSecond, 60, l.stored)
			})
		})
	}
}

// fill stores so many records, each in a batch of its own.
func (l *load) fill(records int) {
	c, req := l.Dial(), produceTo("orders", batchOf(strings.Repeat("a", recordBytes)), 0)
	for range records {
		nodetest.Ask[*kmsg.ProduceResponse](c, req)
	}
}

func (l *load) consumeWithFranz(taken *atomic.Int64, opts ...kgo.Opt) {
	c := l.Client(append(opts, kgo.ConsumeTopics("orders"))...)
	l.loop(func() { taken.Add(int64(c.PollFetches(l.ctx).NumRecords())) })
}

func TestConsumersGetTheirQuotaWhateverTheyDo(t *testing.T) {
	for name, start := range map[string]func(*load){
		"klamm": func(l *load) {
			c, err := client.NewConsumer(client.ConsumerConfig{Brokers: []string{nodetest.Addr}, Connection: l.connection(), Topics: []string{"orders"}})
			l.must(err)
			l.t.Cleanup(func() { _ = c.Close(l.ctx) })
			l.loop(func() {
				for _, err := range c.Records(l.ctx) {
					if err == nil {
						l.taken.Add(1)
					}
				}
			})
		},
		"franz-go": func(l *load) { l.consumeWithFranz(&l.taken) },
		"a connection for each request of an old version": func(l *load) {
			req := fetchFrom("orders", 0, 0)
			req.Version = 4
			for range 3 {
				l.loop(func() {
					if resp, ok := l.askAnew(req).(*kmsg.FetchResponse); ok {
						l.taken.Add(int64(len(resp.Topics[0].Partitions[0].RecordBatches) / recordBytes))
					}
					time.Sleep(100 * time.Millisecond)
				})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			underQuota(t, "consumer_byte_rate", recordBytes*recordsPerSecond, func(l *load) {
				l.fill(25 * recordsPerSecond)
				start(l)
				l.wantRate(recordsPerSecond, 20, l.taken.Load)
			})
		})
	}
}

func TestConsumersThatShareAQuotaEachGetAPart(t *testing.T) {
	underQuota(t, "consumer_byte_rate", recordBytes*recordsPerSecond, func(l *load) {
		l.fill(100)
		taken := make([]atomic.Int64, 10)
		for i := range taken {
			l.consumeWithFranz(&taken[i])
		}
		counts := make([]int64, len(taken))
		l.wantRate(recordsPerSecond, 30, func() (sum int64) {
			for i := range taken {
				counts[i] = taken[i].Load()
				sum += counts[i]
			}
			return sum
		})
		if slices.Min(counts) < 10 {
			l.t.Errorf("the consumers got %v, want each to get a third of its share or more", counts)
		}
	})
}

func TestShareConsumersGetTheirQuotaAndEachRecordOnce(t *testing.T) {
	underQuota(t, "consumer_byte_rate", recordBytes*recordsPerSecond, func(l *load) {
		c := l.Dial()
		nodetest.Ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
		time.Sleep(time.Second)
		nodetest.Ask[*kmsg.AlterShareGroupOffsetsResponse](c, &kmsg.AlterShareGroupOffsetsRequest{
			GroupID: "g", Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{Topic: "orders", Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{}}}},
		})
		l.fill(30 * recordsPerSecond)
		topics := []kmsg.ShareFetchRequestTopic{{TopicID: idOfOrders(l.Machine), Partitions: []kmsg.ShareFetchRequestTopicPartition{{}}}}
		for member := range 10 {
			c, req := l.connect(), &kmsg.ShareFetchRequest{
				Version: 2, GroupID: new("g"), MemberID: new(fmt.Sprint(member)), MaxWaitMillis: 500, MaxBytes: 1 << 20, MaxRecords: 500, Topics: topics,
			}
			l.loop(func() {
				_, _ = c.Write(frameOf(req, req.ShareSessionEpoch))
				req.ShareSessionEpoch++
				if resp, err := c.Receive(req); err == nil {
					l.countAcquired(resp.(*kmsg.ShareFetchResponse))
				}
			})
		}
		l.wantRate(recordsPerSecond, 20, l.taken.Load)
	})
}

func (l *load) countAcquired(resp *kmsg.ShareFetchResponse) {
	for _, topic := range resp.Topics {
		for _, r := range topic.Partitions[0].AcquiredRecords {
			if l.taken.Add(r.LastOffset - r.FirstOffset + 1); l.ctx.Err() == nil && (r.DeliveryCount != 1 || resp.ThrottleMillis > 0) {
				l.t.Errorf("got %+v with a throttle time of %d ms, want a first delivery and none", r, resp.ThrottleMillis)
			}
		}
	}
}

func TestBatchOfManySecondsQuotaStillGoesThrough(t *testing.T) {
	underQuota(t, "consumer_byte_rate", recordBytes/5, func(l *load) {
		setQuota(l.t, l.Dial(), "producer_byte_rate", recordBytes/5)
		l.fill(10)
		l.consumeWithFranz(&l.taken)
		time.Sleep(22 * time.Second)
		if got := l.taken.Load(); got != 5 {
			l.t.Errorf("got %d records in 22 s, want one at once and one every 5 s", got)
		}
	})
}

func TestConnectionsTogetherGetTheirRequestTime(t *testing.T) {
	underQuota(t, "request_percentage", 10, func(l *load) {
		slowReads(l.Machine, 5*time.Millisecond)
		start, req := time.Now(), fetchFrom("orders", 0, 0)
		l.askAnew(req)
		perSecond := 0.1 / time.Since(start).Seconds()
		time.Sleep(time.Second)
		for range 3 {
			l.loop(func() {
				l.askAnew(req)
				l.taken.Add(1)
			})
		}
		l.wantRate(perSecond, 30, l.taken.Load)
	})
}
