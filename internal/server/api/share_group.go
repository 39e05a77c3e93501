package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/group"
)

func (s *Server) shareGroupHeartbeat(c *Call, req *kmsg.ShareGroupHeartbeatRequest) kmsg.Response {
	type assignedTopic = kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition
	beat, err := s.memberHeartbeat(c, &group.MemberHeartbeat{
		Type: group.Share, Group: req.GroupID, Identity: group.Identity{MemberID: req.MemberID},
		Epoch: req.MemberEpoch, RackID: req.RackID, Topics: req.SubscribedTopicNames,
	})
	if err != nil {
		return &kmsg.ShareGroupHeartbeatResponse{ErrorCode: codeFor(err), ErrorMessage: messageFor(err)}
	}
	resp := &kmsg.ShareGroupHeartbeatResponse{
		MemberID: &req.MemberID, MemberEpoch: beat.Epoch, HeartbeatIntervalMillis: int32(beat.Interval.Milliseconds()),
	}
	if beat.Assignment != nil {
		resp.Assignment = &kmsg.ShareGroupHeartbeatResponseAssignment{
			TopicPartitions: convertAll(beat.Assignment, func(t group.TopicPartitions) assignedTopic {
				return assignedTopic{TopicID: t.ID, Partitions: t.Partitions}
			}),
		}
	}
	return resp
}

func (s *Server) shareGroupDescribe(c *Call, req *kmsg.ShareGroupDescribeRequest) kmsg.Response {
	ids, _ := distinct(req.GroupIDs, itself)
	describe := func(ctx context.Context, i int) kmsg.ShareGroupDescribeResponseGroup {
		d, err := s.describeModern(ctx, c, group.Share, ids[i])
		reply := kmsg.NewShareGroupDescribeResponseGroup()
		reply.GroupID, reply.ErrorCode, reply.ErrorMessage = ids[i], codeFor(err), messageFor(err)
		reply.GroupState, reply.GroupEpoch, reply.AssignmentEpoch, reply.Assignor = string(d.State), d.Epoch, d.TargetEpoch, d.Assignor
		reply.Members = convertAll(d.Members, describedShareMember)
		if err == nil && req.IncludeAuthorizedOperations {
			reply.AuthorizedOperations = c.AuthorizedOperations(kmsg.ACLResourceTypeGroup, ids[i])
		}
		return reply
	}
	return &kmsg.ShareGroupDescribeResponse{Groups: askEach(c, len(ids), describe)}
}

func describedShareMember(m group.ModernMemberDescription) kmsg.ShareGroupDescribeResponseGroupMember {
	type assignedTopic = kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition
	described := kmsg.ShareGroupDescribeResponseGroupMember{
		MemberID: m.MemberID, RackID: m.RackID, MemberEpoch: m.Epoch,
		ClientID: m.ClientID, ClientHost: m.ClientHost, SubscribedTopicNames: m.Topics,
	}
	described.Assignment.TopicPartitions = convertAll(m.Assigned, func(t group.TopicPartitions) assignedTopic {
		return assignedTopic{TopicID: t.ID, Topic: t.Name, Partitions: t.Partitions}
	})
	return described
}
