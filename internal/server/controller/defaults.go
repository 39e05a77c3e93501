package controller

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// reservedNames are those of Kafka's internal topics. Clients and tools treat them specially.
var reservedNames = []string{metadata.OffsetsTopic, metadata.TransactionsTopic, metadata.ShareStateTopic, "__cluster_metadata"}

// checkNotReserved refuses an ordinary topic that would take the place of an internal one.
func checkNotReserved(name string) error {
	if reserved := metadata.MetricName(name); slices.Contains(reservedNames, reserved) && !metadata.IsInternal(name) {
		return wire.Errorf(kerr.InvalidTopicException, "the name %q is kept for the broker's own use; choose another", name)
	}
	return nil
}

// DefaultsOf returns the settings for new topics that are set in cfg.
func DefaultsOf(cfg *config.Config) Defaults {
	d := Defaults{}.or(cfg)
	if !cfg.IsSet("num.partitions") {
		d.Partitions = 0
	}
	d.Internal = cfg.ChosenInternalTopics()
	return d
}

// or fills what is not set from cfg.
func (d Defaults) or(cfg *config.Config) Defaults {
	return Defaults{
		Partitions:        cmp.Or(d.Partitions, int(cfg.NumPartitions)),
		ReplicationFactor: cmp.Or(d.ReplicationFactor, int(cfg.DefaultReplicationFactor)),
		Internal: config.InternalTopics{
			Offsets:      internalOr(d.Internal.Offsets, cfg.InternalTopics.Offsets),
			Transactions: internalOr(d.Internal.Transactions, cfg.InternalTopics.Transactions),
			ShareState:   internalOr(d.Internal.ShareState, cfg.InternalTopics.ShareState),
		},
	}
}

func internalOr(t, fallback config.InternalTopic) config.InternalTopic {
	return config.InternalTopic{
		Partitions:        cmp.Or(t.Partitions, fallback.Partitions),
		ReplicationFactor: cmp.Or(t.ReplicationFactor, fallback.ReplicationFactor),
		SegmentBytes:      cmp.Or(t.SegmentBytes, fallback.SegmentBytes),
		MinISR:            cmp.Or(t.MinISR, fallback.MinISR),
	}
}

// topicDefaults is what a new topic gets where its creator does not say.
type topicDefaults struct {
	partitions int
	// One of these is set: the replicas that the topic must have, or those that it takes as brokers join.
	replicationFactor, growTo int
	configs                   map[string]string
}

func (d Defaults) forTopic(name string) topicDefaults {
	switch {
	case name == metadata.OffsetsTopic:
		return internalDefaults(d.Internal.Offsets)
	case name == metadata.ShareStateTopic:
		return internalDefaults(d.Internal.ShareState)
	case name == metadata.TransactionsTopic:
		defaults := internalDefaults(d.Internal.Transactions)
		// A leader that had lost a decision could abort what some partitions have committed.
		defaults.configs["unclean.leader.election.enable"] = "false"
		return defaults
	case d.ReplicationFactor == 0:
		return topicDefaults{partitions: d.Partitions, growTo: fullReplicas}
	}
	return topicDefaults{partitions: d.Partitions, replicationFactor: d.ReplicationFactor}
}

func internalDefaults(t config.InternalTopic) topicDefaults {
	configs := map[string]string{
		"cleanup.policy":   "compact",
		"compression.type": "producer",
		"segment.bytes":    strconv.FormatInt(t.SegmentBytes, 10),
	}
	if t.MinISR > 0 {
		configs["min.insync.replicas"] = strconv.Itoa(t.MinISR)
	}
	return topicDefaults{
		partitions: int(t.Partitions),
		// A coordinator must work on a cluster that is smaller than its settings expect.
		growTo:  cmp.Or(int(t.ReplicationFactor), fullReplicas),
		configs: configs,
	}
}

// overlay returns the default settings with configs on top.
func (d topicDefaults) overlay(configs map[string]string) map[string]string {
	if len(d.configs) == 0 {
		return configs
	}
	merged := maps.Clone(d.configs)
	maps.Copy(merged, configs)
	return merged
}

// checkInternalConfigs refuses settings under which retention could delete a coordinator's state.
// The policy must be the topic's own, or a change to the broker's default would reach it.
func checkInternalConfigs(name string, configs map[string]string) error {
	if metadata.IsInternal(name) && strings.TrimSpace(configs["cleanup.policy"]) != "compact" {
		return wire.Errorf(kerr.InvalidConfig,
			"%s must keep cleanup.policy=compact; any other policy would lose a coordinator's state", name)
	}
	return nil
}
