package config

import (
	"errors"
	"math"
	"slices"
	"strings"
	"time"
)

// Transactions is the settings of the transaction coordinator.
type Transactions struct {
	MaxTimeout       time.Duration
	IDExpiration     time.Duration
	VerifyPartitions bool
}

// ConsumerGroups is the settings that all groups of KIP-848 share. [Group] has those that a group may override.
type ConsumerGroups struct {
	Enabled   bool // group.coordinator.rebalance.protocols has consumer.
	MaxSize   int
	Assignors []string // "uniform", "range" or both. The first is the default.
	// Whether a group that has members may turn from classic to consumer, and back.
	Upgrade, Downgrade bool
}

// ShareGroups is the settings that all share groups have in common. [Group] has those that a group may override.
type ShareGroups struct {
	MaxSize      int
	MaxSessions  int
	WriteTimeout time.Duration

	DeadLetterPrefix     string
	AutoCreateDeadLetter bool
}

// InternalTopic is the settings with which a coordinator's topic is created.
type InternalTopic struct {
	Partitions        int32
	ReplicationFactor int16 // 0 if not set: the controller goes by the size of the cluster.
	SegmentBytes      int64
	MinISR            int // 0 if not set: the brokers' default counts.
}

// The prefixes of the keys of each internal topic.
const (
	offsetsTopicKeys      = "offsets.topic"
	transactionsTopicKeys = "transaction.state.log"
	shareStateTopicKeys   = "share.coordinator.state.topic"
)

// InternalTopics is the settings of all three.
type InternalTopics struct{ Offsets, Transactions, ShareState InternalTopic }

func (t *InternalTopics) byPrefix() map[string]*InternalTopic {
	return map[string]*InternalTopic{offsetsTopicKeys: &t.Offsets, transactionsTopicKeys: &t.Transactions, shareStateTopicKeys: &t.ShareState}
}

// ChosenInternalTopics is c.InternalTopics with zero for each setting that the node was not given.
func (c *Config) ChosenInternalTopics() InternalTopics {
	chosen := c.InternalTopics
	for prefix, t := range chosen.byPrefix() {
		if !c.IsSet(prefix + ".num.partitions") {
			t.Partitions = 0
		}
		if !c.IsSet(prefix + ".segment.bytes") {
			t.SegmentBytes = 0
		}
	}
	return chosen
}

func (t *InternalTopic) keys(prefix, topic string) []key {
	return []key{
		{
			name: prefix + ".num.partitions", def: "50", value: number(&t.Partitions, 1, MaxNewPartitions),
			doc: "The partitions of `" + topic + "`, when it is created.",
		},
		{
			name: prefix + ".segment.bytes", def: "104857600", value: number(&t.SegmentBytes, 1<<20, maxInt),
			doc: "The `segment.bytes` of `" + topic + "`, when it is created.",
		},
		{
			name: prefix + ".replication.factor", def: "1", value: number(&t.ReplicationFactor, 1, math.MaxInt16),
			doc: "The replicas of `" + topic + "`. If it is not set, there is one on each broker up to three. With fewer brokers than it asks for, the topic still works.",
		},
	}
}

func (t *InternalTopic) keysWithMinISR(prefix, topic string) []key {
	return append(t.keys(prefix, topic), key{
		name: prefix + ".min.isr", optional: true, value: number(&t.MinISR, 1, math.MaxInt16),
		doc: "The `min.insync.replicas` of `" + topic + "`, when it is created. If it is not set, that has its usual default. Kafka's default is 2.",
	})
}

func (d *draft) transactionKeys() []key {
	t := &d.Transactions
	return append([]key{
		{
			name: "transaction.max.timeout.ms", def: "900000", value: millis(&t.MaxTimeout, 1, maxInt),
			doc: "The longest transaction timeout that a producer may ask for. An open transaction holds back `read_committed` consumers for up to its timeout.",
		},
		{
			name: "transactional.id.expiration.ms", def: "604800000", value: millis(&t.IDExpiration, 1, maxInt),
			doc: "How long a transactional id is remembered after its last transaction.",
		},
		{
			name: "transaction.partition.verification.enable", def: "true", value: boolean{&t.VerifyPartitions},
			doc: "Before a producer of the older protocol writes to a partition, check with its coordinator that the partition is in its transaction. Without the check, a late write can open a transaction that never ends.",
		},
	}, d.InternalTopics.Transactions.keysWithMinISR(transactionsTopicKeys, "__transaction_state")...)
}

func (d *draft) consumerGroupKeys() []key {
	g := &d.ConsumerGroups
	return []key{
		{
			name: "group.coordinator.rebalance.protocols", def: "classic,consumer", value: list{"classic, and any of consumer, share and streams", g.setProtocols},
			doc: "Without `consumer`, only classic members can join a group. `share` and `streams` change nothing: the feature `share.version` turns share groups on and off, and klamm has no Streams groups.",
		},
		{
			name: "group.consumer.max.size", def: "2147483647", value: number(&g.MaxSize, 1, maxInt),
			doc: "The most members in one group of the consumer protocol.",
		},
		{
			name: "group.consumer.assignors", def: "uniform,range", value: assignors(&g.Assignors, "uniform", "range"),
			doc: "The assignors that members may ask for. The first serves a group whose members ask for none.",
		},
		{
			name: "group.consumer.migration.policy", def: "bidirectional",
			value: then{anyCase{oneOf(new(string), "bidirectional", "upgrade", "downgrade", "disabled")}, g.setMigration},
			doc:   "Whether a group that has members may go up from the classic protocol to the consumer protocol, and down again. An empty group always may.",
		},
	}
}

func (d *draft) shareGroupKeys() []key {
	g := &d.ShareGroups
	return append([]key{
		{
			name: "group.share.max.size", def: "200", value: number(&g.MaxSize, 1, 1000),
			doc: "The most members in one share group.",
		},
		{
			name: "group.share.assignors", def: "simple", value: assignors(new([]string), "simple"),
			doc: "The assignor of share groups.",
		},
		{
			name: "group.share.max.share.sessions", def: "2000", value: number(&g.MaxSessions, 1, maxInt),
			doc: "How many share sessions the broker keeps. A member has one with each broker that it reads from.",
		},
		{
			name: "share.coordinator.write.timeout.ms", def: "5000", value: millis(&g.WriteTimeout, 1, maxInt),
			doc: "How long an acknowledgement may wait to become durable before it fails.",
		},
		{
			name: "errors.deadletterqueue.topic.name.prefix", def: "dlq.", value: line{&g.DeadLetterPrefix},
			doc: "What the name of a dead-letter topic must begin with. If this is empty, any name will do.",
		},
		{
			name: "errors.deadletterqueue.auto.create.topics.enable", def: "false", value: boolean{&g.AutoCreateDeadLetter},
			doc: "Create a share group's dead-letter topic if it is missing.",
		},
	}, d.InternalTopics.ShareState.keysWithMinISR(shareStateTopicKeys, "__share_group_state")...)
}

func (g *ConsumerGroups) setProtocols(protocols []string) error {
	g.Enabled = false
	classic := false
	for _, protocol := range protocols {
		switch strings.ToLower(protocol) {
		case "classic":
			classic = true
		case "consumer":
			g.Enabled = true
		case "share", "streams":
		default:
			return errors.New("must be classic, and any of consumer, share and streams, with commas between")
		}
	}
	if !classic {
		return errors.New("must have classic, which cannot be turned off")
	}
	return nil
}

func (g *ConsumerGroups) setMigration(policy string) error {
	g.Upgrade = policy == "bidirectional" || policy == "upgrade"
	g.Downgrade = policy == "bidirectional" || policy == "downgrade"
	return nil
}

// assignors is a list of those that are built in, each under its name or that of its class in Kafka.
func assignors(to *[]string, builtIn ...string) value {
	form := strings.Join(builtIn, ", ")
	return list{form, func(items []string) error {
		var names []string
		for _, item := range items {
			class := strings.TrimPrefix(item, "org.apache.kafka.coordinator.group.assignor.")
			name := strings.ToLower(strings.TrimSuffix(class, "Assignor"))
			if !slices.Contains(builtIn, name) {
				return errors.New("cannot be honoured, because " + noJava + "; choose from " + form)
			}
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		if len(names) == 0 {
			return errors.New("must name an assignor; choose from " + form)
		}
		*to = names
		return nil
	}}
}
