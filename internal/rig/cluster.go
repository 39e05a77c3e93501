package rig

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// racks is how many racks the nodes of a cluster take turns in: r1, r2 and so on.
const racks = 3

// ClusterOptions describe a cluster. Each node gets a folder inside Dir.
type ClusterOptions struct {
	Options
	// Brokers is how many nodes hold partitions; zero means three.
	Brokers int
	// Controllers is how many further nodes are only controllers. With none,
	// every broker is a controller too.
	Controllers int
	// DynamicQuorum names the controllers in controller.quorum.bootstrap.servers,
	// in place of controller.quorum.voters, so that voters can be added and removed.
	DynamicQuorum bool
	// Relayed passes the traffic between nodes through this program, so that
	// [Cluster.Cut] works. It needs Linux.
	Relayed bool
}

// Node is a process of a cluster.
type Node struct {
	*Broker
	// ID is the node's node.id.
	ID int32
	// Rack is the node's broker.rack. It is empty if the node is only a controller.
	Rack string
	// ControllerAddr is where others reach its controller listener, if it has one.
	ControllerAddr string

	listeners, advertised []string
}

// Cluster is a group of processes, all klamm or all Kafka, from the same KRaft properties.
type Cluster struct {
	// Nodes have the ids 1, 2 and so on. Brokers are the first of them, and Controllers the last.
	Nodes, Brokers, Controllers []*Node

	network *network // Nil unless the cluster is relayed.
}

// StartCluster starts a cluster of the broker that KLAMM_TEST_BROKER names, as [Start] does for one node.
func StartCluster(ctx context.Context, opts ClusterOptions) (*Cluster, error) {
	if err := opts.readEnvironment(); err != nil {
		return nil, err
	}
	if TestingKafka() {
		return StartKafkaCluster(ctx, opts)
	}
	return StartKlammCluster(ctx, opts)
}

// StartKlammCluster builds klamm, starts a cluster of it, and returns once that is healthy.
func StartKlammCluster(ctx context.Context, opts ClusterOptions) (*Cluster, error) {
	binary, err := BuildKlamm()
	if err != nil {
		return nil, err
	}
	return startCluster(ctx, opts, func(_ *Cluster, n *Node) error {
		n.argv = []string{n.pin(binary), "serve", "--config", n.Properties()}
		return nil
	})
}

// StartKafkaCluster starts a cluster of Apache Kafka, and returns once that is healthy.
func StartKafkaCluster(ctx context.Context, opts ClusterOptions) (*Cluster, error) {
	k, err := installKafka(ctx, opts.Options)
	if err != nil {
		return nil, err
	}
	return startCluster(ctx, opts, func(c *Cluster, n *Node) error {
		if !opts.DynamicQuorum || n.ControllerAddr == "" {
			return k.prepareKRaft(ctx, n.Broker)
		}
		return k.prepareKRaft(ctx, n.Broker, "--initial-controllers", c.listControllers(func(n *Node) string {
			directory := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "klamm-rig-%06d", n.ID))
			return fmt.Sprintf("%d@%s:%s", n.ID, n.ControllerAddr, directory)
		}))
	})
}

// startCluster calls prepare for all nodes at once, when their properties are written, to set their commands.
func startCluster(ctx context.Context, opts ClusterOptions, prepare func(*Cluster, *Node) error) (*Cluster, error) {
	c, err := layOut(opts)
	if err != nil {
		return nil, err
	}
	errs := make([]error, len(c.Nodes))
	var group sync.WaitGroup
	for i, n := range c.Nodes {
		group.Go(func() {
			if errs[i] = n.writeProperties(c.settings(n, opts), opts.Security.settings(n.Secured, opts.Settings)); errs[i] == nil {
				errs[i] = prepare(c, n)
			}
		})
	}
	group.Wait()
	err = errors.Join(errs...)
	for _, n := range c.Nodes {
		if err == nil {
			err = n.Launch()
		}
	}
	if err == nil {
		err = c.AwaitHealthy(ctx)
	}
	if err == nil {
		var brokers []*Broker
		for _, n := range c.Brokers {
			brokers = append(brokers, n.Broker)
		}
		err = opts.Security.addUsers(ctx, brokers...)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// layOut chooses each node's roles, addresses and paths, and starts nothing.
func layOut(opts ClusterOptions) (*Cluster, error) {
	if opts.Dir == "" {
		return nil, errors.New("no folder for the cluster; set Options.Dir")
	}
	c, brokers := new(Cluster), cmp.Or(opts.Brokers, 3)
	if opts.Relayed {
		c.network = newNetwork(c)
	}
	for i := range brokers + opts.Controllers {
		own := opts.Options
		own.Dir = filepath.Join(opts.Dir, fmt.Sprint("node-", i+1))
		b, err := newBroker(own)
		if err != nil {
			return nil, err
		}
		n := &Node{Broker: b, ID: int32(i + 1)}
		c.Nodes = append(c.Nodes, n)
		if i < brokers {
			if err := c.addBroker(n); err != nil {
				return nil, err
			}
		}
		if i >= brokers || opts.Controllers == 0 {
			if err := c.addController(n); err != nil {
				return nil, err
			}
		}
	}
	return c, nil
}

func (c *Cluster) addBroker(n *Node) (err error) {
	n.Rack = fmt.Sprint("r", len(c.Brokers)%racks+1)
	n.listeners, n.advertised = []string{n.clientListeners()}, []string{n.clientListeners()}
	c.Brokers = append(c.Brokers, n)
	if c.network != nil { // Replication gets a listener of its own, so that clients bypass the relay.
		_, _, err = c.addPeerListener(n, "INTERNAL")
	}
	return err
}

func (c *Cluster) addController(n *Node) error {
	bound, advertised, err := c.addPeerListener(n, "CONTROLLER")
	if n.ControllerAddr = advertised; n.Rack == "" {
		n.Addr, n.Secured = bound, nil
	}
	c.Controllers = append(c.Controllers, n)
	return err
}

// addPeerListener gives a node a listener for other nodes, behind a relay if the cluster has them.
func (c *Cluster) addPeerListener(n *Node, name string) (bound, advertised string, err error) {
	if bound, err = FreeAddr(); err != nil {
		return "", "", err
	}
	if advertised = bound; c.network != nil {
		if advertised, err = FreeAddr(); err != nil {
			return "", "", err
		}
		n.relays = append(n.relays, &relay{network: c.network, node: n, addr: advertised, target: bound})
	}
	n.listeners, n.advertised = append(n.listeners, name+"://"+bound), append(n.advertised, name+"://"+advertised)
	return bound, advertised, nil
}

func (c *Cluster) settings(n *Node, opts ClusterOptions) map[string]string {
	s := map[string]string{
		"node.id":                        fmt.Sprint(n.ID),
		"listeners":                      strings.Join(n.listeners, ","),
		"advertised.listeners":           strings.Join(n.advertised, ","),
		"controller.listener.names":      "CONTROLLER",
		"listener.security.protocol.map": protocolMap,
	}
	var roles []string
	if n.Rack != "" {
		roles = append(roles, "broker")
		s["broker.rack"] = n.Rack
		s["replica.selector.class"] = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
		if opts.Relayed {
			s["inter.broker.listener.name"] = "INTERNAL"
		}
	}
	if n.ControllerAddr != "" {
		roles = append(roles, "controller")
	}
	s["process.roles"] = strings.Join(roles, ",")
	if opts.DynamicQuorum {
		s["controller.quorum.bootstrap.servers"] = c.listControllers(func(n *Node) string { return n.ControllerAddr })
	} else {
		s["controller.quorum.voters"] = c.listControllers(func(n *Node) string { return fmt.Sprint(n.ID, "@", n.ControllerAddr) })
	}
	return s
}

func (c *Cluster) listControllers(format func(*Node) string) string {
	var list []string
	for _, n := range c.Controllers {
		list = append(list, format(n))
	}
	return strings.Join(list, ",")
}

// Addrs returns the brokers' addresses for clients.
func (c *Cluster) Addrs() []string {
	var addrs []string
	for _, n := range c.Brokers {
		addrs = append(addrs, n.Addr)
	}
	return addrs
}

// AwaitHealthy returns once every node answers, and every broker says that all
// brokers are up and that every partition has a leader and all replicas in sync.
func (c *Cluster) AwaitHealthy(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for _, n := range c.Nodes { // First, so that the error is about a node that has ended, and not about its peers.
		if err := n.await(ctx, ping); err != nil {
			return err
		}
	}
	for _, n := range c.Brokers {
		if err := n.await(ctx, c.checkHealth); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) checkHealth(ctx context.Context, addr string) error {
	resp, err := Ask[*kmsg.MetadataResponse](ctx, addr, &kmsg.MetadataRequest{Version: 8})
	if err != nil {
		return err
	}
	if len(resp.Brokers) != len(c.Brokers) {
		return fmt.Errorf("it knows %d of the %d brokers", len(resp.Brokers), len(c.Brokers))
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if p.Leader < 0 || len(p.ISR) < len(p.Replicas) {
				return fmt.Errorf("partition %d of %q has leader %d, and %v in sync of %v", p.Partition, *topic.Topic, p.Leader, p.ISR, p.Replicas)
			}
		}
	}
	return nil
}

// ActiveController returns the node that leads the quorum. It asks the first broker, which must be running.
func (c *Cluster) ActiveController(ctx context.Context) (leader *Node, err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	req := &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{
		Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}},
	}}}
	err = c.Brokers[0].await(ctx, func(ctx context.Context, addr string) error {
		resp, err := Ask[*kmsg.DescribeQuorumResponse](ctx, addr, req)
		if err != nil {
			return err
		}
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode == 0 && p.LeaderID > 0 && int(p.LeaderID) <= len(c.Nodes) {
					leader = c.Nodes[p.LeaderID-1]
					return nil
				}
			}
		}
		return fmt.Errorf("it names no leader of the quorum: %+v", *resp)
	})
	return leader, err
}

// Close kills every node.
func (c *Cluster) Close() {
	for _, n := range c.Nodes {
		n.Kill()
	}
	if c.network != nil {
		c.network.close()
	}
}
