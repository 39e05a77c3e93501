package wire

import (
	"bytes"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

func fetchHeader(version int16) RequestHeader {
	return RequestHeader{Key: kmsg.Fetch.Int16(), Version: version, CorrelationID: 5}
}

func fetchReplyOf(records ...*fakeRecords) *FetchReply {
	topic := FetchReplyTopic{Name: "t"}
	for _, r := range records {
		topic.Partitions = append(topic.Partitions, FetchReplyPartition{Records: r})
	}
	return &FetchReply{Topics: []FetchReplyTopic{topic}}
}

func TestFetchReplyAgreesWithKmsg(t *testing.T) { rapid.Check(t, checkFetchReply) }

func FuzzFetchReplyAgreesWithKmsg(f *testing.F) {
	seedProperty(f)
	f.Fuzz(rapid.MakeFuzz(checkFetchReply))
}

func checkFetchReply(t *rapid.T) {
	reply, records := drawFetchReply(t)
	for version := int16(4); version <= new(kmsg.FetchResponse).MaxVersion(); version++ {
		for p, r := range records {
			p.Records, r.releases = r, 0
		}
		want := replyFrame(5, fetchResponse(reply, version))
		var b Buffer
		if err := b.AppendFetch(fetchHeader(version), reply); err != nil {
			t.Fatal(err)
		}
		if got := sent(&b); !bytes.Equal(got, want) {
			t.Fatalf("v%d: got %.300x, want %.300x", version, got, want)
		}
		b.Reset()
		reply.Release()
		for _, r := range records {
			if r.releases != 1 {
				t.Fatalf("v%d: records were released %d times", version, r.releases)
			}
		}
	}
}

func drawFetchReply(t *rapid.T) (*FetchReply, map[*FetchReplyPartition]*fakeRecords) {
	reply := &FetchReply{draw[int32](t), draw[int16](t), draw[int32](t), nil, drawEndpoints(t)}
	records := make(map[*FetchReplyPartition]*fakeRecords)
	for range drawCount(t) {
		topic := FetchReplyTopic{drawText(t), draw[[16]byte](t), make([]FetchReplyPartition, drawCount(t))}
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			p.Partition, p.ErrorCode = draw[int32](t), draw[int16](t)
			p.HighWatermark, p.LastStableOffset, p.LogStartOffset = draw[int64](t), draw[int64](t), draw[int64](t)
			p.PreferredReadReplica, p.CurrentLeader = draw[*int32](t), drawLeader(t)
			if draw[bool](t) {
				p.AbortedTransactions = draw[[]AbortedTransaction](t)
			}
			if draw[bool](t) {
				p.DivergingEpoch = &EpochEnd{rapid.Int32Min(0).Draw(t, "epoch"), draw[int64](t)}
			}
			if size := rapid.SampledFrom([]int{-1, 0, 126, 127, minFileRangeBytes}).Draw(t, "size"); size >= 0 {
				records[p] = &fakeRecords{data: bytes.Repeat([]byte{draw[byte](t)}, size), inFile: draw[bool](t)}
			}
		}
		reply.Topics = append(reply.Topics, topic)
	}
	return reply, records
}

func fetchResponse(reply *FetchReply, version int16) *kmsg.FetchResponse {
	resp := &kmsg.FetchResponse{
		Version: version, ThrottleMillis: reply.ThrottleMillis, ErrorCode: reply.ErrorCode, SessionID: reply.SessionID,
	}
	for _, topic := range reply.Topics {
		rt := kmsg.FetchResponseTopic{Topic: topic.Name, TopicID: topic.ID}
		for _, p := range topic.Partitions {
			rt.Partitions = append(rt.Partitions, fetchResponsePartition(p))
		}
		resp.Topics = append(resp.Topics, rt)
	}
	for _, e := range reply.Endpoints {
		if version >= 16 {
			resp.Brokers = append(resp.Brokers,
				kmsg.FetchResponseBroker{NodeID: e.NodeID, Host: e.Host, Port: e.Port, Rack: nullIfEmpty(e.Rack)})
		}
	}
	return resp
}

func fetchResponsePartition(p FetchReplyPartition) kmsg.FetchResponseTopicPartition {
	rp := kmsg.NewFetchResponseTopicPartition()
	rp.Partition, rp.ErrorCode, rp.RecordBatches = p.Partition, p.ErrorCode, []byte{}
	rp.HighWatermark, rp.LastStableOffset, rp.LogStartOffset = p.HighWatermark, p.LastStableOffset, p.LogStartOffset
	if p.AbortedTransactions != nil {
		rp.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, len(p.AbortedTransactions))
	}
	for i, txn := range p.AbortedTransactions {
		rp.AbortedTransactions[i].ProducerID, rp.AbortedTransactions[i].FirstOffset = txn.ProducerID, txn.FirstOffset
	}
	if p.PreferredReadReplica != nil {
		rp.PreferredReadReplica = *p.PreferredReadReplica
	}
	if p.Records != nil {
		rp.RecordBatches, _ = p.Records.AppendTo(rp.RecordBatches)
	}
	if p.DivergingEpoch != nil {
		rp.DivergingEpoch.Epoch, rp.DivergingEpoch.EndOffset = p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset
	}
	if p.CurrentLeader != nil {
		rp.CurrentLeader.LeaderID, rp.CurrentLeader.LeaderEpoch = p.CurrentLeader.ID, p.CurrentLeader.Epoch
	}
	return rp
}

func TestOnlyLargeRunsInFilesAreNotCopied(t *testing.T) {
	small := &fakeRecords{data: make([]byte, minFileRangeBytes-1), inFile: true}
	large := &fakeRecords{data: make([]byte, minFileRangeBytes), inFile: true}
	inMemory := &fakeRecords{data: make([]byte, minFileRangeBytes)}
	var b Buffer
	if err := b.AppendFetch(fetchHeader(12), fetchReplyOf(small, large, inMemory)); err != nil {
		t.Fatal(err)
	}
	if ranges := b.FileRanges(); len(ranges) != 1 || ranges[0].Records != large {
		t.Errorf("%d file ranges, want only the large run", len(ranges))
	}
	if small.releases != 1 || large.releases != 0 || inMemory.releases != 1 {
		t.Errorf("released %d, %d and %d times, want 1, 0 and 1", small.releases, large.releases, inMemory.releases)
	}
}

func TestManySmallRunsStopBeingCopied(t *testing.T) {
	data := make([]byte, minFileRangeBytes/2)
	records := make([]*fakeRecords, 1000)
	for i := range records {
		records[i] = &fakeRecords{data: data, inFile: true}
	}
	var b Buffer
	if err := b.AppendFetch(fetchHeader(12), fetchReplyOf(records...)); err != nil {
		t.Fatal(err)
	}
	if size := len(b.Bytes()); size > maxCopiedBytes+100<<10 {
		t.Errorf("the reply holds %d bytes in memory", size)
	}
}

func TestFailedFetchReplyAddsNothingAndReleasesAll(t *testing.T) {
	large := func() *fakeRecords { return &fakeRecords{data: make([]byte, minFileRangeBytes), inFile: true} }
	var b Buffer
	earlier := large()
	if err := b.AppendFetch(fetchHeader(12), fetchReplyOf(earlier)); err != nil {
		t.Fatal(err)
	}
	want, errDisk := sent(&b), errors.New("bad sector")
	records := []*fakeRecords{large(), {data: []byte("a")}, {readErr: errDisk}, large()}
	if err := b.AppendFetch(fetchHeader(12), fetchReplyOf(records...)); !errors.Is(err, errDisk) {
		t.Fatalf("got %v, want %v", err, errDisk)
	}
	if !bytes.Equal(sent(&b), want) || earlier.releases != 0 {
		t.Error("the earlier reply was harmed")
	}
	b.Reset()
	for i, r := range append(records, earlier) {
		if r.releases != 1 {
			t.Errorf("run %d was released %d times", i, r.releases)
		}
	}
}

func TestTakeMovesFramesWithTheirFileRanges(t *testing.T) {
	var first, second Buffer
	records := &fakeRecords{data: bytes.Repeat([]byte{7}, minFileRangeBytes), inFile: true}
	first.AppendProduce(RequestHeader{Version: 9}, &ProduceReply{})
	if err := second.AppendFetch(fetchHeader(12), fetchReplyOf(records)); err != nil {
		t.Fatal(err)
	}
	want := append(sent(&first), sent(&second)...)
	first.Take(&second)
	if !bytes.Equal(sent(&first), want) || len(sent(&second)) != 0 {
		t.Error("the frames did not move")
	}
	first.Reset()
	second.Reset()
	if records.releases != 1 {
		t.Errorf("released %d times", records.releases)
	}
}
