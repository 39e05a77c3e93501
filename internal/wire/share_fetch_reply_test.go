package wire

import (
	"bytes"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

func shareFetchHeader(version int16) RequestHeader {
	return RequestHeader{Key: kmsg.ShareFetch.Int16(), Version: version, CorrelationID: 5}
}

func TestShareFetchReplyAgreesWithKmsg(t *testing.T) { rapid.Check(t, checkShareFetchReply) }

func FuzzShareFetchReplyAgreesWithKmsg(f *testing.F) {
	seedProperty(f)
	f.Fuzz(rapid.MakeFuzz(checkShareFetchReply))
}

func checkShareFetchReply(t *rapid.T) {
	reply := &ShareFetchReply{draw[int32](t), draw[int16](t), drawText(t), draw[int32](t), nil, drawEndpoints(t)}
	resp := &kmsg.ShareFetchResponse{
		Version: rapid.Int16Range(1, 2).Draw(t, "version"), ThrottleMillis: reply.ThrottleMillis,
		ErrorCode: reply.ErrorCode, ErrorMessage: nullIfEmpty(reply.ErrorMessage), AcquisitionLockTimeoutMillis: reply.LockMillis,
	}
	for _, e := range reply.Endpoints {
		resp.NodeEndpoints = append(resp.NodeEndpoints,
			kmsg.ShareFetchResponseNodeEndpoint{NodeID: e.NodeID, Host: e.Host, Port: e.Port, Rack: nullIfEmpty(e.Rack)})
	}
	var all []Records
	for range drawCount(t) {
		ours := ShareFetchReplyTopic{ID: draw[[16]byte](t)}
		theirs := kmsg.ShareFetchResponseTopic{TopicID: ours.ID}
		for range drawCount(t) {
			p, same := drawSharePartition(t)
			ours.Partitions, theirs.Partitions, all = append(ours.Partitions, p), append(theirs.Partitions, same), append(all, p.Records...)
		}
		reply.Topics, resp.Topics = append(reply.Topics, ours), append(resp.Topics, theirs)
	}

	var b Buffer
	if err := b.AppendShareFetch(shareFetchHeader(resp.Version), reply); err != nil {
		t.Fatal(err)
	}
	if got, want := sent(&b), replyFrame(5, resp); !bytes.Equal(got, want) {
		t.Fatalf("got %.300x, want %.300x", got, want)
	}
	b.Reset()
	for _, r := range all {
		if releases := r.(*fakeRecords).releases; releases != 1 {
			t.Fatalf("records were released %d times", releases)
		}
	}
}

func drawSharePartition(t *rapid.T) (ShareFetchReplyPartition, kmsg.ShareFetchResponseTopicPartition) {
	p := ShareFetchReplyPartition{draw[int32](t), draw[int16](t), drawText(t), draw[int16](t), drawText(t), draw[Leader](t), nil, nil}
	same := kmsg.ShareFetchResponseTopicPartition{
		Partition: p.Partition, ErrorCode: p.ErrorCode, ErrorMessage: nullIfEmpty(p.ErrorMessage),
		AcknowledgeErrorCode: p.AcknowledgeErrorCode, AcknowledgeErrorMessage: nullIfEmpty(p.AcknowledgeErrorMessage),
		CurrentLeader: kmsg.ShareFetchResponseTopicPartitionCurrentLeader{LeaderID: p.CurrentLeader.ID, LeaderEpoch: p.CurrentLeader.Epoch},
		Records:       []byte{},
	}
	for range drawCount(t) {
		data := bytes.Repeat([]byte{draw[byte](t)}, rapid.SampledFrom([]int{1, 126, minFileRangeBytes}).Draw(t, "size"))
		p.Records, same.Records = append(p.Records, &fakeRecords{data: data, inFile: draw[bool](t)}), append(same.Records, data...)
	}
	for range drawCount(t) {
		a := draw[AcquiredRecords](t)
		p.Acquired = append(p.Acquired, a)
		same.AcquiredRecords = append(same.AcquiredRecords, kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{
			FirstOffset: a.FirstOffset, LastOffset: a.LastOffset, DeliveryCount: a.DeliveryCount,
		})
	}
	return p, same
}

func TestFailedShareFetchReplyAddsNothingAndReleasesAll(t *testing.T) {
	failure := errors.New("bad sector")
	all := []*fakeRecords{
		{data: make([]byte, minFileRangeBytes), inFile: true}, {data: []byte("a"), readErr: failure}, {data: []byte("b")}, {data: []byte("c")},
	}
	reply := &ShareFetchReply{Topics: []ShareFetchReplyTopic{{Partitions: []ShareFetchReplyPartition{
		{Records: []Records{all[0], all[1], all[2]}}, {Records: []Records{all[3]}},
	}}}}
	var b Buffer
	if err := b.AppendShareFetch(shareFetchHeader(2), reply); !errors.Is(err, failure) || len(sent(&b)) > 0 {
		t.Errorf("got %v and %d bytes, want %v and none", err, len(sent(&b)), failure)
	}
	for i, r := range all {
		if r.releases != 1 {
			t.Errorf("run %d was released %d times", i, r.releases)
		}
	}
}
