package conformance

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOffsetFetchTellsANullTopicListFromAnEmptyOne(t *testing.T) {
	c := parallel(t)
	group, x, y := c.newGroup(), c.newTopic(), c.newTopic()
	for _, topic := range call(c, 6, commitRequest(group, 7, x, y)).Topics {
		c.ok("OffsetCommit", only(c, topic.Partitions).ErrorCode)
	}
	null := offsetFetchRequest(group)
	null.Topics, null.Groups[0].Topics = nil, nil
	both := map[string]commit{x: {7, 0, "m"}, y: {7, 0, "m"}}
	for _, version := range []int16{5, 8} {
		want(c, "null", c.commits(version, null), both)
		want(c, "named", c.commits(version, offsetFetchRequest(group, x, y)), both)
		want(c, "empty", c.commits(version, offsetFetchRequest(group)), nil)
		want(c, "an unknown topic", c.commits(version, offsetFetchRequest(group, "unknown")), map[string]commit{"unknown": {-1, -1, ""}})
	}
}

func TestEmptyGroupIDHoldsOffsetsButNoMembers(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	c.awaitCoordinator("")
	c.ok("OffsetCommit", c.commitWith(2, commitRequest("", 4, topic)))
	want(c, "offset", c.committed("", topic), 4)
	described := c.describeGroup(4, "")
	c.wantCode("DescribeGroups", described.ErrorCode, none)
	want(c, "state", described.State, "Empty")

	m := c.newMember("")
	c.wantCode("JoinGroup", call(c, 5, &m.join).ErrorCode, kerr.InvalidGroupID)
	c.wantCode("Heartbeat", m.heartbeat(), kerr.InvalidGroupID)
}

func TestDeletedTopicsAndGroupsLoseTheirOffsetsForGood(t *testing.T) {
	c := dial(t)
	kept, deleted, x, y := c.newGroup(), c.newGroup(), c.newTopic(), c.newTopic()
	c.commit(kept, x, 7)
	c.commit(kept, y, 7)
	c.deleteTopic(x)
	c.create(topicSpec(x, 1))
	c.commit(deleted, y, 7)
	c.ok("DeleteGroups", c.deleteGroup(deleted))

	c = restart(t)
	c.awaitCoordinator(kept)
	c.awaitCoordinator(deleted)
	want(c, "the recreated topic", c.committed(kept, x), -1)
	want(c, "the other topic", c.committed(kept, y), 7)
	want(c, "the deleted group", c.committed(deleted, y), -1)
	want(c, "the kept group is listed", c.isListed(kept, kmsg.ListGroupsRequest{}), true)
	want(c, "the deleted group is listed", c.isListed(deleted, kmsg.ListGroupsRequest{}), false)
	described := c.describeGroup(5, deleted)
	c.wantCode("DescribeGroups v5", described.ErrorCode, none)
	want(c, "state", described.State, "Dead")
	c.wantCode("DescribeGroups v6", c.describeGroup(6, deleted).ErrorCode, kerr.GroupIDNotFound)
	c.wantCode("DeleteGroups again", c.deleteGroup(deleted), kerr.GroupIDNotFound)
}

func TestCommitNeedsAKnownPartitionAndShortMetadata(t *testing.T) {
	c := parallel(t)
	group, topic := c.newGroup(), c.newTopic()
	c.wantCode("an unknown topic", c.commitWith(8, commitRequest(group, 1, newName())), kerr.UnknownTopicOrPartition)
	req := commitRequest(group, 1, topic)
	p := &req.Topics[0].Partitions[0]
	p.Partition = 1
	c.wantCode("an unknown partition", c.commitWith(8, req), kerr.UnknownTopicOrPartition)
	p.Partition, p.Metadata = 0, new(strings.Repeat("m", 4097))
	c.wantCode("long metadata", c.commitWith(8, req), kerr.OffsetMetadataTooLarge)
	want(c, "offset", c.committed(group, topic), -1)
	p.Metadata = nil
	c.wantCode("null metadata", c.commitWith(8, req), none)
	want(c, "commit", c.commits(8, offsetFetchRequest(group, topic))[topic], commit{1, 0, ""})
}

func TestCommitNeedsTheCurrentMemberAndGeneration(t *testing.T) {
	c := parallel(t)
	group, topic := c.newGroup(), c.newTopic()
	m := c.newMember(group, topic)
	m.startJoin()()
	c.wantCode("before the sync", c.commitWith(8, m.commitRequest(topic)), kerr.RebalanceInProgress)
	m.sync(m)
	c.wantCode("the member", c.commitWith(8, m.commitRequest(topic)), none)
	c.wantCode("no member", c.commitWith(8, commitRequest(group, 1, topic)), kerr.UnknownMemberID)

	stale, stranger, lost := m.commitRequest(topic), m.commitRequest(topic), m.commitRequest(topic)
	stale.Generation++
	stranger.MemberID = "stranger"
	lost.Group = c.newGroup()
	c.wantCode("another generation", c.commitWith(8, stale), kerr.IllegalGeneration)
	c.wantCode("another member", c.commitWith(8, stranger), kerr.UnknownMemberID)
	c.wantCode("an unknown group at v8", c.commitWith(8, lost), kerr.IllegalGeneration)
	c.wantCode("an unknown group at v9", c.commitWith(9, lost), kerr.GroupIDNotFound)

	c.newMember(group, topic).startJoin()
	c.awaitState(group, "PreparingRebalance")
	c.wantCode("before rejoining", c.commitWith(8, m.commitRequest(topic)), none)
}

func TestOffsetDeleteSparesSubscribedTopics(t *testing.T) {
	c := parallel(t)
	group, subscribed, other := c.newGroup(), c.newTopic(), c.newTopic()
	c.wantCode("an unknown group", call(c, 0, offsetDeleteRequest(group, other)).ErrorCode, kerr.GroupIDNotFound)
	c.commit(group, subscribed, 7)
	c.commit(group, other, 7)
	m := c.newMember(group, subscribed).found()
	remove := func(topic string) int16 {
		reply := call(c, 0, offsetDeleteRequest(group, topic))
		c.ok("OffsetDelete", reply.ErrorCode)
		return only(c, only(c, reply.Topics).Partitions).ErrorCode
	}
	c.wantCode("a subscribed topic", remove(subscribed), kerr.GroupSubscribedToTopic)
	c.wantCode("another topic", remove(other), none)
	c.wantCode("an unknown topic", remove(newName()), kerr.UnknownTopicOrPartition)
	want(c, "offsets", []int64{c.committed(group, subscribed), c.committed(group, other)}, []int64{7, -1})

	m.leave()
	c.wantCode("once the group is empty", remove(subscribed), none)
	want(c, "offset", c.committed(group, subscribed), -1)
}

func TestCommitsAreStoredInTheFormatThatLagMonitorsRead(t *testing.T) {
	c := parallel(t)
	group, topic := c.newGroup(), c.newTopic()
	c.commit(group, topic, 7)
	var got []commit
	for _, p := range only(c, call(c, 11, fetchRequest("__consumer_offsets", 0, 0, 1, 2)).Topics).Partitions {
		for _, e := range c.entries(c.batches(p)...) {
			var key kmsg.OffsetCommitKey
			if key.ReadFrom([]byte(e.Key)) == nil && key.Version <= 1 && key.Group == group && key.Topic == topic {
				var value kmsg.OffsetCommitValue
				c.check(value.ReadFrom(e.Value))
				got = append(got, commit{value.Offset, value.LeaderEpoch, value.Metadata})
			}
		}
	}
	want(c, "commits", got, []commit{{7, 0, "m"}})
}
