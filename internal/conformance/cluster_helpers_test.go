package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// node returns a node of the cluster, whose ids are 1 to 3.
func node(t *testing.T, id int32) *rig.Node {
	t.Helper()
	if err := startCluster(); err != nil {
		t.Fatal(err)
	}
	return cluster.Nodes[id-1]
}

// dialNode returns a new connection to a broker of the cluster.
func dialNode(t *testing.T, id int32) *client {
	t.Helper()
	return dialAddr(t, node(t, id).Addr)
}

// placed is a topic of one partition in the cluster, and a connection to each broker, by id.
type placed struct {
	*client // To broker 1.
	brokers map[int32]*client
	topic   string
	id      [16]byte
}

// place marks t as parallel, and creates a topic on the given brokers.
func place(t *testing.T, replicas []int32, configs ...string) *placed {
	t.Helper()
	t.Parallel()
	p := &placed{topic: newName(), brokers: map[int32]*client{1: dialNode(t, 1), 2: dialNode(t, 2), 3: dialNode(t, 3)}}
	p.client = p.brokers[1]
	spec := topicSpec(p.topic, -1, configs...)
	spec.ReplicationFactor, spec.ReplicaAssignment = -1, []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}}
	p.create(spec)
	p.awaitReplicas(replicas[0], replicas...)
	p.id = p.metadata(p.topic).TopicID
	return p
}

// awaitReplicas waits until every broker knows the leader and the replicas, and all are in sync.
func (p *placed) awaitReplicas(leader int32, replicas ...int32) {
	p.Helper()
	for _, c := range p.brokers {
		c.await(fmt.Sprint("leader ", leader, " of ", replicas), func() bool {
			return slices.ContainsFunc(c.metadata(p.topic).Partitions, func(got kmsg.MetadataResponseTopicPartition) bool {
				return got.Leader == leader && slices.Equal(got.Replicas, replicas) && len(got.ISR) == len(replicas)
			})
		})
	}
	p.brokers[leader].awaitLeader(p.topic, 0)
}

func (p *placed) leaderEpoch() int32 {
	p.Helper()
	return only(p.client, p.metadata(p.topic).Partitions).LeaderEpoch
}

// reassignRequest cancels the partition's move if replicas is nil.
func reassignRequest(topic string, partition int32, replicas []int32) *kmsg.AlterPartitionAssignmentsRequest {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}},
	}}
	return req
}

func (c *client) reassignWith(req *kmsg.AlterPartitionAssignmentsRequest) (code int16) {
	c.Helper()
	reply := call(c, 1, req)
	c.ok("AlterPartitionReassignments", reply.ErrorCode)
	return only(c, only(c, reply.Topics).Partitions).ErrorCode
}

func (p *placed) reassign(replicas ...int32) {
	p.Helper()
	p.ok("the reassignment", p.reassignWith(reassignRequest(p.topic, 0, replicas)))
}

func electRequest(kind int8, topic string, partition int32) *kmsg.ElectLeadersRequest {
	return &kmsg.ElectLeadersRequest{
		ElectionType: kind, TimeoutMillis: foreverMillis, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{partition}}},
	}
}

func (c *client) elect(req *kmsg.ElectLeadersRequest) (code int16) {
	c.Helper()
	return only(c, only(c, call(c, 2, req).Topics).Partitions).ErrorCode
}

// moveLeader puts the same replicas in a new order, and elects the first.
func (p *placed) moveLeader(replicas ...int32) {
	p.Helper()
	p.reassign(replicas...)
	p.ok("ElectLeaders", p.elect(electRequest(0, p.topic, 0)))
	p.awaitReplicas(replicas[0], replicas...)
}

// fetchFrom returns a request for the partition, from a consumer in a rack, in the layout of every version.
func (p *placed) fetchFrom(rack string, offset int64) *kmsg.FetchRequest {
	req := fetchRequest(p.topic, offset, 0)
	req.Rack, req.Topics[0].TopicID = rack, p.id
	return req
}

func alterBrokerRequest(name string, op kmsg.IncrementalAlterConfigOp, key, value string) *kmsg.IncrementalAlterConfigsRequest {
	req := alterTopicRequest(name, op, key, value)
	req.Resources[0].ResourceType = kmsg.ConfigResourceTypeBroker
	return req
}

// setOnBroker changes a setting of the broker that c reached, until the test ends.
func (c *client) setOnBroker(id int32, key, value string) {
	c.Helper()
	name := fmt.Sprint(id)
	c.ok(key, c.alter(alterBrokerRequest(name, kmsg.IncrementalAlterConfigOpSet, key, value)))
	c.Cleanup(func() { c.ok(key, c.alter(alterBrokerRequest(name, kmsg.IncrementalAlterConfigOpDelete, key, ""))) })
}

func describeQuorumRequest(topic string) *kmsg.DescribeQuorumRequest {
	return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{
		Topic: topic, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}},
	}}}
}

const metadataLog = "__cluster_metadata"

func (c *client) quorum() kmsg.DescribeQuorumResponseTopicPartition {
	c.Helper()
	reply := call(c, 2, describeQuorumRequest(metadataLog))
	c.ok("DescribeQuorum", reply.ErrorCode)
	log := only(c, only(c, reply.Topics).Partitions)
	c.ok("DescribeQuorum", log.ErrorCode)
	return log
}
