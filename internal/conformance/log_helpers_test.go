package conformance

import (
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
)

// The special timestamps of ListOffsets.
const (
	latest        = -1
	earliest      = -2
	maxTimestamp  = -3
	earliestLocal = -4
)

var (
	coder  = record.NewCoder()
	codecs = []record.Codec{record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd}

	// t0 is a recent time, which no default retention or bound on timestamps touches.
	t0 = time.Now().Add(-time.Minute).UnixMilli()
)

// stamped returns a batch with a record for each timestamp, keyed by its index.
func stamped(timestamps ...int64) record.Batch {
	var b record.Builder
	for i, timestamp := range timestamps {
		b.Add(timestamp, []byte(strconv.Itoa(i)), []byte("value"))
	}
	return b.Build()
}

// series returns a batch of records stamped t0, t0+1 and so on, whose values compress to about half.
func series(count, valueBytes int) record.Batch {
	random := rand.NewChaCha8([32]byte{})
	var b record.Builder
	for i := range count {
		value := make([]byte, valueBytes)
		_, _ = random.Read(value[:valueBytes/2])
		b.Add(t0+int64(i), []byte(strconv.Itoa(i)), value)
	}
	return b.Build()
}

// keyed returns a batch of one record with the current time.
func keyed(key string, value []byte) record.Batch {
	var b record.Builder
	b.Add(time.Now().UnixMilli(), []byte(key), value)
	return b.Build()
}

func (c *client) compress(b record.Batch, codec record.Codec) record.Batch {
	c.Helper()
	out, err := coder.Compress(nil, b, record.Compression{Codec: codec})
	c.check(err)
	return out
}

// edit returns a changed copy of b, with the right length and CRC.
func (c *client) edit(b record.Batch, change func(*kmsg.RecordBatch)) record.Batch {
	c.Helper()
	const lengthCountsFrom, crcAt, crcCoversFrom = 12, 17, 21
	var fields kmsg.RecordBatch
	c.check(fields.ReadFrom(slices.Clone(b)))
	change(&fields)
	fields.Length = int32(record.HeaderSize - lengthCountsFrom + len(fields.Records))
	out := fields.AppendTo(nil)
	binary.BigEndian.PutUint32(out[crcAt:], crc32.Checksum(out[crcCoversFrom:], crc32.MakeTable(crc32.Castagnoli)))
	return out
}

// withPayload returns b's header over records that the test has compressed itself.
func (c *client) withPayload(b record.Batch, codec record.Codec, payload []byte) record.Batch {
	c.Helper()
	return c.edit(b, func(b *kmsg.RecordBatch) { b.Attributes, b.Records = int16(codec), payload })
}

func produceRequest(topic string, partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: foreverMillis, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
	}}}
}

func (c *client) produceWith(version int16, req *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	c.Helper()
	return only(c, only(c, call(c, version, req).Topics).Partitions)
}

// produce offers a batch to partition 0.
func (c *client) produce(topic string, batch []byte) kmsg.ProduceResponseTopicPartition {
	c.Helper()
	return c.produceWith(9, produceRequest(topic, 0, batch))
}

// store produces a batch that must be accepted, and returns its base offset.
func (c *client) store(topic string, batch []byte) int64 {
	c.Helper()
	reply := c.produce(topic, batch)
	c.ok("Produce", reply.ErrorCode)
	return reply.BaseOffset
}

// fetchRequest asks for partitions from one offset, without waiting and without a session.
func fetchRequest(topic string, offset int64, partitions ...int32) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaID, req.SessionEpoch, req.MaxBytes = -1, -1, 16<<20
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic}}
	for _, n := range partitions {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = n, offset, req.MaxBytes
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	return req
}

// waiting makes req wait for a first byte.
func waiting(req *kmsg.FetchRequest, maxWaitMillis int32) *kmsg.FetchRequest {
	req.MinBytes, req.MaxWaitMillis = 1, maxWaitMillis
	return req
}

func (c *client) onlyFetched(reply *kmsg.FetchResponse) kmsg.FetchResponseTopicPartition {
	c.Helper()
	c.ok("Fetch", reply.ErrorCode)
	return only(c, only(c, reply.Topics).Partitions)
}

// fetch reads partition 0.
func (c *client) fetch(topic string, offset int64) kmsg.FetchResponseTopicPartition {
	c.Helper()
	return c.onlyFetched(call(c, 11, fetchRequest(topic, offset, 0)))
}

// batches returns the whole batches of a successful fetch, which may end in part of another.
func (c *client) batches(p kmsg.FetchResponseTopicPartition) []record.Batch {
	c.Helper()
	c.ok("Fetch", p.ErrorCode)
	var all []record.Batch
	for b, rest, err := record.Split(p.RecordBatches); err == nil; b, rest, err = record.Split(rest) {
		c.check(b.CheckCRC())
		all = append(all, b)
	}
	return all
}

// readLog returns every batch of partition 0, from offset 0.
func (c *client) readLog(topic string) []record.Batch {
	c.Helper()
	var all []record.Batch
	for offset := int64(0); ; offset = all[len(all)-1].LastOffset() + 1 {
		more := c.batches(c.fetch(topic, offset))
		if len(more) == 0 {
			return all
		}
		all = append(all, more...)
	}
}

// entry is a record that owns its bytes.
type entry struct {
	Offset, Timestamp int64
	Key               string
	Value             []byte
}

func (c *client) entries(batches ...record.Batch) []entry {
	c.Helper()
	var all []entry
	for _, b := range batches {
		for r, err := range coder.Records(b) {
			c.check(err)
			all = append(all, entry{r.Offset, r.Timestamp, string(r.Key), slices.Clone(r.Value)})
		}
	}
	return all
}

func listOffsetsRequest(topic string, partition int32, timestamp int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{ReplicaID: -1, TimeoutMillis: foreverMillis, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic:      topic,
		Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: timestamp}},
	}}}
}

func (c *client) listOffsets(version int16, req *kmsg.ListOffsetsRequest) kmsg.ListOffsetsResponseTopicPartition {
	c.Helper()
	return only(c, only(c, call(c, version, req).Topics).Partitions)
}

type found struct{ Offset, Timestamp int64 }

// lookup asks partition 0 for the first record at or after a time.
func (c *client) lookup(topic string, timestamp int64) found {
	c.Helper()
	p := c.listOffsets(5, listOffsetsRequest(topic, 0, timestamp))
	c.ok("ListOffsets", p.ErrorCode)
	return found{p.Offset, p.Timestamp}
}

func (c *client) logStart(topic string) int64 { c.Helper(); return c.lookup(topic, earliest).Offset }
func (c *client) logEnd(topic string) int64   { c.Helper(); return c.lookup(topic, latest).Offset }

// awaitLeader waits until a partition is served.
func (c *client) awaitLeader(topic string, partition int32) {
	c.Helper()
	c.settle("a leader", func() int16 { return c.listOffsets(5, listOffsetsRequest(topic, partition, latest)).ErrorCode })
}

func deleteRecordsRequest(topic string, offset int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{TimeoutMillis: foreverMillis, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}},
	}}}
}

func (c *client) deleteRecords(topic string, offset int64) kmsg.DeleteRecordsResponseTopicPartition {
	c.Helper()
	return only(c, only(c, call(c, 1, deleteRecordsRequest(topic, offset)).Topics).Partitions)
}

// trim deletes the records below an offset, and returns the new start of the log.
func (c *client) trim(topic string, offset int64) int64 {
	c.Helper()
	p := c.deleteRecords(topic, offset)
	c.ok("DeleteRecords", p.ErrorCode)
	return p.LowWatermark
}

func (c *client) newProducerID() (id int64) {
	c.Helper()
	c.settle("InitProducerId", func() int16 {
		reply := call(c, 4, kmsg.NewPtrInitProducerIDRequest())
		id = reply.ProducerID
		return reply.ErrorCode
	})
	return id
}

// sequenced returns an idempotent producer's batch of one record with the key "k".
func sequenced(producerID int64, epoch int16, sequence int32) record.Batch {
	b := keyed("k", []byte("value"))
	b.SetProducer(producerID, epoch, sequence)
	return b
}
