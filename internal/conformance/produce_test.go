package conformance

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
)

func TestBatchIsServedAsSentButForOffsetAndEpoch(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	var b record.Builder
	b.Add(t0, nil, []byte{}, record.Header{Key: []byte("null")}, record.Header{Key: []byte("empty"), Value: []byte{}})
	b.Add(t0-5, []byte{}, nil)
	for _, codec := range codecs {
		sent := c.compress(b.Build(), codec)
		offset := c.store(topic, sent)
		sent.SetBaseOffset(offset)
		sent.SetLeaderEpoch(only(c, c.metadata(topic).Partitions).LeaderEpoch)
		want(c, codec.String(), only(c, c.batches(c.fetch(topic, offset))), sent)
	}
}

func TestCompactedTopicNamesTheRecordWithoutAKey(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic("cleanup.policy=compact")
	var b record.Builder
	for _, key := range [][]byte{[]byte("a"), nil, []byte("b")} {
		b.Add(t0, key, []byte("value"))
	}
	for _, codec := range codecs {
		reply := c.produceWith(8, produceRequest(topic, 0, c.compress(b.Build(), codec)))
		c.wantCode(codec.String(), reply.ErrorCode, kerr.InvalidRecord)
		want(c, "index", only(c, reply.ErrorRecords).RelativeOffset, 1)
	}
	want(c, "the next offset", c.store(topic, stamped(t0)), 0)
}

func TestSizeLimitHoldsAsSentAndAsStored(t *testing.T) {
	c := parallel(t)
	zeros := keyed("k", make([]byte, 100_000))
	packed := c.compress(zeros, record.Gzip)

	topic := c.newTopic("max.message.bytes=10000")
	c.wantCode("large as sent", c.produce(topic, zeros).ErrorCode, kerr.MessageTooLarge)
	want(c, "large only when expanded", c.store(topic, packed), 0)

	topic = c.newTopic("max.message.bytes=10000", "compression.type=uncompressed")
	c.wantCode("large as stored", c.produce(topic, packed).ErrorCode, kerr.MessageTooLarge)
	want(c, "the next offset", c.store(topic, stamped(t0)), 0)

	topic = c.newTopic("max.message.bytes=2000000", "segment.bytes=1048576")
	c.wantCode("larger than a segment", c.produce(topic, keyed("k", make([]byte, 1<<20))).ErrorCode, kerr.RecordListTooLarge)
}

func TestLimitOnExpandedRecordsSparesUncompressedBatches(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic("max.decompressed.message.bytes=1007") // A value of 1,000 bytes, and its fields.
	for size, right := range map[int]*kerr.Error{1000: none, 1001: kerr.InvalidRecord} {
		plain := keyed("", make([]byte, size))
		c.wantCode("compressed", c.produce(topic, c.compress(plain, record.LZ4)).ErrorCode, right)
		c.wantCode("uncompressed", c.produce(topic, plain).ErrorCode, none)
	}
}

func TestMalformedBatchIsRefusedAndStoresNothing(t *testing.T) {
	c := parallel(t)
	topic, good := c.newTopic(), stamped(t0, t0+1)
	refused := func(what string, batch []byte, right ...*kerr.Error) {
		reply := c.produceWith(8, produceRequest(topic, 0, batch))
		c.wantCode(what, reply.ErrorCode, right...)
		want(c, what+": base offset", reply.BaseOffset, -1)
	}
	for what, change := range map[string]func(*kmsg.RecordBatch){
		"a count above the records": func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 3, 2 },
		"a count below the records": func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 1, 0 },
		"a wrong last offset":       func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 5 },
		"no records":                func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta, b.Records = 0, -1, nil },
		"a base offset":             func(b *kmsg.RecordBatch) { b.FirstOffset = 5 },
		"a control batch":           func(b *kmsg.RecordBatch) { b.Attributes = 0x20 },
		"an id with no sequence":    func(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch = 1<<40, 0 },
	} {
		refused(what, c.edit(good, change), kerr.InvalidRecord)
	}
	refused("two batches", slices.Concat(good, good), kerr.InvalidRecord)
	refused("no batch", []byte{}, kerr.InvalidRecord)
	refused("part of a batch", good[:len(good)-1], kerr.InvalidRecord)
	refused("a cut-short record", c.withPayload(good, record.None, good[record.HeaderSize:len(good)-3]), kerr.InvalidRecord, kerr.CorruptMessage)
	refused("a wrong CRC", slices.Concat(good[:len(good)-2], record.Batch{'?', 0}), kerr.CorruptMessage)
	want(c, "the next offset", c.store(topic, good), 0)
}

func TestRecordFromTheFutureIsRefused(t *testing.T) {
	c := parallel(t)
	reply := c.produce(c.newTopic(), stamped(t0, time.Now().Add(2*time.Hour).UnixMilli()))
	c.wantCode("Produce", reply.ErrorCode, kerr.InvalidTimestamp)
	want(c, "index", only(c, reply.ErrorRecords).RelativeOffset, 1)
}

func TestWrongMaxTimestampIsCorrected(t *testing.T) {
	c := parallel(t)
	for _, codec := range codecs {
		topic := c.newTopic()
		c.store(topic, c.edit(c.compress(stamped(t0, t0+9), codec), func(b *kmsg.RecordBatch) { b.MaxTimestamp = -1 }))
		want(c, "max timestamp", only(c, c.readLog(topic)).MaxTimestamp(), t0+9)
		want(c, "lookup", c.lookup(topic, t0+1), found{1, t0 + 9})
	}
}

func TestLogAppendTimeReplacesTheProducersTime(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic("message.timestamp.type=LogAppendTime")
	before := time.Now().UnixMilli()
	reply := c.produceWith(8, produceRequest(topic, 0, stamped(1000, 2000, 3000)))
	c.ok("Produce", reply.ErrorCode)
	appended := reply.LogAppendTime
	if after := time.Now().UnixMilli(); appended < before || appended > after {
		t.Errorf("the append time is %d, want %d to %d", appended, before, after)
	}

	c.awaitRetention()
	got := only(c, c.readLog(topic))
	want(c, "the append-time bit", got.IsLogAppendTime(), true)
	want(c, "max timestamp", got.MaxTimestamp(), appended)
	want(c, "lookup", c.lookup(topic, appended), found{0, appended})
	want(c, "append time of a CreateTime topic", c.produce(c.newTopic(), stamped(t0)).LogAppendTime, -1)
}

func TestAcksZeroIsStoredWithoutAReply(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	req := produceRequest(topic, 0, stamped(t0))
	req.Acks = 0
	c.writeRequest(9, req)
	c.ok("the first reply", c.metadata(topic).ErrorCode)
	c.await("the record", func() bool { return c.logEnd(topic) == 1 })

	leaving := dial(t)
	leaving.writeRequest(9, req)
	c.check(leaving.conn.Close())
	c.await("the record sent just before a close", func() bool { return c.logEnd(topic) == 2 })
}

func TestFailureWithAcksZeroClosesTheConnection(t *testing.T) {
	c := parallel(t)
	req := produceRequest(c.newTopic(), 99, stamped(t0))
	req.Acks = 0
	c.writeRequest(9, req)
	c.wantClosed("acks=0 to an unknown partition")
}

func TestAcksTwoIsRefused(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	req := produceRequest(topic, 0, stamped(t0))
	req.Acks = 2
	c.wantCode("Produce", c.produceWith(9, req).ErrorCode, kerr.InvalidRequiredAcks)
	want(c, "the next offset", c.store(topic, stamped(t0)), 0)
}

func TestEachPartitionOfAProduceFaresAlone(t *testing.T) {
	c := parallel(t)
	req := produceRequest(c.create(topicSpec(newName(), 2)), 0, stamped(t0)[:record.HeaderSize])
	for _, n := range []int32{1, 2, -1} {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: n, Records: stamped(t0)})
	}
	got := map[int32]string{}
	for _, topic := range call(c, 9, req).Topics {
		for _, p := range topic.Partitions {
			got[p.Partition] = codeName(p.ErrorCode)
		}
	}
	unknown := kerr.UnknownTopicOrPartition.Message
	want(c, "codes", got, map[int32]string{0: kerr.InvalidRecord.Message, 1: none.Message, 2: unknown, -1: unknown})
}

func TestProduceNeitherCreatesTopicsNorWritesInternalOnes(t *testing.T) {
	c := parallel(t)
	topic := newName()
	c.wantCode("an unknown topic", c.produce(topic, stamped(t0)).ErrorCode, kerr.UnknownTopicOrPartition)
	want(c, "it exists", c.exists(topic), false)

	c.newGroup()
	c.wantCode("the offsets topic", c.produce("__consumer_offsets", stamped(t0)).ErrorCode, kerr.InvalidTopicException)
}
