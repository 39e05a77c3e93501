// Package brokertest gives a Go test a real Kafka broker, or a cluster of them, in milliseconds. The nodes are those
// of "klamm serve", on disks in memory, and the test can kill them, cut their links and damage their disks.
//
//	cluster := brokertest.Start(t, brokertest.Nodes(3), brokertest.Topic("orders", 6))
//	// Give cluster.Addrs() to any Kafka client.
//	cluster.Kill(cluster.Leader("orders", 0))
//
// The brokers listen on loopback. Inside a testing/synctest bubble they open no socket, so that waiting costs no
// time; clients must then connect through [Cluster.Dial].
//
// Nodes are named by their ids, which count from 1. A call that is misused, or that waits two minutes in vain, fails
// the test with t.Fatal. When the test ends the cluster is stopped, and if the test has failed its log is shown.
package brokertest

import (
	"context"
	"maps"
	"net"
	"slices"
	"testing"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/testcluster"
)

// Option changes what [Start] starts.
type Option struct{ apply func(*plan) }

type plan struct {
	testcluster.Options
	topics []client.TopicSpec
}

// Nodes sets the number of brokers. The default is one.
func Nodes(n int) Option { return Option{func(p *plan) { p.Nodes = n }} }

// Controllers adds nodes that hold the metadata and no partitions, with ids from 1001.
// Without them, the first five brokers are the controllers too.
func Controllers(n int) Option { return Option{func(p *plan) { p.Controllers = n }} }

// Racks puts the brokers in racks, each in the next one in turn.
func Racks(racks ...string) Option { return Option{func(p *plan) { p.Racks = slices.Clone(racks) }} }

// Setting gives every node a setting under Kafka's name, such as "num.partitions".
//
// To secure the brokers, name their listener in "listener.security.protocol.map", as in "CLIENTS:SASL_SSL", and add
// Kafka's settings for it. The nodes then share a cluster.secret, unless the map has CONTROLLER too. The calls of
// [Cluster] need no credentials.
func Setting(key, value string) Option { return Option{func(p *plan) { p.Settings[key] = value }} }

// Topic creates a topic with up to three replicas. For other topics, use [Cluster.CreateTopic].
func Topic(name string, partitions int) Option {
	return Option{func(p *plan) { p.topics = append(p.topics, client.TopicSpec{Name: name, Partitions: partitions}) }}
}

// InMemory opens no socket even outside a testing/synctest bubble. Clients must connect through [Cluster.Dial].
func InMemory() Option { return Option{func(p *plan) { p.InMemory = true }} }

// Cluster is one node or more. Its methods are safe for concurrent use.
type Cluster struct {
	t      testing.TB
	engine *testcluster.Cluster
}

// Start starts a cluster, and returns once it is healthy.
func Start(t testing.TB, options ...Option) *Cluster {
	t.Helper()
	p := plan{Options: testcluster.Options{Settings: map[string]string{}}}
	for _, option := range options {
		option.apply(&p)
	}
	c := &Cluster{t, testcluster.Start(t, p.Options)}
	if len(p.topics) > 0 {
		c.engine.CreateTopics(p.topics...)
	}
	return c
}

// Addrs returns each broker's host and port, for a client to start from. They stay the same through restarts.
func (c *Cluster) Addrs() []string { return c.engine.Addrs() }

// Addr returns the host and port of one node.
func (c *Cluster) Addr(node int32) string {
	c.t.Helper()
	return c.engine.Addr(node)
}

// Dial connects to a node, as [net.Dialer.DialContext] would. Only a cluster in memory needs it.
func (c *Cluster) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return c.engine.Dial(ctx, network, address)
}

// Nodes returns the id of every node, whether it runs or not.
func (c *Cluster) Nodes() []int32 { return c.engine.Nodes() }

// TopicConfig describes a topic. Its zero value takes the cluster's defaults.
type TopicConfig struct {
	Partitions, ReplicationFactor int
	// Replicas lists the nodes of each partition, its leader first. It takes the place of both numbers.
	Replicas [][]int32
	// Settings are under Kafka's names, such as "cleanup.policy".
	Settings map[string]string
}

// CreateTopic creates a topic, and waits until each of its partitions has a leader.
func (c *Cluster) CreateTopic(name string, cfg TopicConfig) {
	c.t.Helper()
	c.engine.CreateTopics(client.TopicSpec{
		Name: name, Partitions: cfg.Partitions, ReplicationFactor: cfg.ReplicationFactor,
		Replicas: cfg.Replicas, Configs: maps.Clone(cfg.Settings),
	})
}

// Leader returns the node that leads a partition. While that node is down or paused, it waits for another.
// A node that is cut off still counts until the cluster has noticed.
func (c *Cluster) Leader(topic string, partition int32) int32 {
	c.t.Helper()
	return c.engine.Leader(topic, partition)
}

// InSync returns the nodes that are in sync in a partition.
func (c *Cluster) InSync(topic string, partition int32) []int32 {
	c.t.Helper()
	return slices.Sorted(slices.Values(c.engine.Partition(topic, partition).ISR))
}

// Coordinator returns the node that coordinates a group, and waits as [Cluster.Leader] does.
func (c *Cluster) Coordinator(group string) int32 {
	c.t.Helper()
	return c.engine.Coordinator(group)
}

// Controller returns the node that is the active controller, and waits as [Cluster.Leader] does.
func (c *Cluster) Controller() int32 {
	c.t.Helper()
	return c.engine.Controller()
}

// WaitHealthy waits until every node serves, and every partition has a leader and all its replicas in sync.
// It mends nothing, and fails at once if a node is down.
func (c *Cluster) WaitHealthy() {
	c.t.Helper()
	c.engine.WaitHealthy()
}
