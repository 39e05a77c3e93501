package api_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// withOrders runs a test in a bubble, against a node that has the topic "orders" of three partitions.
func withOrders(t *testing.T, settings map[string]string, test func(*testing.T, *nodetest.Machine)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, settings)
		m.CreateTopic("orders", 3, nil)
		test(t, m)
	})
}

// slowRecordSyncs makes every sync take a while, except those of the metadata log.
func slowRecordSyncs(m *nodetest.Machine, delay time.Duration) {
	synctest.Wait()
	until := time.Now().Add(delay)
	m.Disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync && !strings.Contains(op.Path, "raft") {
			time.Sleep(time.Until(until))
		}
		return nil
	})
}

func batchOf(value string) record.Batch {
	var b record.Builder
	b.Add(time.Now().UnixMilli(), nil, []byte(value))
	return b.Build()
}

func idempotentBatch(producerID int64, sequence int32) record.Batch {
	b := batchOf("x")
	b.SetProducer(producerID, 0, sequence)
	return b
}

// produceTo returns a request that sends a batch to each of some partitions.
func produceTo(topic string, batch record.Batch, partitions ...int32) *kmsg.ProduceRequest {
	req := &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{Topic: topic}}}
	for _, n := range partitions {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: n, Records: batch})
	}
	return req
}

// produced reads a reply to Produce, and checks the error and the offset of its first partition.
func produced(t *testing.T, c *nodetest.Conn, req *kmsg.ProduceRequest, want error, offset int64) {
	t.Helper()
	got := nodetest.Reply[*kmsg.ProduceResponse](c, req).Topics[0].Partitions[0]
	if err := kerr.ErrorForCode(got.ErrorCode); err != want || got.BaseOffset != offset { //nolint:errorlint // Codes are not wrapped.
		t.Fatalf("Produce gave offset %d and error %v, want %d and %v", got.BaseOffset, err, offset, want)
	}
}

func mustProduce(t *testing.T, c *nodetest.Conn, req *kmsg.ProduceRequest, want error, offset int64) {
	t.Helper()
	c.Send(req)
	produced(t, c, req, want, offset)
}

// fetchFrom returns a request with no session, that does not wait, for some partitions from one offset.
func fetchFrom(topic string, offset int64, partitions ...int32) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes = 12, 1
	if len(partitions) > 0 {
		req.Topics = []kmsg.FetchRequestTopic{{Topic: topic}}
	}
	for _, n := range partitions {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = n, offset, 1<<20
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	return req
}

func waiting(req *kmsg.FetchRequest, maxWait time.Duration) *kmsg.FetchRequest {
	req.MaxWaitMillis = int32(maxWait.Milliseconds())
	return req
}

func inSession(req *kmsg.FetchRequest, id, epoch int32) *kmsg.FetchRequest {
	req.SessionID, req.SessionEpoch = id, epoch
	return req
}

// fetched reads a reply to Fetch, and checks it against a summary such as "0:a,b 1: 2:OFFSET_OUT_OF_RANGE".
func fetched(t *testing.T, c *nodetest.Conn, req *kmsg.FetchRequest, want string) *kmsg.FetchResponse {
	t.Helper()
	resp := nodetest.Reply[*kmsg.FetchResponse](c, req)
	var parts []string
	if resp.ErrorCode != 0 {
		parts = append(parts, kerr.TypedErrorForCode(resp.ErrorCode).Message)
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			items := valuesIn(t, p.RecordBatches)
			if p.ErrorCode != 0 {
				items = append(items, kerr.TypedErrorForCode(p.ErrorCode).Message)
			}
			parts = append(parts, fmt.Sprintf("%d:%s", p.Partition, strings.Join(items, ",")))
		}
	}
	if got := strings.Join(parts, " "); got != want {
		t.Fatalf("Fetch gave %q, want %q", got, want)
	}
	return resp
}

func mustFetch(t *testing.T, c *nodetest.Conn, req *kmsg.FetchRequest, want string) *kmsg.FetchResponse {
	t.Helper()
	c.Send(req)
	return fetched(t, c, req, want)
}

func valuesIn(t *testing.T, batches []byte) (values []string) {
	t.Helper()
	for coder := record.NewCoder(); len(batches) > 0; {
		batch, rest, err := record.Split(batches)
		if err != nil {
			t.Fatal(err)
		}
		for r, err := range coder.Records(batch) {
			if err != nil {
				t.Fatal(err)
			}
			values = append(values, string(r.Value))
		}
		batches = rest
	}
	return values
}

func wantElapsed(t *testing.T, start time.Time, want time.Duration) {
	t.Helper()
	if got := time.Since(start); got != want {
		t.Fatalf("the reply came after %v, want %v", got, want)
	}
}

func deleteOrders(m *nodetest.Machine) {
	nodetest.Ask[*kmsg.DeleteTopicsResponse](m.Dial(), &kmsg.DeleteTopicsRequest{TopicNames: []string{"orders"}, TimeoutMillis: 1000})
}

func idOfOrders(m *nodetest.Machine) [16]byte {
	req := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: new("orders")}}}
	return nodetest.Ask[*kmsg.MetadataResponse](m.Dial(), req).Topics[0].TopicID
}
