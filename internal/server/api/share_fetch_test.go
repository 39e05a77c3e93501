package api_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// shareRefusals asks each API for a share group's records or offsets, and returns the first error of each reply.
func shareRefusals(conn *nodetest.Conn, group, topic string, topicID [16]byte) map[string]error {
	first := func(top int16, inner func() int16) error {
		if top == 0 {
			top = inner()
		}
		return kerr.ErrorForCode(top)
	}
	fetched := nodetest.Ask[*kmsg.ShareFetchResponse](conn, &kmsg.ShareFetchRequest{
		Version: 2, GroupID: &group, MemberID: new("m"), MaxRecords: 1,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{}}}},
	})
	acknowledged := nodetest.Ask[*kmsg.ShareAcknowledgeResponse](conn, &kmsg.ShareAcknowledgeRequest{
		Version: 2, GroupID: &group, MemberID: new("m"), ShareSessionEpoch: -1,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: topicID, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{
			AcknowledgementBatches: []kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{{AcknowledgeTypes: []int8{1}}},
		}}}},
	})
	altered := nodetest.Ask[*kmsg.AlterShareGroupOffsetsResponse](conn, &kmsg.AlterShareGroupOffsetsRequest{
		GroupID: group,
		Topics:  []kmsg.AlterShareGroupOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{}}}},
	})
	described := nodetest.Ask[*kmsg.DescribeShareGroupOffsetsResponse](conn, &kmsg.DescribeShareGroupOffsetsRequest{
		Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{
			GroupID: group, Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: topic, Partitions: []int32{0}}},
		}},
	}).Groups[0]
	deleted := nodetest.Ask[*kmsg.DeleteShareGroupOffsetsResponse](conn, &kmsg.DeleteShareGroupOffsetsRequest{
		GroupID: group, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: topic}},
	})
	return map[string]error{
		"fetch":       first(fetched.ErrorCode, func() int16 { return fetched.Topics[0].Partitions[0].ErrorCode }),
		"acknowledge": first(acknowledged.ErrorCode, func() int16 { return acknowledged.Topics[0].Partitions[0].ErrorCode }),
		"alter":       first(altered.ErrorCode, func() int16 { return altered.Topics[0].Partitions[0].ErrorCode }),
		"describe":    first(described.ErrorCode, func() int16 { return described.Topics[0].Partitions[0].ErrorCode }),
		"delete":      first(deleted.ErrorCode, func() int16 { return deleted.Topics[0].ErrorCode }),
	}
}

func TestShareRecordsAndOffsetsNeedRightsAndTheFeature(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, withACLs)
		m.CreateTopic("secret", 1, nil)
		addACLs(t, m.Dial(), "deny all topic secret", "deny all group secret")
		conn, topicID := m.Dial(), m.Node.Image().Topic("secret").ID
		nodetest.Ask[*kmsg.FindCoordinatorResponse](conn, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
		wantAll := func(group string, want error) {
			t.Helper()
			for api, got := range shareRefusals(conn, group, "secret", topicID) {
				if !errors.Is(got, want) {
					t.Errorf("%s: got %v, want %v", api, got, want)
				}
			}
		}
		wantAll("secret", kerr.GroupAuthorizationFailed)
		wantAll("g", kerr.TopicAuthorizationFailed)

		const safeDowngrade = 2
		nodetest.Ask[*kmsg.UpdateFeaturesResponse](conn, &kmsg.UpdateFeaturesRequest{
			Version: 1, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: metadata.ShareVersion, UpgradeType: safeDowngrade}},
		})
		wantAll("g", kerr.UnsupportedVersion)
	})
}
