package wire

import (
	"bytes"
	"errors"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

const minProduceVersion = 3

var maxProduceVersion = new(kmsg.ProduceRequest).MaxVersion()

func produceBody(version int16, topics, partitions int) []byte {
	req := kmsg.ProduceRequest{Version: version, TransactionID: new("txn"), Acks: -1, TimeoutMillis: 30000}
	req.UnknownTags.Set(9, []byte("unknown"))
	for i := range topics {
		topic := kmsg.ProduceRequestTopic{Topic: "topic-" + strconv.Itoa(i), TopicID: [16]byte{byte(i), 1}}
		for p := range partitions {
			partition := kmsg.ProduceRequestTopicPartition{Partition: int32(p), UnknownTags: req.UnknownTags}
			if p > 0 {
				partition.Records = bytes.Repeat([]byte{byte(i)}, p%5)
			}
			topic.Partitions = append(topic.Partitions, partition)
		}
		req.Topics = append(req.Topics, topic)
	}
	return req.AppendTo(nil)
}

func FuzzProduceRequestAgreesWithKmsg(f *testing.F) {
	for version := int16(minProduceVersion); version <= maxProduceVersion; version++ {
		body := produceBody(version, 3, 3)
		f.Add(version, produceBody(version, 0, 0))
		f.Add(version, body)
		f.Add(version, body[:len(body)/2])
		f.Add(version, body[:len(body)-1])
	}
	var got ProduceRequest // Shared, so that anything left from one use shows in the next.
	f.Fuzz(func(t *testing.T, version int16, body []byte) {
		if version < minProduceVersion || version > maxProduceVersion || len(body) > maxProduceEntries {
			t.Skip()
		}
		req := kmsg.ProduceRequest{Version: version}
		wantErr := req.ReadFrom(body)
		if err := got.Decode(RequestHeader{Version: version}, body); (err == nil) != (wantErr == nil) {
			t.Fatalf("got %v, but kmsg says %v", err, wantErr)
		} else if err != nil {
			return
		}
		want := ProduceRequest{Acks: req.Acks, TimeoutMillis: req.TimeoutMillis}
		if req.TransactionID != nil {
			want.TransactionalID = *req.TransactionID
		}
		for _, topic := range req.Topics {
			var partitions []ProducePartition
			for _, p := range topic.Partitions {
				partitions = append(partitions, ProducePartition{p.Partition, p.Records})
			}
			want.Topics = append(want.Topics, ProduceTopic{topic.Topic, topic.TopicID, partitions})
		}
		if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(want), cmpopts.EquateEmpty()); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestProducedRecordsAreNotCopied(t *testing.T) {
	var req ProduceRequest
	body := produceBody(9, 1, 2)
	if err := req.Decode(RequestHeader{Version: 9}, body); err != nil {
		t.Fatal(err)
	}
	req.Topics[0].Partitions[1].Records[0] = 0xee
	if !bytes.Contains(body, []byte{0xee}) {
		t.Error("the records do not point into the frame")
	}
}

func TestProduceWithTooManyEntriesIsRefused(t *testing.T) {
	h := RequestHeader{Version: 7}
	var req ProduceRequest
	if err := req.Decode(h, produceBody(7, 1, maxProduceEntries-1)); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if err := req.Decode(h, produceBody(7, 2, maxProduceEntries/2)); !errors.Is(err, ErrMalformed) {
		t.Errorf("over the limit: %v", err)
	}
}

func TestReusedProduceRequestKeepsLittle(t *testing.T) {
	var req ProduceRequest
	if err := req.Decode(RequestHeader{Version: 7}, produceBody(7, 2*maxKeptEntries, 1)); err != nil {
		t.Fatal(err)
	}
	req.Reset()
	if cap(req.Topics)+cap(req.partitions) > 0 || len(req.names) > maxKeptNames {
		t.Errorf("kept %d topics, %d partitions and %d names", cap(req.Topics), cap(req.partitions), len(req.names))
	}
}

func TestProduceRoundAllocatesNothing(t *testing.T) {
	for version := int16(minProduceVersion); version <= maxProduceVersion; version++ {
		empty := &kmsg.ProduceRequest{Version: version}
		header := bytes.TrimSuffix(requestFrame(empty), empty.AppendTo(nil))
		frame := append(header, produceBody(version, 3, 30)...)
		reply := ProduceReply{Topics: []ProduceReplyTopic{{Name: "t", Partitions: make([]ProduceReplyPartition, 90)}}}
		var req ProduceRequest
		var b Buffer
		allocs := testing.AllocsPerRun(20, func() {
			h, _, body, err := ParseRequest(frame)
			if err != nil || req.Decode(h, body) != nil {
				t.Fatal("cannot decode")
			}
			b.AppendProduce(h, &reply)
			b.Reset()
		})
		if allocs != 0 {
			t.Errorf("v%d: %v allocations", version, allocs)
		}
	}
}

func TestProduceReplyAgreesWithKmsg(t *testing.T) { rapid.Check(t, checkProduceReply) }

func FuzzProduceReplyAgreesWithKmsg(f *testing.F) {
	seedProperty(f)
	f.Fuzz(rapid.MakeFuzz(checkProduceReply))
}

func checkProduceReply(t *rapid.T) {
	reply := drawProduceReply(t)
	var b Buffer
	var want []byte
	for version := int16(minProduceVersion); version <= maxProduceVersion; version++ {
		b.AppendProduce(RequestHeader{Version: version, CorrelationID: 5}, reply)
		if want = append(want, replyFrame(5, produceResponse(reply, version))...); !bytes.Equal(b.Bytes(), want) {
			t.Fatalf("v%d: got %x, want %x", version, b.Bytes(), want)
		}
	}
}

func drawProduceReply(t *rapid.T) *ProduceReply {
	reply := &ProduceReply{ThrottleMillis: draw[int32](t), Endpoints: drawEndpoints(t)}
	for range drawCount(t) {
		topic := ProduceReplyTopic{Name: drawText(t), ID: draw[[16]byte](t)}
		for range drawCount(t) {
			p := draw[ProduceReplyPartition](t)
			p.CurrentLeader = drawLeader(t)
			topic.Partitions = append(topic.Partitions, p)
		}
		reply.Topics = append(reply.Topics, topic)
	}
	return reply
}

// produceResponse leaves out the tagged fields that the version lacks, which kmsg would send.
func produceResponse(reply *ProduceReply, version int16) *kmsg.ProduceResponse {
	resp := &kmsg.ProduceResponse{Version: version, ThrottleMillis: reply.ThrottleMillis}
	for _, topic := range reply.Topics {
		rt := kmsg.ProduceResponseTopic{Topic: topic.Name, TopicID: topic.ID}
		for _, p := range topic.Partitions {
			rp := kmsg.NewProduceResponseTopicPartition()
			rp.Partition, rp.ErrorCode, rp.ErrorMessage = p.Partition, p.ErrorCode, nullIfEmpty(p.ErrorMessage)
			rp.BaseOffset, rp.LogAppendTime, rp.LogStartOffset = p.BaseOffset, p.LogAppendTime, p.LogStartOffset
			for _, e := range p.RecordErrors {
				rp.ErrorRecords = append(rp.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{
					RelativeOffset: e.Index, ErrorMessage: nullIfEmpty(e.Message),
				})
			}
			if p.CurrentLeader != nil && version >= 10 {
				rp.CurrentLeader.LeaderID, rp.CurrentLeader.LeaderEpoch = p.CurrentLeader.ID, p.CurrentLeader.Epoch
			}
			rt.Partitions = append(rt.Partitions, rp)
		}
		resp.Topics = append(resp.Topics, rt)
	}
	for _, e := range reply.Endpoints {
		if version >= 10 {
			resp.Brokers = append(resp.Brokers,
				kmsg.ProduceResponseBroker{NodeID: e.NodeID, Host: e.Host, Port: e.Port, Rack: nullIfEmpty(e.Rack)})
		}
	}
	return resp
}
