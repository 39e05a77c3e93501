package api_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

// metadataRequest asks for the named topics, or with no names for all.
func metadataRequest(version int16, autoCreate bool, names ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Version: version, AllowAutoTopicCreation: autoCreate}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func topicOutcome(name *string, code int16, success any) string {
	if name == nil {
		name = new("null")
	}
	if code != 0 {
		success = kerr.TypedErrorForCode(code).Message
	}
	return fmt.Sprint(*name, "=", success)
}

// wantMetadata checks a reply's topics, written as name=partitions or name=ERROR.
func wantMetadata(t *testing.T, c *nodetest.Conn, req *kmsg.MetadataRequest, want string) *kmsg.MetadataResponse {
	t.Helper()
	resp := nodetest.Ask[*kmsg.MetadataResponse](c, req)
	var got []string
	for _, topic := range resp.Topics {
		got = append(got, topicOutcome(topic.Topic, topic.ErrorCode, len(topic.Partitions)))
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("Metadata v%d gave %q, want %q", req.Version, got, want)
	}
	return resp
}

func TestMetadataTellsAnEmptyListFromNoList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		m.CreateTopic("b", 2, nil)
		m.CreateTopic("a", 1, nil)
		c, empty := m.Dial(), []kmsg.MetadataRequestTopic{}
		wantMetadata(t, c, &kmsg.MetadataRequest{Topics: empty}, "a=1 b=2")
		for version := int16(1); version <= 13; version++ {
			wantMetadata(t, c, &kmsg.MetadataRequest{Version: version, Topics: empty}, "")
			wantMetadata(t, c, metadataRequest(version, false), "a=1 b=2")
			wantMetadata(t, c, metadataRequest(version, false, "b", "b", "a", "b"), "b=2 a=1")
		}
	})
}

func TestMetadataCreatesTopicsOnlyWhenBothSidesAllow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, map[string]string{"num.partitions": "3", "node.id": "7"})
		c := m.Dial()
		wantMetadata(t, c, metadataRequest(4, false, "new", "a b"), "new=UNKNOWN_TOPIC_OR_PARTITION a b=INVALID_TOPIC_EXCEPTION")
		wantMetadata(t, c, metadataRequest(4, false), "")
		resp := wantMetadata(t, c, metadataRequest(4, true, "new", "new", "a b", "..", "", "x.y", "x_y"),
			"new=3 a b=INVALID_TOPIC_EXCEPTION ..=INVALID_TOPIC_EXCEPTION =INVALID_TOPIC_EXCEPTION x.y=3 x_y=INVALID_TOPIC_EXCEPTION")
		if p := resp.Topics[0].Partitions[2]; p.Partition != 2 || p.Leader != 7 || !slices.Equal(p.ISR, []int32{7}) {
			t.Errorf("the first reply has %+v", p)
		}
		m.Produce("new", 2, "works")
		wantMetadata(t, c, metadataRequest(3, false, "old-client"), "old-client=3")

		c = nodetest.Start(t, map[string]string{"auto.create.topics.enable": "false"}).Dial()
		wantMetadata(t, c, metadataRequest(4, true, "new"), "new=UNKNOWN_TOPIC_OR_PARTITION")
	})
}

func TestClientsThatRaceToCreateATopicAllGetIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		synced := make(chan struct{})
		m.Disk.SetHook(func(memfs.Op) error { <-synced; return nil })
		req, conns := metadataRequest(12, true, "t"), make([]*nodetest.Conn, 50) // More than there are handler slots.
		for i := range conns {
			conns[i] = m.Dial()
			conns[i].Send(req)
		}
		synctest.Wait()
		release := sync.OnceFunc(func() { close(synced) })
		defer release()
		wantMetadata(t, m.Dial(), metadataRequest(12, false), "")
		release()
		for _, c := range conns {
			if topic := nodetest.Reply[*kmsg.MetadataResponse](c, req).Topics[0]; len(topic.Partitions) != 1 {
				t.Fatalf("got %+v", topic)
			}
		}
	})
}

func TestATopicThatCannotBeCreatedYetIsJustUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		c := m.Dial()
		m.Disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpWrite && strings.Contains(op.Path, "raft") {
				return syscall.ENOSPC
			}
			return nil
		})
		wantMetadata(t, c, metadataRequest(12, true, "t"), "t=UNKNOWN_TOPIC_OR_PARTITION")
		m.Disk.SetHook(nil)
		wantMetadata(t, c, metadataRequest(12, true, "t"), "t=1")
	})
}

func TestMetadataFindsTopicsByID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, nil).Dial()
		id := wantMetadata(t, c, metadataRequest(10, true, "t"), "t=1").Topics[0].TopicID
		asked := []kmsg.MetadataRequestTopic{{TopicID: id, Topic: new("other")}, {TopicID: [16]byte{9}}, {TopicID: id}}
		resp := wantMetadata(t, c, &kmsg.MetadataRequest{Version: 12, Topics: asked, AllowAutoTopicCreation: true},
			"t=1 null=UNKNOWN_TOPIC_ID")
		if resp.Topics[0].TopicID != id || resp.Topics[1].TopicID != [16]byte{9} {
			t.Errorf("got %+v", resp.Topics)
		}
		wantMetadata(t, c, &kmsg.MetadataRequest{Version: 11, Topics: asked}, "=INVALID_REQUEST =INVALID_REQUEST")
		wantMetadata(t, c, metadataRequest(12, false), "t=1")
	})
}

func TestBrokersAreNamedByTheListenerThatTheClientReached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, map[string]string{
			"listeners":                      "PLAINTEXT://localhost:9092,OUTSIDE://127.0.0.1:9094",
			"advertised.listeners":           "OUTSIDE://kafka.example:19094",
			"listener.security.protocol.map": "OUTSIDE:PLAINTEXT",
			"broker.rack":                    "r1",
		})
		for dialed, want := range map[string]string{
			"127.0.0.1:9092": "127.0.0.1 9092 r1", "[::1]:9092": "::1 9092 r1", "127.0.0.1:9094": "kafka.example 19094 r1",
		} {
			conn, err := m.Net.Dial(t.Context(), "tcp", dialed)
			if err != nil {
				t.Fatal(err)
			}
			c := m.Dial()
			c.Conn = conn
			meta := wantMetadata(t, c, metadataRequest(12, false), "")
			cluster := nodetest.Ask[*kmsg.DescribeClusterResponse](c, &kmsg.DescribeClusterRequest{})
			a, b := meta.Brokers[0], cluster.Brokers[0]
			for _, got := range []string{fmt.Sprintf("%s %d %s", a.Host, a.Port, *a.Rack), fmt.Sprintf("%s %d %s", b.Host, b.Port, *b.Rack)} {
				if got != want {
					t.Errorf("through %s the broker is %q, want %q", dialed, got, want)
				}
			}
			if id := m.Node.ClusterID(); *meta.ClusterID != id || cluster.ClusterID != id ||
				meta.ControllerID != a.NodeID || cluster.ControllerID != a.NodeID {
				t.Errorf("got %+v and %+v", meta, cluster)
			}
		}
	})
}

func TestDescribeClusterServesOnlyBrokerEndpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, nil).Dial()
		for endpointType, want := range []int16{kerr.UnsupportedEndpointType.Code, 0, kerr.MismatchedEndpointType.Code} {
			req := &kmsg.DescribeClusterRequest{Version: 2, EndpointType: int8(endpointType)}
			if got := nodetest.Ask[*kmsg.DescribeClusterResponse](c, req); got.ErrorCode != want {
				t.Errorf("type %d: got %+v, want %v", endpointType, got, want)
			}
		}
	})
}

func TestAuthorizedOperationsAreKafkasAndComeOnlyOnRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, nil).Dial()
		req := metadataRequest(10, true, "t")
		if resp := wantMetadata(t, c, req, "t=1"); resp.AuthorizedOperations != -1<<31 || resp.Topics[0].AuthorizedOperations != -1<<31 {
			t.Errorf("unasked: %+v", resp)
		}
		req.IncludeClusterAuthorizedOperations, req.IncludeTopicAuthorizedOperations = true, true
		if resp := wantMetadata(t, c, req, "t=1"); resp.AuthorizedOperations != 8096 || resp.Topics[0].AuthorizedOperations != 3576 {
			t.Errorf("asked: %+v", resp)
		}
		cluster := nodetest.Ask[*kmsg.DescribeClusterResponse](c, &kmsg.DescribeClusterRequest{IncludeClusterAuthorizedOperations: true})
		if cluster.ClusterAuthorizedOperations != 8096 {
			t.Errorf("asked: %+v", cluster)
		}
	})
}

// startWithTopicRights starts a node whose clients may only describe "seen..." topics and do
// anything to "own..." topics. It returns the id of the topic "hidden".
func startWithTopicRights(t *testing.T) (*nodetest.Conn, [16]byte) {
	t.Helper()
	m := nodetest.Start(t, withACLs)
	hidden := wantMetadata(t, m.Dial(), metadataRequest(12, true, "hidden", "seen"), "hidden=1 seen=1").Topics[0].TopicID
	allowOnly(t, m.Dial(), "allow all topic own*", "allow describe topic seen*")
	return m.Dial(), hidden
}

func TestMetadataHidesTopicsThatTheClientMayNotDescribe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, hidden := startWithTopicRights(t)
		resp := wantMetadata(t, c, metadataRequest(12, true, "hidden", "absent", "seen-new", "own"),
			"hidden=TOPIC_AUTHORIZATION_FAILED absent=TOPIC_AUTHORIZATION_FAILED seen-new=TOPIC_AUTHORIZATION_FAILED own=1")
		if resp.Topics[0].TopicID != [16]byte{} {
			t.Error("the reply gives away the id")
		}
		wantMetadata(t, c, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: hidden}}},
			"null=TOPIC_AUTHORIZATION_FAILED")
		wantMetadata(t, c, metadataRequest(12, false), "own=1 seen=1")
		wantPages(t, c, partitionsRequest(9), "own=[0] seen=[0]")
		wantPages(t, c, partitionsRequest(9, "hidden"), "hidden=TOPIC_AUTHORIZATION_FAILED")
	})
}

func partitionsRequest(limit int32, names ...string) *kmsg.DescribeTopicPartitionsRequest {
	req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
	}
	return req
}

// wantPages follows the cursor to the end, and checks each page's topics, written as name=[partitions] or name=ERROR.
func wantPages(t *testing.T, c *nodetest.Conn, req *kmsg.DescribeTopicPartitionsRequest, want ...string) {
	t.Helper()
	var pages []string
	for len(pages) <= len(want) {
		resp := nodetest.Ask[*kmsg.DescribeTopicPartitionsResponse](c, req)
		var page []string
		for _, topic := range resp.Topics {
			var numbers []int32
			for _, p := range topic.Partitions {
				numbers = append(numbers, p.Partition)
			}
			page = append(page, topicOutcome(topic.Topic, topic.ErrorCode, numbers))
		}
		if pages = append(pages, strings.Join(page, " ")); resp.NextCursor == nil {
			break
		}
		req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: resp.NextCursor.Topic, Partition: resp.NextCursor.Partition}
	}
	if !slices.Equal(pages, want) {
		t.Errorf("got pages %q, want %q", pages, want)
	}
}

func TestDescribeTopicPartitionsComesInPages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, map[string]string{"max.request.partition.size.limit": "4"})
		m.CreateTopic("c", 2, nil)
		m.CreateTopic("a", 3, nil)
		m.CreateTopic("d", 1, nil)
		c := m.Dial()
		wantPages(t, c, partitionsRequest(2000), "a=[0 1 2] c=[0]", "c=[1] d=[0]")
		wantPages(t, c, partitionsRequest(3), "a=[0 1 2]", "c=[0 1] d=[0]")
		wantPages(t, c, partitionsRequest(0, "c"), "c=[0]", "c=[1]")
		wantPages(t, c, partitionsRequest(2, "d", "b", "a", "a", "b b"),
			"a=[0 1]", "a=[2] b=UNKNOWN_TOPIC_OR_PARTITION b b=INVALID_TOPIC_EXCEPTION d=[0]")
		for want, cursor := range map[string]*kmsg.DescribeTopicPartitionsRequestCursor{
			"a=[] d=[0]":                          {Topic: "a", Partition: 1<<31 - 1},
			"a=INVALID_REQUEST d=INVALID_REQUEST": {Topic: "c"},
		} {
			req := partitionsRequest(4, "a", "d")
			req.Cursor = cursor
			wantPages(t, c, req, want)
		}
		req := partitionsRequest(4, "a")
		req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: "a", Partition: -1}
		wantPages(t, c, req, "a=INVALID_REQUEST")
	})
}
