package formattest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
)

const (
	deadLetters = "dlq.share"
	shareGroup  = "share Stable simple  c [queue] [queue-0]"
)

// acquire opens a share session, and returns the runs of offsets that it gets, each with its count of deliveries.
func (s *site) acquire(member string) (runs []string) {
	s.t.Helper()
	resp := ask[*kmsg.ShareFetchResponse](s, leaderOf("queue"), &kmsg.ShareFetchRequest{
		Version: 1, GroupID: new("share"), MemberID: &member, MaxWaitMillis: 1000, MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: 100, BatchSize: 100,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: s.topicID("queue"), Partitions: []kmsg.ShareFetchRequestTopicPartition{{}}}},
	})
	for _, topic := range resp.Topics {
		for _, run := range topic.Partitions[0].AcquiredRecords {
			runs = append(runs, fmt.Sprintf("%d-%d:%d", run.FirstOffset, run.LastOffset, run.DeliveryCount))
		}
	}
	return runs
}

func (s *site) createDeadLetters() {
	s.createTopic(deadLetters, "errors.deadletterqueue.group.enable", "true")
}

func writeShareState(s *site) {
	s.createTopic("queue")
	s.produce("queue", batchOf(epochMs, "accepted", "exhausted"))
	s.createDeadLetters()
	s.must(s.Admin().AlterGroupConfigs(s.ctx, "share", client.SetConfig("errors.deadletterqueue.topic.name", deadLetters),
		client.SetConfig("errors.deadletterqueue.copy.record.enable", "true"), client.SetConfig("share.delivery.count.limit", "2")))
	s.must(s.Admin().SetShareOffsets(s.ctx, "share", client.Offsets{first("queue"): 0}))
	s.must(s.Admin().DeleteTopics(s.ctx, deadLetters)) // So that a rejected record goes on waiting for its letter.
}

func writeShareGroup(s *site) {
	ask[*kmsg.ShareGroupHeartbeatResponse](s, groupCoordinator("share"), &kmsg.ShareGroupHeartbeatRequest{
		Version: 1, GroupID: "share", MemberID: "member", RackID: new("c"), SubscribedTopicNames: []string{"queue"},
	})
	const accept, release, reject = 1, 2, 3
	s.want("the first delivery", "[0-1:1]", s.acquire("member"))
	s.acknowledge(0, accept, release)
	s.want("the last delivery", "[1-1:2]", s.acquire("member"))
	s.acknowledge(1, release)
	s.produce("queue", batchOf(epochMs, "rejected", "released", "accepted"))
	s.want("the delivery of the others", "[2-4:1]", s.acquire("member"))
	s.acknowledge(2, reject, release, accept)
	s.describeGroup("share", shareGroup)
}

// acknowledge must follow acquire.
func (s *site) acknowledge(from int64, types ...int8) {
	s.t.Helper()
	ask[*kmsg.ShareAcknowledgeResponse](s, leaderOf("queue"), &kmsg.ShareAcknowledgeRequest{
		Version: 1, GroupID: new("share"), MemberID: new("member"), ShareSessionEpoch: 1,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: s.topicID("queue"), Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{
			AcknowledgementBatches: []kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{{
				FirstOffset: from, LastOffset: from + int64(len(types)) - 1, AcknowledgeTypes: types,
			}},
		}}}},
	})
}

func checkShareGroup(s *site) {
	m := s.describeGroup("share", shareGroup)
	ask[*kmsg.ShareGroupHeartbeatResponse](s, groupCoordinator("share"), &kmsg.ShareGroupHeartbeatRequest{
		Version: 1, GroupID: "share", MemberID: m.ID, MemberEpoch: m.Epoch,
	})
	s.want("the share group's start", "1", got(s.Admin().ShareOffsets(s.ctx, "share"))(s)["share"][first("queue")].Start)
	s.createDeadLetters()
	s.want("the second delivery", "[3-3:2]", s.acquire(m.ID))
	time.Sleep(time.Second)
	letters := s.fetch(deadLetters, 0)
	s.want("the dead letters", "[0:exhausted 1:rejected]", letters.records)
	var rejected []bool
	for _, batch := range letters.batches {
		for r, err := range s.coder.Records(batch) {
			s.must(err)
			rejected = append(rejected, strings.Contains(fmt.Sprintf("%s", slices.Collect(r.Headers.All())), "rejected"))
		}
	}
	s.want("which letters give a rejection as their cause", "[false true]", rejected)
}
