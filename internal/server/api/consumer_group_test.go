package api_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

func (n *groupNode) joinConsumer(group, member string, pattern *string, topics ...string) *kmsg.ConsumerGroupHeartbeatResponse {
	return nodetest.Ask[*kmsg.ConsumerGroupHeartbeatResponse](n.conn, &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: group, MemberID: member, RebalanceTimeoutMillis: 1000,
		SubscribedTopicNames: topics, SubscribedTopicRegex: pattern, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	})
}

func (n *groupNode) joinShare(group string, topics ...string) int16 {
	req := &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: group, MemberID: "m", SubscribedTopicNames: topics}
	return nodetest.Ask[*kmsg.ShareGroupHeartbeatResponse](n.conn, req).ErrorCode
}

func (n *groupNode) describeConsumers(group string) int16 {
	req := &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}}
	return nodetest.Ask[*kmsg.ConsumerGroupDescribeResponse](n.conn, req).Groups[0].ErrorCode
}

func (n *groupNode) describeShare(group string) int16 {
	req := &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: []string{group}}
	return nodetest.Ask[*kmsg.ShareGroupDescribeResponse](n.conn, req).Groups[0].ErrorCode
}

func TestConsumerAndShareGroupsShowOnlyWhatIsAuthorized(t *testing.T) {
	onGroupNode(t, withACLs, func(n *groupNode) {
		n.wantCode("before the rules", n.joinConsumer("old", "m", nil, "y").ErrorCode, nil)
		addACLs(t, n.conn, "deny all topic y", "deny all group secret")

		n.wantCode("consumer, group", n.joinConsumer("secret", "m", nil, "x").ErrorCode, kerr.GroupAuthorizationFailed)
		n.wantCode("consumer, topic", n.joinConsumer("g", "m", nil, "x", "y").ErrorCode, kerr.TopicAuthorizationFailed)
		n.wantCode("share, group", n.joinShare("secret", "x"), kerr.GroupAuthorizationFailed)
		n.wantCode("share, topic", n.joinShare("s", "y"), kerr.TopicAuthorizationFailed)
		n.wantCode("describe share", n.describeShare("secret"), kerr.GroupAuthorizationFailed)
		n.wantCode("describe, group", n.describeConsumers("secret"), kerr.GroupAuthorizationFailed)
		n.wantCode("describe, topic", n.describeConsumers("old"), kerr.TopicAuthorizationFailed)
		if got := n.joinConsumer("g", "m", new("[xy]")).Assignment.Topics; len(got) != 1 || got[0].TopicID != n.topicID("x") {
			t.Errorf("a pattern was given %v, want topic x alone", got)
		}
	})
}

func TestConsumerAndShareGroupsCanBeTurnedOff(t *testing.T) {
	onGroupNode(t, map[string]string{"group.coordinator.rebalance.protocols": "classic"}, func(n *groupNode) {
		n.wantCode("by the setting", n.joinConsumer("g", "m", nil, "x").ErrorCode, kerr.UnsupportedVersion)
	})
	onGroupNode(t, nil, func(n *groupNode) {
		turnOff := func(feature string) {
			const safeDowngrade = 2
			req := &kmsg.UpdateFeaturesRequest{
				Version: 2, TimeoutMillis: 10_000,
				FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: feature, UpgradeType: safeDowngrade}},
			}
			n.wantCode("UpdateFeatures", nodetest.Ask[*kmsg.UpdateFeaturesResponse](n.conn, req).ErrorCode, nil)
		}
		turnOff(metadata.GroupVersion)
		n.wantCode("consumer heartbeat", n.joinConsumer("g", "m", nil, "x").ErrorCode, kerr.UnsupportedVersion)
		n.wantCode("consumer describe", n.describeConsumers("g"), kerr.UnsupportedVersion)
		n.wantCode("share heartbeat", n.joinShare("s", "x"), nil)
		turnOff(metadata.ShareVersion)
		n.wantCode("share heartbeat", n.joinShare("s", "x"), kerr.UnsupportedVersion)
		n.wantCode("share describe", n.describeShare("s"), kerr.UnsupportedVersion)
	})
}

func TestAHeartbeatOnAConnectionThatItsMemberHasLeftMustBeSentAgain(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		join := func() int16 { return n.joinConsumer("g", "m", nil, "x").ErrorCode }
		older := n.conn
		n.wantCode("on the first", join(), nil)
		n.conn = n.Dial()
		n.wantCode("on a newer one", join(), nil)
		n.conn = older
		for range 3 {
			n.wantCode("on the first again", join(), kerr.CoordinatorLoadInProgress)
		}
		n.wantCode("the last retry", join(), nil)
	})
}
