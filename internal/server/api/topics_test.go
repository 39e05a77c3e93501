package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

func topicToCreate(name string, partitions int32, replicationFactor int16) kmsg.CreateTopicsRequestTopic {
	return kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicationFactor}
}

func creationRequest(version int16, topics ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Version: version, Topics: topics}
}

// wantTopicOutcomes checks the reply to a request that changes topics, written as name=ok or name=ERROR.
func wantTopicOutcomes(t *testing.T, c *nodetest.Conn, req kmsg.Request, want string) kmsg.Response {
	t.Helper()
	resp := nodetest.Ask[kmsg.Response](c, req)
	var got []string
	switch resp := resp.(type) {
	case *kmsg.CreateTopicsResponse:
		for _, topic := range resp.Topics {
			got = append(got, topicOutcome(&topic.Topic, topic.ErrorCode, "ok"))
		}
	case *kmsg.DeleteTopicsResponse:
		for _, topic := range resp.Topics {
			got = append(got, topicOutcome(topic.Topic, topic.ErrorCode, "ok"))
		}
	case *kmsg.CreatePartitionsResponse:
		for _, topic := range resp.Topics {
			got = append(got, topicOutcome(&topic.Topic, topic.ErrorCode, "ok"))
		}
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("%T v%d gave %q, want %q", req, req.GetVersion(), got, want)
	}
	return resp
}

func TestCreateTopicsValidatesAndReportsDefaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, map[string]string{"num.partitions": "3"}).Dial()
		req := creationRequest(5, topicToCreate("t", -1, -1), topicToCreate("set", -1, -1))
		req.Topics[1].Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms", Value: new("1000")}}
		req.ValidateOnly = true
		wantTopicOutcomes(t, c, req, "t=ok set=ok")
		wantMetadata(t, c, metadataRequest(12, false), "")

		req.ValidateOnly = false
		for _, created := range wantTopicOutcomes(t, c, req, "t=ok set=ok").(*kmsg.CreateTopicsResponse).Topics {
			if created.NumPartitions != 3 || created.ReplicationFactor != 1 {
				t.Errorf("%d partitions and %d replicas", created.NumPartitions, created.ReplicationFactor)
			}
			wantCreatedAsDescribed(t, c, created)
		}

		req.ValidateOnly = true
		wantTopicOutcomes(t, c, req, "t=TOPIC_ALREADY_EXISTS set=TOPIC_ALREADY_EXISTS")
		wantTopicOutcomes(t, c, creationRequest(5, topicToCreate("r", -1, 3), topicToCreate("p", 0, -1)),
			"r=INVALID_REPLICATION_FACTOR p=INVALID_PARTITIONS")
	})
}

func wantCreatedAsDescribed(t *testing.T, c *nodetest.Conn, created kmsg.CreateTopicsResponseTopic) {
	t.Helper()
	described := nodetest.Ask[*kmsg.DescribeConfigsResponse](c, &kmsg.DescribeConfigsRequest{
		Version:   2,
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: created.Topic}},
	})
	var got, want []string
	for _, e := range created.Configs {
		got = append(got, fmt.Sprint(e.Name, "=", *e.Value, "/", e.Source))
	}
	for _, e := range described.Resources[0].Configs {
		want = append(want, fmt.Sprint(e.Name, "=", *e.Value, "/", int8(e.Source)))
	}
	if len(got) < 20 || !slices.Equal(got, want) {
		t.Errorf("created with %q, but described with %q", got, want)
	}
}

func TestCreateTopicsAnswersOnceForEachTopicInOrder(t *testing.T) {
	assigned := func(name string, partitions ...int32) kmsg.CreateTopicsRequestTopic {
		topic := topicToCreate(name, -1, -1)
		for _, n := range partitions {
			topic.ReplicaAssignment = append(topic.ReplicaAssignment,
				kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: n, Replicas: []int32{1}})
		}
		return topic
	}
	null := topicToCreate("null", 1, 1)
	null.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms"}}
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, map[string]string{"node.id": "1"}).Dial()
		wantTopicOutcomes(t, c,
			creationRequest(7, topicToCreate("twice", 1, 1), null, assigned("fine", 1, 0), topicToCreate("twice", 1, 1),
				assigned("gap", 0, 2), assigned("repeat", 0, 0), assigned("negative", -1), topicToCreate("..", 1, 1)),
			"twice=INVALID_REQUEST null=INVALID_CONFIG fine=ok gap=INVALID_REPLICA_ASSIGNMENT "+
				"repeat=INVALID_REPLICA_ASSIGNMENT negative=INVALID_REPLICA_ASSIGNMENT ..=INVALID_TOPIC_EXCEPTION")
		wantMetadata(t, c, metadataRequest(12, false), "fine=2")
	})
}

func TestTopicsAreCreatedGrownAndDeletedAtEveryVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		c := m.Dial()
		for version := range int16(8) {
			wantTopicOutcomes(t, c, creationRequest(version, topicToCreate("t", 1, 1)), "t=ok")
			growth := &kmsg.CreatePartitionsRequest{
				Version: min(version, 3), ValidateOnly: true,
				Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 2}, {Topic: "u", Count: 2}},
			}
			wantTopicOutcomes(t, c, growth, "t=ok u=UNKNOWN_TOPIC_OR_PARTITION")
			growth.ValidateOnly = false
			wantTopicOutcomes(t, c, growth, "t=ok u=UNKNOWN_TOPIC_OR_PARTITION")
			wantTopicOutcomes(t, c, growth, "t=INVALID_PARTITIONS u=UNKNOWN_TOPIC_OR_PARTITION")
			m.Produce("t", 1, "only")
			if got := m.Values("t", 1); len(got) != 1 {
				t.Fatalf("the new topic holds %q", got)
			}
			wantTopicOutcomes(t, c, deletionRequest(min(version, 6), "t", "u"), "t=ok u=UNKNOWN_TOPIC_OR_PARTITION")
			wantMetadata(t, c, metadataRequest(12, false), "")
		}
	})
}

func deletionRequest(version int16, names ...string) *kmsg.DeleteTopicsRequest {
	req := &kmsg.DeleteTopicsRequest{Version: version, TopicNames: names}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	return req
}

func TestDeleteTopicsTakesANameOrAnID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, nil).Dial()
		req := creationRequest(7, topicToCreate("a", 1, 1), topicToCreate("b", 1, 1), topicToCreate("c", 1, 1))
		made := wantTopicOutcomes(t, c, req, "a=ok b=ok c=ok").(*kmsg.CreateTopicsResponse).Topics
		resp := wantTopicOutcomes(t, c, &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{
			{TopicID: made[0].TopicID}, {Topic: new("b")}, {Topic: new("c"), TopicID: made[2].TopicID}, {TopicID: [16]byte{9}},
			{}, {Topic: new("c")}, {Topic: new("c")}, {Topic: new("")},
		}}, "a=ok b=ok c=INVALID_REQUEST null=UNKNOWN_TOPIC_ID null=INVALID_REQUEST c=INVALID_REQUEST =UNKNOWN_TOPIC_OR_PARTITION")
		if got := resp.(*kmsg.DeleteTopicsResponse).Topics; got[0].TopicID != made[0].TopicID || got[1].TopicID != made[1].TopicID {
			t.Errorf("deleted %+v", got[:2])
		}
		wantMetadata(t, c, metadataRequest(12, false), "c=1")
	})
}

func TestDeletionCanBeTurnedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, map[string]string{"delete.topic.enable": "false"}).Dial()
		wantMetadata(t, c, metadataRequest(12, true, "t"), "t=1")
		wantTopicOutcomes(t, c, deletionRequest(2, "t"), "t=INVALID_REQUEST")
		wantTopicOutcomes(t, c, deletionRequest(3, "t"), "t=TOPIC_DELETION_DISABLED")
		wantMetadata(t, c, metadataRequest(12, false), "t=1")
	})
}

func TestOffsetsTopicIsMadeForTheFirstGroupAndStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, map[string]string{
			"auto.create.topics.enable": "false", "offsets.topic.num.partitions": "4", "offsets.topic.replication.factor": "3",
		}).Dial()
		if found := nodetest.Ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"}); found.ErrorCode != 0 {
			t.Fatalf("got %+v", found)
		}
		wantTopicOutcomes(t, c, deletionRequest(5, "__consumer_offsets"), "__consumer_offsets=INVALID_TOPIC_EXCEPTION")
		if !wantMetadata(t, c, metadataRequest(12, false), "__consumer_offsets=4").Topics[0].IsInternal {
			t.Error("the topic is not marked internal")
		}
	})
}

func TestTopicChangesNeedTheirRights(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, hidden := startWithTopicRights(t)
		wantTopicOutcomes(t, c, creationRequest(7, topicToCreate("hidden", 1, 1), topicToCreate("own", 1, 1)),
			"hidden=TOPIC_AUTHORIZATION_FAILED own=ok")
		growth := []kmsg.CreatePartitionsRequestTopic{{Topic: "seen", Count: 2}, {Topic: "own", Count: 2}}
		wantTopicOutcomes(t, c, &kmsg.CreatePartitionsRequest{Topics: growth}, "seen=TOPIC_AUTHORIZATION_FAILED own=ok")
		req := deletionRequest(6, "seen", "absent", "own")
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{TopicID: hidden})
		wantTopicOutcomes(t, c, req,
			"seen=TOPIC_AUTHORIZATION_FAILED absent=TOPIC_AUTHORIZATION_FAILED own=ok null=TOPIC_AUTHORIZATION_FAILED")
		wantMetadata(t, c, metadataRequest(12, false), "seen=1")
	})
}

func TestCreateTopicsTimesOutOnASlowDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		c, synced, began := m.Dial(), make(chan struct{}), time.Now()
		defer close(synced)
		m.Disk.SetHook(func(memfs.Op) error { <-synced; return nil })
		req := creationRequest(7, topicToCreate("t", 1, 1))
		req.TimeoutMillis = 2000
		if wantTopicOutcomes(t, c, req, "t=REQUEST_TIMED_OUT"); time.Since(began) != 2*time.Second {
			t.Errorf("it took %v", time.Since(began))
		}
	})
}
