package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// alterPartitionReassignments starts and cancels moves (KIP-455). Null replicas cancel one.
func (s *Server) alterPartitionReassignments(c *Call, req *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	asked := controller.ReassignRequest{AllowReplicationFactorChange: req.AllowReplicationFactorChange}
	for _, topic := range req.Topics {
		for _, p := range topic.Partitions {
			asked.Moves = append(asked.Moves, controller.Move{
				TopicPartition: controller.TopicPartition{Topic: topic.Topic, Partition: p.Partition},
				Target:         p.Replicas, Cancel: p.Replicas == nil,
			})
		}
	}
	outcomes, err := askAboutCluster(c, req.TimeoutMillis, asked, s.controller.Reassign)
	resp := &kmsg.AlterPartitionAssignmentsResponse{
		AllowReplicationFactorChange: req.AllowReplicationFactorChange, ErrorCode: c.code(err), ErrorMessage: messageFor(err),
	}
	next := 0
	for _, topic := range req.Topics {
		answers := make([]kmsg.AlterPartitionAssignmentsResponseTopicPartition, len(topic.Partitions))
		for i, p := range topic.Partitions {
			answers[i] = kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition, ErrorCode: resp.ErrorCode}
			if err == nil {
				answers[i].ErrorCode, answers[i].ErrorMessage = codeFor(outcomes.Errs[next]), messageFor(outcomes.Errs[next])
			}
			next++
		}
		resp.Topics = append(resp.Topics, kmsg.AlterPartitionAssignmentsResponseTopic{Topic: topic.Topic, Partitions: answers})
	}
	return resp
}

// listPartitionReassignments leaves out what does not exist or is not moving. Null topics stand for all.
func (s *Server) listPartitionReassignments(c *Call, req *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	// Any call brings this node's image up to the controller's. Otherwise a move that was just begun
	// through another broker could pass for one that is complete.
	if _, err := askAboutCluster(c, req.TimeoutMillis, controller.None{}, s.controller.DescribeQuorum); err != nil {
		return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: c.code(err), ErrorMessage: messageFor(err)}
	}
	named := mentions{}
	for _, topic := range req.Topics {
		for _, n := range topic.Partitions {
			named.first(topic.Topic, n)
		}
	}
	resp := kmsg.NewPtrListPartitionReassignmentsResponse()
	for topic := range s.image().Topics() {
		moving := slices.DeleteFunc(movingPartitions(topic), func(p kmsg.ListPartitionReassignmentsResponseTopicPartition) bool {
			return req.Topics != nil && named[mention{topic.Name, p.Partition}] == 0
		})
		if len(moving) > 0 {
			resp.Topics = append(resp.Topics, kmsg.ListPartitionReassignmentsResponseTopic{Topic: topic.Name, Partitions: moving})
		}
	}
	return resp
}

func movingPartitions(topic *metadata.Topic) (moving []kmsg.ListPartitionReassignmentsResponseTopicPartition) {
	for n := range topic.Partitions {
		if p := &topic.Partitions[n]; p.Reassignment != nil {
			moving = append(moving, kmsg.ListPartitionReassignmentsResponseTopicPartition{
				Partition: int32(n), Replicas: p.Replicas, AddingReplicas: p.Adding(), RemovingReplicas: p.Removing(),
			})
		}
	}
	return moving
}

// The types of election (KIP-460).
const (
	preferredElection = 0
	uncleanElection   = 1
)

// electLeaders takes null topics for every partition that needs an election.
func (s *Server) electLeaders(c *Call, req *kmsg.ElectLeadersRequest) kmsg.Response {
	asked := controller.ElectLeadersRequest{Unclean: req.ElectionType == uncleanElection, All: req.Topics == nil}
	for _, topic := range req.Topics {
		for _, n := range topic.Partitions {
			asked.Partitions = append(asked.Partitions, controller.TopicPartition{Topic: topic.Topic, Partition: n})
		}
	}
	var reply controller.ElectLeadersReply
	var err error
	if req.ElectionType == preferredElection || asked.Unclean {
		reply, err = askAboutCluster(c, req.TimeoutMillis, asked, s.controller.ElectLeaders)
	} else {
		err = cmp.Or(c.permit(auth.Cluster), wire.Errorf(kerr.InvalidRequest, "unknown election type %d", req.ElectionType))
	}
	if err != nil { // Version 0 has no code for the whole request.
		for _, p := range asked.Partitions {
			reply.Elections = append(reply.Elections, controller.Election{TopicPartition: p, Err: err})
		}
	}
	resp := &kmsg.ElectLeadersResponse{ErrorCode: c.code(err)}
	for i, e := range reply.Elections {
		if i == 0 || e.Topic != reply.Elections[i-1].Topic {
			resp.Topics = append(resp.Topics, kmsg.ElectLeadersResponseTopic{Topic: e.Topic})
		}
		last := &resp.Topics[len(resp.Topics)-1]
		last.Partitions = append(last.Partitions,
			kmsg.ElectLeadersResponseTopicPartition{Partition: e.Partition, ErrorCode: codeFor(e.Err), ErrorMessage: messageFor(e.Err)})
	}
	return resp
}
