package wire

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

func TestEncodedProduceRequestAgreesWithKmsg(t *testing.T) {
	var request ProduceRequest
	var body Body
	rapid.Check(t, func(t *rapid.T) {
		want := kmsg.ProduceRequest{
			Version: rapid.Int16Range(MinProduceVersion, MaxNamedProduceVersion).Draw(t, "version"),
			Acks:    draw[int16](t), TimeoutMillis: draw[int32](t),
		}
		request.Reset()
		request.Acks, request.TimeoutMillis = want.Acks, want.TimeoutMillis
		for _, name := range rapid.SliceOfNDistinct(rapid.StringN(0, 200, -1), 0, 3, rapid.ID).Draw(t, "topics") {
			topic := kmsg.ProduceRequestTopic{Topic: name}
			for i := range 1 + drawCount(t) {
				records := bytes.Repeat([]byte{byte(i)}, rapid.SampledFrom([]int{1, 200, 1024, 1025, 20_000}).Draw(t, "size"))
				topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(i), Records: records})
				request.Add(name, int32(i), records)
			}
			want.Topics = append(want.Topics, topic)
		}
		request.Encode(want.Version, &body)
		if !bytes.Equal(bytes.Join(body.Pieces, nil), want.AppendTo(nil)) {
			t.Fatal("the bytes differ")
		}
	})
}

func TestDecodedProduceReplyAgreesWithKmsg(t *testing.T) {
	var got ProduceReply
	rapid.Check(t, func(t *rapid.T) {
		version := rapid.Int16Range(MinProduceVersion, FirstTopicIDVersion).Draw(t, "version")
		body := produceResponse(drawProduceReply(t), version).AppendTo(nil)
		if err := got.Decode(version, body); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(produceResponse(&got, version).AppendTo(nil), body) {
			t.Fatalf("decoded %+v", got)
		}
		if cut := rapid.IntRange(0, len(body)-1).Draw(t, "cut"); got.Decode(version, body[:cut]) == nil {
			t.Fatalf("accepted %d of %d bytes", cut, len(body))
		}
	})
}

func FuzzProduceReplyDecodesWithoutPanic(f *testing.F) {
	reply := ProduceReply{
		Topics: []ProduceReplyTopic{{Name: "t", Partitions: []ProduceReplyPartition{
			{RecordErrors: []RecordError{{Message: "bad"}}, CurrentLeader: &Leader{ID: 1}},
		}}},
		Endpoints: []Endpoint{{Host: "h"}},
	}
	for version := int16(MinProduceVersion); version <= MaxNamedProduceVersion; version++ {
		f.Add(version, produceResponse(&reply, version).AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, version int16, body []byte) {
		var got ProduceReply
		if got.Decode(version, body) == nil && len(got.Topics) > len(body) {
			t.Fatalf("%d topics in %d bytes", len(got.Topics), len(body))
		}
	})
}
