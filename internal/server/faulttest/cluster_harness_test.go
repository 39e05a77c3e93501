package faulttest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	klamm "github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/testcluster"
)

// The topic and the group of a trial.
const (
	orders   = "orders"
	shippers = "shippers"
)

// atOnce is too short for any timeout to have played a part.
const atOnce = 500 * time.Millisecond

var (
	ordersPartition = klamm.TopicPartition{Topic: orders}

	threeNodes = testcluster.Options{Nodes: 3}
	// With a controller apart, metadata can change however many brokers are down.
	threeBrokers = testcluster.Options{Nodes: 3, Controllers: 1}
)

// The ways in which nodes end.
var endings = map[string]func(*trial, ...int32){
	"stopped": (*trial).Stop, "killed": (*trial).Kill, "switched off": (*trial).CutPower,
}

// trial is a cluster in a bubble, and what it has promised about the first partition of one topic.
type trial struct {
	*testcluster.Cluster
	t *testing.T

	mu    sync.Mutex
	acked map[int64]string // By offset.
}

// try runs a test on a healthy cluster.
func try(t *testing.T, opts testcluster.Options, test func(*trial)) {
	tryUnstarted(t, opts, func(c *trial) {
		c.Restart(c.Nodes()...)
		c.WaitHealthy()
		test(c)
	})
}

func tryUnstarted(t *testing.T, opts testcluster.Options, test func(*trial)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		test(&trial{Cluster: testcluster.New(t, with(opts, "offsets.topic.num.partitions=3")), t: t, acked: map[int64]string{}})
	})
}

// tryEach runs a test on a cluster of its own for each variant.
func tryEach[V any](t *testing.T, opts testcluster.Options, variants map[string]V, test func(*trial, V)) {
	for name, variant := range variants {
		t.Run(name, func(t *testing.T) { try(t, opts, func(c *trial) { test(c, variant) }) })
	}
}

// with adds settings, each of them KEY=VALUE.
func with(opts testcluster.Options, settings ...string) testcluster.Options {
	all := settingsOf(settings)
	maps.Copy(all, opts.Settings)
	opts.Settings = all
	return opts
}

func settingsOf(pairs []string) map[string]string {
	settings := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		settings[key] = value
	}
	return settings
}

// victims choose a node by whether the quorum must get over its loss too.
var victims = map[string]func(*trial) int32{
	"the controller": (*trial).Controller,
	"another node":   func(c *trial) int32 { return c.others(c.Controller())[0] },
}

func (c *trial) others(id int32) []int32 {
	return slices.DeleteFunc(c.Nodes(), func(other int32) bool { return other == id })
}

// ledBy returns all nodes, with one of them first.
func (c *trial) ledBy(id int32) []int32 { return append([]int32{id}, c.others(id)...) }

func (c *trial) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// require stops the test unless a fact holds.
func (c *trial) require(fact bool, format string, args ...any) {
	c.t.Helper()
	if !fact {
		c.t.Fatalf(format, args...)
	}
}

// within waits until a fact holds, for no longer than limit.
func (c *trial) within(limit time.Duration, what string, fact func() bool) {
	c.t.Helper()
	notYet := errors.New("not yet")
	err := testcluster.Poll(limit, func() error {
		if fact() {
			return nil
		}
		return notYet
	})
	c.require(err == nil, "waited %v for %s; the partition is %+v", limit, what, c.Newest().Topic(orders))
}

// throughout watches a fact for a time.
func (c *trial) throughout(d time.Duration, what string, fact func() bool) {
	c.t.Helper()
	for began := time.Now(); time.Since(began) < d; time.Sleep(20 * time.Millisecond) {
		c.require(fact(), "after %v it is no longer true that %s; the partition is %+v", time.Since(began), what, c.Newest().Topic(orders))
	}
}

func (c *trial) create(replicas []int32, settings ...string) {
	c.t.Helper()
	c.CreateTopics(klamm.TopicSpec{Name: orders, Replicas: [][]int32{replicas}, Configs: settingsOf(settings)})
}

func (c *trial) state() metadata.Partition { return c.Partition(orders, 0) }
func (c *trial) leader() int32             { return c.Leader(orders, 0) }
func (c *trial) leaderless() bool          { return c.state().Leader == metadata.NoLeader }

func (c *trial) awaitISR(ids ...int32) {
	c.t.Helper()
	slices.Sort(ids)
	c.within(time.Minute, fmt.Sprint("the in-sync set ", ids), func() bool {
		return slices.Equal(slices.Sorted(slices.Values(c.state().ISR)), ids)
	})
	synctest.Wait()
}

func (c *trial) awaitServing(ids ...int32) {
	c.t.Helper()
	for _, id := range ids {
		c.within(time.Minute, fmt.Sprint("node ", id, " to serve"), func() bool { return c.Image(id) != nil })
	}
}

// prefer has the first replica lead, once the cluster is healthy.
func (c *trial) prefer() {
	c.t.Helper()
	c.WaitHealthy()
	_, err := c.Admin().ElectLeaders(c.t.Context(), klamm.PreferredElection, ordersPartition)
	c.must(err)
	c.require(c.leader() == c.state().Replicas[0], "the preferred replica does not lead %+v", c.state())
}

func (c *trial) reassign(replicas ...int32) {
	c.t.Helper()
	c.must(c.Admin().Reassign(c.t.Context(), map[klamm.TopicPartition][]int32{ordersPartition: replicas}))
}

func (c *trial) dial(id int32) *nodetest.Conn {
	c.t.Helper()
	conn, err := c.Dial(c.t.Context(), "tcp", c.Addr(id))
	c.must(err)
	return nodetest.NewConn(c.t, conn)
}

// Admin returns a new client each time, so that it knows the nodes that there are now.
func (c *trial) Admin() *klamm.Admin {
	c.t.Helper()
	admin, err := klamm.NewAdmin(klamm.AdminConfig{
		Brokers: c.Addrs(), Logger: c.Logger(), Connection: klamm.Connection{Dial: c.Dial, SetupTimeout: time.Second},
	})
	c.must(err)
	c.t.Cleanup(admin.Close)
	return admin
}
