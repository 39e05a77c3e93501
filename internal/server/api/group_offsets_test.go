package api_test

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

// deleteOffsets deletes the offset of partition 0 of each topic, and returns the outcomes as lines of text.
func (n *groupNode) deleteOffsets(group string, topics ...string) (lines []string) {
	req := &kmsg.OffsetDeleteRequest{Group: group}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.OffsetDeleteRequestTopic{Topic: topic, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)})
	}
	resp := nodetest.Ask[*kmsg.OffsetDeleteResponse](n.conn, req)
	if resp.ErrorCode != 0 {
		return []string{kerr.TypedErrorForCode(resp.ErrorCode).Message}
	}
	for _, topic := range resp.Topics {
		outcome := "deleted"
		if code := topic.Partitions[0].ErrorCode; code != 0 {
			outcome = kerr.TypedErrorForCode(code).Message
		}
		lines = append(lines, topic.Topic+" "+outcome)
	}
	return lines
}

func TestOffsetFetchTellsNoTopicsFromAllTopics(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		n.commit(offsetCommitOf(6, "g", 7, "x", "y"))
		for _, version := range []int16{5, 8, 10} {
			n.wantLines("null", n.offsets(version, "g", nil), "x/0=7 epoch=0 m", "y/0=7 epoch=0 m")
			n.wantLines("named", n.offsets(version, "g", []string{"x", "y"}), "x/0=7 epoch=0 m", "y/0=7 epoch=0 m")
			n.wantLines("empty", n.offsets(version, "g", []string{}))
		}
	})
}

func TestOffsetsRoundTripInEveryVersion(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		for version := int16(1); version <= 10; version++ {
			req := offsetCommitOf(version, "g", int64(version), "missing", "x")
			req.Topics[0].TopicID, req.Topics[1].TopicID = [16]byte{9}, n.topicID("x")
			unknown, epoch := kerr.UnknownTopicOrPartition, -1
			if version >= 6 {
				epoch = 0
			}
			if version >= 10 {
				unknown = kerr.UnknownTopicID
				n.wantLines("unknown id", n.offsets(version, "g", []string{"missing"}), " UNKNOWN_TOPIC_ID")
			}
			n.commit(req, unknown, nil)
			n.wantLines(fmt.Sprint("v", version), n.offsets(version, "g", []string{"x", "y"}),
				fmt.Sprintf("x/0=%d epoch=%d m", version, epoch), "y/0=-1 epoch=-1 ")
		}
	})
}

func TestCommitToAMissingGroupGetsTheCodeThatItsVersionKnows(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		for version, want := range map[int16]error{8: kerr.IllegalGeneration, 9: kerr.GroupIDNotFound} {
			req := offsetCommitOf(version, "g", 1, "x", "missing")
			req.Generation, req.MemberID = 1, "a"
			n.commit(req, want, kerr.UnknownTopicOrPartition)
		}
	})
}

func TestEmptyGroupIDHasOffsetsButNoMembers(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		n.wantCode("FindCoordinator", n.findCoordinator(&kmsg.FindCoordinatorRequest{}).ErrorCode, nil)
		n.commit(offsetCommitOf(2, "", 4, "x"))
		n.wantLines("offsets", n.offsets(5, "", []string{"x"}), "x/0=4 epoch=-1 m")
		d := n.describe(4, "")
		n.wantCode("DescribeGroups", d.ErrorCode, nil)
		n.wantLines("state", []string{d.State}, "Empty")
		a := n.member(3, nil)
		a.join.Group = ""
		a.joinNow(kerr.InvalidGroupID)
		a.heartbeat(kerr.InvalidGroupID)
	})
}

func TestDeletedTopicsAndGroupsStayDeletedAfterARestart(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		n.commit(offsetCommitOf(6, "g", 7, "x", "y"))
		n.deleteTopic("x")
		n.CreateTopic("x", 1, nil)
		n.commit(offsetCommitOf(6, "h", 7, "y"))
		n.wantCode("DeleteGroups", n.deleteGroup("h"), nil)
		for range 2 {
			n.wantLines("g", n.offsets(5, "g", []string{"x", "y"}), "x/0=-1 epoch=-1 ", "y/0=7 epoch=0 m")
			n.wantLines("h", n.offsets(5, "h", []string{"y"}), "y/0=-1 epoch=-1 ")
			n.wantLines("ListGroups", n.list(nil, nil), "g")
			for version, want := range map[int16]error{5: nil, 6: kerr.GroupIDNotFound} {
				d := n.describe(version, "h")
				n.wantCode("DescribeGroups", d.ErrorCode, want)
				n.wantLines("state", []string{d.State}, "Dead")
			}
			n.wantCode("DeleteGroups", n.deleteGroup("h"), kerr.GroupIDNotFound)
			n.Kill()
			n.boot()
		}
	})
}

// stallLogSyncs makes the syncs of the partitions and their journal, but not of Raft's log, wait for resume.
func (n *groupNode) stallLogSyncs() (resume func()) {
	gate := make(chan struct{})
	n.Disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync && !strings.Contains(op.Path, "raft") {
			<-gate
		}
		return nil
	})
	return func() { close(gate) }
}

func TestOffsetsOfARecreatedTopicGoThoughThePowerFailedBeforeTheirTombstones(t *testing.T) {
	for seed := range uint64(4) {
		onGroupNode(t, nil, func(n *groupNode) {
			n.commit(offsetCommitOf(6, "g", 7, "x", "y"))
			resume := n.stallLogSyncs()
			n.deleteTopic("x")
			n.CreateTopic("x", 1, nil)
			survivor := n.Disk.Crash(seed)
			resume()
			_ = n.Stop() // Its disk is gone.
			n.Disk = survivor
			n.boot()
			n.wantLines("offsets", n.offsets(8, "g", nil), "y/0=7 epoch=0 m")
		})
	}
}

func TestPipelinedCommitsShareSyncsAndAreAnsweredOnlyAfterThem(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		n.commit(offsetCommitOf(8, "g", 0, "x"))
		resume := n.stallLogSyncs()
		const commits = 20
		for offset := range int64(commits) {
			n.conn.Send(offsetCommitOf(8, "g", offset+1, "x"))
		}
		var answered, syncs atomic.Int32
		go func() {
			for range commits {
				resp, err := n.conn.Receive(offsetCommitOf(8, "g", 0))
				if err == nil && resp.(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode == 0 {
					answered.Add(1)
				}
			}
		}()
		if synctest.Wait(); answered.Load() != 0 {
			n.t.Error("a commit was answered before its sync")
		}
		n.Disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpSync {
				syncs.Add(1)
			}
			return nil
		})
		resume()
		if synctest.Wait(); answered.Load() != commits || syncs.Load() > 1 {
			n.t.Errorf("%d commits were answered after %d more syncs, want %d after at most 1", answered.Load(), syncs.Load(), commits)
		}
		n.Crash(1)
		n.boot()
		n.wantLines("offsets", n.offsets(8, "g", nil), fmt.Sprintf("x/0=%d epoch=0 m", commits))
	})
}

func TestCommitOnAStalledDiskTimesOut(t *testing.T) {
	onGroupNode(t, map[string]string{"offsets.commit.timeout.ms": "2000"}, func(n *groupNode) {
		defer n.stallLogSyncs()()
		start := time.Now()
		n.commit(offsetCommitOf(8, "g", 1, "x"), kerr.CoordinatorNotAvailable)
		n.wantElapsed(start, 2*time.Second)
	})
}

func TestDamagedOffsetsPartitionTakesOnlyItsOwnGroupsDown(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		for offset := range int64(3) {
			n.commit(offsetCommitOf(8, "g", offset, "x")) // Java's hash of "g" is 103, so it is in partition 3.
			n.commit(offsetCommitOf(8, "h", offset, "x"))
		}
		if err := n.Stop(); err != nil {
			n.t.Fatal(err)
		}
		n.Disk.FlipBit(nodetest.DataDir+"/__consumer_offsets-3/00000000000000000000.log", 80)
		var logged strings.Builder
		n.Options.Logger = slog.New(slog.NewTextHandler(&logged, nil))
		n.boot()

		n.wantLines("g", n.offsets(8, "g", nil), "COORDINATOR_NOT_AVAILABLE")
		n.commit(offsetCommitOf(8, "g", 9, "x"), kerr.CoordinatorNotAvailable)
		n.wantLines("h", n.offsets(8, "h", nil), "x/0=2 epoch=0 m")
		listed := nodetest.Ask[*kmsg.ListGroupsResponse](n.conn, &kmsg.ListGroupsRequest{Version: 5})
		n.wantCode("ListGroups", listed.ErrorCode, kerr.KafkaStorageError)
		if len(listed.Groups) != 1 || listed.Groups[0].Group != "h" {
			n.t.Errorf("ListGroups gave %+v, want h", listed.Groups)
		}
		if synctest.Wait(); !strings.Contains(logged.String(), "topic=__consumer_offsets partition=3") {
			n.t.Errorf("the log does not name the partition:\n%s", logged.String())
		}
	})
}

func TestStoppingNodeDoesNotPassOffPartOfItsGroupsAsAll(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		n.commit(offsetCommitOf(8, "g", 1, "x"))
		time.AfterFunc(time.Second, n.stallLogSyncs())
		n.Dial().Send(offsetCommitOf(8, "g", 2, "x"))
		synctest.Wait()
		list := &kmsg.ListGroupsRequest{Version: 5}
		n.conn.Send(list)
		synctest.Wait()
		if err := n.Stop(); err != nil {
			n.t.Fatal(err)
		}
		n.wantCode("ListGroups", nodetest.Reply[*kmsg.ListGroupsResponse](n.conn, list).ErrorCode, kerr.CoordinatorNotAvailable)
	})
}

func TestOffsetDeleteSparesSubscribedTopics(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		n.wantLines("no group", n.deleteOffsets("g", "x"), "GROUP_ID_NOT_FOUND")
		n.commit(offsetCommitOf(8, "g", 1, "x", "y"))
		a := n.member(3, nil)
		a.joinNow(nil)
		a.startSync(a)(nil)
		n.wantLines("outcomes", n.deleteOffsets("g", "x", "y", "z"), "x GROUP_SUBSCRIBED_TO_TOPIC", "y deleted", "z UNKNOWN_TOPIC_OR_PARTITION")
		n.wantLines("offsets", n.offsets(8, "g", nil), "x/0=1 epoch=0 m")
	})
}

func TestRequestsAboutManyGroupsAnswerEachOnceAndInOrder(t *testing.T) {
	onGroupNode(t, nil, func(n *groupNode) {
		var ids []string
		fetch := &kmsg.OffsetFetchRequest{Version: 9}
		for i := range 100 {
			ids = append(ids, fmt.Sprint("group-", i))
			n.commit(offsetCommitOf(8, ids[i], int64(i), "x"))
			fetch.Groups = append(fetch.Groups, kmsg.OffsetFetchRequestGroup{
				Group: ids[i], Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: "x", Partitions: []int32{0, 0, 0}}},
			})
		}
		twice := slices.Concat(ids, ids)
		fetched := nodetest.Ask[*kmsg.OffsetFetchResponse](n.conn, fetch).Groups
		described := nodetest.Ask[*kmsg.DescribeGroupsResponse](n.conn, &kmsg.DescribeGroupsRequest{Groups: twice}).Groups
		deleted := nodetest.Ask[*kmsg.DeleteGroupsResponse](n.conn, &kmsg.DeleteGroupsRequest{Groups: twice}).Groups
		if len(fetched) != len(ids) || len(described) != len(ids) || len(deleted) != len(ids) {
			n.t.Fatalf("got %d, %d and %d answers, want %d each", len(fetched), len(described), len(deleted), len(ids))
		}
		for i, id := range ids {
			n.wantLines("groups", []string{fetched[i].Group, described[i].Group, deleted[i].Group}, id, id, id)
			if p := fetched[i].Topics[0].Partitions; len(p) != 1 || p[0].Offset != int64(i) {
				n.t.Errorf("%s has %+v, want only offset %d", id, p, i)
			}
		}
		n.wantLines("ListGroups", n.list(nil, nil))
	})
}

func TestOnlyAFewFetchTheOffsetsOfWholeGroupsAtOnce(t *testing.T) {
	const atOnce, commitTimeout = 4, 5 * time.Second
	for _, version := range []int16{7, 8} {
		onGroupNode(t, nil, func(n *groupNode) {
			nodetest.Ask[*kmsg.OffsetCommitResponse](n.conn, offsetCommitOf(7, "g", 1, "x"))
			slowRecordSyncs(n.Machine, time.Minute) // Each fetch then takes until it gives up on the next commit.
			n.conn.Send(offsetCommitOf(7, "g", 2, "x"))
			whole := &kmsg.OffsetFetchRequest{Version: version, Group: "g", Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g"}}}
			synctest.Wait()
			for range atOnce {
				n.Dial().Send(whole)
			}
			synctest.Wait()
			start, last := time.Now(), n.Dial()
			last.Send(whole)
			nodetest.Ask[*kmsg.OffsetFetchResponse](n.Dial(), &kmsg.OffsetFetchRequest{
				Version: 7, Group: "g", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "x", Partitions: []int32{0}}},
			})
			wantElapsed(n.t, start, commitTimeout)
			nodetest.Reply[*kmsg.OffsetFetchResponse](last, whole)
			wantElapsed(n.t, start, 2*commitTimeout)
			time.Sleep(time.Minute)
		})
	}
}
