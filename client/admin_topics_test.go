package client_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

func adminPartitionCounts(t *testing.T, a *client.Admin) map[string]int {
	t.Helper()
	topics, err := a.ListTopics(t.Context())
	adminOK(t, err)
	counts := map[string]int{}
	for _, topic := range topics {
		counts[topic.Name] = len(topic.Partitions)
	}
	return counts
}

func TestAdminCreatesGrowsAndDeletesTopics(t *testing.T) {
	adminTest(t, func(t *testing.T, a *adminRig) {
		ctx := t.Context()
		cluster, err := a.DescribeCluster(ctx)
		adminOK(t, err)
		id := cluster.Controller
		adminEqual(t, cluster.Brokers, []client.BrokerInfo{{ID: id, Address: a.relay.Addr}})

		adminOK(t, a.CreateTopics(ctx, client.TopicSpec{Name: "default"}, client.TopicSpec{Name: "two", Partitions: 2},
			client.TopicSpec{Name: "placed", Replicas: [][]int32{{id}}}))
		placed, err := a.DescribeTopic(ctx, "placed")
		adminOK(t, err)
		adminEqual(t, placed.Partitions, []client.PartitionInfo{{Leader: id, Replicas: []int32{id}, InSync: []int32{id}}})
		adminOK(t, a.AddPartitions(ctx, "two", 5))
		adminOK(t, a.DeleteTopics(ctx, "placed"))
		adminEqual(t, adminPartitionCounts(t, a.Admin), map[string]int{"default": 3, "two": 7})
	})
}

func TestAdminReportsEachFailureAndDoesTheRest(t *testing.T) {
	adminTest(t, func(t *testing.T, a *adminRig) {
		ctx, start := t.Context(), time.Now()
		adminOK(t, a.CreateTopics(ctx, client.TopicSpec{Name: "taken"}))
		err := a.CreateTopics(ctx, client.TopicSpec{Name: "taken"}, client.TopicSpec{Name: "new"}, client.TopicSpec{Name: "a b"},
			client.TopicSpec{Name: "odd", Configs: map[string]string{"retention.ms": "soon"}})
		adminFailsFor(t, err, map[string]error{"taken": client.ErrTopicExists, "a b": client.ErrInvalidTopic, "odd": client.ErrInvalidConfig})
		if _, ok := errors.AsType[*client.BrokerError](err); !ok || errors.Is(err, client.ErrTopicExists) {
			t.Errorf("%v must hold a BrokerError, and not match the error of only one topic", err)
		}
		adminFails(t, a.CreateTopics(ctx, client.TopicSpec{Name: "taken"}, client.TopicSpec{Name: "new"}), client.ErrTopicExists)

		topics, err := a.DescribeTopics(ctx, "taken", "absent", "new", "taken")
		adminFailsFor(t, err, map[string]error{"absent": client.ErrUnknownTopic})
		adminEqual(t, []string{topics[0].Name, topics[len(topics)-1].Name}, []string{"taken", "new"})
		adminFails(t, a.AddPartitions(ctx, "absent", 1), client.ErrUnknownTopic)
		adminFailsFor(t, a.DeleteTopics(ctx, "absent", "taken"), map[string]error{"absent": client.ErrUnknownTopic})
		adminEqual(t, adminPartitionCounts(t, a.Admin), map[string]int{"new": 3})
		if waited := time.Since(start); waited > time.Second {
			t.Errorf("the refusals took %v", waited)
		}
	})
}

func TestAdminRefusesBadArgumentsBeforeAskingABroker(t *testing.T) {
	adminTest(t, func(t *testing.T, a *adminRig) {
		ctx := t.Context()
		_, configErr := client.NewAdmin(client.AdminConfig{Brokers: []string{"127.0.0.1:1"}, Timeout: -time.Second})
		_, trimErr := a.Trim(ctx, client.Offsets{adminTP("t", 0): -1})
		for want, err := range map[string]error{
			"AdminConfig.Timeout":         configErr,
			"TopicSpec.Partitions":        a.CreateTopics(ctx, client.TopicSpec{Name: "t", Partitions: -1}),
			"TopicSpec.ReplicationFactor": a.CreateTopics(ctx, client.TopicSpec{Name: "t", ReplicationFactor: 1 << 16}),
			"TopicSpec.Replicas":          a.CreateTopics(ctx, client.TopicSpec{Name: "t", Partitions: 1, Replicas: [][]int32{{1}}}),
			"named twice":                 a.CreateTopics(ctx, client.TopicSpec{Name: "t"}, client.TopicSpec{Name: "t"}),
			"offset -1 is negative":       trimErr,
			"offset -2 is negative":       a.SetOffsets(ctx, "g", client.Offsets{adminTP("t", 0): -2}),
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got error %v, want one with %q", err, want)
			}
		}
		adminEqual(t, a.relay.Traffic().Accepted, 0)
	})
}

func TestAdminMakesAChangeOnceWhenItsReplyIsLost(t *testing.T) {
	adminTest(t, func(t *testing.T, a *adminRig) {
		ctx := t.Context()
		a.loseNextReply(kmsg.CreateTopics, func() {})
		adminOK(t, a.CreateTopics(ctx, client.TopicSpec{Name: "t"}))
		a.loseNextReply(kmsg.CreateTopics, func() {})
		adminFails(t, a.CreateTopics(ctx, client.TopicSpec{Name: "t"}), client.ErrTopicExists)

		a.loseNextReply(kmsg.CreatePartitions, func() {})
		adminOK(t, a.AddPartitions(ctx, "t", 1))
		adminEqual(t, adminPartitionCounts(t, a.Admin), map[string]int{"t": 4})

		adminOK(t, a.SetOffsets(ctx, "g", client.Offsets{adminTP("t", 0): 0}))
		a.loseNextReply(kmsg.DeleteGroups, func() {})
		adminOK(t, a.DeleteGroups(ctx, "g"))

		a.loseNextReply(kmsg.DeleteTopics, func() {})
		adminFailsFor(t, a.DeleteTopics(ctx, "t", "absent"), map[string]error{"absent": client.ErrUnknownTopic})
	})
}

func TestAdminSparesANewTopicWhenItRepeatsADeletion(t *testing.T) {
	adminTest(t, func(t *testing.T, a *adminRig) {
		other := adminOn(t, []string{nodetest.Addr}, a.node.Net)
		adminOK(t, a.CreateTopics(t.Context(), client.TopicSpec{Name: "t"}))
		a.loseNextReply(kmsg.DeleteTopics, func() { _ = other.CreateTopics(t.Context(), client.TopicSpec{Name: "t", Partitions: 9}) })
		adminOK(t, a.DeleteTopics(t.Context(), "t"))
		adminEqual(t, adminPartitionCounts(t, a.Admin), map[string]int{"t": 9})
	})
}

func TestAdminSaysWhenAnOutcomeIsUnknown(t *testing.T) {
	adminTest(t, func(t *testing.T, a *adminRig) {
		a.intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.CreateTopics {
				c.Hang()
			}
		})
		start := time.Now()
		err := a.CreateTopics(t.Context(), client.TopicSpec{Name: "t"})
		adminFails(t, err, client.ErrOutcomeUnknown)
		adminFails(t, err, client.ErrTimeout)
		adminEqual(t, time.Since(start), time.Minute)
	})
}

func TestAdminOutlivesCutConnectionsAndARestart(t *testing.T) {
	adminTest(t, func(t *testing.T, a *adminRig) {
		adminOK(t, a.CreateTopics(t.Context(), client.TopicSpec{Name: "a"}))
		a.relay.CloseConnections()
		adminOK(t, a.CreateTopics(t.Context(), client.TopicSpec{Name: "b"}))
		a.node.Kill()
		a.node.MustBoot()
		_, err := a.EndOffsets(t.Context(), "a", "b")
		adminOK(t, err)
		adminEqual(t, adminPartitionCounts(t, a.Admin), map[string]int{"a": 3, "b": 3})
	})
}

func TestAdminNamesAClusterThatItCannotReach(t *testing.T) {
	adminScripted(t, func(t *testing.T, a *client.Admin, brokers *clienttest.Cluster) {
		for id := range int32(3) {
			brokers.StopBroker(id)
		}
		err := a.CreateTopics(t.Context(), client.TopicSpec{Name: "t"})
		adminFails(t, err, client.ErrTimeout)
		if cause, ok := errors.AsType[*client.ConnectionError](err); !ok || !slices.Contains(brokers.Addrs, cause.Address) || errors.Is(err, client.ErrOutcomeUnknown) {
			t.Errorf("got %v, want a sure failure with a broker's address", err)
		}
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		adminFails(t, a.DeleteTopics(cancelled, "t"), context.Canceled)
		a.Close()
		adminFails(t, a.DeleteTopics(t.Context(), "t"), client.ErrClosed)
	})
}

func TestAdminFollowsTheControllerAndWaitsForEveryBroker(t *testing.T) {
	adminScripted(t, func(t *testing.T, a *client.Admin, brokers *clienttest.Cluster) {
		const delay = 3 * time.Second
		start := time.Now()
		brokers.Intercept(func(c *clienttest.Call) {
			switch {
			case c.Key == kmsg.CreateTopics && c.Broker == 0:
				brokers.SetController(1)
				c.Reply(&kmsg.CreateTopicsResponse{Topics: []kmsg.CreateTopicsResponseTopic{{Topic: "t", ErrorCode: kerr.NotController.Code}}})
			case c.Key == kmsg.CreateTopics:
				brokers.SetTopic("t", 2)
				c.Reply(&kmsg.CreateTopicsResponse{Topics: []kmsg.CreateTopicsResponseTopic{{Topic: "t"}}})
			case c.Key == kmsg.Metadata && c.Broker == 2 && time.Since(start) < delay:
				for _, topic := range c.Serve().(*kmsg.MetadataResponse).Topics {
					for i := range topic.Partitions {
						topic.Partitions[i].Leader = -1
					}
				}
			}
		})
		adminOK(t, a.CreateTopics(t.Context(), client.TopicSpec{Name: "t"}))
		if waited := time.Since(start); waited < delay || waited > delay+time.Second {
			t.Errorf("CreateTopics returned after %v, but the last broker knew the leaders after %v", waited, delay)
		}
	})
}

func TestAdminFailsWhatAReplyLeavesOut(t *testing.T) {
	adminTest(t, func(t *testing.T, a *adminRig) {
		a.intercept(func(c *clienttest.Call) {
			if resp, ok := c.Serve().(*kmsg.CreateTopicsResponse); ok {
				resp.Topics = resp.Topics[:1]
			}
		})
		err := a.CreateTopics(t.Context(), client.TopicSpec{Name: "a"}, client.TopicSpec{Name: "b"})
		adminFailsFor(t, err, map[string]error{"b": client.ErrProtocol})
	})
}

func TestAdminReadsAndAltersConfigs(t *testing.T) {
	adminTest(t, func(t *testing.T, a *adminRig) {
		ctx := t.Context()
		find := func(configs []client.Config, name string) client.Config {
			return configs[slices.IndexFunc(configs, func(c client.Config) bool { return c.Name == name })]
		}
		adminOK(t, a.CreateTopics(ctx, client.TopicSpec{Name: "t", Configs: map[string]string{"segment.ms": "5000"}}))
		adminOK(t, a.AlterTopicConfigs(ctx, "t", client.SetConfig("retention.ms", "1000"), client.ResetConfig("segment.ms"),
			client.AppendConfig("cleanup.policy", "compact")))
		adminOK(t, a.AlterTopicConfigs(ctx, "t", client.SubtractConfig("cleanup.policy", "delete")))
		adminFails(t, a.AlterTopicConfigs(ctx, "t", client.SetConfig("retention.ms", "7"), client.SetConfig("no.such", "1")), client.ErrInvalidConfig)
		topics, err := a.TopicConfigs(ctx, "t", "absent")
		adminFailsFor(t, err, map[string]error{"absent": client.ErrUnknownTopic})
		adminEqual(t, find(topics["t"], "retention.ms"), client.Config{Name: "retention.ms", Value: "1000", Source: client.SourceTopic})
		adminEqual(t, find(topics["t"], "cleanup.policy").Value, "compact")
		adminEqual(t, find(topics["t"], "segment.ms").Source, client.SourceDefault)

		cluster, err := a.DescribeCluster(ctx)
		adminOK(t, err)
		adminOK(t, a.AlterBrokerConfigs(ctx, client.AllBrokers, client.SetConfig("message.max.bytes", "2000")))
		adminOK(t, a.AlterBrokerConfigs(ctx, cluster.Controller, client.SetConfig("log.retention.ms", "3000")))
		broker, err := a.BrokerConfigs(ctx, cluster.Controller)
		adminOK(t, err)
		adminEqual(t, []client.ConfigSource{find(broker, "log.retention.ms").Source, find(broker, "message.max.bytes").Source, find(broker, "num.partitions").Source},
			[]client.ConfigSource{client.SourceBroker, client.SourceCluster, client.SourceStatic})
		shared, err := a.BrokerConfigs(ctx, client.AllBrokers)
		adminOK(t, err)
		adminEqual(t, find(shared, "message.max.bytes").Value, "2000")
	})
}

func TestAdminSendsARawRequestOnce(t *testing.T) {
	adminScripted(t, func(t *testing.T, a *client.Admin, brokers *clienttest.Cluster) {
		resp, err := a.RequestBroker(t.Context(), 2, kmsg.NewPtrInitProducerIDRequest())
		adminOK(t, err)
		adminEqual(t, resp.(*kmsg.InitProducerIDResponse).ProducerID, 1)
		adminEqual(t, brokers.Calls(kmsg.InitProducerID)[0].Broker, 2)

		brokers.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.ElectLeaders {
				c.Close()
			}
		})
		if _, err := a.Request(t.Context(), kmsg.NewPtrElectLeadersRequest()); err == nil || brokers.Count(kmsg.ElectLeaders) != 1 {
			t.Errorf("got error %v after %d requests, want an error after one", err, brokers.Count(kmsg.ElectLeaders))
		}
	})
}
