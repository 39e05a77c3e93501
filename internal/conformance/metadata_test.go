package conformance

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func address(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

func TestEmptyTopicListMeansAllOnlyAtVersion0(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	lists := func(reply *kmsg.MetadataResponse) bool {
		return slices.ContainsFunc(reply.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == topic })
	}
	want(c, "v0 with an empty list has the topic", lists(call(c, 0, metadataRequest())), true)
	want(c, "v1 with an empty list", call(c, 1, metadataRequest()).Topics, nil)
	want(c, "v1 with null has the topic", lists(call(c, 1, &kmsg.MetadataRequest{})), true)
}

func TestMetadataCreatesATopicOnlyWhenAllowed(t *testing.T) {
	c := parallel(t)
	topic := newName()
	req := metadataRequest(topic)
	c.wantCode("not allowed", only(c, call(c, 4, req).Topics).ErrorCode, kerr.UnknownTopicOrPartition)
	c.newTopic() // A creation that the request had started would be done by now.
	want(c, "it exists", c.exists(topic), false)

	req.AllowAutoTopicCreation = true
	c.wantCode("allowed", only(c, call(c, 4, req).Topics).ErrorCode, kerr.UnknownTopicOrPartition, kerr.LeaderNotAvailable, none)
	c.awaitLeader(topic, 0)
	want(c, "partitions", len(c.metadata(topic).Partitions), 3)
	want(c, "the first offset", c.store(topic, stamped(t0)), 0)

	topic = newName()
	call(c, 3, metadataRequest(topic)) // Before version 4 a client cannot forbid it.
	c.awaitLeader(topic, 0)
}

func TestMetadataDescribesATopicByNameOrID(t *testing.T) {
	c := parallel(t)
	topic, node := c.newTopic(), c.nodeID()
	byName := c.metadata(topic)
	for _, got := range []kmsg.MetadataResponseTopic{byName, only(c, call(c, 12, metadataByID(byName.TopicID)).Topics)} {
		p := only(c, got.Partitions)
		want(c, "name", orEmpty(got.Topic), topic)
		want(c, "internal", got.IsInternal, false)
		want(c, "leader, replicas, in-sync and offline replicas",
			[][]int32{{p.Leader}, p.Replicas, p.ISR, p.OfflineReplicas}, [][]int32{{node}, {node}, {node}, {}})
	}
	want(c, "topics when one is named twice", len(call(c, 9, metadataRequest(topic, topic)).Topics), 1)

	c.newGroup()
	want(c, "the offsets topic is internal", c.metadata("__consumer_offsets").IsInternal, true)
	want(c, "its policy", c.topicConfig("__consumer_offsets", "cleanup.policy").Value, "compact")
}

func TestAuthorizedOperationsAreGivenOnlyWhenAsked(t *testing.T) {
	c := parallel(t)
	const notAsked, onTopic, onGroup, onCluster = -1 << 31, 0xdf8, 0xd48, 0x1fa0
	topic, group := c.newTopic(), c.newGroup()
	c.commit(group, topic, 1)
	for asked, wanted := range map[bool][]int32{false: {notAsked, notAsked, notAsked}, true: {onTopic, onGroup, onCluster}} {
		req := metadataRequest(topic)
		req.IncludeTopicAuthorizedOperations = asked
		want(c, "on a topic, a group and the cluster", []int32{
			only(c, call(c, 12, req).Topics).AuthorizedOperations,
			only(c, call(c, 5, &kmsg.DescribeGroupsRequest{Groups: []string{group}, IncludeAuthorizedOperations: asked}).Groups).AuthorizedOperations,
			call(c, 0, &kmsg.DescribeClusterRequest{IncludeClusterAuthorizedOperations: asked}).ClusterAuthorizedOperations,
		}, wanted)
	}
}

func TestEveryAPINamesTheSameBroker(t *testing.T) {
	c := parallel(t)
	const brokers, controllers = 1, 2
	metadata := call(c, 12, metadataRequest())
	cluster := call(c, 2, &kmsg.DescribeClusterRequest{EndpointType: brokers})
	coordinator := call(c, 3, &kmsg.FindCoordinatorRequest{CoordinatorKey: c.newGroup()})
	a, b := only(c, metadata.Brokers), only(c, cluster.Brokers)
	want(c, "addresses", []string{address(a.Host, a.Port), address(b.Host, b.Port), address(coordinator.Host, coordinator.Port)},
		slices.Repeat([]string{broker.Addr}, 3))
	want(c, "ids", []int32{b.NodeID, coordinator.NodeID, metadata.ControllerID, cluster.ControllerID}, slices.Repeat([]int32{a.NodeID}, 4))
	want(c, "cluster id", cluster.ClusterID, orEmpty(metadata.ClusterID))
	want(c, "its length", len(cluster.ClusterID), 22)

	c.wantCode("controllers", call(c, 1, &kmsg.DescribeClusterRequest{EndpointType: controllers}).ErrorCode, kerr.MismatchedEndpointType)
	c.wantCode("an unknown type", call(c, 1, &kmsg.DescribeClusterRequest{EndpointType: 9}).ErrorCode, kerr.UnsupportedEndpointType)
}

func describePartitionsRequest(limit int32, topics ...string) *kmsg.DescribeTopicPartitionsRequest {
	req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: topic})
	}
	return req
}

func TestDescribeTopicPartitionsPagesInNameOrder(t *testing.T) {
	c := parallel(t)
	a, b, d := c.create(topicSpec(newName(), 3)), c.newTopic(), c.create(topicSpec(newName(), 2))
	req := describePartitionsRequest(2, d, a, b)
	var pages [][]string
	for len(pages) < 5 {
		reply := call(c, 0, req)
		var page []string
		for _, topic := range reply.Topics {
			c.ok("DescribeTopicPartitions", topic.ErrorCode)
			for _, p := range topic.Partitions {
				page = append(page, fmt.Sprint(*topic.Topic, "/", p.Partition))
			}
		}
		if pages = append(pages, page); reply.NextCursor == nil {
			break
		}
		req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: reply.NextCursor.Topic, Partition: reply.NextCursor.Partition}
	}
	want(c, "pages", pages, [][]string{{a + "/0", a + "/1"}, {a + "/2", b + "/0"}, {d + "/0", d + "/1"}})
}

func TestDescribeTopicPartitionsRefusesWhatItCannotFind(t *testing.T) {
	c := parallel(t)
	code := func(req *kmsg.DescribeTopicPartitionsRequest) int16 { return only(c, call(c, 0, req).Topics).ErrorCode }
	c.wantCode("an unknown topic", code(describePartitionsRequest(10, newName())), kerr.UnknownTopicOrPartition)
	c.wantCode("an illegal name", code(describePartitionsRequest(10, "..")), kerr.InvalidTopicException)

	topic := c.newTopic()
	req := describePartitionsRequest(10, topic)
	req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: "another"}
	c.wantCode("a cursor outside the topics", code(req), kerr.InvalidRequest)
	req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: topic, Partition: -1}
	c.wantCode("a negative cursor", code(req), kerr.InvalidRequest)
}

func TestDescribeLogDirsGivesPartitionSizes(t *testing.T) {
	c := parallel(t)
	topic, batch := c.create(topicSpec(newName(), 3)), series(10, 100)
	c.store(topic, batch)
	sizes := func(topics []kmsg.DescribeLogDirsRequestTopic) map[int32]int64 {
		dir := only(c, call(c, 4, &kmsg.DescribeLogDirsRequest{Topics: topics}).Dirs)
		c.ok("DescribeLogDirs", dir.ErrorCode)
		if dir.Dir != broker.DataDir || dir.UsableBytes <= 0 || dir.UsableBytes > dir.TotalBytes {
			t.Errorf("%q has %d of %d bytes free, want %q with some", dir.Dir, dir.UsableBytes, dir.TotalBytes, broker.DataDir)
		}
		got := map[int32]int64{}
		for _, described := range dir.Topics {
			for _, p := range described.Partitions {
				if described.Topic == topic {
					got[p.Partition] = p.Size
				}
			}
		}
		return got
	}
	size := int64(len(batch))
	want(c, "null", sizes(nil), map[int32]int64{0: size, 1: 0, 2: 0})
	want(c, "named", sizes([]kmsg.DescribeLogDirsRequestTopic{{Topic: topic, Partitions: []int32{0, 2, 9}}}), map[int32]int64{0: size, 2: 0})
	want(c, "empty", sizes([]kmsg.DescribeLogDirsRequestTopic{}), nil)
}
