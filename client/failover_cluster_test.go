package client_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/testcluster"
)

// groupOnCluster is a producer and a group's member on three nodes. One node leads both topic "t" and the group.
type groupOnCluster struct {
	*testcluster.Cluster
	t        *testing.T
	leader   int32
	producer *client.Producer
	consumer *client.Consumer
	log      capturedLog
	sent     int64
}

func startGroupOnCluster(t *testing.T, rackOf func(leader int32) string) *groupOnCluster {
	g := &groupOnCluster{t: t, Cluster: testcluster.Start(t, testcluster.Options{Nodes: 3, Racks: []string{"1", "2", "3"}})}
	g.leader = g.Coordinator("g")
	g.CreateTopics(client.TopicSpec{Name: "t", Replicas: [][]int32{{g.leader, g.leader%3 + 1, (g.leader+1)%3 + 1}}})
	connection := client.Connection{Dial: g.Dial}
	var err error
	g.producer, err = client.NewProducer(client.ProducerConfig{Brokers: g.Addrs(), Connection: connection})
	consumerMust(t, err)
	t.Cleanup(func() { _ = g.producer.Close(t.Context()) })
	g.consumer = consumerOpen(t, client.ConsumerConfig{
		Brokers: g.Addrs(), Connection: connection, Group: "g", Rack: rackOf(g.leader),
		OnLost: func(context.Context, []client.TopicPartition) error {
			t.Error("the member lost its partitions")
			return nil
		},
	}, &g.log)
	g.roundTrip()
	return g
}

// roundTrip writes, reads and commits the next record.
func (g *groupOnCluster) roundTrip() {
	g.t.Helper()
	ctx := g.t.Context()
	meta, err := g.producer.Send(ctx, client.Record{Topic: "t"}).Wait(ctx)
	consumerMust(g.t, err)
	m := consumerTake(g.t, g.consumer, 1)[0]
	if meta.Offset != g.sent || m.Offset != g.sent {
		g.t.Fatalf("record %d was stored at %d, and %d was read", g.sent, meta.Offset, m.Offset)
	}
	consumerMust(g.t, g.consumer.Commit(ctx, m))
	g.sent++
}

func TestClientsRideOutTheLossOfALeaderAndCoordinator(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(*testcluster.Cluster, int32)
		limit time.Duration
	}{
		"stopped":  {func(c *testcluster.Cluster, id int32) { c.Stop(id) }, time.Second},
		"killed":   {func(c *testcluster.Cluster, id int32) { c.Kill(id) }, time.Second},
		"paused":   {(*testcluster.Cluster).Pause, 7 * time.Second},
		"isolated": {(*testcluster.Cluster).Isolate, 7 * time.Second},
		"no power": {func(c *testcluster.Cluster, id int32) { c.CutPower(id) }, 7 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g, start := startGroupOnCluster(t, func(int32) string { return "" }), time.Now()
				c.fault(g.Cluster, g.leader)
				g.roundTrip()
				if took := time.Since(start); took > c.limit {
					t.Errorf("the next record took %v, want at most %v", took, c.limit)
				}
				_, err := consumerDrain(g.consumer, time.Minute) // Longer than the session.
				consumerMust(t, err)
				g.roundTrip()
			})
		})
	}
}

func TestConsumerReadsARealFollowerWhileItCanBeReached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := startGroupOnCluster(t, func(leader int32) string { return strconv.Itoa(int(leader%3 + 1)) })
		follower := g.leader%3 + 1
		g.Cut(testcluster.Clients, follower)
		start := time.Now()
		if g.roundTrip(); time.Since(start) < time.Second || time.Since(start) > 5*time.Second {
			t.Fatalf("a record took %v with the follower cut off, want the few seconds of waiting for it", time.Since(start))
		}
		g.Heal()
		time.Sleep(time.Minute)
		g.Kill(follower)
		start = time.Now()
		if g.roundTrip(); time.Since(start) > 2*time.Second {
			t.Fatalf("a record took %v after the follower's death", time.Since(start))
		}
	})
}

func TestAdminListsTheGroupsThatHaveLeftAHungBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := testcluster.Start(t, testcluster.Options{Nodes: 3})
		c.CreateTopics(client.TopicSpec{Name: "t"})
		consumerMust(t, c.Admin().SetOffsets(t.Context(), "g", client.Offsets{{Topic: "t"}: 0}))
		c.Pause(c.Coordinator("g"))
		start := time.Now()
		if groups, err := c.Admin().ListGroups(t.Context()); len(groups) != 1 || err != nil || time.Since(start) > 10*time.Second {
			t.Errorf("got %v, %v after %v", groups, err, time.Since(start))
		}
	})
}

func TestCommitOutlivesAPowerCutOnANodeThatCachesWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := testcluster.Start(t, testcluster.Options{Nodes: 1, Settings: map[string]string{"log.write.caching": "true", "offsets.topic.num.partitions": "1"}})
		c.CreateTopics(client.TopicSpec{Name: "t"})
		tp := client.TopicPartition{Topic: "t"}
		for offset := range int64(8) { // A cut keeps a random part of what is not synced.
			consumerMust(t, c.Admin().SetOffsets(t.Context(), "g", client.Offsets{tp: offset}))
			c.CutPower(1)
			c.Restart(1)
			c.WaitHealthy()
			if got, err := c.Admin().CommittedOffsets(t.Context(), "g"); len(got) != 1 || got[tp] != offset {
				t.Fatalf("after committing %d, the group has %v, %v", offset, got, err)
			}
		}
	})
}
