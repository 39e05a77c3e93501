package api

import (
	"context"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	// metadataTopic is the name under which tools ask about the metadata log, as its only partition.
	metadataTopic = "__cluster_metadata"
	// controlListenerName is what replies call the address at which a node's peers reach it.
	controlListenerName = "CONTROLLER"
	// quorumTimeoutMillis bounds the search for the quorum's leader, so that an operator soon learns that there is none.
	quorumTimeoutMillis = 5000
)

func (s *Server) describeQuorum(c *Call, req *kmsg.DescribeQuorumRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeQuorumResponse()
	if err := c.permit(auth.Cluster); err != nil {
		return &kmsg.DescribeQuorumResponse{ErrorCode: codeFor(err)}
	}
	if len(req.Topics) != 1 || req.Topics[0].Topic != metadataTopic ||
		len(req.Topics[0].Partitions) != 1 || req.Topics[0].Partitions[0].Partition != 0 {
		resp.Topics = unknownQuorums(req.Topics)
		return resp
	}
	status, err := askAboutCluster(c, quorumTimeoutMillis, controller.None{}, s.controller.DescribeQuorum)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = c.code(err), messageFor(err)
		return resp
	}
	log := kmsg.DescribeQuorumResponseTopicPartition{
		LeaderID: status.Leader, LeaderEpoch: int32(status.Term), HighWatermark: int64(status.Committed),
	}
	for _, m := range status.Members {
		state := kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
			ReplicaID: m.NodeID, ReplicaDirectoryID: m.Directory, LogEndOffset: int64(m.End),
			LastFetchTimestamp: millisOrNever(m.LastHeard), LastCaughtUpTimestamp: millisOrNever(m.LastCaughtUp),
		}
		if !m.Voter {
			log.Observers = append(log.Observers, state)
			continue
		}
		log.CurrentVoters = append(log.CurrentVoters, state)
		if n := len(resp.Nodes); n == 0 || resp.Nodes[n-1].NodeID != m.NodeID {
			host, port := splitAddress(m.Address)
			resp.Nodes = append(resp.Nodes, kmsg.DescribeQuorumResponseNode{
				NodeID: m.NodeID, Listeners: []kmsg.DescribeQuorumResponseNodeListener{{Name: controlListenerName, Host: host, Port: port}},
			})
		}
	}
	resp.Topics = []kmsg.DescribeQuorumResponseTopic{{Topic: metadataTopic, Partitions: []kmsg.DescribeQuorumResponseTopicPartition{log}}}
	return resp
}

func unknownQuorums(asked []kmsg.DescribeQuorumRequestTopic) (topics []kmsg.DescribeQuorumResponseTopic) {
	for _, topic := range asked {
		answers := make([]kmsg.DescribeQuorumResponseTopicPartition, len(topic.Partitions))
		for i, p := range topic.Partitions {
			answers[i].Partition, answers[i].ErrorCode = p.Partition, kerr.UnknownTopicOrPartition.Code
		}
		topics = append(topics, kmsg.DescribeQuorumResponseTopic{Topic: topic.Topic, Partitions: answers})
	}
	return topics
}

func millisOrNever(t time.Time) int64 {
	if t.IsZero() {
		return -1
	}
	return t.UnixMilli()
}

// splitAddress takes apart a member's address. What it cannot read stays zero.
func splitAddress(address string) (host string, port uint16) {
	host, digits, _ := net.SplitHostPort(address)
	n, _ := strconv.ParseUint(digits, 10, 16)
	return host, uint16(n)
}

func (s *Server) unregisterBroker(c *Call, req *kmsg.UnregisterBrokerRequest) kmsg.Response {
	_, err := askAboutCluster(c, 0, controller.NodeRequest{NodeID: req.BrokerID}, s.controller.UnregisterBroker)
	return &kmsg.UnregisterBrokerResponse{ErrorCode: c.code(err), ErrorMessage: messageFor(err)}
}

// addRaftVoter has no use for the request's listeners: the node is a member already, and keeps its address up to date.
func (s *Server) addRaftVoter(c *Call, req *kmsg.AddRaftVoterRequest) kmsg.Response {
	voter := controller.VoterRequest{NodeID: req.VoterID, Directory: req.VoterDirectoryID}
	_, err := askAboutCluster(c, req.TimeoutMillis, voter, s.checkingVoter(req.ClusterID, s.controller.AddVoter))
	return &kmsg.AddRaftVoterResponse{ErrorCode: c.code(err), ErrorMessage: messageFor(err)}
}

func (s *Server) removeRaftVoter(c *Call, req *kmsg.RemoveRaftVoterRequest) kmsg.Response {
	voter := controller.VoterRequest{NodeID: req.VoterID, Directory: req.VoterDirectoryID}
	_, err := askAboutCluster(c, 0, voter, s.checkingVoter(req.ClusterID, s.controller.RemoveVoter))
	return &kmsg.RemoveRaftVoterResponse{ErrorCode: c.code(err), ErrorMessage: messageFor(err)}
}

type voterChange = func(context.Context, controller.VoterRequest) (controller.None, error)

// checkingVoter puts the checks that both changes share in front of one.
func (s *Server) checkingVoter(clusterID *string, change voterChange) voterChange {
	return func(ctx context.Context, voter controller.VoterRequest) (none controller.None, err error) {
		switch {
		case clusterID != nil && *clusterID != s.clusterID:
			return none, wire.Errorf(kerr.InconsistentClusterID, "this is cluster %q, not %.100q", s.clusterID, *clusterID)
		case voter.NodeID < 0 || voter.Directory == [16]byte{}:
			return none, wire.Errorf(kerr.InvalidRequest, "a voter is named by its node id and its directory id; DescribeQuorum lists both")
		}
		return change(ctx, voter)
	}
}
