package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/klamm-io/klamm/client"
)

// maxQuorumSilence is how long a node that is only a controller may be unheard before it counts as down.
const maxQuorumSilence = 5 * time.Second

// clusterState is what a cluster has said of itself.
type clusterState struct {
	id         string
	nodes      map[int32]*nodeState
	partitions []*partitionState // In order.
	// controller is the quorum's leader, or -1 if there is no quorum to ask.
	controller int32
	// controllerErr is why the controller could not be asked. The voters and the moves are then unknown.
	controllerErr error
}

// nodeState is a broker, a member of the quorum, or a holder of replicas.
type nodeState struct {
	client.BrokerInfo
	registered bool // As a broker.
	up         bool
	voter      bool
	member     *client.QuorumMember
	cordoned   bool
	// bytes has the size of each replica. It is nil unless the node has told, and then dirsErr may say why not.
	bytes   map[client.TopicPartition]int64
	dirsErr error

	replicas, leads int
}

type partitionState struct {
	topic string
	client.PartitionInfo
	move  client.Reassignment // Zero unless it is moving.
	bytes int64               // Of the largest replica that is known.
}

func (p *partitionState) name() client.TopicPartition {
	return client.TopicPartition{Topic: p.topic, Partition: p.Partition}
}

func (p *partitionState) moving() bool     { return p.move.Replicas != nil }
func (p *partitionState) leaderless() bool { return p.Leader < 0 }

// target returns the replicas that the partition has, or is moving to.
func (p *partitionState) target() []int32 {
	if p.moving() {
		return p.move.Target()
	}
	return p.Replicas
}

// misled reports whether the preferred leader could lead, and does not.
func (p *partitionState) misled() bool {
	return !p.moving() && !p.leaderless() && len(p.Replicas) > 0 && p.Leader != p.Replicas[0] && slices.Contains(p.InSync, p.Replicas[0])
}

// survey asks the cluster about itself. It waits only briefly for the controller and for each node, since a person
// who asks may be looking for just such a fault.
func (s *session) survey(ctx context.Context) (*clusterState, error) {
	info, err := s.admin.DescribeCluster(ctx)
	if err != nil {
		return nil, err
	}
	brokers, err := s.admin.ListBrokers(ctx)
	if err != nil {
		return nil, err
	}
	c := &clusterState{id: info.ID, nodes: map[int32]*nodeState{}, controller: -1}
	var alive []int32
	for _, b := range brokers {
		if c.nodes[b.ID] = (&nodeState{BrokerInfo: b, registered: true, up: !b.Fenced}); !b.Fenced {
			alive = append(alive, b.ID)
		}
	}

	var (
		calls                        sync.WaitGroup
		quorum                       client.QuorumInfo
		moves                        map[client.TopicPartition]client.Reassignment
		dirs                         map[int32][]client.LogDir
		quorumErr, movesErr, dirsErr error
	)
	brief, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	calls.Go(func() { quorum, quorumErr = s.admin.DescribeQuorum(brief) })
	calls.Go(func() { moves, movesErr = s.admin.ListReassignments(brief) })
	calls.Go(func() { dirs, dirsErr = s.admin.DescribeLogDirs(brief, alive...) })
	calls.Wait()
	topics, err := s.admin.DescribePartitions(ctx)
	if err != nil {
		return nil, err
	}

	if c.controllerErr = movesErr; quorumErr == nil {
		c.addQuorum(quorum)
	} else if !errors.Is(quorumErr, client.ErrUnsupportedVersion) {
		c.controllerErr = quorumErr
	}
	c.addDirs(dirs, dirsErr)
	c.addTopics(topics, moves)
	return c, nil
}

// surveyToChange is survey for a command that can do nothing without a controller.
func (s *session) surveyToChange(ctx context.Context) (*clusterState, error) {
	c, err := s.survey(ctx)
	if err == nil && c.controllerErr != nil {
		return nil, fmt.Errorf(`the controller does not answer, so nothing can be changed; see "klamm cluster status": %w`, c.controllerErr)
	}
	return c, err
}

func (c *clusterState) node(id int32) *nodeState {
	if c.nodes[id] == nil {
		c.nodes[id] = &nodeState{BrokerInfo: client.BrokerInfo{ID: id}}
	}
	return c.nodes[id]
}

func (c *clusterState) addQuorum(q client.QuorumInfo) {
	c.controller = q.Leader
	var now time.Time // By the controller's clock.
	for _, m := range q.Voters {
		if m.LastFetch.After(now) {
			now = m.LastFetch
		}
	}
	for i, m := range slices.Concat(q.Voters, q.Observers) {
		voter, heard := i < len(q.Voters), m.ID == q.Leader || now.Sub(m.LastFetch) < maxQuorumSilence
		known := c.nodes[m.ID]
		if !voter && (known == nil && !heard || known != nil && known.voter) {
			continue // Kafka lists an observer for some minutes after it has gone. A voter's new folder is one too.
		}
		n := c.node(m.ID)
		if n.member, n.voter = &m, voter; !n.registered {
			n.up = heard
		}
	}
}

func (c *clusterState) addDirs(dirs map[int32][]client.LogDir, err error) {
	if partial, ok := errors.AsType[*client.PartialError[int32]](err); ok {
		for id, err := range partial.Failed {
			if errors.Is(err, client.ErrNoBroker) { // It has been fenced since it was listed.
				c.nodes[id].up = false
			} else {
				c.nodes[id].dirsErr = err
			}
		}
	}
	for id, dirs := range dirs {
		n := c.nodes[id]
		n.bytes, n.cordoned = replicaBytes(dirs), len(dirs) > 0
		for _, d := range dirs {
			if n.cordoned = n.cordoned && d.Cordoned; d.Err != nil {
				n.dirsErr = fmt.Errorf("folder %q: %w", d.Path, d.Err)
			}
		}
	}
}

func replicaBytes(dirs []client.LogDir) map[client.TopicPartition]int64 {
	bytes := map[client.TopicPartition]int64{}
	for _, d := range dirs {
		maps.Copy(bytes, d.Bytes)
	}
	return bytes
}

func (c *clusterState) addTopics(topics []client.TopicInfo, moves map[client.TopicPartition]client.Reassignment) {
	for _, t := range topics {
		for _, info := range t.Partitions {
			p := &partitionState{topic: t.Name, PartitionInfo: info}
			p.move = moves[p.name()]
			for _, id := range p.Replicas {
				n := c.node(id)
				if n.replicas++; id == p.Leader {
					n.leads++
				}
				p.bytes = max(p.bytes, n.bytes[p.name()])
			}
			c.partitions = append(c.partitions, p)
		}
	}
}

// nodeIDs returns the nodes that meet a condition, in order.
func (c *clusterState) nodeIDs(match func(*nodeState) bool) []int32 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.nodes)), func(id int32) bool { return !match(c.nodes[id]) })
}

// partitionsWhere returns the partitions that meet a condition, in order.
func (c *clusterState) partitionsWhere(match func(*partitionState) bool) []*partitionState {
	return slices.DeleteFunc(slices.Clone(c.partitions), func(p *partitionState) bool { return !match(p) })
}

// inTopics returns the test for a partition of the topics that a user has named, or of any if there are none.
func (c *clusterState) inTopics(topics []string) (func(*partitionState) bool, error) {
	exists, named := map[string]bool{}, map[string]bool{}
	for _, p := range c.partitions {
		exists[p.topic] = true
	}
	for _, topic := range topics {
		if named[topic] = true; !exists[topic] {
			return nil, fmt.Errorf(`there is no topic %q; see "klamm topic list"`, topic)
		}
	}
	return func(p *partitionState) bool { return len(topics) == 0 || named[p.topic] }, nil
}

// serving reports whether the node is a broker that is running.
func (n *nodeState) serving() bool { return n.registered && n.up }

// barred reports whether Kafka refuses any new assignment that names the node, even one that only keeps it.
func (n *nodeState) barred() bool { return n.cordoned || !n.registered }

// open reports whether the node can be given replicas.
func (n *nodeState) open() bool { return n.serving() && !n.cordoned && n.bytes != nil }
