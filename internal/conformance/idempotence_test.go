package conformance

import (
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestRetriedBatchIsStoredOnceAcrossARestart(t *testing.T) {
	c := dial(t)
	topic, id := c.newTopic(), c.newProducerID()
	for sequence := range int32(6) {
		c.store(topic, sequenced(id, 0, sequence))
	}
	want(c, "the last batch again", c.store(topic, sequenced(id, 0, 5)), 5)
	want(c, "the fifth last again", c.store(topic, sequenced(id, 0, 1)), 1)
	if reply := c.produce(topic, sequenced(id, 0, 0)); reply.ErrorCode != 0 || reply.BaseOffset != 0 {
		c.wantCode("the sixth last again", reply.ErrorCode, kerr.OutOfOrderSequenceNumber, kerr.DuplicateSequenceNumber)
	}
	c.wantCode("a gap", c.produce(topic, sequenced(id, 0, 8)).ErrorCode, kerr.OutOfOrderSequenceNumber)

	c = restart(t)
	c.awaitLeader(topic, 0)
	want(c, "the last batch after a restart", c.store(topic, sequenced(id, 0, 5)), 5)
	want(c, "log end", c.logEnd(topic), 6)
	if next := c.newProducerID(); next <= id {
		t.Errorf("producer id %d was issued after %d", next, id)
	}
}

func TestNewerEpochFencesAndRestartsSequences(t *testing.T) {
	c := parallel(t)
	topic, id := c.newTopic(), c.newProducerID()
	c.store(topic, sequenced(id, 0, 0))
	c.store(topic, sequenced(id, 0, 1))
	c.store(topic, sequenced(id, 1, 0))
	c.wantCode("the old epoch", c.produce(topic, sequenced(id, 0, 2)).ErrorCode, kerr.InvalidProducerEpoch)
	c.wantCode("a new epoch not at 0", c.produce(topic, sequenced(id, 2, 5)).ErrorCode, kerr.OutOfOrderSequenceNumber)
	want(c, "an unknown producer at sequence 7", c.store(topic, sequenced(c.newProducerID(), 0, 7)), 3)
}

func TestSequencesWrapToZero(t *testing.T) {
	c := parallel(t)
	topic, id := c.newTopic(), c.newProducerID()
	c.store(topic, stamped(t0))
	across := stamped(t0, t0, t0)
	across.SetProducer(id, 0, math.MaxInt32-1)
	want(c, "a batch across the wrap", c.store(topic, across), 1)
	want(c, "the same again", c.store(topic, across), 1)
	want(c, "the next", c.store(topic, sequenced(id, 0, 1)), 4)
}

func TestDescribeProducersGivesEachLastSequence(t *testing.T) {
	c := parallel(t)
	topic, id := c.newTopic(), c.newProducerID()
	batch := stamped(t0, t0+1, t0+2)
	batch.SetProducer(id, 3, 0)
	c.store(topic, batch)
	c.store(topic, stamped(t0))

	describe := func(topic string, partition int32) kmsg.DescribeProducersResponseTopicPartition {
		req := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: []int32{partition}}}}
		return only(c, only(c, call(c, 0, req).Topics).Partitions)
	}
	p := only(c, describe(topic, 0).ActiveProducers)
	want(c, "id, epoch, sequence, time, coordinator epoch and transaction start",
		[]int64{p.ProducerID, int64(p.ProducerEpoch), int64(p.LastSequence), p.LastTimestamp, int64(p.CoordinatorEpoch), p.CurrentTxnStartOffset},
		[]int64{id, 3, 2, t0 + 2, -1, -1})
	c.wantCode("an unknown partition", describe(topic, 1).ErrorCode, kerr.UnknownTopicOrPartition)
	c.wantCode("an unknown topic", describe(newName(), 0).ErrorCode, kerr.UnknownTopicOrPartition)
	c.wantCode("an illegal name", describe("..", 0).ErrorCode, kerr.InvalidTopicException)
}
