package conformance

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
)

// awaitRetention waits until retention has been applied to every topic that exists now. It takes
// two expiries, since the first may come from a pass that had already begun.
func (c *client) awaitRetention() {
	c.Helper()
	for range 2 {
		topic := c.newTopic()
		c.store(topic, stamped(1000))
		c.await("an old record to expire", func() bool { return c.logStart(topic) == 1 })
	}
}

func (c *client) newCompactingTopic(configs ...string) string {
	c.Helper()
	return c.newTopic(append(configs, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0.01")...)
}

// compactUntil writes fresh keys, so that segments roll, until the topic's records satisfy done.
func (c *client) compactUntil(topic string, done func([]entry) bool) {
	c.Helper()
	c.await("compaction", func() bool {
		c.store(topic, keyed(newName(), []byte("filler")))
		return done(c.entries(c.readLog(topic)...))
	})
}

func TestDeleteRecordsOnlyMovesTheStartForward(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	c.store(topic, series(10, 10))
	for _, offset := range []int64{5, 5, 3} {
		want(c, "low watermark", c.trim(topic, offset), 5)
	}
	c.wantCode("past the end", c.deleteRecords(topic, 11).ErrorCode, kerr.OffsetOutOfRange)
	c.wantCode("a negative offset", c.deleteRecords(topic, -2).ErrorCode, kerr.OffsetOutOfRange)
	want(c, "log start", c.logStart(topic), 5)
	c.wantCode("a fetch below the start", c.fetch(topic, 4).ErrorCode, kerr.OffsetOutOfRange)
	want(c, "low watermark for -1", c.trim(topic, -1), 10)
	want(c, "log start in a Produce reply", c.produce(topic, stamped(t0)).LogStartOffset, 10)

	want(c, "an empty topic", c.trim(c.newTopic(), 0), 0)
	c.wantCode("a compacted topic", c.deleteRecords(c.newTopic("cleanup.policy=compact"), 0).ErrorCode, kerr.PolicyViolation)
	c.wantCode("an unknown topic", c.deleteRecords(newName(), 0).ErrorCode, kerr.UnknownTopicOrPartition)
}

func TestLogMayStartInsideABatch(t *testing.T) {
	c := parallel(t)
	for _, codec := range codecs {
		topic, batch := c.newTopic(), c.compress(series(10, 10), codec)
		c.store(topic, batch)
		c.trim(topic, 5)
		want(c, "lookup", c.lookup(topic, t0), found{5, t0 + 5})
		got := slices.DeleteFunc(c.entries(c.batches(c.fetch(topic, 5))...), func(e entry) bool { return e.Offset < 5 })
		want(c, "records", got, c.entries(batch)[5:])
	}
}

func TestOffsetsGoOnAfterEverythingExpires(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	c.store(topic, stamped(1000, 2000, 3000))
	c.await("retention", func() bool { return c.logStart(topic) == 3 })
	c.wantCode("a fetch of what expired", c.fetch(topic, 0).ErrorCode, kerr.OffsetOutOfRange)
	want(c, "the next offset", c.store(topic, stamped(t0)), 3)
}

func TestRetentionBySizeDropsWholeSegments(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic("segment.bytes=1048576", "retention.bytes=1000000")
	for range 4 {
		c.store(topic, keyed("k", make([]byte, 600_000))) // One to a segment.
	}
	c.await("retention", func() bool { return c.logStart(topic) >= 2 })
	c.awaitRetention()
	want(c, "log start", c.logStart(topic), 2)
}

func TestCompactionKeepsCodecOffsetsAndTimes(t *testing.T) {
	for _, codec := range codecs {
		t.Run(codec.String(), func(t *testing.T) {
			c := parallel(t)
			topic, batch := c.newCompactingTopic(), c.compress(series(96, 1000), codec)
			c.store(topic, batch)
			c.store(topic, keyed("0", []byte("newer")))
			c.compactUntil(topic, func(all []entry) bool { return all[0].Offset > 0 })

			got := c.readLog(topic)[0]
			want(c, "codec", got.Codec(), codec)
			want(c, "records", c.entries(got), c.entries(batch)[1:])
			want(c, "lookup", c.lookup(topic, t0), found{1, t0 + 1})
			if codec == record.Snappy {
				want(c, "framing", string(got[record.HeaderSize:][:len(xerialHeader)]), xerialHeader)
			}
		})
	}
}

func TestTombstoneGoesAfterItsValueAndItsRetention(t *testing.T) {
	c := parallel(t)
	topic, start := c.newCompactingTopic("delete.retention.ms=1000"), time.Now()
	c.store(topic, keyed("k", []byte("value")))
	c.store(topic, keyed("k", nil))
	c.compactUntil(topic, func(all []entry) bool {
		if all[0].Offset == 0 && all[1].Offset != 1 {
			t.Fatal("the tombstone went before its value")
		}
		return all[0].Offset > 1
	})
	if lived := time.Since(start); lived < time.Second {
		t.Errorf("the tombstone lived %v, want delete.retention.ms", lived)
	}
	want(c, "log start", c.logStart(topic), 0)
}

func TestProducerOutlivesItsCompactedRecordsAndARestart(t *testing.T) {
	c := dial(t)
	topic, id := c.newCompactingTopic(), c.newProducerID()
	for sequence := range int32(3) {
		c.store(topic, sequenced(id, 0, sequence))
	}
	c.store(topic, keyed("k", []byte("newer")))
	overwritten := func(all []entry) bool { return all[0].Offset == 3 }
	c.compactUntil(topic, overwritten)

	c = restart(t)
	c.awaitLeader(topic, 0)
	c.compactUntil(topic, overwritten)   // A kill just after a compaction may undo it.
	for _, b := range c.readLog(topic) { // Kafka keeps the header of the last batch, and klamm those of the last five.
		if b.ProducerID() == id && (b.Count() != 0 || b.ProducerEpoch() != 0 || int64(b.BaseSequence()) != b.BaseOffset()) {
			t.Errorf("a batch with %d records, epoch %d and sequence %d is left", b.Count(), b.ProducerEpoch(), b.BaseSequence())
		}
	}
	end := c.logEnd(topic)
	want(c, "the last batch again", c.store(topic, sequenced(id, 0, 2)), 2)
	c.wantCode("a gap", c.produce(topic, sequenced(id, 0, 9)).ErrorCode, kerr.OutOfOrderSequenceNumber)
	want(c, "the next sequence", c.store(topic, sequenced(id, 0, 3)), end)
}
