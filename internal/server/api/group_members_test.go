package api_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
)

func TestFirstGroupFormsWithNoWaitAndNoRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &groupNode{Machine: nodetest.New(t, nil), t: t}
		n.boot()
		start := time.Now()
		for version := range int16(7) {
			resp := n.findCoordinator(&kmsg.FindCoordinatorRequest{Version: version, CoordinatorKey: "g", CoordinatorKeys: []string{"g", "h"}})
			if version >= 4 {
				found := resp.Coordinators[1]
				resp.ErrorCode, resp.Host, resp.Port = found.ErrorCode, found.Host, found.Port
			}
			n.wantCode("FindCoordinator", resp.ErrorCode, nil)
			n.wantLines("coordinator", []string{fmt.Sprint(resp.Host, ":", resp.Port)}, nodetest.Addr)
		}
		a := n.member(0, nil)
		a.joinNow(nil)
		a.startSync(a)(nil)
		n.wantElapsed(start, 0)
	})
}

func TestFindCoordinatorExplainsKeyTypesThatAreNotServed(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		for keyType, want := range map[int8]error{2: kerr.UnsupportedVersion, 9: kerr.InvalidRequest} {
			resp := n.findCoordinator(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "k", CoordinatorType: keyType})
			if n.wantCode("FindCoordinator", resp.ErrorCode, want); resp.ErrorMessage == nil || resp.NodeID != -1 {
				n.t.Errorf("key type %d got %+v, want a message and no node", keyType, resp)
			}
		}
	})
}

func TestMemberLivesAndLeavesInEveryVersion(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		for version := range int16(10) {
			a := n.member(version, nil)
			if version >= 4 {
				a.joinNow(kerr.MemberIDRequired)
			}
			joined := a.joinNow(nil)
			if joined.LeaderID != joined.MemberID || *joined.Protocol != "range" || len(joined.Members) != 1 ||
				string(joined.Members[0].ProtocolMetadata) != string(a.join.Protocols[0].Metadata) {
				n.t.Errorf("v%d joined %+v", version, joined)
			}
			n.wantLines("assignment", []string{a.startSync(a)(nil)}, "p0")
			a.heartbeat(nil)
			d := n.describe(min(version, 6), "g")
			n.wantLines("description", []string{d.State, d.ProtocolType, d.Protocol, d.Members[0].ClientHost, string(d.Members[0].MemberAssignment)},
				"Stable", "consumer", "range", "/127.0.0.1", "p0")
			n.wantCode("DeleteGroups", n.deleteGroup("g"), kerr.NonEmptyGroup)
			a.leave(nil)
			a.leave(kerr.UnknownMemberID)
		}
	})
}

func TestStaticMemberRestartsWithoutARebalanceAndFencesItsPast(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		a, b := n.member(9, new("a")), n.member(9, new("b"))
		joinTogether(a, b)
		a.startSync(a, b)(nil)
		b.startSync()(nil)

		restarted := n.member(9, new("b"))
		if joined := restarted.joinNow(nil); joined.MemberID == b.join.MemberID || joined.Generation != b.generation {
			n.t.Errorf("joined %+v, want a new id in generation %d", joined, b.generation)
		}
		n.wantLines("assignment", []string{restarted.startSync()(nil)}, "p1")
		a.heartbeat(nil)
		b.heartbeat(kerr.FencedInstanceID)
		n.commit(b.commitOf(1), kerr.FencedInstanceID)

		// A restart between the joins and the leader's sync.
		a.startJoin()
		restarted.joinNow(nil)
		a.endJoin(nil)
		again := n.member(9, new("b"))
		again.startJoin()
		a.startSync(a, restarted)(kerr.RebalanceInProgress)
		a.joinNow(nil)
		again.endJoin(nil)
		a.startSync(a, again)(nil)
		n.wantLines("assignment", []string{again.startSync()(nil)}, "p1")

		if joined := n.member(9, new("a")).joinNow(nil); !joined.SkipAssignment || joined.LeaderID != joined.MemberID {
			n.t.Errorf("the leader came back to %+v, want it to lead and skip the assignment", joined)
		}
	})
}

func TestJoinDoesNotWaitForAMemberThatHasLeft(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		a, b, start := n.member(3, nil), n.member(3, nil), time.Now()
		a.join.RebalanceTimeoutMillis = 600_000
		a.joinNow(nil)
		a.startSync(a)(nil)
		b.startJoin()
		a.leave(nil)
		if joined := b.endJoin(nil); joined.LeaderID != joined.MemberID || len(joined.Members) != 1 {
			n.t.Errorf("joined %+v, want to lead alone", joined)
		}
		n.wantElapsed(start, 0)
	})
}

func TestLeaderThatNeverSyncsIsRemoved(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		a, b, start := n.member(3, nil), n.member(3, nil), time.Now()
		joinTogether(a, b)
		synced := b.startSync()
		time.Sleep(3 * time.Second)
		a.heartbeat(nil)
		synced(kerr.RebalanceInProgress)
		n.wantElapsed(start, 5*time.Second)
		a.heartbeat(kerr.UnknownMemberID)
	})
}

func TestStableGroupSurvivesPowerLossWithoutARebalance(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		a, b := n.member(3, nil), n.member(3, nil)
		joinTogether(a, b)
		a.startSync(a, b)(nil)
		n.Crash(1)
		n.boot()
		b.conn = n.Dial()
		n.wantLines("assignment", []string{b.startSync()(nil)}, "p1")
		a.heartbeat(nil)
		n.commit(a.commitOf(3))
	})
}

func TestGroupSettingsReachTheCoordinator(t *testing.T) {
	settings := map[string]string{
		"group.max.size": "1", "group.initial.rebalance.delay.ms": "3000", "offset.metadata.max.bytes": "1",
		"group.min.session.timeout.ms": "30000", "group.max.session.timeout.ms": "30000",
		"offsets.retention.minutes": "1", "offsets.retention.check.interval.ms": "1000",
	}
	onGroupNode(t, settings, func(n *groupNode) {
		a, b, start := n.member(3, nil), n.member(3, nil), time.Now()
		a.joinNow(nil)
		n.wantElapsed(start, 3*time.Second)
		b.joinNow(kerr.GroupMaxSizeReached)
		for _, b.join.SessionTimeoutMillis = range []int32{29_999, 30_001} {
			b.joinNow(kerr.InvalidSessionTimeout)
		}

		commit := offsetCommitOf(8, "h", 1, "x", "y")
		commit.Topics[1].Partitions[0].Metadata = new("mm")
		n.commit(commit, nil, kerr.OffsetMetadataTooLarge)
		time.Sleep(59 * time.Second)
		n.wantLines("before expiry", n.offsets(8, "h", nil), "x/0=1 epoch=0 m")
		time.Sleep(3 * time.Second)
		n.wantLines("after expiry", n.offsets(8, "h", nil))
	})
}

func TestWhatIsTooLargeToStoreIsRefusedUntilTheLimitIsRaised(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		a := n.member(3, nil)
		a.join.Protocols[0].Metadata = make([]byte, 2<<20)
		commit := offsetCommitOf(8, strings.Repeat("h", 4000), 1, "x") // Each of its records has the group's id.
		for range 4500 {
			commit.Topics = append(commit.Topics, commit.Topics[0])
		}
		for _, topic := range nodetest.Ask[*kmsg.OffsetCommitResponse](n.conn, commit).Topics {
			n.wantCode("OffsetCommit", topic.Partitions[0].ErrorCode, kerr.InvalidCommitOffsetSize)
		}
		a.joinNow(nil)
		a.startSync(a)(kerr.UnknownServerError)

		raise := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "__consumer_offsets",
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "max.message.bytes", Value: new("4000000")}},
		}}}
		n.wantCode("alter", nodetest.Ask[*kmsg.IncrementalAlterConfigsResponse](n.conn, raise).Resources[0].ErrorCode, nil)
		n.commit(commit)
		a.joinNow(nil)
		a.startSync(a)(nil)
	})
}

func TestListGroupsFiltersByStateAndType(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		a := n.member(3, nil)
		a.joinNow(nil)
		a.startSync(a)(nil)
		n.commit(offsetCommitOf(8, "h", 1, "x"))
		n.wantLines("no filter", n.list(nil, nil), "g", "h")
		n.wantLines("stable", n.list([]string{"stable", "nonsense"}, nil), "g")
		n.wantLines("empty and classic", n.list([]string{"Empty"}, []string{"CLASSIC"}), "h")
		n.wantLines("consumer", n.list(nil, []string{"consumer"}))
	})
}

func TestEveryGroupAPIAsksTheAuthorizer(t *testing.T) {
	onGroupNode(t, withACLs, func(n *groupNode) {
		n.commit(offsetCommitOf(8, "g", 1, "x", "y"))
		n.commit(offsetCommitOf(8, "h", 1, "x", "y"))
		allowOnly(t, n.conn, "allow all group h", "allow all topic x")

		denied := kerr.GroupAuthorizationFailed
		n.wantCode("FindCoordinator", n.findCoordinator(&kmsg.FindCoordinatorRequest{CoordinatorKey: "g"}).ErrorCode, denied)
		a := n.member(3, nil)
		a.joinNow(denied)
		a.startSync()(denied)
		a.heartbeat(denied)
		a.leave(denied)
		n.commit(offsetCommitOf(8, "g", 2, "x"), denied)
		n.wantLines("OffsetFetch v1", n.offsets(1, "g", []string{"x"}), "x "+denied.Message)
		n.wantLines("OffsetFetch v7", n.offsets(7, "g", []string{"x"}), denied.Message)
		n.wantLines("OffsetFetch v8", n.offsets(8, "g", nil), denied.Message)
		n.wantLines("OffsetDelete", n.deleteOffsets("g", "x"), denied.Message)
		n.wantCode("DescribeGroups", n.describe(5, "g").ErrorCode, denied)
		n.wantCode("DeleteGroups", n.deleteGroup("g"), denied)
		n.wantLines("ListGroups", n.list(nil, nil), "h")

		n.commit(offsetCommitOf(8, "h", 2, "y", "x"), kerr.TopicAuthorizationFailed, nil)
		n.wantLines("named", n.offsets(8, "h", []string{"y", "x"}), "y TOPIC_AUTHORIZATION_FAILED", "x/0=2 epoch=0 m")
		n.wantLines("all", n.offsets(8, "h", nil), "x/0=2 epoch=0 m")
		n.wantLines("OffsetDelete", n.deleteOffsets("h", "y", "x"), "y TOPIC_AUTHORIZATION_FAILED", "x deleted")
	})
}

func TestRealConsumerResumesWhereItsGroupCommitted(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		for i, value := range []string{"first", "second"} {
			n.Produce("x", 0, value)
			ctx, cancel := context.WithTimeout(n.t.Context(), time.Minute)
			client := n.Client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("x"), kgo.DisableAutoCommit())
			var got []string
			for record := range client.PollFetches(ctx).RecordsAll() {
				got = append(got, string(record.Value))
			}
			n.wantLines("consumed", got, value)
			if err := client.CommitUncommittedOffsets(ctx); err != nil {
				n.t.Error(err)
			}
			client.Close()
			cancel()
			n.Crash(uint64(i))
			n.boot()
		}
	})
}
