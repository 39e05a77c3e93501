package config

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Voter is one item of controller.quorum.voters.
type Voter struct {
	NodeID  int32
	Address string // HOST:PORT.
}

const rackAwareSelector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"

func (d *draft) clusterKeys() []key {
	return []key{
		{
			name: "process.roles", def: "broker,controller", value: list{"broker, controller or both", d.setRoles},
			doc: "A broker keeps partitions and serves clients. A controller may vote on the metadata log, and lead it.",
		},
		{
			name: "controller.quorum.voters", value: list{"ID@HOST:PORT, ...", d.setVoters},
			doc: "The controllers that vote, the same on every node. A first start needs all of them. If it is not set, the cluster chooses its voters.",
		},
		{
			name: "controller.quorum.bootstrap.servers", value: addresses(&d.Bootstrap),
			doc: "The controllers at which a node finds its cluster, or with which it forms one. There is no format step.",
		},
		{
			name: "cluster.join", value: addresses(&d.Join),
			doc: "Nodes of a running cluster that this one asks to take it in; `--join` sets it. Off loopback, it needs `cluster.secret`, or else `controller.listener.names` and `inter.broker.listener.name`. Kafka has no such key.",
		},
		{
			name: "initial.broker.registration.timeout.ms", def: "60000", value: millis(&d.InitialRegistrationTimeout, 1, maxInt),
			doc: "How long a starting node tries to reach its cluster before it gives up.",
		},
		{
			name: "broker.session.timeout.ms", def: "3000", value: millis(&d.SessionTimeout, 100, maxInt),
			doc: "A node that is silent for this long loses its partitions. One whose process has died loses them at once. Give every node the same value. Kafka's default is 9000.",
		},
		{
			name: "controlled.shutdown.enable", def: "true", value: boolean{&d.ControlledShutdown},
			doc: "Hand leadership to other replicas before stopping.",
		},
		{
			name: "auto.leader.rebalance.enable", def: "true", value: boolean{&d.AutoLeaderRebalance},
			doc: "Return each partition's leadership to its first replica, once that is in sync.",
		},
		{
			name: "leader.imbalance.check.interval.seconds", def: "5", value: duration(&d.LeaderImbalanceCheckInterval, time.Second, 1, maxLong),
			doc: "How often leadership is returned. Kafka's default is 300.",
		},
		{
			name: "replica.lag.time.max.ms", def: "30000", value: millis(&d.ReplicaLagTimeMax, 1, maxLong),
			doc: "A follower that has not caught up for this long leaves the in-sync set.",
		},
		{
			name: "replica.fetch.max.bytes", def: "1048576", value: number(&d.ReplicaFetchMaxBytes, 0, maxInt),
			doc: "The most bytes of one partition that a follower is sent at a time. The first batch is sent even if it is larger.",
		},
		{
			name: "replica.selector.class", def: rackAwareSelector, value: selector{line{new(string)}, &d.RackAwareFetch},
			doc: "A consumer that sets `client.rack` reads from an in-sync replica in that rack. If this is empty, which is Kafka's default, every consumer reads from the leader.",
		},
	}
}

func (d *draft) setRoles(roles []string) error {
	if len(roles) == 0 || slices.ContainsFunc(roles, func(role string) bool { return role != "broker" && role != "controller" }) {
		return errors.New("must be broker, controller, or both with a comma between")
	}
	d.Broker, d.Controller = slices.Contains(roles, "broker"), slices.Contains(roles, "controller")
	return nil
}

func (d *draft) setVoters(items []string) error {
	var voters []Voter
	for _, item := range items {
		id, address, _ := strings.Cut(item, "@")
		voter := Voter{Address: address}
		_, err := number(&voter.NodeID, 0, maxInt).set(id)
		if _, _, ok := splitAddress(address); err != nil || !ok {
			return errors.New("must be ID@HOST:PORT with commas between, such as 1@kafka1:9093")
		}
		for _, other := range voters {
			if other.NodeID == voter.NodeID || other.Address == voter.Address {
				return fmt.Errorf("lists both %d@%s and %s; give each voter its own id and address", other.NodeID, other.Address, item)
			}
		}
		voters = append(voters, voter)
	}
	d.Voters = voters
	return nil
}

func addresses(to *[]string) value {
	return list{"HOST:PORT, ...", func(items []string) error {
		for _, item := range items {
			if _, _, ok := splitAddress(item); !ok {
				return errors.New("must be HOST:PORT with commas between, such as localhost:9092")
			}
		}
		*to = items
		return nil
	}}
}

// splitAddress takes apart an address that can be dialled.
func splitAddress(address string) (host string, port int, ok bool) {
	e, ok := parseEndpoint(plaintext + "://" + address)
	return e.host, e.port, ok && e.host != "" && e.port != 0
}

// selector is the name of the one replica selector that is built in, or empty.
type selector struct {
	line
	rackAware *bool
}

func (v selector) set(text string) (string, error) {
	if text != "" && text != rackAwareSelector {
		return "", errors.New("cannot be honoured, because " + noJava + "; use " + rackAwareSelector + " or leave it empty")
	}
	*v.rackAware = text != ""
	return text, nil
}

func (selector) accepts() string { return "the default, or empty" }

// WithNodeID returns a copy of the settings, for a node that was given no id and has taken one.
func (c *Config) WithNodeID(id int32) *Config {
	named := *c
	named.NodeID, named.static = id, maps.Clone(c.static)
	named.static["node.id"] = strconv.Itoa(int(id))
	return &named
}

// ownVoter returns this node's item of controller.quorum.voters.
func (d *draft) ownVoter() (Voter, bool) {
	i := slices.IndexFunc(d.Voters, func(v Voter) bool { return v.NodeID == d.NodeID })
	if i < 0 {
		return Voter{}, false
	}
	return d.Voters[i], true
}

// startsAlone reports whether the settings name no other node.
func (d *draft) startsAlone() bool {
	return d.Broker && d.Controller && len(d.Voters) <= 1 && len(d.Bootstrap) <= 1 && len(d.Join) == 0
}

// checkQuorum checks the roles against the ways of finding the cluster.
func (l *loader) checkQuorum() error {
	_, votes := l.ownVoter()
	configured := len(l.Voters) > 0 || len(l.Bootstrap) > 0
	switch {
	case configured && len(l.Join) > 0:
		return errors.New("cluster.join (--join) cannot be used with controller.quorum.voters or controller.quorum.bootstrap.servers; keep one way of finding the cluster")
	case !l.Controller && !configured && len(l.Join) == 0:
		return errors.New("process.roles is broker, so the node needs controllers; set controller.quorum.voters, controller.quorum.bootstrap.servers or --join")
	case !l.Controller && votes:
		return fmt.Errorf("controller.quorum.voters lists node %d, which is this node, but process.roles lacks controller; add the role, or change node.id", l.NodeID)
	case l.Controller && len(l.Voters) > 0 && !votes:
		return fmt.Errorf("process.roles has controller, but controller.quorum.voters does not list node.id, which is %d; list it, or set process.roles=broker", l.NodeID)
	}
	if len(l.Voters) > 0 && len(l.Bootstrap) > 0 {
		l.Bootstrap = nil
		l.note(slog.LevelInfo, "settings have no effect, because controller.quorum.voters is set too", "controller.quorum.bootstrap.servers")
	}
	return l.checkJoin()
}

// checkJoin keeps a node from opening itself to other hosts' nodes unless it can tell them from strangers, or is told
// which listeners are for them.
func (l *loader) checkJoin() error {
	namesInterBroker := l.IsSet("inter.broker.listener.name") || l.IsSet("security.inter.broker.protocol")
	if l.ClusterSecret != "" || (len(l.controllerListeners) > 0 && (!l.Broker || namesInterBroker)) {
		return nil
	}
	for _, address := range l.Join {
		if host, _, _ := net.SplitHostPort(address); !IsLoopback(host) {
			return fmt.Errorf("cluster.join (--join) names %s, which is not a loopback address; give every node the same cluster.secret or cluster.secret.file, "+
				"or set controller.listener.names and inter.broker.listener.name to the listeners that nodes are to use", address)
		}
	}
	return nil
}

// IsLoopback reports whether a host name or address is surely this machine.
func IsLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || (err == nil && ip.IsLoopback())
}

// noteClusterSurprises warns of settings that promise more safety than they give.
func (l *loader) noteClusterSurprises() {
	if len(l.Voters) == 2 {
		l.note(slog.LevelWarn, "with two voters, losing either stops the cluster; list three", "controller.quorum.voters")
	}
	if !l.startsAlone() {
		return
	}
	if l.DefaultReplicationFactor > 1 {
		l.note(slog.LevelWarn, "topics that take this default are refused unless that many brokers have joined", "default.replication.factor")
	}
	const oneCopy = "there is only one copy of the data unless other brokers have joined"
	internal := l.InternalTopics.byPrefix()
	for _, prefix := range slices.Sorted(maps.Keys(internal)) {
		if internal[prefix].ReplicationFactor > 1 {
			l.note(slog.LevelWarn, oneCopy, prefix+".replication.factor")
		}
		if internal[prefix].MinISR > 1 {
			l.note(slog.LevelWarn, oneCopy, prefix+".min.isr")
		}
	}
	if l.topic.minInSyncReplicas > 1 {
		l.note(slog.LevelWarn, oneCopy, "min.insync.replicas")
	}
}
