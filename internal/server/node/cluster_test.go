package node_test

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

func TestLoneNodeGrowsIntoAClusterThatOutlivesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		first := c.add(nil)
		first.MustBoot()
		if _, err := kadm.NewClient(c.client()).CreateTopic(t.Context(), 1, -1, nil, "orders"); err != nil {
			t.Fatal(err)
		}
		first.Produce("orders", 0, "alone")
		for id := int32(2); id <= 3; id++ {
			m := c.add(map[string]string{"cluster.join": address(int(id) - 2)})
			if m.MustBoot(); m.Node.Config().NodeID != id || m.Node.ClusterID() != first.Node.ClusterID() {
				t.Fatalf("it joined as node %d of %s, want node %d", m.Node.Config().NodeID, m.Node.ClusterID(), id)
			}
		}
		c.awaitThreeCopies()
		c.await("three voters", func(image *metadata.Image) bool { return voters(image) == 3 })

		first.kill()
		c.writeAll(c.client(), 1, "without it")
		first.MustBoot()
		c.awaitThreeCopies()
		wantValues(t, first.Machine, "orders", 0, "alone", "without it")
	})
}

func TestKafkasSettingsFormAClusterThatSurvivesPowerLoss(t *testing.T) {
	const (
		voters    = "1@127.0.0.1:19091,2@127.0.0.1:19092,3@127.0.0.1:19093"
		bootstrap = "127.0.0.1:19091,127.0.0.1:19092,127.0.0.1:19093"
	)
	for name, tt := range map[string]struct {
		key, value string
		separate   bool
	}{
		"combined with voters":    {"controller.quorum.voters", voters, false},
		"separate with voters":    {"controller.quorum.voters", voters, true},
		"combined with bootstrap": {"controller.quorum.bootstrap.servers", bootstrap, false},
		"separate with bootstrap": {"controller.quorum.bootstrap.servers", bootstrap, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster(t)
				add := func(id int, roles, listeners string) {
					c.add(map[string]string{
						tt.key: tt.value, "node.id": fmt.Sprint(id), "process.roles": roles, "listeners": listeners,
						"controller.listener.names": "CONTROLLER",
					})
				}
				forClients := func(i int) string { return fmt.Sprintf("PLAINTEXT://:%d", 9092+i) }
				forControllers := func(i int) string { return fmt.Sprintf("CONTROLLER://:%d", 19091+i) }
				for i := range 3 {
					if tt.separate {
						add(4+i, "broker", forClients(i))
					} else {
						add(1+i, "broker,controller", forClients(i)+","+forControllers(i))
					}
				}
				for i := 0; tt.separate && i < 3; i++ {
					add(1+i, "controller", forControllers(i))
				}
				c.together((*nodetest.Machine).Boot)
				c.createOrders(3)
				c.writeAll(c.client(), 3, "a")

				for _, m := range c.machines {
					m.host.PowerOff()
				}
				for _, m := range c.machines {
					m.Crash(1)
					m.plugIn()
				}
				c.together((*nodetest.Machine).Boot)
				c.writeAll(c.client(), 3, "b")
				for p := range int32(3) {
					wantValues(t, c.machines[0].Machine, "orders", p, "a", "b")
				}
			})
		})
	}
}

func TestLeadersMoveAtOnceAfterAKillAndSoonAfterAHang(t *testing.T) {
	for _, isController := range []bool{false, true} {
		for fault, within := range map[string]time.Duration{"kill": 100 * time.Millisecond, "hang": 3500 * time.Millisecond} {
			t.Run(fmt.Sprintf("%s, controller %v", fault, isController), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c := startThree(t)
					c.createOrders(6)
					survivor, victim := c.controller()
					if isController {
						survivor, victim = victim, survivor
					}
					id := victim.Node.Config().NodeID
					took := timed(func() {
						if fault == "kill" {
							victim.kill()
						} else {
							victim.host.Pause()
						}
						survivor.await(t, "new leaders", everyPartition(func(p *metadata.Partition) bool {
							return p.Leader != id && p.Leader != metadata.NoLeader && len(p.ISR) == 2
						}))
					})
					if took > within {
						t.Errorf("failover took %v, want at most %v", took, within)
					}
					if fault == "kill" {
						victim.MustBoot()
					} else {
						victim.host.Resume()
					}
					survivor.await(t, "it back in sync", everyPartition(func(p *metadata.Partition) bool { return len(p.ISR) == 3 }))
					c.writeAll(c.client(), 6, "a")
				})
			})
		}
	}
}

// askToCreate sends CreateTopics to one node, which is all that a raw request of franz-go's does.
func askToCreate(t *testing.T, via *kgo.Broker, name string) kmsg.CreateTopicsResponseTopic {
	t.Helper()
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: 1, ReplicationFactor: 2}}
	resp, err := req.RequestWith(t.Context(), via)
	if err != nil {
		t.Fatal(err)
	}
	return resp.Topics[0]
}

func TestAnyNodeForwardsToTheControllerAndSeesTheResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startThree(t)
		leader, other := c.controller()
		c.net.Delay(leader.name, other.name, 50*time.Millisecond)
		via := c.client().Broker(int(other.Node.Config().NodeID))
		if got := askToCreate(t, via, "orders"); got.ErrorCode != 0 || other.Node.Image().Topic("orders") == nil {
			t.Fatalf("got %+v, want the topic made and in the asked node's image", got)
		}
		if got := askToCreate(t, via, "orders"); got.ErrorCode != kerr.TopicAlreadyExists.Code || got.ErrorMessage == nil {
			t.Errorf("got %+v, want TOPIC_ALREADY_EXISTS with the controller's text", got)
		}

		leader.host.Pause()
		defer leader.host.Resume()
		if got := askToCreate(t, via, "later"); got.ErrorCode != 0 {
			t.Errorf("a call made while the controller hung got %+v, want it to wait for the next one", got)
		}
	})
}

func TestCallIsGivenUpWhenItsControllerIsDeposed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startThree(t)
		leader, other := c.controller()
		via := c.client().Broker(int(other.Node.Config().NodeID))
		c.net.Delay(other.name, leader.name, 100*time.Millisecond)
		time.AfterFunc(250*time.Millisecond, leader.host.Pause) // After the dial and the hello, before the request.
		defer leader.host.Resume()
		var got kmsg.CreateTopicsResponseTopic
		if took := timed(func() { got = askToCreate(t, via, "orders") }); got.ErrorCode != kerr.RequestTimedOut.Code || took > 3*time.Second {
			t.Fatalf("got %+v after %v, want REQUEST_TIMED_OUT within a session", got, took)
		}
		wantError(t, errors.New(*got.ErrorMessage), "see whether the change was made")
	})
}

func TestNodeThatLacksItsClusterTurnsClientsAwayAndGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newCluster(t).add(map[string]string{"cluster.join": "127.0.0.1:7"})
		booted := make(chan error)
		go func() { booted <- m.Boot() }()
		synctest.Wait()
		conn, req := m.Dial(), kmsg.NewPtrApiVersionsRequest()
		conn.Send(req)
		var err error
		if took := timed(func() { _, err = conn.Receive(req) }); !errors.Is(err, io.EOF) || took != time.Second {
			t.Errorf("a client got %v after %v, want the connection closed after a second", err, took)
		}
		wantError(t, <-booted, "initial.broker.registration.timeout.ms", "127.0.0.1:7", "refused")
	})
}

func TestJoinIsRefusedWithTheReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startThree(t)
		twin := c.add(map[string]string{"cluster.join": address(0), "node.id": "2"})
		wantError(t, twin.Boot(), "node.id")

		stranger := c.add(map[string]string{"node.id": "9"})
		stranger.MustBoot()
		mustStop(t, stranger.Machine)
		joiner := c.add(map[string]string{"cluster.join": address(0), "node.id": "9"})
		joiner.Disk = stranger.Disk
		wantError(t, joiner.Boot(), c.machines[0].Node.ClusterID(), "data folder")

		remote := c.add(map[string]string{"cluster.join": address(0), "listeners": "PLAINTEXT://192.0.2.1:9092"})
		wantError(t, remote.Boot(), "could not reach 192.0.2.1:9092 over loopback")

		first := c.add(map[string]string{"cluster.join": address(len(c.machines))})
		wantError(t, first.Boot(), "names only this node itself")

		c.createOrders(1)
	})
}

func TestWipedNodeComesBackUnderItsIDAndIsFilledAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startThree(t)
		c.createOrders(3)
		c.writeAll(c.client(), 3, "a")
		c.machines[2].kill()
		wiped := c.add(map[string]string{"cluster.join": address(0), "node.id": "3"})
		wiped.MustBoot()
		c.await("it lead again", everyPartition(func(p *metadata.Partition) bool { return p.Leader == p.Replicas[0] }))
		for p := range int32(3) {
			wantValues(t, c.machines[0].Machine, "orders", p, "a")
		}
	})
}

func TestDisplacedBrokerStopsAndSaysWhy(t *testing.T) {
	for name, displace := range map[string]func(*cluster){
		"its id is taken": func(c *cluster) { c.add(map[string]string{"cluster.join": address(0), "node.id": "3"}).MustBoot() },
		"it is unregistered": func(c *cluster) {
			if got := nodetest.Ask[*kmsg.UnregisterBrokerResponse](c.machines[0].Dial(), &kmsg.UnregisterBrokerRequest{BrokerID: 3}); got.ErrorCode != 0 {
				c.t.Fatalf("unregister: %+v", got)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := startThree(t)
				old := c.machines[2]
				old.host.Pause()
				c.machines[0].await(t, "it fenced", func(image *metadata.Image) bool { return image.Broker(3).Fenced })
				displace(c)
				old.host.Resume()
				select {
				case <-old.Node.Done():
					t.Log(old.Node.Err())
					wantError(t, old.Node.Err(), "cluster")
				case <-time.After(time.Minute):
					t.Error("it still runs")
				}
			})
		})
	}
}

func TestMemberRegistersAnAddressThatPeersCanDial(t *testing.T) {
	for want, settings := range map[string]map[string]string{
		"127.0.0.1:1":     {"listeners": "PLAINTEXT://0.0.0.0:1"},
		"127.0.0.1:2":     {"listeners": "PLAINTEXT://:2", "advertised.listeners": "PLAINTEXT://kafka.example:9"},
		"localhost:3":     {"listeners": "PLAINTEXT://:9", "advertised.listeners": "PLAINTEXT://localhost:3"},
		"127.0.0.1:20000": {"listeners": "PLAINTEXT://:0"},
		"kafka.example:4": {
			"listeners": "PLAINTEXT://:4,CONTROLLER://:9", "controller.listener.names": "CONTROLLER", "controller.quorum.voters": "1@kafka.example:9",
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			if got := nodetest.Start(t, settings).Node.Image().Broker(1).ReplicationAddress; got != want {
				t.Errorf("with %v it registered %s, want %s", settings, got, want)
			}
		})
	}
}
