package client_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/brokertest"
	"github.com/klamm-io/klamm/client"
)

func TestHandoverWaitsForTheBodyAndRepeatsNothing(t *testing.T) {
	groupTest(t, 2, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 10)
		w.fill(1, 0, 10)
		var mu sync.Mutex
		read := map[int32][]int64{}
		var loops sync.WaitGroup
		members := []*client.Consumer{w.consumer(client.ConsumerConfig{Group: "g"}), w.consumer(client.ConsumerConfig{Group: "g"})}
		for _, c := range members {
			loops.Go(func() {
				for m, err := range c.Records(t.Context()) {
					if err == nil {
						time.Sleep(time.Minute) // Beyond the session timeout.
						mu.Lock()
						read[m.Partition] = append(read[m.Partition], m.Offset)
						mu.Unlock()
					}
				}
			})
			time.Sleep(150 * time.Second)
		}
		time.Sleep(15 * time.Minute)
		for _, c := range members {
			if got := c.Assignment(); len(got) != 1 {
				t.Errorf("a member has %v", got)
			}
			consumerMust(t, c.Close(t.Context()))
		}
		loops.Wait()
		if want := consumerSpan(0, 10); !slices.Equal(read[0], want) || !slices.Equal(read[1], want) {
			t.Errorf("the members read %v", read)
		}
	})
}

func TestTopicThatAppearsAndGrowsIsRead(t *testing.T) {
	groupTest(t, 1, func(t *testing.T, w *consumerWorld) {
		c := w.consumer(client.ConsumerConfig{Group: "g", Topics: []string{"late"}})
		consumerWant(t, c)
		w.CreateTopic("late", 1, nil)
		w.Produce("late", 0, "a")
		consumerMust(t, c.Commit(t.Context(), consumerTake(t, c, 1)[0]))
		_, err := w.admin.CreatePartitions(t.Context(), 1, "late")
		consumerMust(t, err)
		w.Produce("late", 1, "b")
		if m := consumerTake(t, c, 1)[0]; string(m.Value) != "b" {
			t.Errorf("read %q from the grown topic", m.Value)
		}
	})
}

func TestMemberOfAConsumerGroupFollowsItsCoordinator(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.InMemory(), brokertest.Nodes(3), brokertest.Topic("t", 1), brokertest.Setting("offsets.topic.num.partitions", "1"))
		var log capturedLog
		c := consumerOpen(t, client.ConsumerConfig{
			Brokers: cluster.Addrs(), Connection: client.Connection{Dial: cluster.Dial}, Group: "g", Protocol: client.ProtocolConsumer,
		}, &log)
		for i, fault := range []func(){
			func() { cluster.Inject(brokertest.Fault{API: "ConsumerGroupHeartbeat", Done: true, Times: 2}) },
			func() { cluster.Inject(brokertest.Fault{API: "OffsetCommit", Done: true}) },
			func() { cluster.Kill(cluster.Coordinator("g")); time.Sleep(time.Minute) },
		} {
			fault()
			sendNumbers(t, cluster, 1)
			m := consumerTake(t, c, 1)[0]
			if err := c.Commit(t.Context(), m); err != nil || m.Offset != int64(i) {
				t.Fatalf("after fault %d: read offset %d, and the commit returned %v", i, m.Offset, err)
			}
		}
		if log.count("dropped this member") > 0 {
			t.Error("the member lost its partitions")
		}
	})
}

func TestCommitAllStoresTheEndOfABatch(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 5)
		c := w.consumer(client.ConsumerConfig{Group: "g", CommitInterval: client.Off})
		got := consumerTake(t, c, 5)
		consumerMust(t, client.CommitAll(t.Context(), c, got[:0]))
		w.wantCommitted(0, -1)
		consumerMust(t, client.CommitAll(t.Context(), c, got[:3]))
		w.wantCommitted(0, 3)
	})
}

func TestSettingsOfTheOtherProtocolAreRefused(t *testing.T) {
	for field, cfg := range map[string]client.ConsumerConfig{
		"Protocol":          {Protocol: "new"},
		"ServerAssignor":    {ServerAssignor: client.AssignUniform},
		"Assignors":         {Protocol: client.ProtocolConsumer, Assignors: []client.Assignor{client.AssignRange}},
		"HeartbeatInterval": {Protocol: client.ProtocolConsumer, HeartbeatInterval: time.Second},
	} {
		cfg.Brokers, cfg.Group, cfg.Topics = []string{"127.0.0.1:1"}, "g", []string{"t"}
		if _, err := client.NewConsumer(cfg); err == nil || !strings.Contains(err.Error(), "ConsumerConfig."+field) {
			t.Errorf("%s: got %v", field, err)
		}
	}
}
