package wire

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// groupRequests returns the requests that may be large, each with so many list entries that carry a payload and a tag.
func groupRequests(entries int, payload string) []kmsg.Request {
	var tags kmsg.Tags
	tags.Set(99, nil)
	partitions := slices.Repeat([]kmsg.OffsetCommitRequestTopicPartition{{Metadata: &payload, UnknownTags: tags}}, entries)
	return []kmsg.Request{
		&kmsg.JoinGroupRequest{
			Group: "group", MemberID: "member", InstanceID: new("instance"), ProtocolType: "consumer", Reason: new("reason"),
			Protocols: slices.Repeat([]kmsg.JoinGroupRequestProtocol{{Metadata: []byte(payload), UnknownTags: tags}}, entries),
		},
		&kmsg.SyncGroupRequest{
			Group: "group", MemberID: "member", InstanceID: new("instance"), ProtocolType: new("consumer"), Protocol: new("range"),
			GroupAssignment: slices.Repeat([]kmsg.SyncGroupRequestGroupAssignment{{MemberAssignment: []byte(payload), UnknownTags: tags}}, entries),
		},
		&kmsg.OffsetCommitRequest{
			Group: "group", MemberID: "member", InstanceID: new("instance"),
			Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "empty"}, {Topic: "orders", Partitions: partitions}},
		},
	}
}

func TestLargeRequestIsDecodedOnlyIfItHasFewEntries(t *testing.T) {
	for want, requests := range map[error][]kmsg.Request{
		nil: groupRequests(300, strings.Repeat("x", 4000)),
		ErrMalformed: append(groupRequests(maxEntries+1, "x"),
			&kmsg.DescribeGroupsRequest{Groups: slices.Repeat([]string{strings.Repeat("x", 4000)}, 300)}),
	} {
		for _, req := range requests {
			for version := range req.MaxVersion() + 1 {
				req.SetVersion(version)
				if _, err := DecodeRequest(RequestHeader{Key: req.Key(), Version: version}, req.AppendTo(nil)); !errors.Is(err, want) {
					t.Errorf("%T v%d: got %v, want %v", req, version, err, want)
				}
			}
		}
	}
}

func TestCraftedRequestsDecodeIntoWhatTheyAreCharged(t *testing.T) {
	var tags kmsg.Tags
	tags.Set(99, nil)
	for _, req := range append(groupRequests(maxEntries/2-2, "padding"),
		&kmsg.MetadataRequest{Version: 9, Topics: slices.Repeat([]kmsg.MetadataRequestTopic{{Topic: new(""), UnknownTags: tags}}, 50_000)},
		&kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: make([]string, 50_000)},
	) {
		if req.GetVersion() == 0 {
			req.SetVersion(req.MaxVersion())
		}
		body := req.AppendTo(nil)
		var decoded kmsg.Request
		var err error
		before := liveBytes()
		allocated := int(allocatedBytes(func() { decoded, err = DecodeRequest(RequestHeader{Key: req.Key(), Version: req.GetVersion()}, body) }))
		if err != nil {
			t.Fatal(err)
		}
		kept := liveBytes() - before
		estimate, bound := FootprintOf(decoded, len(body)).Bytes, MaxDecodedBytes(len(body))
		if allocated > bound || estimate < kept*3/4 || estimate > kept*2 {
			t.Errorf("%T of %d bytes took %d and keeps %d, with an estimate of %d and a bound of %d",
				req, len(body), allocated, kept, estimate, bound)
		}
		runtime.KeepAlive(body)
	}
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The first only empties the pools.
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}
