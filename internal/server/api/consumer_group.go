package api

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/group"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

const firstHeartbeatWithOwnMemberID = 1 // KIP-1082.

func (s *Server) consumerGroupHeartbeat(c *Call, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	in := &group.MemberHeartbeat{
		Type: group.Consumer, Group: req.Group, Identity: group.Identity{MemberID: req.MemberID, InstanceID: req.InstanceID},
		Epoch: req.MemberEpoch, RackID: req.RackID, Topics: req.SubscribedTopicNames,
		RebalanceTimeout: time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond,
		Pattern:          req.SubscribedTopicRegex, Assignor: req.ServerAssignor,
		MaySee: c.topicFilter(), ACLRevision: c.aclRevision(), Connection: c.serial,
	}
	if req.Version < firstHeartbeatWithOwnMemberID && in.Epoch == 0 && in.MemberID == "" {
		in.MemberID = rand.Text()
	}
	in.Owned = convertAll(req.Topics, func(t kmsg.ConsumerGroupHeartbeatRequestTopic) group.TopicPartitions {
		return group.TopicPartitions{ID: t.TopicID, Partitions: t.Partitions}
	})
	beat, err := s.memberHeartbeat(c, in)
	if err != nil {
		return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: codeFor(err), ErrorMessage: messageFor(err)}
	}
	resp := &kmsg.ConsumerGroupHeartbeatResponse{
		MemberID: &in.MemberID, MemberEpoch: beat.Epoch, HeartbeatIntervalMillis: int32(beat.Interval.Milliseconds()),
	}
	if beat.Assignment != nil {
		resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{
			Topics: convertAll(beat.Assignment, func(t group.TopicPartitions) kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic {
				return kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.ID, Partitions: t.Partitions}
			}),
		}
	}
	return resp
}

// memberHeartbeat is what the heartbeats of consumer and share groups have in common.
func (s *Server) memberHeartbeat(c *Call, in *group.MemberHeartbeat) (group.Beat, error) {
	if err := s.permitModern(c, in.Type, in.Group); err != nil {
		return group.Beat{}, err
	}
	for _, topic := range in.Topics {
		if err := c.Authorize(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, topic); err != nil {
			return group.Beat{}, err
		}
	}
	in.ClientID, in.ClientHost = c.ClientID, c.ClientHost()
	c.Yield()
	return s.groups.MemberHeartbeat(c.Context(), in)
}

// permitModern is permit, for a type of group that may be turned off.
func (s *Server) permitModern(c *Call, groupType group.Type, id string) error {
	feature := metadata.GroupVersion
	if groupType == group.Share {
		feature = metadata.ShareVersion
	}
	switch {
	case s.image().Feature(feature) == 0:
		return wire.Errorf(kerr.UnsupportedVersion, "%s groups are turned off; raise the feature %s", groupType, feature)
	case groupType == group.Consumer && !s.config.ConsumerGroups.Enabled:
		return wire.Errorf(kerr.UnsupportedVersion, "consumer groups are turned off; add consumer to group.coordinator.rebalance.protocols")
	}
	return c.permit(id)
}

func (s *Server) consumerGroupDescribe(c *Call, req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	ids, _ := distinct(req.Groups, itself)
	describe := func(ctx context.Context, i int) kmsg.ConsumerGroupDescribeResponseGroup {
		d, err := s.describeModern(ctx, c, group.Consumer, ids[i])
		reply := kmsg.NewConsumerGroupDescribeResponseGroup()
		reply.Group, reply.ErrorCode, reply.ErrorMessage = ids[i], codeFor(err), messageFor(err)
		reply.State, reply.Epoch, reply.AssignmentEpoch, reply.AssignorName = string(d.State), d.Epoch, d.TargetEpoch, d.Assignor
		reply.Members = convertAll(d.Members, describedConsumer)
		if err == nil && req.IncludeAuthorizedOperations {
			reply.AuthorizedOperations = c.AuthorizedOperations(kmsg.ACLResourceTypeGroup, ids[i])
		}
		return reply
	}
	return &kmsg.ConsumerGroupDescribeResponse{Groups: askEach(c, len(ids), describe)}
}

// describeModern refuses a group that has a topic which the caller may not see.
func (s *Server) describeModern(ctx context.Context, c *Call, groupType group.Type, id string) (group.ModernDescription, error) {
	if err := s.permitModern(c, groupType, id); err != nil {
		return group.ModernDescription{}, err
	}
	d, err := s.groups.DescribeModern(ctx, &group.DescribeModern{Group: id, Type: groupType})
	topics := make(map[string]bool)
	for _, m := range d.Members {
		for _, t := range slices.Concat(m.Assigned, m.Target) {
			topics[t.Name] = true
		}
	}
	for topic := range topics {
		if err := c.Authorize(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, topic); err != nil {
			return group.ModernDescription{}, err
		}
	}
	return d, err
}

func describedConsumer(m group.ModernMemberDescription) kmsg.ConsumerGroupDescribeResponseGroupMember {
	const classicMember, consumerMember = 0, 1
	topic := func(t group.TopicPartitions) kmsg.AssignmentTopicPartition {
		return kmsg.AssignmentTopicPartition{TopicID: t.ID, Topic: t.Name, Partitions: t.Partitions}
	}
	described := kmsg.ConsumerGroupDescribeResponseGroupMember{
		MemberID: m.MemberID, InstanceID: m.InstanceID, RackID: m.RackID, MemberEpoch: m.Epoch, MemberType: consumerMember,
		ClientID: m.ClientID, ClientHost: m.ClientHost, SubscribedTopics: m.Topics, SubscribedTopicRegex: &m.Pattern,
		Assignment:       kmsg.Assignment{TopicPartitions: convertAll(m.Assigned, topic)},
		TargetAssignment: kmsg.Assignment{TopicPartitions: convertAll(m.Target, topic)},
	}
	if m.Classic {
		described.MemberType = classicMember
	}
	return described
}

// convertAll keeps a nil list nil, and an empty one empty.
func convertAll[From, To any](list []From, convert func(From) To) []To {
	if list == nil {
		return nil
	}
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}
