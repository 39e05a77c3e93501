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

func TestEveryBrokerDescribesTheWholeCluster(t *testing.T) {
	t.Parallel()
	for id := int32(1); id <= 3; id++ {
		c := dialNode(t, id)
		reply, described := call(c, 12, metadataRequest()), call(c, 2, kmsg.NewPtrDescribeClusterRequest())
		want(c, "the number of brokers", []int{len(reply.Brokers), len(described.Brokers)}, []int{3, 3})
		for _, b := range reply.Brokers {
			c.wantNode("Metadata", locate(b.NodeID, b.Host, b.Port, b.Rack), b.NodeID)
		}
		for _, b := range described.Brokers {
			c.wantNode("DescribeCluster", locate(b.NodeID, b.Host, b.Port, b.Rack), b.NodeID)
		}
		if reply.ControllerID < 1 || reply.ControllerID > 3 {
			t.Errorf("the controller is %d, which is no broker", reply.ControllerID)
		}
	}
}

func TestReassignmentMovesTheRecords(t *testing.T) {
	p := place(t, []int32{1})
	p.store(p.topic, series(10, 100))
	written := p.entries(p.readLog(p.topic)...)
	p.reassign(2, 3)
	p.awaitReplicas(2, 2, 3)
	want(p.client, "records", p.entries(p.brokers[2].readLog(p.topic)...), written)
	p.wantCode("Fetch from the old replica", p.fetch(p.topic, 0).ErrorCode, kerr.NotLeaderForPartition)
	want(p.client, "moves", p.moves(), nil)
}

// moves lists the replicas of the partition's move: all, those added and those removed.
func (p *placed) moves() (lists [][]int32) {
	p.Helper()
	reply := call(p.brokers[3], 0, &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: foreverMillis})
	p.ok("ListPartitionReassignments", reply.ErrorCode)
	for _, topic := range reply.Topics {
		if topic.Topic == p.topic {
			move := only(p.client, topic.Partitions)
			lists = append(lists, slices.Sorted(slices.Values(move.Replicas)), move.AddingReplicas, move.RemovingReplicas)
		}
	}
	return lists
}

func TestThrottledReassignmentIsListedAndCanBeCancelled(t *testing.T) {
	p := place(t, []int32{1}, "leader.replication.throttled.replicas=0:1", "follower.replication.throttled.replicas=0:2")
	p.brokers[1].setOnBroker(1, "leader.replication.throttled.rate", "1")
	p.brokers[2].setOnBroker(2, "follower.replication.throttled.rate", "1")
	for range 8 {
		p.store(p.topic, series(1, 600_000))
	}
	p.reassign(2)
	want(p.client, "the move", p.moves(), [][]int32{{1, 2}, {2}, {1}})
	other := &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: foreverMillis, Topics: []kmsg.ListPartitionReassignmentsRequestTopic{
		{Topic: p.topic, Partitions: []int32{1}}, {Topic: newName(), Partitions: []int32{0}},
	}}
	want(p.client, "the moves of other partitions", len(call(p.client, 0, other).Topics), 0)

	p.reassign()
	want(p.client, "the move after it is cancelled", p.moves(), nil)
	p.awaitReplicas(1, 1)
}

func TestReassignmentsThatAreRefused(t *testing.T) {
	p := place(t, []int32{1, 2})
	fixed := reassignRequest(p.topic, 0, []int32{1})
	fixed.AllowReplicationFactorChange = false
	for what, test := range map[string]struct {
		req    *kmsg.AlterPartitionAssignmentsRequest
		wanted *kerr.Error
	}{
		"nothing to cancel":  {reassignRequest(p.topic, 0, nil), kerr.NoReassignmentInProgress},
		"no replicas":        {reassignRequest(p.topic, 0, []int32{}), kerr.InvalidReplicaAssignment},
		"a broker twice":     {reassignRequest(p.topic, 0, []int32{1, 1}), kerr.InvalidReplicaAssignment},
		"an unknown broker":  {reassignRequest(p.topic, 0, []int32{99}), kerr.InvalidReplicaAssignment},
		"no such partition":  {reassignRequest(p.topic, 1, []int32{1}), kerr.UnknownTopicOrPartition},
		"no such topic":      {reassignRequest(newName(), 0, []int32{1}), kerr.UnknownTopicOrPartition},
		"a different factor": {fixed, kerr.InvalidReplicationFactor},
	} {
		p.wantCode(what, p.reassignWith(test.req), test.wanted)
	}
}

func TestElectionsThatAreRefused(t *testing.T) {
	p := place(t, []int32{1, 2})
	p.wantCode("preferred", p.elect(electRequest(0, p.topic, 0)), kerr.ElectionNotNeeded)
	p.wantCode("unclean", p.elect(electRequest(1, p.topic, 0)), kerr.ElectionNotNeeded)
	p.wantCode("an unknown type", p.elect(electRequest(5, p.topic, 0)), kerr.InvalidRequest)
	p.wantCode("no such partition", p.elect(electRequest(0, p.topic, 1)), kerr.UnknownTopicOrPartition)
	p.wantCode("no such topic", p.elect(electRequest(0, newName(), 0)), kerr.UnknownTopicOrPartition)
}

func TestABrokerTakesOnlyItsOwnSettings(t *testing.T) {
	t.Parallel()
	c := dialNode(t, 1)
	const set = kmsg.IncrementalAlterConfigOpSet
	for what, req := range map[string]*kmsg.IncrementalAlterConfigsRequest{
		"another broker":         alterBrokerRequest("2", set, "leader.replication.throttled.rate", "100"),
		"no such broker":         alterBrokerRequest("99", set, "leader.replication.throttled.rate", "100"),
		"another folder":         alterBrokerRequest("1", set, "cordoned.log.dirs", "/elsewhere"),
		"every broker's folders": alterBrokerRequest("", set, "cordoned.log.dirs", "*"),
	} {
		c.wantCode(what, c.alter(req), kerr.InvalidRequest)
	}
	described := only(c, call(c, 4, describeConfigsRequest(kmsg.ConfigResourceTypeBroker, "2")).Resources)
	c.wantCode("DescribeConfigs", described.ErrorCode, kerr.InvalidRequest)
}

// It is not parallel, because other tests place replicas on every broker.
func TestCordonedBrokerGetsNoNewReplicas(t *testing.T) {
	c := dialNode(t, 3)
	c.setOnBroker(3, "cordoned.log.dirs", "*")
	awaitCordon := func(wanted bool) {
		c.await(fmt.Sprint("the cordon to be ", wanted), func() bool {
			return only(c, call(c, 5, &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}}).Dirs).IsCordoned == wanted
		})
	}
	usesIt := func() bool {
		spec := topicSpec(newName(), 3)
		c.ok("CreateTopics", only(c, call(c, 5, createTopicsRequest(spec)).Topics).ErrorCode)
		c.await("the topic", func() bool { return c.exists(spec.Topic) })
		return slices.ContainsFunc(c.metadata(spec.Topic).Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Replicas[0] == 3 })
	}
	awaitCordon(true)
	c.await("a topic that avoids the broker", func() bool { return !usesIt() }) // Kafka's controller hears by a heartbeat.
	c.ok("uncordon", c.alter(alterBrokerRequest("3", kmsg.IncrementalAlterConfigOpDelete, "cordoned.log.dirs", "")))
	awaitCordon(false)
	c.await("a topic that uses the broker", usesIt)
}

func TestDescribeQuorumListsTheVoters(t *testing.T) {
	t.Parallel()
	c := dialNode(t, 2)
	log := c.quorum()
	want(c, "voters", replicaIDs(log.CurrentVoters), []int32{1, 2, 3})
	for _, voter := range log.CurrentVoters {
		if voter.ReplicaDirectoryID == [16]byte{} || voter.ReplicaID == log.LeaderID && voter.LogEndOffset < log.HighWatermark {
			t.Errorf("got voter %+v, with leader %d and high watermark %d", voter, log.LeaderID, log.HighWatermark)
		}
	}
	nodes := call(c, 2, describeQuorumRequest(metadataLog)).Nodes
	want(c, "the number of nodes", len(nodes), 3)
	for _, n := range nodes {
		l := only(c, n.Listeners)
		want(c, "a voter's listener", fmt.Sprint(l.Name, "://", l.Host, ":", l.Port), "CONTROLLER://"+node(t, n.NodeID).ControllerAddr)
	}
	other := only(c, only(c, call(c, 2, describeQuorumRequest("orders")).Topics).Partitions)
	c.wantCode("another topic", other.ErrorCode, kerr.UnknownTopicOrPartition)
}

func replicaIDs(states []kmsg.DescribeQuorumResponseTopicPartitionReplicaState) (ids []int32) {
	for _, s := range states {
		ids = append(ids, s.ReplicaID)
	}
	slices.Sort(ids)
	return ids
}

// It is not parallel, because other tests count the voters.
func TestVoterIsRemovedAndAddedAgain(t *testing.T) {
	c := dialNode(t, 1)
	c.await("three voters", func() bool { return len(c.quorum().CurrentVoters) == 3 })
	log := c.quorum()
	voter := slices.DeleteFunc(log.CurrentVoters, func(v kmsg.DescribeQuorumResponseTopicPartitionReplicaState) bool {
		return v.ReplicaID == log.LeaderID
	})[0]
	host, digits, err := net.SplitHostPort(node(t, voter.ReplicaID).ControllerAddr)
	c.check(err)
	port, err := strconv.ParseUint(digits, 10, 16)
	c.check(err)
	remove := &kmsg.RemoveRaftVoterRequest{VoterID: voter.ReplicaID, VoterDirectoryID: voter.ReplicaDirectoryID}
	add := kmsg.NewPtrAddRaftVoterRequest()
	add.VoterID, add.VoterDirectoryID = voter.ReplicaID, voter.ReplicaDirectoryID
	add.Listeners = []kmsg.AddRaftVoterRequestListener{{Name: "CONTROLLER", Host: host, Port: uint16(port)}}

	c.wantCode("add a voter", call(c, 1, add).ErrorCode, kerr.DuplicateVoter)
	c.wantCode("no directory", call(c, 0, &kmsg.RemoveRaftVoterRequest{VoterID: voter.ReplicaID}).ErrorCode, kerr.InvalidRequest)
	c.wantCode("another directory",
		call(c, 0, &kmsg.RemoveRaftVoterRequest{VoterID: voter.ReplicaID, VoterDirectoryID: unknownID}).ErrorCode, kerr.VoterNotFound)
	c.ok("RemoveRaftVoter", call(c, 0, remove).ErrorCode)
	c.await("an observer", func() bool { return slices.Contains(replicaIDs(c.quorum().Observers), voter.ReplicaID) })
	c.wantCode("remove an observer", call(c, 0, remove).ErrorCode, kerr.VoterNotFound)
	var code int16
	c.await("the observer to catch up", func() bool {
		code = call(c, 1, add).ErrorCode
		return code != kerr.RequestTimedOut.Code
	})
	c.ok("AddRaftVoter", code)
	want(c, "voters", replicaIDs(c.quorum().CurrentVoters), []int32{1, 2, 3})
}

func TestControllerListenerServesOnlyAdministration(t *testing.T) {
	t.Parallel()
	c := dialAddr(t, node(t, 1).ControllerAddr)
	advertised := c.advertised()
	for key, wanted := range map[kmsg.Key]bool{
		kmsg.DescribeQuorum: true, kmsg.AddRaftVoter: true, kmsg.ElectLeaders: true, kmsg.IncrementalAlterConfigs: true,
		kmsg.Metadata: false, kmsg.Produce: false, kmsg.FindCoordinator: false,
	} {
		_, got := advertised[key]
		want(c, "whether it serves "+key.Name(), got, wanted)
	}
	reply := call(c, 2, &kmsg.DescribeClusterRequest{EndpointType: 2})
	c.ok("DescribeCluster", reply.ErrorCode)
	want(c, "type and controllers", []int{int(reply.EndpointType), len(reply.Brokers)}, []int{2, 3})
	for _, b := range reply.Brokers {
		want(c, "a controller's address", locate(b.NodeID, b.Host, b.Port, nil).Addr, node(t, b.NodeID).ControllerAddr)
	}
	want(c, "the leader", dialAddr(t, node(t, reply.ControllerID).ControllerAddr).quorum().LeaderID, reply.ControllerID)

	c.wantCode("brokers", call(c, 2, kmsg.NewPtrDescribeClusterRequest()).ErrorCode, kerr.MismatchedEndpointType)
	c.wantCode("brokers at v0", call(c, 0, kmsg.NewPtrDescribeClusterRequest()).ErrorCode, kerr.InvalidRequest)
	c.writeRequest(12, metadataRequest())
	c.wantClosed("Metadata")
}
