package formattest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/testcluster"
)

const segmentBytes = "internal.segment.bytes"

// epochMs is when a bubble's clock begins.
var epochMs = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()

// batchOf takes each record as VALUE, as KEY=VALUE, or for a tombstone as KEY=.
func batchOf(timestampMs int64, records ...string) record.Batch {
	var builder record.Builder
	for _, text := range records {
		switch key, value, keyed := strings.Cut(text, "="); {
		case !keyed:
			builder.Add(timestampMs, nil, []byte(text))
		case value == "":
			builder.Add(timestampMs, []byte(key), nil)
		default:
			builder.Add(timestampMs, []byte(key), []byte(value))
		}
	}
	return builder.Build()
}

func produceRequest(topic string, batch record.Batch) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 12, Acks: -1, TimeoutMillis: 5000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}},
	}}}
}

// produce returns the batch's offset.
func (s *site) produce(topic string, batch record.Batch) int64 {
	s.t.Helper()
	return ask[*kmsg.ProduceResponse](s, leaderOf(topic), produceRequest(topic, batch)).Topics[0].Partitions[0].BaseOffset
}

func fetchRequest(topic string, from int64) *kmsg.FetchRequest {
	const maxBytes, readCommitted = 4 << 20, 1
	return &kmsg.FetchRequest{
		Version: 11, ReplicaID: -1, SessionEpoch: -1, MaxBytes: maxBytes, IsolationLevel: readCommitted,
		Topics: []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{{
			CurrentLeaderEpoch: -1, FetchOffset: from, PartitionMaxBytes: maxBytes,
		}}}},
	}
}

// fetched is a log as far as it is stable.
type fetched struct {
	batches []record.Batch
	// records are OFFSET:TEXT, with the text that batchOf takes, or else commit or abort.
	records []string
	aborted []int64 // The first offsets of aborted transactions.
}

// fetch reads a topic from every replica, and requires that they agree.
func (s *site) fetch(topic string, from int64) fetched {
	s.t.Helper()
	f := s.fetchFrom(leaderOf(topic), topic, from)
	for _, id := range s.Partition(topic, 0).Replicas {
		if copied := s.fetchFrom(func(*site) int32 { return id }, topic, from); !slices.Equal(copied.records, f.records) {
			s.t.Errorf("in %s, node %d has %.40q, and the leader %.40q", topic, id, copied.records, f.records)
		}
	}
	return f
}

func (s *site) fetchFrom(to route, topic string, from int64) (f fetched) {
	s.t.Helper()
	for {
		p := ask[*kmsg.FetchResponse](s, to, fetchRequest(topic, from)).Topics[0].Partitions[0]
		for _, aborted := range p.AbortedTransactions {
			f.aborted = append(f.aborted, aborted.FirstOffset)
		}
		if len(p.RecordBatches) == 0 {
			return f
		}
		for rest := p.RecordBatches; len(rest) > 0; {
			batch, after, err := record.Split(rest)
			s.must(errors.Join(err, batch.CheckCRC()))
			f.batches, f.records = append(f.batches, batch), append(f.records, describe(s.t, s.coder, batch)...)
			rest, from = after, batch.LastOffset()+1
		}
	}
}

func describe(t testing.TB, coder *record.Coder, batch record.Batch) (records []string) {
	t.Helper()
	if marker, ok := batch.Marker(); ok {
		return []string{fmt.Sprint(batch.BaseOffset(), ":", map[bool]string{true: "commit", false: "abort"}[marker.Commit])}
	}
	for r, err := range coder.Records(batch) {
		must(t, err)
		text := string(r.Value)
		if r.Key != nil {
			text = string(r.Key) + "=" + text
		}
		records = append(records, fmt.Sprint(r.Offset, ":", text))
	}
	return records
}

var codecs = []record.Codec{record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd}

func writeCodecs(s *site) {
	s.createTopic("codecs")
	for _, codec := range codecs {
		var builder record.Builder
		builder.Add(epochMs+int64(codec), []byte("key"), bytes.Repeat([]byte("value "), 50), record.Header{Key: []byte("name"), Value: []byte("header")})
		s.produce("codecs", got(s.coder.Compress(nil, builder.Build(), record.Compression{Codec: codec}))(s))
	}
}

func checkCodecs(s *site) {
	var found []string
	for _, batch := range s.fetch("codecs", 0).batches {
		for r, err := range s.coder.Records(batch) {
			s.must(err)
			found = append(found, fmt.Sprintf("%d %d %s %d %s",
				batch.Codec(), r.Timestamp-epochMs, r.Key, bytes.Count(r.Value, []byte("value ")), slices.Collect(r.Headers.All())))
		}
	}
	s.want("the codecs", "[0 0 key 50 [{name header}] 1 1 key 50 [{name header}] 2 2 key 50 [{name header}] "+
		"3 3 key 50 [{name header}] 4 4 key 50 [{name header}]]", found)
}

// The topic segments has record n at offset n and second n. It starts inside a segment, and has two leader epochs.
const segmentsStart, segmentsRestart, segmentsEnd = 10, 30, 34

func (s *site) produceNumbers(from, to int64) {
	for n := from; n < to; n++ {
		s.produce("segments", batchOf(epochMs+1000*n, fmt.Sprint(n)))
	}
}

func writeSegments(s *site) {
	s.createTopic("segments", segmentBytes, "600", "index.interval.bytes", "100")
	s.produceNumbers(0, segmentsRestart)
	got(s.Admin().Trim(s.ctx, client.Offsets{first("segments"): segmentsStart}))(s)
}

func writeSegmentsLast(s *site) { s.produceNumbers(segmentsRestart, segmentsEnd) }

func checkSegments(s *site) {
	p := first("segments")
	s.want("the bounds", "{10 34 34}", got(s.Admin().Bounds(s.ctx, p))(s)[p])
	for n := int64(segmentsStart); n < segmentsEnd; n += 5 {
		records := s.fetch(p.Topic, n).records
		s.want("a fetch", fmt.Sprintf("%d [%d:%[2]d]", segmentsEnd-n, n), len(records), records[:min(1, len(records))])
		s.want("a search by time", fmt.Sprint(n), got(s.Admin().PartitionOffsetsAt(s.ctx, time.UnixMilli(epochMs+1000*n-1), p))(s)[p])
	}
	epoch := s.fetch(p.Topic, segmentsStart).batches[0].LeaderEpoch()
	ended := ask[*kmsg.OffsetForLeaderEpochResponse](s, leaderOf(p.Topic), &kmsg.OffsetForLeaderEpochRequest{
		Version: 3, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
			Topic: p.Topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: epoch}},
		}},
	})
	s.want("the end of the first epoch", "30", ended.Topics[0].Partitions[0].EndOffset)
	s.want("the next offset", "34", s.produce(p.Topic, batchOf(epochMs, "next")))
}

func (s *site) awaitCompaction() { time.Sleep(2 * time.Second) }

func writeCompacted(s *site) {
	s.createTopic("compacted", "cleanup.policy", "compact", segmentBytes, "100", "min.cleanable.dirty.ratio", "0.01")
	for _, batch := range [][]string{{"a=1", "b=1", "c=1"}, {"a=2"}, {"c="}, {"a=3"}, {"d=1"}} {
		s.produce("compacted", batchOf(epochMs, batch...))
	}
	s.awaitCompaction()
}

func checkCompacted(s *site) {
	f := s.fetch("compacted", 0)
	s.want("the compacted log", "[1:b=1 4:c= 5:a=3 6:d=1]", f.records)
	s.want("a tombstone has its time to go", "true", slices.ContainsFunc(f.batches, func(b record.Batch) bool {
		_, has := b.DeleteHorizon()
		return has
	}))
	s.produce("compacted", batchOf(epochMs, "b=2"))
	s.produce("compacted", batchOf(epochMs, "e=1"))
	s.awaitCompaction()
	s.want("the log, compacted again", "[4:c= 5:a=3 6:d=1 7:b=2 8:e=1]", s.fetch("compacted", 0).records)
}

// writeDamaged leaves a log that the checkpoint lists as offline.
func writeDamaged(s *site) {
	s.createTopic("damaged")
	s.produce("damaged", batchOf(epochMs, "harmed"))
	s.Stop(s.nodes...)
	s.must(s.FlipBit(1, testcluster.Segments("damaged", 0)))
	s.Restart(s.nodes...)
	s.settle()
	_, err := try[*kmsg.FetchResponse](s, leaderOf("damaged"), fetchRequest("damaged", 0))
	s.want("the fetch finds damage", "true", errors.Is(err, kerr.KafkaStorageError))
}

// checkDamaged only writes, since a read would find the damage again.
func checkDamaged(s *site) {
	_, err := try[*kmsg.ProduceResponse](s, func(*site) int32 { return 1 }, produceRequest("damaged", batchOf(epochMs, "refused")))
	s.want("a write to the damaged log is refused", "true", err != nil)
}

func writeJournal(s *site) {
	s.createTopic("unlisted")
	s.createTopic("large")
}

// largeValue is enough to go straight to its segment, so that the journal only says how far that is durable.
var largeValue = strings.Repeat("x", 1_000_000)

// writeJournalLast writes to logs that no checkpoint lists.
func writeJournalLast(s *site) {
	s.produce("unlisted", batchOf(epochMs, "one", "two"))
	s.produce("unlisted", batchOf(epochMs, "three"))
	s.produce("large", batchOf(epochMs, largeValue))
}

func checkJournal(s *site) {
	s.want("the log that was only in the journal", "[0:one 1:two 2:three]", s.fetch("unlisted", 0).records)
	s.want("the large record is there", "true", slices.Equal(s.fetch("large", 0).records, []string{"0:" + largeValue}))
}
