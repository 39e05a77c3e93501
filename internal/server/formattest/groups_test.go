package formattest

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
)

// The groups read the topics of other parts.

func offsetFetchRequest(group, topic string) *kmsg.OffsetFetchRequest {
	return &kmsg.OffsetFetchRequest{Version: 7, Group: group, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
}

func (s *site) commit(version int16, topic string, offset int64) {
	s.t.Helper()
	ask[*kmsg.OffsetCommitResponse](s, groupCoordinator("offsets"), &kmsg.OffsetCommitRequest{
		Version: version, Group: "offsets", Generation: -1, RetentionTimeMillis: time.Hour.Milliseconds(),
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{
			Offset: offset, LeaderEpoch: 7, Metadata: new("in " + topic),
		}}}},
	})
}

func writeOffsets(s *site) {
	const withOwnRetention, withLeaderEpoch = 2, 8
	s.commit(withOwnRetention, "codecs", 3)
	s.commit(withLeaderEpoch, "segments", 20)
	s.commit(withLeaderEpoch, "compacted", 5)
}

func writeOffsetsLast(s *site) { s.must(s.Admin().DeleteOffsets(s.ctx, "offsets", first("compacted"))) }

func checkOffsets(s *site) {
	for topic, want := range map[string]string{"codecs": "3 -1 in codecs", "segments": "20 7 in segments", "compacted": "-1 -1 "} {
		p := ask[*kmsg.OffsetFetchResponse](s, groupCoordinator("offsets"), offsetFetchRequest("offsets", topic)).Topics[0].Partitions[0]
		s.want("the offset in "+topic, want, p.Offset, p.LeaderEpoch, *p.Metadata)
	}
}

// describeGroup compares a group of one member, and returns that.
func (s *site) describeGroup(group, want string) client.MemberInfo {
	s.t.Helper()
	g := got(s.Admin().DescribeGroup(s.ctx, group))(s)
	if len(g.Members) != 1 {
		s.t.Fatalf("the group is %+v, want one member", g)
	}
	m := g.Members[0]
	s.want("the group "+group, want, g.Type, g.State, g.Assignor, m.InstanceID, m.Rack, m.Topics, m.Assignment)
	s.fact("the member of "+group, fmt.Sprint(m.ID, " ", m.Epoch, " ", g.Epoch, " ", g.AssignmentEpoch))
	return m
}

const classicGroup = "classic Stable range static  [] [codecs-0]"

func writeClassicGroup(s *site) {
	s.joinClassic("classic", "codecs")
	s.describeGroup("classic", classicGroup)
}

// joinClassic founds a group, whose one member gets the topic's first partition.
func (s *site) joinClassic(group, topic string) {
	s.t.Helper()
	to := groupCoordinator(group)
	joined := ask[*kmsg.JoinGroupResponse](s, to, &kmsg.JoinGroupRequest{
		Version: 5, Group: group, InstanceID: new("static"), SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 70_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{topic}}).AppendTo(nil)}},
	})
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: topic, Partitions: []int32{0}}}}
	ask[*kmsg.SyncGroupResponse](s, to, &kmsg.SyncGroupRequest{
		Version: 3, Group: group, Generation: joined.Generation, MemberID: joined.MemberID, InstanceID: new("static"),
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: assignment.AppendTo(nil)}},
	})
}

func checkClassicGroup(s *site) {
	m := s.describeGroup("classic", classicGroup)
	ask[*kmsg.HeartbeatResponse](s, groupCoordinator("classic"), &kmsg.HeartbeatRequest{
		Version: 3, Group: "classic", Generation: 1, MemberID: m.ID, InstanceID: &m.InstanceID,
	})
}

const consumerGroup = "consumer Stable range static b [codecs] [codecs-0]"

func writeConsumerGroup(s *site) {
	ask[*kmsg.ConsumerGroupHeartbeatResponse](s, groupCoordinator("consumer"), &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "consumer", MemberID: "member", InstanceID: new("static"), RackID: new("b"), RebalanceTimeoutMillis: 60_000,
		SubscribedTopicNames: []string{"codecs"}, ServerAssignor: new("range"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	})
	s.describeGroup("consumer", consumerGroup)
}

func checkConsumerGroup(s *site) {
	m := s.describeGroup("consumer", consumerGroup)
	beat := ask[*kmsg.ConsumerGroupHeartbeatResponse](s, groupCoordinator("consumer"), &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "consumer", MemberID: m.ID, MemberEpoch: m.Epoch, RebalanceTimeoutMillis: -1,
	})
	s.want("the member's epoch", fmt.Sprint(m.Epoch), beat.MemberEpoch)
}

// writeMixedGroup leaves a consumer group in the middle of a rebalance. It has a classic member, one that subscribes by
// a pattern, and one that has yet to give up a partition.
func writeMixedGroup(s *site) {
	s.CreateTopics(client.TopicSpec{Name: "mixed", Partitions: 6})
	s.joinClassic("mixed", "codecs")
	beat := func(member string, epoch int32) int32 {
		req := &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "mixed", MemberID: member, MemberEpoch: epoch, RebalanceTimeoutMillis: -1}
		if time.Sleep(2 * time.Second); epoch == 0 {
			req.RebalanceTimeoutMillis, req.SubscribedTopicRegex, req.Topics = 80_000, new("mix.*"), []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		}
		return ask[*kmsg.ConsumerGroupHeartbeatResponse](s, groupCoordinator("mixed"), req).MemberEpoch
	}
	epoch := beat("owner", beat("owner", 0))
	beat("newcomer", 0)
	beat("owner", epoch)
	beat("late", 0)
	ask[*kmsg.ConsumerGroupHeartbeatResponse](s, groupCoordinator("mixed"), &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "mixed", MemberID: "late", MemberEpoch: -1, RebalanceTimeoutMillis: -1,
	})
	checkMixedGroup(s)
}

func checkMixedGroup(s *site) {
	g := got(s.Admin().DescribeGroup(s.ctx, "mixed"))(s)
	var members []string
	for _, m := range g.Members {
		members = append(members, fmt.Sprint(m.ID, " ", m.Epoch, m.Topics, m.Assignment))
	}
	s.want("the mixed group", "consumer 3", g.Type, len(members))
	s.fact("the members of mixed", slices.Sorted(slices.Values(members)))
}

var deletedGroups = []string{"deleted classic", "deleted consumer", "deleted share"}

// writeDeletedGroups leaves a tombstone of every kind.
func writeDeletedGroups(s *site) {
	classic, consumer, share := deletedGroups[0], deletedGroups[1], deletedGroups[2]
	s.joinClassic(classic, "codecs")
	ask[*kmsg.LeaveGroupResponse](s, groupCoordinator(classic), &kmsg.LeaveGroupRequest{
		Version: 3, Group: classic, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: new("static")}},
	})
	s.must(s.Admin().SetShareOffsets(s.ctx, share, client.Offsets{first("codecs"): 1}))
	for _, epoch := range []int32{0, -1} {
		ask[*kmsg.ConsumerGroupHeartbeatResponse](s, groupCoordinator(consumer), &kmsg.ConsumerGroupHeartbeatRequest{
			Version: 1, Group: consumer, MemberID: "member", MemberEpoch: epoch, RebalanceTimeoutMillis: 60_000,
			SubscribedTopicNames: []string{"codecs"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		})
		ask[*kmsg.ShareGroupHeartbeatResponse](s, groupCoordinator(share), &kmsg.ShareGroupHeartbeatRequest{
			Version: 1, GroupID: share, MemberID: "member", MemberEpoch: epoch, SubscribedTopicNames: []string{"codecs"},
		})
	}
	s.must(s.Admin().DeleteGroups(s.ctx, deletedGroups...))
}

func checkDeletedGroups(s *site) {
	for _, g := range got(s.Admin().ListGroups(s.ctx))(s) {
		if slices.Contains(deletedGroups, g.Name) {
			s.t.Errorf("the group %q is back", g.Name)
		}
	}
}
