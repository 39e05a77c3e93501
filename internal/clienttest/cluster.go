package clienttest

import (
	"context"
	"encoding/binary"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/record"
)

// Cluster is a set of scripted brokers, whose ids count from 0. Broker 0 is at first the controller
// and the coordinator of every group.
//
// They answer ApiVersions, Metadata, FindCoordinator, InitProducerId and Produce. Produce checks the
// leader, but no sequence numbers. Any other request fails the test unless a hook deals with it.
type Cluster struct {
	server
	// Addrs has each broker's address.
	Addrs []string

	state                   sync.Mutex
	listeners               []net.Listener // Nil while a broker is stopped.
	versions                map[int16]kmsg.ApiVersionsResponseApiKey
	fenced                  map[int32]bool
	topics                  []*topic
	controller, coordinator int32
	topicIDs                uint64
	producerIDs             int64
	calls                   []*Call
}

type topic struct {
	name       string
	id         [16]byte
	partitions []partition
	replicas   []int32 // Nil if each partition has only its leader.
}

type partition struct {
	leader, epoch int32
	batches       []record.Batch
	end           int64
}

// NewCluster starts brokers that have no topics, and claim the versions of the newest Kafka.
func NewCluster(t testing.TB, network *memnet.Network, brokers int) *Cluster {
	t.Helper()
	c := &Cluster{fenced: map[int32]bool{}}
	c.serve, c.arrived = c.answer, c.remember
	c.start(t, network)
	c.Imitate(kversion.Stable())
	c.state.Lock()
	defer c.state.Unlock()
	for id := range brokers {
		l := c.listen("127.0.0.1:0", int32(id), nil)
		c.listeners, c.Addrs = append(c.listeners, l), append(c.Addrs, l.Addr().String())
	}
	return c
}

// Dial connects to an address on the cluster's network.
func (c *Cluster) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return c.dial(ctx, network, address)
}

// Imitate claims the API versions of a release, such as kversion.V2_8_0().
func (c *Cluster) Imitate(release *kversion.Versions) {
	c.state.Lock()
	defer c.state.Unlock()
	c.versions = map[int16]kmsg.ApiVersionsResponseApiKey{}
	release.EachMaxKeyVersion(func(key, version int16) {
		c.versions[key] = kmsg.ApiVersionsResponseApiKey{ApiKey: key, MaxVersion: version}
	})
}

// SetVersions changes the range of one API. A negative maxVersion removes the API.
func (c *Cluster) SetVersions(key kmsg.Key, minVersion, maxVersion int16) {
	c.state.Lock()
	defer c.state.Unlock()
	c.versions[key.Int16()] = kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MinVersion: minVersion, MaxVersion: maxVersion}
	if maxVersion < 0 {
		delete(c.versions, key.Int16())
	}
}

// SetTopic creates a topic, or adds partitions to it, and returns its id. Partition n is led by
// broker n modulo their number, in epoch 0.
func (c *Cluster) SetTopic(name string, partitions int) [16]byte {
	c.state.Lock()
	defer c.state.Unlock()
	t := c.find(name, [16]byte{})
	if t == nil {
		t = &topic{name: name}
		c.topicIDs++
		binary.BigEndian.PutUint64(t.id[:], c.topicIDs)
		c.topics = append(c.topics, t)
	}
	for n := len(t.partitions); n < partitions; n++ {
		t.partitions = append(t.partitions, partition{leader: int32(n % len(c.Addrs))})
	}
	return t.id
}

// DeleteTopic removes a topic. If it is created again it has another id.
func (c *Cluster) DeleteTopic(name string) {
	c.state.Lock()
	defer c.state.Unlock()
	c.topics = slices.DeleteFunc(c.topics, func(t *topic) bool { return t.name == name })
}

// SetLeader moves a partition. Leader -1 leaves it with none.
func (c *Cluster) SetLeader(topic string, partition, leader, epoch int32) {
	c.state.Lock()
	defer c.state.Unlock()
	p := &c.find(topic, [16]byte{}).partitions[partition]
	p.leader, p.epoch = leader, epoch
}

// SetReplicas gives every partition of a topic these replicas, all in sync.
func (c *Cluster) SetReplicas(topic string, replicas ...int32) {
	c.state.Lock()
	defer c.state.Unlock()
	c.find(topic, [16]byte{}).replicas = replicas
}

// Fence drops a broker from Metadata's list of brokers, and leaves its connections open.
func (c *Cluster) Fence(id int32) {
	c.state.Lock()
	defer c.state.Unlock()
	c.fenced[id] = true
}

// SetController changes the controller that Metadata names.
func (c *Cluster) SetController(broker int32) {
	c.state.Lock()
	defer c.state.Unlock()
	c.controller = broker
}

// SetCoordinator changes the broker that FindCoordinator names.
func (c *Cluster) SetCoordinator(broker int32) {
	c.state.Lock()
	defer c.state.Unlock()
	c.coordinator = broker
}

// StopBroker closes a broker's port and connections, and drops it from Metadata's list of brokers.
// It keeps its roles until the test moves them.
func (c *Cluster) StopBroker(id int32) {
	c.state.Lock()
	_ = c.listeners[id].Close()
	c.listeners[id] = nil
	c.state.Unlock()
	c.closeIf(func(conn *conn) bool { return conn.broker == id })
}

// StartBroker brings a stopped broker back at its address.
func (c *Cluster) StartBroker(id int32) {
	c.state.Lock()
	defer c.state.Unlock()
	c.listeners[id] = c.listen(c.Addrs[id], id, nil)
}

// Calls returns the requests of a kind in their order of arrival, with those that wait to be served.
// Only their fields are for use outside a hook.
func (c *Cluster) Calls(key kmsg.Key) []*Call {
	c.state.Lock()
	defer c.state.Unlock()
	return slices.DeleteFunc(slices.Clone(c.calls), func(call *Call) bool { return call.Key != key })
}

// Forget empties the lists that Calls and Batches return, for a test that watches the heap.
func (c *Cluster) Forget() {
	c.state.Lock()
	defer c.state.Unlock()
	c.calls = nil
	for _, t := range c.topics {
		for n := range t.partitions {
			t.partitions[n].batches = nil
		}
	}
}

// Batches returns what a partition has stored, with offsets filled in.
func (c *Cluster) Batches(topic string, partition int32) []record.Batch {
	c.state.Lock()
	defer c.state.Unlock()
	return slices.Clone(c.find(topic, [16]byte{}).partitions[partition].batches)
}

func (c *Cluster) remember(call *Call) {
	c.state.Lock()
	defer c.state.Unlock()
	c.calls = append(c.calls, call)
}

// find returns the topic with that name or that id, or nil.
func (c *Cluster) find(name string, id [16]byte) *topic {
	for _, t := range c.topics {
		if t.name == name || t.id == id {
			return t
		}
	}
	return nil
}
