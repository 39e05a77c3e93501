package api_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/brokertest"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// pastFencing is long enough for the cluster to fence a silent node.
const pastFencing = 10 * time.Second

// trio is three brokers, in the racks a to c, with a controller of their own, so that any of them can fail.
// The topic "orders" has one partition, which broker 1 leads.
type trio struct {
	*brokertest.Cluster
	t *testing.T
}

func onTrio(t *testing.T, test func(c trio)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := trio{t: t, Cluster: brokertest.Start(t, brokertest.Nodes(3), brokertest.Controllers(1), brokertest.Racks("a", "b", "c"),
			brokertest.Setting("offsets.topic.num.partitions", "1"), brokertest.Setting("auto.leader.rebalance.enable", "false"))}
		c.CreateTopic("orders", brokertest.TopicConfig{Replicas: [][]int32{{1, 2, 3}}})
		c.settle()
		test(c)
	})
}

// settle lets every node hear of what has happened.
func (c trio) settle() { time.Sleep(time.Second) }

func (c trio) dial(node int32) *nodetest.Conn {
	c.t.Helper()
	conn, err := c.Dial(c.t.Context(), "tcp", c.Addr(node))
	if err != nil {
		c.t.Fatal(err)
	}
	return nodetest.NewConn(c.t, conn)
}

// want compares how two values print.
func (c trio) want(what string, got, want any) {
	c.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		c.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (c trio) wantCode(what string, code int16, want error) {
	c.t.Helper()
	c.want(what, kerr.ErrorForCode(code), want)
}

func (c trio) metadata(node int32, version int16, topic string) *kmsg.MetadataResponse {
	return nodetest.Ask[*kmsg.MetadataResponse](c.dial(node), metadataRequest(version, false, topic))
}

func (c trio) partition(node int32, topic string) kmsg.DescribeTopicPartitionsResponseTopicPartition {
	return nodetest.Ask[*kmsg.DescribeTopicPartitionsResponse](c.dial(node), partitionsRequest(1, topic)).Topics[0].Partitions[0]
}

func TestFencedBrokerIsLeftOutOfReplies(t *testing.T) {
	onTrio(t, func(c trio) {
		c.CreateTopic("single", brokertest.TopicConfig{Replicas: [][]int32{{1}}})
		c.Kill(1)
		c.settle()
		resp := c.metadata(2, 12, "orders")
		p := resp.Topics[0].Partitions[0]
		c.want("brokers, controller", []any{len(resp.Brokers), resp.ControllerID}, "[2 2]")
		c.want("orders", []any{p.ErrorCode, p.Leader, p.Replicas, p.ISR, p.OfflineReplicas}, "[0 2 [1 2 3] [2 3] [1]]")

		p = c.metadata(2, 0, "orders").Topics[0].Partitions[0]
		c.want("orders at v0", []any{p.ErrorCode, p.Replicas}, []any{kerr.ReplicaNotAvailable.Code, "[2 3]"})
		p = c.metadata(2, 12, "single").Topics[0].Partitions[0]
		c.want("single", []any{p.ErrorCode, p.Leader}, []any{kerr.LeaderNotAvailable.Code, -1})
		described := c.partition(3, "single")
		c.want("single, described", []any{described.LeaderID, described.EligibleLeaderReplicas, described.OfflineReplicas}, "[-1 [1] [1]]")

		for withFenced, want := range map[bool]string{false: "[2 false 3 false]", true: "[1 true 2 false 3 false]"} {
			var got []any
			req := &kmsg.DescribeClusterRequest{Version: 2, EndpointType: 1, IncludeFencedBrokers: withFenced}
			for _, b := range nodetest.Ask[*kmsg.DescribeClusterResponse](c.dial(2), req).Brokers {
				got = append(got, b.NodeID, b.IsFenced)
			}
			c.want("DescribeCluster", got, want)
		}
	})
}

func TestWaitingProduceNamesTheNewLeader(t *testing.T) {
	onTrio(t, func(c trio) {
		c.Cut(1, 3) // So the batch cannot be committed.
		conn, req := c.dial(1), produceTo("orders", batchOf("a"), 0)
		req.Version = 10
		conn.Send(req)
		synctest.Wait()
		start := time.Now()
		c.moveLeader("orders", 2, 1, 3)

		resp := nodetest.Reply[*kmsg.ProduceResponse](conn, req)
		p := resp.Topics[0].Partitions[0]
		c.wantCode("Produce", p.ErrorCode, kerr.NotLeaderForPartition)
		c.want("offset, leader, epoch", []any{p.BaseOffset, p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch},
			[]any{-1, 2, c.partition(2, "orders").LeaderEpoch})
		c.want("its address", fmt.Sprint(resp.Brokers[0].Host, ":", resp.Brokers[0].Port), c.Addr(2))
		c.want("answered at once", time.Since(start) < time.Second, true)
	})
}

func (c trio) reassign(topic string, replicas ...int32) {
	c.t.Helper()
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}},
	}}
	c.wantCode("the reassignment", nodetest.Ask[*kmsg.AlterPartitionAssignmentsResponse](c.dial(2), req).Topics[0].Partitions[0].ErrorCode, nil)
}

func (c trio) elect(kind int8) (code int16) {
	req := &kmsg.ElectLeadersRequest{Version: 2, ElectionType: kind}
	return nodetest.Ask[*kmsg.ElectLeadersResponse](c.dial(2), req).Topics[0].Partitions[0].ErrorCode
}

func (c trio) moveLeader(topic string, replicas ...int32) {
	c.t.Helper()
	c.reassign(topic, replicas...)
	c.wantCode("the election", c.elect(0), nil)
}

func TestProduceThatIsRefusedAsNotStoredIsNotStored(t *testing.T) {
	onTrio(t, func(c trio) {
		c.Kill(2, 3)
		c.settle()
		conn := c.dial(1)
		mustProduce(c.t, conn, produceTo("orders", batchOf("refused"), 0), kerr.NotEnoughReplicas, -1)
		c.Restart(2, 3)
		c.WaitHealthy()
		mustProduce(c.t, conn, produceTo("orders", batchOf("kept"), 0), nil, 0)
	})
}

func TestCutOffLeaderServesWhatItHasAndThenSendsConsumersAway(t *testing.T) {
	onTrio(t, func(c trio) {
		conn := c.dial(1)
		mustProduce(c.t, conn, produceTo("orders", batchOf("a"), 0), nil, 0)
		session := mustFetch(c.t, conn, inSession(fetchFrom("orders", 1, 0), 0, 0), "0:").SessionID
		c.Isolate(1)
		time.Sleep(pastFencing)
		mustFetch(c.t, conn, waiting(fetchFrom("orders", 0, 0), time.Second), "0:a")
		mustFetch(c.t, conn, waiting(inSession(fetchFrom("orders", 0), session, 1), time.Second), "0:NOT_LEADER_FOR_PARTITION")

		req := produceTo("orders", batchOf("b"), 0)
		req.Version, req.Acks = 10, 1
		p := nodetest.Ask[*kmsg.ProduceResponse](conn, req).Topics[0].Partitions[0]
		c.wantCode("Produce", p.ErrorCode, kerr.NotLeaderForPartition)
		c.want("the leader that it names", p.CurrentLeader.LeaderID, -1)
	})
}

func TestCutOffLeaderDoesNotHoldAProduceUntilItsTimeout(t *testing.T) {
	onTrio(t, func(c trio) {
		c.Isolate(1)
		start := time.Now()
		mustProduce(c.t, c.dial(1), produceTo("orders", batchOf("a"), 0), kerr.NotLeaderForPartition, -1)
		c.want("answered within seconds", time.Since(start) < pastFencing, true)
	})
}

func TestConsumerIsNotSentToAReplicaThatIsDown(t *testing.T) {
	onTrio(t, func(c trio) {
		conn, req := c.dial(1), fetchFrom("orders", 0, 0)
		mustProduce(c.t, conn, produceTo("orders", batchOf("a"), 0), nil, 0)
		req.Rack = "c"
		c.want("the replica", mustFetch(c.t, conn, req, "0:").Topics[0].Partitions[0].PreferredReadReplica, 3)
		c.Kill(3)
		c.settle()
		c.want("the replica", mustFetch(c.t, conn, req, "0:a").Topics[0].Partitions[0].PreferredReadReplica, -1)
	})
}

func TestDeleteRecordsWaitsForFollowersOnlyAsLongAsAsked(t *testing.T) {
	onTrio(t, func(c trio) {
		conn := c.dial(1)
		mustProduce(c.t, conn, produceTo("orders", batchOf("a"), 0), nil, 0)
		c.Cut(1, 3)
		start := time.Now()
		p := nodetest.Ask[*kmsg.DeleteRecordsResponse](conn, &kmsg.DeleteRecordsRequest{TimeoutMillis: 500, Topics: []kmsg.DeleteRecordsRequestTopic{{
			Topic: "orders", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}},
		}}}).Topics[0].Partitions[0]
		c.wantCode("DeleteRecords", p.ErrorCode, kerr.RequestTimedOut)
		wantElapsed(c.t, start, 500*time.Millisecond)
	})
}

func TestDescribedSettingsAreThoseInEffect(t *testing.T) {
	onTrio(t, func(c trio) {
		c.CreateTopic("single", brokertest.TopicConfig{ReplicationFactor: 1})
		c.CreateTopic("strict", brokertest.TopicConfig{ReplicationFactor: 1, Settings: map[string]string{"min.insync.replicas": "3"}})
		c.settle()
		req := &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1", ConfigNames: []string{"default.replication.factor"}},
		}}
		for _, topic := range []string{"orders", "single", "strict"} {
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{"min.insync.replicas"},
			})
		}
		var got []string
		for _, r := range nodetest.Ask[*kmsg.DescribeConfigsResponse](c.dial(1), req).Resources {
			got = append(got, *r.Configs[0].Value)
		}
		c.want("the values", got, "[3 2 1 3]")
	})
}

func TestBrokerThatIsDownIsCordonedAndUnregisteredThroughAnother(t *testing.T) {
	onTrio(t, func(c trio) {
		cordon := func() int16 {
			req := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "3",
				Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "cordoned.log.dirs", Value: new("*")}},
			}}}
			return nodetest.Ask[*kmsg.IncrementalAlterConfigsResponse](c.dial(1), req).Resources[0].ErrorCode
		}
		c.wantCode("while it runs", cordon(), kerr.InvalidRequest)
		c.Kill(3)
		c.settle()
		c.wantCode("while it is down", cordon(), nil)
		c.reassign("orders", 1, 2)
		c.wantCode("UnregisterBroker", nodetest.Ask[*kmsg.UnregisterBrokerResponse](c.dial(1), &kmsg.UnregisterBrokerRequest{BrokerID: 3}).ErrorCode, nil)
		req := &kmsg.DescribeClusterRequest{Version: 2, EndpointType: 1, IncludeFencedBrokers: true}
		c.want("brokers", len(nodetest.Ask[*kmsg.DescribeClusterResponse](c.dial(1), req).Brokers), 2)
	})
}

func TestWithNoControllerRequestsFailInTheirTime(t *testing.T) {
	onTrio(t, func(c trio) {
		c.Kill(c.Controller())
		conn, start := c.dial(1), time.Now()
		wantMetadata(c.t, conn, metadataRequest(12, true, "orders", "new"), "orders=1 new=UNKNOWN_TOPIC_OR_PARTITION")
		wantElapsed(c.t, start, 2*time.Second)
		c.wantCode("InitProducerId", nodetest.Ask[*kmsg.InitProducerIDResponse](conn, kmsg.NewPtrInitProducerIDRequest()).ErrorCode, kerr.CoordinatorLoadInProgress)
		list := &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 1000}
		c.wantCode("ListPartitionReassignments", nodetest.Ask[*kmsg.ListPartitionReassignmentsResponse](conn, list).ErrorCode, kerr.RequestTimedOut)
	})
}

func TestClusterRequestsNeedTheirRights(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, _ := startWithTopicRights(t)
		quorum := &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{
			Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1),
		}}}
		codes := []int16{
			nodetest.Ask[*kmsg.AlterPartitionAssignmentsResponse](conn, &kmsg.AlterPartitionAssignmentsRequest{}).ErrorCode,
			nodetest.Ask[*kmsg.ListPartitionReassignmentsResponse](conn, &kmsg.ListPartitionReassignmentsRequest{}).ErrorCode,
			nodetest.Ask[*kmsg.ElectLeadersResponse](conn, &kmsg.ElectLeadersRequest{Version: 2}).ErrorCode,
			nodetest.Ask[*kmsg.DescribeQuorumResponse](conn, quorum).ErrorCode,
			nodetest.Ask[*kmsg.UnregisterBrokerResponse](conn, &kmsg.UnregisterBrokerRequest{}).ErrorCode,
			nodetest.Ask[*kmsg.AddRaftVoterResponse](conn, &kmsg.AddRaftVoterRequest{}).ErrorCode,
			nodetest.Ask[*kmsg.RemoveRaftVoterResponse](conn, &kmsg.RemoveRaftVoterRequest{}).ErrorCode,
		}
		if want := slices.Repeat([]int16{kerr.ClusterAuthorizationFailed.Code}, len(codes)); !slices.Equal(codes, want) {
			t.Errorf("got the codes %v, want %v", codes, want)
		}
	})
}
