package api_test

import (
	"encoding/binary"
	"hash/crc32"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

func TestProduceIsAnsweredAndVisibleOnlyOnceSynced(t *testing.T) {
	for _, acks := range []int16{1, -1} {
		withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
			slowRecordSyncs(m, 5*time.Second)
			start, first, retry := time.Now(), m.Dial(), m.Dial()
			req := produceTo("orders", idempotentBatch(7, 0), 0, 1, 2)
			req.Acks = acks
			first.Send(req)
			synctest.Wait()
			mustFetch(t, m.Dial(), fetchFrom("orders", 0, 0), "0:")

			mustProduce(t, retry, req, nil, 0)
			wantElapsed(t, start, 5*time.Second)
			produced(t, first, req, nil, 0)
			mustFetch(t, m.Dial(), fetchFrom("orders", 0, 0, 1, 2), "0:x 1:x 2:x")
		})
	}
}

func TestPipelinedProducesShareOneWait(t *testing.T) {
	withOrders(t, map[string]string{"num.io.threads": "1"}, func(t *testing.T, m *nodetest.Machine) {
		slowRecordSyncs(m, time.Minute)
		start, c, req := time.Now(), m.Dial(), produceTo("orders", batchOf("a"), 0)
		for range 5 {
			c.Send(req)
		}
		for range 5 {
			produced(t, c, req, kerr.RequestTimedOut, -1)
		}
		wantElapsed(t, start, 30*time.Second)
		time.Sleep(time.Minute)
		mustProduce(t, c, req, nil, 5)
	})
}

func TestProduceWithNoTimeoutStillWaitsForAQuickSync(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		slowRecordSyncs(m, 100*time.Millisecond)
		req := produceTo("orders", batchOf("a"), 0)
		req.TimeoutMillis = 0
		mustProduce(t, m.Dial(), req, nil, 0)
	})
}

func TestWriteCachingWaitsForNoSync(t *testing.T) {
	withOrders(t, map[string]string{"log.write.caching": "true"}, func(t *testing.T, m *nodetest.Machine) {
		start, consumer, fetch := time.Now(), m.Dial(), waiting(fetchFrom("orders", 0, 0), time.Minute)
		consumer.Send(fetch)
		synctest.Wait()
		mustProduce(t, m.Dial(), produceTo("orders", batchOf("a"), 0), nil, 0)
		fetched(t, consumer, fetch, "0:a")

		slowRecordSyncs(m, time.Minute)
		mustProduce(t, m.Dial(), produceTo("orders", batchOf("b"), 0), nil, 1)
		wantElapsed(t, start, 0)
	})
}

func TestDeletingATopicFailsThoseWhoWaitOnIt(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		slowRecordSyncs(m, time.Minute)
		start, producer, consumer := time.Now(), m.Dial(), m.Dial()
		produce, fetch := produceTo("orders", batchOf("a"), 0), waiting(fetchFrom("orders", 0, 1), time.Minute)
		producer.Send(produce)
		consumer.Send(fetch)
		synctest.Wait()
		deleteOrders(m)
		produced(t, producer, produce, kerr.UnknownTopicOrPartition, -1)
		fetched(t, consumer, fetch, "1:UNKNOWN_TOPIC_OR_PARTITION")
		wantElapsed(t, start, 0)
	})
}

func TestProduceRefusals(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		c := m.Dial()
		nodetest.Ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKey: "makes the internal topic"})
		mustProduce(t, c, produceTo(metadata.OffsetsTopic, batchOf("a"), 0), kerr.InvalidTopicException, -1)
		mustProduce(t, c, produceTo("missing", batchOf("a"), 0), kerr.UnknownTopicOrPartition, -1)
		mustProduce(t, c, produceTo("orders", batchOf("a"), -1), kerr.UnknownTopicOrPartition, -1)
		mustProduce(t, c, produceTo("orders", nil, 0), kerr.InvalidRecord, -1)

		const crcAt, attributesAt, transactionalBit = 17, 21, 0x10
		transactional := idempotentBatch(7, 0)
		transactional[attributesAt+1] |= transactionalBit
		binary.BigEndian.PutUint32(transactional[crcAt:], crc32.Checksum(transactional[attributesAt:], crc32.MakeTable(crc32.Castagnoli)))
		mustProduce(t, c, produceTo("orders", transactional, 0), kerr.TransactionalIDAuthorizationFailed, -1)

		zstd, err := record.NewCoder().Compress(nil, batchOf("a"), record.Compression{Codec: record.Zstd})
		if err != nil {
			t.Fatal(err)
		}
		req := produceTo("orders", zstd, 0)
		req.Version = 6
		mustProduce(t, c, req, kerr.UnsupportedCompressionType, -1)
		req.Version = 7
		mustProduce(t, c, req, nil, 0)

		req.Version = 13
		mustProduce(t, c, req, kerr.UnknownTopicID, -1)
		req.Topics[0].TopicID = idOfOrders(m)
		mustProduce(t, c, req, nil, 1)
	})
}

func TestBatchesCannotOvertakeOneThatAFullDiskRefused(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		m.Produce("orders", 0, "a")
		m.Kill() // So that the next write looks at the free space.
		m.MustBoot()
		c, other := m.Dial(), m.Dial()
		send := func(c *nodetest.Conn, producerID int64, sequence int32, want error, offset int64) {
			t.Helper()
			mustProduce(t, c, produceTo("orders", idempotentBatch(producerID, sequence), 0), want, offset)
		}
		synctest.Wait()
		m.Disk.SetCapacity(1)
		send(c, 7, 0, kerr.KafkaStorageError, -1)
		send(c, 8, 0, kerr.KafkaStorageError, -1)
		old := produceTo("orders", batchOf("a"), 0)
		old.Version = 3
		mustProduce(t, c, old, kerr.NotLeaderForPartition, -1)

		m.Disk.SetCapacity(10 << 30)
		for sequence := range int32(4) { // As many as can have been in flight.
			send(c, 7, sequence+1, kerr.KafkaStorageError, -1)
		}
		send(c, 7, 5, kerr.OutOfOrderSequenceNumber, -1)
		send(c, 7, 0, nil, 1)
		send(c, 7, 1, nil, 2)

		send(other, 8, 0, nil, 3) // Sent again elsewhere, the batch no longer holds up its first connection.
		send(c, 8, 1, nil, 4)
		send(c, 9, 5, nil, 5) // A producer that was never refused may start anywhere.

		synctest.Wait()
		m.Kill()
		m.MustBoot()
		c = m.Dial()
		m.Disk.SetCapacity(1)
		send(c, 7, 2, kerr.KafkaStorageError, -1)
		m.Disk.SetCapacity(10 << 30)
		send(c, 7, 3, kerr.KafkaStorageError, -1) // The same holds for a producer that the partition knows.
		send(c, 7, 2, nil, 6)
		send(c, 7, 9, kerr.OutOfOrderSequenceNumber, -1)
	})
}

func TestDamagedPartitionHarmsNoOther(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		mustProduce(t, m.Dial(), produceTo("orders", batchOf("a"), 0, 1, 2), nil, 0)
		if err := m.Stop(); err != nil {
			t.Fatal(err)
		}
		m.MustBoot()
		m.Disk.FlipBit(nodetest.DataDir+"/orders-1/"+strings.Repeat("0", 20)+".log", record.HeaderSize+2)

		c := m.Dial()
		for range 2 { // The first finds the damage.
			mustFetch(t, c, fetchFrom("orders", 0, 0, 1, 2), "0:a 1:KAFKA_STORAGE_ERROR 2:a")
		}
		began := time.Now()
		mustFetch(t, c, waiting(fetchFrom("orders", 1, 1), time.Second), "1:KAFKA_STORAGE_ERROR")
		if waited := time.Since(began); waited != time.Second {
			t.Errorf("the damage was told after %v, which lets a consumer spin", waited)
		}
		mustProduce(t, c, produceTo("orders", batchOf("b"), 1), kerr.KafkaStorageError, -1)
		mustProduce(t, c, produceTo("orders", batchOf("b"), 2), nil, 1)
	})
}

func TestProduceAllocatesNothingPerPartition(t *testing.T) {
	m := nodetest.Start(t, nil)
	m.CreateTopic("wide", 100, nil)
	exchange := exchanger(t, m, produceTo("wide", batchOf("a"), upTo(100)...))
	// The bound leaves room for the in-memory disk, and for the race detector, under which pools drop at random.
	if allocations := testing.AllocsPerRun(100, exchange); allocations > 50 {
		t.Errorf("a Produce to 100 partitions makes %v allocations", allocations)
	}
}

func TestReplyToAHugeListOfBadBatchesStaysSmall(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		const count = 20_000
		resp := nodetest.Ask[*kmsg.ProduceResponse](m.Dial(), produceTo("orders", nil, make([]int32, count)...))
		last := resp.Topics[0].Partitions[count-1]
		if size := len(resp.AppendTo(nil)); size > 50*count || last.ErrorCode != kerr.InvalidRecord.Code {
			t.Errorf("the reply has %d bytes and ends with %+v", size, last)
		}
	})
}
