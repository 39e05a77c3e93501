package cluster

import (
	"cmp"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/transport"
)

// Snapshot is what was known of the cluster at one moment. Nothing in it ever changes.
type Snapshot struct {
	ClusterID string
	// Controller is the broker that takes administrative requests, or -1.
	Controller int32
	Brokers    map[int32]Broker
	// Topics has the topics in use, including those that the cluster refused to describe.
	Topics map[string]*Topic
	// Err is why the latest refresh failed, or nil. The rest is then from before it.
	Err error

	round     uint64    // The number of the latest refresh.
	takenAt   time.Time // When it ended.
	learnedAt time.Time // When the latest that succeeded did.
	changed   chan struct{}
}

// Broker is a member of the cluster.
type Broker struct {
	transport.Node
	Rack string
}

// NewBroker returns the Broker for the fields of a reply.
func NewBroker(id int32, host string, port int32, rack *string) Broker {
	b := Broker{Node: transport.Node{ID: id, Address: net.JoinHostPort(host, strconv.Itoa(int(port)))}}
	if rack != nil {
		b.Rack = *rack
	}
	return b
}

// endpoint is the form in which the replies to fetches describe a broker.
type endpoint = struct {
	NodeID      int32
	Host        string
	Port        int32
	Rack        *string
	UnknownTags kmsg.Tags
}

// BrokersAt returns the brokers that a reply describes beside its new leaders.
func BrokersAt[E ~endpoint](endpoints []E) []Broker {
	brokers := make([]Broker, len(endpoints))
	for i := range endpoints {
		e := endpoint(endpoints[i])
		brokers[i] = NewBroker(e.NodeID, e.Host, e.Port, e.Rack)
	}
	return brokers
}

// Topic describes a topic. Snapshots share the same *Topic for as long as it does not change.
type Topic struct {
	Name string
	// ID is zero if the cluster has no topic ids.
	ID [16]byte
	// Generation grows when the topic is found to have been deleted and created again. Offsets
	// and leader epochs of different generations have nothing to do with each other. The count
	// starts again if the topic drops out of use, so one who relies on it must hold the topic.
	Generation int
	Internal   bool
	// Err is the cluster's refusal to describe the topic, which then has no Partitions.
	Err error
	// Partitions is indexed by partition, and Available lists those that have a leader.
	Partitions []Partition
	Available  []int32

	used *atomic.Bool
}

// Partition describes a partition. Leader and LeaderEpoch are -1 if they are not known.
type Partition struct {
	Leader, LeaderEpoch int32
	Replicas, ISR       []int32
}

// TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// Compare orders partitions by topic, and then by number.
func (tp TopicPartition) Compare(other TopicPartition) int {
	return cmp.Or(cmp.Compare(tp.Topic, other.Topic), cmp.Compare(tp.Partition, other.Partition))
}

// Changed returns a channel that is closed once there is a newer snapshot, or the Cluster is closed.
func (s *Snapshot) Changed() <-chan struct{} { return s.changed }

// Age is the time since a refresh last succeeded, or zero before the first.
func (s *Snapshot) Age() time.Duration {
	if s.learnedAt.IsZero() {
		return 0
	}
	return time.Since(s.learnedAt)
}

// Topic returns a topic, or nil if it is not known, and notes that it is in use.
func (s *Snapshot) Topic(name string) *Topic {
	t := s.Topics[name]
	if t != nil && !t.used.Load() { // A store each time would make all senders contend for the flag.
		t.used.Store(true)
	}
	return t
}

// Leader returns the leader of a partition and its epoch, if the partition is known and has one.
func (s *Snapshot) Leader(topic string, partition int32) (leader transport.Node, epoch int32, ok bool) {
	t := s.Topic(topic)
	if t == nil || partition < 0 || int(partition) >= len(t.Partitions) {
		return transport.Node{}, -1, false
	}
	p := &t.Partitions[partition]
	broker, ok := s.Brokers[p.Leader]
	return broker.Node, p.LeaderEpoch, ok
}

func (s *Snapshot) nodes() []transport.Node {
	nodes := make([]transport.Node, 0, len(s.Brokers))
	for _, b := range s.Brokers {
		nodes = append(nodes, b.Node)
	}
	return nodes
}

// findAvailable sets Available from the leaders.
func (t *Topic) findAvailable(brokers map[int32]Broker) {
	t.Available = make([]int32, 0, len(t.Partitions))
	for i, p := range t.Partitions {
		if _, ok := brokers[p.Leader]; ok {
			t.Available = append(t.Available, int32(i))
		}
	}
}
