package client_test

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/testcluster"
)

// adminOnCluster runs a test on three nodes, which have topic "t" on nodes 1 and 2.
func adminOnCluster(t *testing.T, test func(*testing.T, *client.Admin, *testcluster.Cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := testcluster.Start(t, testcluster.Options{
			Nodes: 3, Racks: []string{"a", "b", "c"}, Settings: map[string]string{"auto.leader.rebalance.enable": "false"},
		})
		c.CreateTopics(client.TopicSpec{Name: "t", Replicas: [][]int32{{1, 2}}, Configs: map[string]string{"min.insync.replicas": "2"}})
		test(t, c.Admin(), c)
	})
}

func TestAdminShowsADeadBrokerAndForgetsIt(t *testing.T) {
	adminOnCluster(t, func(t *testing.T, a *client.Admin, c *testcluster.Cluster) {
		ctx := t.Context()
		c.Kill(2)
		time.Sleep(time.Second)
		brokers, err := a.ListBrokers(ctx)
		adminOK(t, err)
		adminEqual(t, brokers, []client.BrokerInfo{
			{ID: 1, Address: c.Addr(1), Rack: "a"}, {ID: 2, Address: c.Addr(2), Rack: "b", Fenced: true}, {ID: 3, Address: c.Addr(3), Rack: "c"},
		})
		topics, err := a.DescribePartitions(ctx, "t", "none")
		adminFailsFor(t, err, map[string]error{"none": client.ErrUnknownTopic})
		p := topics[0].Partitions[0]
		adminEqual(t, [][]int32{p.InSync, p.Eligible, p.Offline}, [][]int32{{1}, {2}, {2}})

		adminOK(t, a.AlterBrokerConfigs(ctx, 1, client.SetConfig("cordoned.log.dirs", "*")))
		adminOK(t, a.AlterBrokerConfigs(ctx, 2, client.SetConfig("cordoned.log.dirs", "*")))
		dirs, err := a.DescribeLogDirs(ctx, 1, 2)
		adminFailsFor(t, err, map[int32]error{2: client.ErrNoBroker})
		adminEqual(t, dirs[1][0].Bytes, map[client.TopicPartition]int64{adminTP("t", 0): 0})
		adminEqual(t, dirs[1][0].Cordoned, true)

		adminOK(t, a.UnregisterBroker(ctx, 2))
		adminFails(t, a.UnregisterBroker(ctx, 2), kerr.BrokerIDNotRegistered)
	})
}

func TestAdminMovesReplicasAndLeaders(t *testing.T) {
	adminOnCluster(t, func(t *testing.T, a *client.Admin, c *testcluster.Cluster) {
		ctx, tp := t.Context(), adminTP("t", 0)
		c.Kill(3)
		time.Sleep(time.Second)
		err := a.Reassign(ctx, map[client.TopicPartition][]int32{tp: {3, 1}, adminTP("none", 0): {1}})
		adminFailsFor(t, err, map[client.TopicPartition]error{adminTP("none", 0): client.ErrUnknownTopic})
		if a.Reassign(ctx, map[client.TopicPartition][]int32{tp: nil}) == nil {
			t.Fatal("a move to no replicas was accepted")
		}
		moves, err := a.ListReassignments(ctx)
		adminOK(t, err)
		adminEqual(t, [][]int32{moves[tp].Target(), moves[tp].Adding, moves[tp].Removing}, [][]int32{{3, 1}, {3}, {2}})
		_, err = a.ElectLeaders(ctx, client.PreferredElection, tp)
		adminFails(t, err, kerr.PreferredLeaderNotAvailable)

		adminOK(t, a.CancelReassignments(ctx, tp))
		adminOK(t, a.CancelReassignments(ctx, tp))
		adminEqual(t, c.Partition("t", 0).Replicas, []int32{1, 2})

		adminOK(t, a.Reassign(ctx, map[client.TopicPartition][]int32{tp: {2, 1}}))
		for _, want := range [][]client.TopicPartition{{tp}, nil} {
			elected, err := a.ElectLeaders(ctx, client.PreferredElection, tp)
			adminOK(t, err)
			adminEqual(t, elected, want)
		}
		adminEqual(t, c.Leader("t", 0), 2)
	})
}

func TestAdminChangesTheVoters(t *testing.T) {
	adminOnCluster(t, func(t *testing.T, a *client.Admin, c *testcluster.Cluster) {
		ctx := t.Context()
		describe := func(voters int) client.QuorumInfo {
			q, err := a.DescribeQuorum(ctx)
			adminOK(t, err)
			adminEqual(t, []int{int(q.Leader), len(q.Voters), len(q.Observers)}, []int{int(c.Controller()), voters, 3 - voters})
			return q
		}
		q := describe(3)
		m := q.Voters[q.Leader%3]
		adminOK(t, a.RemoveVoter(ctx, m.ID, m.Directory))
		adminEqual(t, describe(2).Observers[0].Directory, m.Directory)
		adminOK(t, a.AddVoter(ctx, m.ID, m.Directory, m.Listeners...))
		describe(3)
		adminFails(t, a.AddVoter(ctx, m.ID, m.Directory, m.Listeners...), kerr.DuplicateVoter)
	})
}

func TestUnregisteringWhoseReplyIsLostSucceeds(t *testing.T) {
	adminScripted(t, func(t *testing.T, a *client.Admin, brokers *clienttest.Cluster) {
		brokers.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.UnregisterBroker && c.N == 1 {
				c.Close()
			} else if c.Key == kmsg.UnregisterBroker {
				c.Reply(&kmsg.UnregisterBrokerResponse{ErrorCode: kerr.BrokerIDNotRegistered.Code})
			}
		})
		adminOK(t, a.UnregisterBroker(t.Context(), 7))
	})
}

func TestDescribePartitionsJoinsPagesAndFallsBackOnOldBrokers(t *testing.T) {
	for name, c := range map[string]struct {
		release *kversion.Versions
		step    int32
		want    error
	}{"paged": {kversion.Stable(), 1, nil}, "stuck": {kversion.Stable(), 0, client.ErrProtocol}, "2.8": {kversion.V2_8_0(), 0, nil}} {
		t.Run(name, func(t *testing.T) {
			adminScripted(t, func(t *testing.T, a *client.Admin, brokers *clienttest.Cluster) {
				brokers.Imitate(c.release)
				brokers.SetTopic("t", 3)
				brokers.Intercept(func(call *clienttest.Call) {
					if req, ok := call.Request.(*kmsg.DescribeTopicPartitionsRequest); ok {
						call.Reply(onePartitionPage(req, c.step))
					}
				})
				topics, err := a.DescribePartitions(t.Context())
				if adminFails(t, err, c.want); err == nil && (len(topics) != 1 || len(topics[0].Partitions) != 3) {
					t.Fatalf("got %+v, want one topic of three partitions", topics)
				}
			})
		})
	}
}

// onePartitionPage describes one of the three partitions of "t", and moves the cursor on by step.
func onePartitionPage(req *kmsg.DescribeTopicPartitionsRequest, step int32) kmsg.Response {
	var n int32
	if req.Cursor != nil {
		n = req.Cursor.Partition
	}
	resp := &kmsg.DescribeTopicPartitionsResponse{Topics: []kmsg.DescribeTopicPartitionsResponseTopic{
		{Topic: new("t"), Partitions: []kmsg.DescribeTopicPartitionsResponseTopicPartition{{Partition: n}}},
	}}
	if n+step < 3 {
		resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: "t", Partition: n + step}
	}
	return resp
}

func TestLargeReassignmentIsSentInParts(t *testing.T) {
	adminScripted(t, func(t *testing.T, a *client.Admin, brokers *clienttest.Cluster) {
		want, got := map[client.TopicPartition][]int32{}, map[client.TopicPartition][]int32{}
		for n := range int32(6000) {
			want[adminTP(string('a'+n%2), n)] = []int32{n % 3}
		}
		brokers.Intercept(func(c *clienttest.Call) {
			if req, ok := c.Request.(*kmsg.AlterPartitionAssignmentsRequest); ok {
				resp := kmsg.NewPtrAlterPartitionAssignmentsResponse()
				for _, topic := range req.Topics {
					answers := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: topic.Topic}
					for _, p := range topic.Partitions {
						got[adminTP(topic.Topic, p.Partition)] = p.Replicas
						answers.Partitions = append(answers.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition})
					}
					resp.Topics = append(resp.Topics, answers)
				}
				c.Reply(resp)
			}
		})
		adminOK(t, a.Reassign(t.Context(), want))
		if requests := brokers.Count(kmsg.AlterPartitionAssignments); requests != 2 || !maps.EqualFunc(got, want, slices.Equal) {
			t.Fatalf("%d requests had %d of the %d moves", requests, len(got), len(want))
		}
	})
}
