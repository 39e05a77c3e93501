package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/rig"
)

func TestLookupFindsTheRecordInsideABatch(t *testing.T) {
	c := parallel(t)
	for _, codec := range codecs {
		topic := c.newTopic()
		c.store(topic, c.compress(stamped(t0, t0+10, t0+20, t0+30, t0+40), codec))
		want(c, codec.String(),
			[]found{c.lookup(topic, t0-1), c.lookup(topic, t0+20), c.lookup(topic, t0+21), c.lookup(topic, t0+41)},
			[]found{{0, t0}, {2, t0 + 20}, {3, t0 + 30}, {-1, -1}})
	}
}

func TestLookupFindsTheFirstOffsetWhenTimesAreOutOfOrder(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic("index.interval.bytes=1")
	for _, delta := range []int64{10, 50, 20, 50, 30} {
		c.store(topic, stamped(t0+delta))
	}
	want(c, "lookup", c.lookup(topic, t0+20), found{1, t0 + 50})
	want(c, "the first of the latest", c.listOffsets(7, listOffsetsRequest(topic, 0, maxTimestamp)).Offset, 1)
}

func TestMaxTimestampNamesItsRecordFromVersion7(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	c.store(topic, c.compress(stamped(t0+1, t0+9, t0+5), record.Gzip))
	req := listOffsetsRequest(topic, 0, maxTimestamp)
	p := c.listOffsets(7, req)
	c.ok("v7", p.ErrorCode)
	want(c, "v7", found{p.Offset, p.Timestamp}, found{1, t0 + 9})
	c.wantCode("v6", c.listOffsets(6, req).ErrorCode, kerr.UnsupportedVersion)
}

func TestListOffsetsRefusesAPartitionNamedTwice(t *testing.T) {
	c := parallel(t)
	req := listOffsetsRequest(c.newTopic(), 0, maxTimestamp)
	req.Topics[0].Partitions = append(req.Topics[0].Partitions, req.Topics[0].Partitions...)
	partitions := only(c, call(c, 7, req).Topics).Partitions
	want(c, "the partition is answered", len(partitions) > 0, true)
	for _, p := range partitions {
		c.wantCode("ListOffsets", p.ErrorCode, kerr.InvalidRequest)
	}
}

func TestEmptyLogHasEndsButNoTimes(t *testing.T) {
	c := parallel(t)
	const latestTiered, earliestPendingUpload = -5, -6
	topic := c.newTopic()
	got := map[int64]found{}
	wanted := map[int64]found{
		latest: {0, -1}, earliest: {0, -1}, earliestLocal: {0, -1},
		maxTimestamp: {-1, -1}, latestTiered: {-1, -1}, earliestPendingUpload: {-1, -1}, 0: {-1, -1},
	}
	for timestamp := range wanted {
		p := c.listOffsets(11, listOffsetsRequest(topic, 0, timestamp))
		c.ok("ListOffsets", p.ErrorCode)
		got[timestamp] = found{p.Offset, p.Timestamp}
	}
	want(c, "by timestamp", got, wanted)
	c.wantCode("an unknown partition", c.listOffsets(5, listOffsetsRequest(topic, 1, latest)).ErrorCode, kerr.UnknownTopicOrPartition)
}

func offsetForEpochRequest(topic string, epoch int32) *kmsg.OffsetForLeaderEpochRequest {
	return &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: epoch}},
	}}}
}

// endOfEpoch returns the latest epoch at or before the one asked for, and its end offset.
func (c *client) endOfEpoch(topic string, epoch int32) [2]int64 {
	c.Helper()
	p := only(c, only(c, call(c, 3, offsetForEpochRequest(topic, epoch)).Topics).Partitions)
	c.ok("OffsetForLeaderEpoch", p.ErrorCode)
	return [2]int64{int64(p.LeaderEpoch), p.EndOffset}
}

func (c *client) leaderEpoch(topic string) int32 {
	c.Helper()
	return only(c, only(c, call(c, 9, metadataRequest(topic)).Topics).Partitions).LeaderEpoch
}

// wantCodeAtEpoch checks how each request that carries the client's leader epoch answers it.
func (c *client) wantCodeAtEpoch(topic string, epoch int32, right *kerr.Error) {
	c.Helper()
	fetch, list, end := fetchRequest(topic, 0, 0), listOffsetsRequest(topic, 0, latest), offsetForEpochRequest(topic, 0)
	fetch.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch
	list.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch
	end.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch
	c.wantCode("Fetch", c.onlyFetched(call(c, 11, fetch)).ErrorCode, right)
	c.wantCode("ListOffsets", c.listOffsets(5, list).ErrorCode, right)
	c.wantCode("OffsetForLeaderEpoch", only(c, only(c, call(c, 3, end).Topics).Partitions).ErrorCode, right)
}

func TestCurrentEpochEndsAtTheLogEndAndALaterOneIsUnknown(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	epoch := c.leaderEpoch(topic)
	want(c, "before any record", c.endOfEpoch(topic, epoch), [2]int64{int64(epoch), 0})
	c.store(topic, series(10, 10))
	want(c, "the current epoch", c.endOfEpoch(topic, epoch), [2]int64{int64(epoch), 10})
	want(c, "a later epoch", c.endOfEpoch(topic, epoch+5), [2]int64{-1, -1})
	for _, timestamp := range []int64{earliest, latest, t0} {
		want(c, "the epoch in ListOffsets", c.listOffsets(5, listOffsetsRequest(topic, 0, timestamp)).LeaderEpoch, epoch)
	}
	c.wantCodeAtEpoch(topic, epoch, none)
	c.wantCodeAtEpoch(topic, epoch+1, kerr.UnknownLeaderEpoch)
}

func TestRestartKeepsTheLogAndBeginsAnEpoch(t *testing.T) {
	c := dial(t)
	topic := c.newTopic("retention.ms=86400000")
	c.store(topic, series(10, 10))
	c.trim(topic, 4)
	id, old, stored := c.metadata(topic).TopicID, c.leaderEpoch(topic), c.fetch(topic, 4).RecordBatches

	c = restart(t)
	c.awaitLeader(topic, 0)
	want(c, "topic id", c.metadata(topic).TopicID, id)
	want(c, "config", c.topicConfig(topic, "retention.ms"), setting{"86400000", fromTopic})
	if !rig.TestingKafka() { // Kafka saves the start only once a minute, so a kill can bring deleted records back.
		want(c, "log start", c.logStart(topic), 4)
	}
	want(c, "records", c.fetch(topic, 4).RecordBatches, stored)
	want(c, "the next offset", c.store(topic, stamped(t0)), 10)
	want(c, "the end of the old epoch", c.endOfEpoch(topic, old), [2]int64{int64(old), 10})
	c.wantCodeAtEpoch(topic, old, kerr.FencedLeaderEpoch)
}
