package monitor_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/monitor"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/testcluster"
)

// loneNode has one topic, "t", with one partition.
func loneNode(t *testing.T, settings map[string]string, configs map[string]string) *cluster {
	c := startCluster(t, testcluster.Options{Settings: settings})
	c.CreateTopics(client.TopicSpec{Name: "t", Partitions: 1, Configs: configs})
	return c
}

func (c *cluster) dial(id int32) *nodetest.Conn {
	conn, err := c.Dial(c.t.Context(), "tcp", c.Addr(id))
	must(c.t, err)
	return nodetest.NewConn(c.t, conn)
}

func fetchOf(topic string, offset int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = offset, 1<<30
	req.Version, req.MaxWaitMillis, req.MinBytes, req.MaxBytes = 11, 700, 1, 1<<30
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return req
}

func TestRequestsTimeGoesToTheStageThatTookIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := loneNode(t, nil, nil)
		producer := c.client()
		for range 20 {
			must(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: make([]byte, 500_000)}).FirstErr())
		}
		conn := c.dial(1)
		idle := fetchOf("t", 20)
		nodetest.Ask[*kmsg.FetchResponse](conn, idle)
		conn.Send(fetchOf("t", 0))
		time.Sleep(2 * time.Second) // The reply is more than the connection holds.
		nodetest.Reply[*kmsg.FetchResponse](conn, idle)
		nodetest.Ask[*kmsg.FetchResponse](conn, fetchOf("t", 21))
		nodetest.Ask[*kmsg.FetchResponse](conn, fetchOf("missing", 0))

		c.SlowDisk(1, 300*time.Millisecond)
		c.produce(producer, "t", 0, 1)
		synctest.Wait()
		s := c.scrape()
		s.want(sums{
			"klamm_request_stage_seconds_total api=Fetch stage=wait": 0.7, "klamm_request_stage_seconds_total api=Fetch stage=send": 2,
			"klamm_request_stage_seconds_total api=Fetch": 2.7, "klamm_request_duration_seconds_sum api=Fetch": 2.7,
			"klamm_request_duration_seconds_bucket api=Fetch le=0.5": 2, "klamm_request_duration_seconds_bucket api=Fetch le=1": 3,
			"klamm_request_errors_total api=Fetch error=OFFSET_OUT_OF_RANGE": 1, "klamm_request_errors_total api=Fetch": 2,
			"klamm_request_stage_seconds_total api=Produce stage=wait": s.sum("klamm_request_duration_seconds_sum api=Produce"),
		})
		s.wantWithin("klamm_request_stage_seconds_total api=Produce stage=wait", 0.3, 3)
		s.wantWithin("klamm_disk_sync_duration_seconds_sum", 0.3, 10)
	})
}

func TestRequestBehindAnOwedReplyIsQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := loneNode(t, smallInternalTopics, nil)
		c.commit("g", "t", 0)
		c.SlowDisk(1, time.Second)
		commit, versions, conn := kmsg.NewPtrOffsetCommitRequest(), kmsg.NewPtrApiVersionsRequest(), c.dial(1)
		commit.Version, commit.Group, commit.Generation = 7, "g", -1
		commit.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: "t", Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)}}
		conn.Send(commit)
		conn.Send(versions)
		synctest.Wait()
		c.scrape().want(sums{"klamm_reply_queue_length": 1})
		time.Sleep(time.Minute)
		c.scrape().wantWithin("klamm_request_stage_seconds_total api=ApiVersions stage=queue", 1, 10)
	})
}

func TestLagIsThatOfTheFirstRecordStillToBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := loneNode(t, smallInternalTopics, nil)
		c.commit("g", "t", 1)
		writer := c.client(kgo.TransactionalID("writer"))
		transact := func(end kgo.TransactionEndTry) {
			must(t, writer.BeginTransaction())
			c.produce(writer, "t", 0, 2)
			must(t, writer.EndTransaction(t.Context(), end))
			synctest.Wait()
		}
		wantLag := func(records, seconds float64) {
			t.Helper()
			s := c.scrape()
			s.want(sums{"klamm_group_lag_records": records})
			s.wantWithin("klamm_group_lag_seconds", seconds, seconds+5)
		}
		wantLag(0, 0) // It is ahead of the log.
		transact(kgo.TryCommit)
		time.Sleep(time.Minute)
		wantLag(2, 60)
		transact(kgo.TryAbort)
		time.Sleep(time.Minute)
		wantLag(5, 120)
		c.commit("g", "t", 2)
		wantLag(0, 0)

		must(t, writer.BeginTransaction())
		c.produce(writer, "t", 0, 1)
		wantLag(1, 0)
		must(t, writer.EndTransaction(t.Context(), kgo.TryAbort))
		synctest.Wait()
		wantLag(0, 0)

		transact(kgo.TryCommit)
		time.Sleep(time.Minute)
		transact(kgo.TryCommit)
		wantLag(6, 60)
		_, err := c.Admin().Trim(t.Context(), client.Offsets{{Topic: "t"}: 11})
		must(t, err)
		wantLag(3, 0)
	})
}

func TestOddGroupNamesGetDistinctLabelsThatGoWithThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := loneNode(t, smallInternalTopics, nil)
		long := strings.Repeat("é", 200)
		names := []string{"caf\xe9", "caf\xe8", `"caf\xe9"`, `caf\xe9`, "café", "(other)", "a\n\x1b[2J", "\u202eb", "<b>", long + "1", long + "2"}
		for _, name := range names {
			c.commit(name, "t", 0)
		}
		s := c.scrape()
		s.want(sums{`klamm_group_members group="caf\xe9"`: 0, "klamm_group_members group=café": 0, `klamm_group_members group="(other)"`: 0})
		if got := s.find("klamm_group_lag_records"); len(got) != len(names) || bytes.ContainsAny(s.texts[0], "\x1b\u202e") {
			t.Errorf("%d groups have the series %+v", len(names), got)
		}

		must(t, c.Admin().DeleteGroups(t.Context(), "café"))
		c.scrape().wantNone("klamm_group_members group=café", "klamm_group_lag_records group=café")
		must(t, c.Admin().DeleteTopics(t.Context(), "t"))
		c.scrape().wantNone("klamm_topic_size_bytes topic=t", "klamm_topic_produced_bytes_total topic=t", "klamm_group_lag_records")
	})
}

func TestTopicsAndGroupsBeyondTheLimitsAreSummed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := loneNode(t, smallInternalTopics, nil)
		c.commit("g", "t", 0)
		var specs []client.TopicSpec
		all := client.Commits{}
		for i := range 2000 { // With the two that there are, that is two too many.
			specs = append(specs, client.TopicSpec{Name: fmt.Sprintf("t%04d", i), Partitions: 1})
			all[client.TopicPartition{Topic: specs[i].Name}] = client.Commit{}
		}
		must(t, c.Admin().CreateTopics(t.Context(), specs...))
		for _, group := range []string{"a", "b", "c"} {
			must(t, c.Admin().SetCommits(t.Context(), group, all))
		}
		producer := c.client()
		c.produce(producer, "t1998", 0, 1)
		c.produce(producer, "t1999", 0, 2)
		s := c.scrape()
		s.want(sums{"klamm_topic_produced_records_total topic=(other)": 3, "klamm_group_lag_records": 9, "klamm_group_lag_records group=(other) topic=(other)": 3})
		if topics, lags := len(s.find("klamm_topic_size_bytes")), len(s.find("klamm_group_lag_seconds")); topics != 2001 || lags != 5001 {
			t.Errorf("got %d series of topics, and %d of lag", topics, lags)
		}
	})
}

func TestSecuredClusterNamesNothingAndCountsRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startCluster(t, testcluster.Options{Settings: map[string]string{
			"listener.security.protocol.map": "CLIENTS:SASL_PLAINTEXT", "sasl.enabled.mechanisms": "PLAIN", "offsets.topic.num.partitions": "1",
			"listener.name.clients.plain.sasl.jaas.config": `org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="right";`,
		}})
		c.CreateTopics(client.TopicSpec{Name: "secret-1", Partitions: 1}, client.TopicSpec{Name: "secret-2", Partitions: 1})
		conn := c.dial(1)
		nodetest.Ask[*kmsg.SASLHandshakeResponse](conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
		nodetest.Ask[*kmsg.SASLAuthenticateResponse](conn, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00ann\x00wrong")})
		producer := c.client(kgo.SASL(plain.Auth{User: "ann", Pass: "right"}.AsMechanism()))
		c.produce(producer, "secret-1", 0, 2)
		c.produce(producer, "secret-2", 0, 3)
		c.commit("secret-a", "secret-1", 0)
		c.commit("secret-b", "secret-2", 1)

		s := c.scrape()
		s.want(sums{
			"klamm_logins_failed_total listener=CLIENTS": 1, "klamm_request_errors_total api=SASLAuthenticate error=SASL_AUTHENTICATION_FAILED": 1,
			"klamm_topic_produced_records_total": 5, "klamm_group_lag_records": 4,
		})
		for _, text := range []string{"secret", "topic=", "group=", `"ann"`} {
			if strings.Contains(string(s.texts[0]), text) {
				t.Errorf("the metrics have %s", text)
			}
		}
		must(t, c.Admin().DeleteTopics(t.Context(), "secret-1"))
		c.produce(producer, "secret-2", 0, 1)
		c.scrape().want(sums{"klamm_topic_produced_records_total": 6, "klamm_group_lag_records": 3})
	})
}

func TestQuotasAndConnectionLimitsShow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := loneNode(t, nil, nil)
		must(t, c.Admin().AlterQuotas(t.Context(), client.QuotaEntity{ClientID: "slow"}, client.SetQuota("producer_byte_rate", 10)))
		c.produce(c.client(kgo.ClientID("slow")), "t", 0, 3)
		s := c.scrape()
		s.wantWithin("klamm_requests_throttled_total api=Produce", 1, 10)
		s.wantWithin("klamm_throttle_seconds_total api=Produce", 1, 120)
	})
	synctest.Test(t, func(t *testing.T) {
		c := startCluster(t, testcluster.Options{Settings: map[string]string{
			"max.connections": "2", "max.connections.per.ip": "3", "max.connection.creation.rate": "1",
		}})
		for range 5 {
			c.dial(1)
		}
		time.Sleep(time.Minute)
		s := c.scrape()
		s.want(sums{"klamm_connections": 2, "klamm_connections_waiting": 1, "klamm_connections_accepted_total": 5, "klamm_connections_refused_total": 2})
		s.wantWithin("klamm_acceptor_blocked_seconds_total", 1, 5)
	})
}

func TestDiskTroublesShow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := loneNode(t, nil, map[string]string{"cleanup.policy": "compact", "segment.ms": "1"})
		producer := c.client()
		for range 3 {
			must(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Key: []byte("key"), Value: []byte("ab")}).FirstErr())
			time.Sleep(10 * time.Millisecond)
		}
		s := c.scrape()
		s.want(sums{"klamm_cleaner_backlog_bytes": 2 * float64(batchBytes), "klamm_disk_refusing_writes": 0, "klamm_logs_damaged": 0, "klamm_producer_states": 1})
		s.wantWithin("klamm_journal_rounds_total", 1, 10)
		time.Sleep(time.Minute)
		c.scrape().want(sums{"klamm_cleaner_backlog_bytes": 0})
		c.FillDisk(1)
		c.scrape().want(sums{"klamm_disk_refusing_writes": 1})
		c.FreeDisk(1)

		c.Stop(1)
		must(t, c.Truncate(1, testcluster.Segments("t", 0)))
		c.Restart(1)
		time.Sleep(time.Second)
		scrape(t, monitor.Metrics(c.Node(1))).want(sums{"klamm_logs_damaged": 1, "klamm_disk_refusing_writes": 0})
		ready := httptest.NewRecorder()
		monitor.Handler(c.Node(1)).ServeHTTP(ready, httptest.NewRequest(http.MethodGet, "/readyz", nil))
		if ready.Code != http.StatusOK || !strings.Contains(ready.Body.String(), "1 of the broker's replicas are damaged") {
			t.Errorf("with its only copy damaged, the node answers %d %q", ready.Code, ready.Body)
		}
	})
}

func BenchmarkScrapeOf10000PartitionsAnd1000Groups(b *testing.B) {
	c := startCluster(b, testcluster.Options{InMemory: true})
	producer := c.client()
	var records []*kgo.Record
	for i := range 1000 {
		name := fmt.Sprint("t", i)
		must(b, c.Admin().CreateTopics(b.Context(), client.TopicSpec{Name: name, Partitions: 10}))
		c.commit(name, name, make([]int64, 10)...)
		for n := range int32(10) {
			records = append(records, &kgo.Record{Topic: name, Partition: n})
		}
	}
	must(b, producer.ProduceSync(b.Context(), records...).FirstErr())
	for b.Loop() {
		get(monitor.Metrics(c.Node(1))) // A new one has no rest to wait for.
	}
	c.scrape().want(sums{"klamm_group_lag_records": 10_000, "klamm_group_lag_unmeasured_offsets": 0})
}
