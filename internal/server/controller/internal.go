package controller

import (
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
var reservedNames = []string{metadata.OffsetsTopic, "__transaction_state", "__share_group_state", "__cluster_metadata"}

// checkNotReserved refuses an ordinary topic that would take the place of an internal one.
func checkNotReserved(name string) error {
	if reserved := metadata.MetricName(name); slices.Contains(reservedNames, reserved) && !metadata.IsInternal(name) {
		return wire.Errorf(kerr.InvalidTopicException, "the name %q is kept for the broker's own use; choose another", name)
	}
	return nil
}

// topicDefaults is what a new topic gets where its creator does not say.
type topicDefaults struct {
	partitions        int
	replicationFactor int // Zero leaves it to the size of the cluster.
	configs           map[string]string
}

func defaultsFor(name string, cfg *config.Config, brokers int) topicDefaults {
	if name != metadata.OffsetsTopic {
		return topicDefaults{partitions: int(cfg.NumPartitions), replicationFactor: int(cfg.DefaultReplicationFactor)}
	}
	replicationFactor := int(cfg.OffsetsTopicReplicationFactor)
	if replicationFactor > brokers {
		replicationFactor = 0 // Groups must work on a cluster that is smaller than its settings expect.
	}
	return topicDefaults{
		partitions:        int(cfg.OffsetsTopicPartitions),
		replicationFactor: replicationFactor,
		configs: map[string]string{
			"cleanup.policy":   "compact",
			"compression.type": "producer",
			"segment.bytes":    strconv.FormatInt(cfg.OffsetsTopicSegmentBytes, 10),
		},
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
			"%s must keep cleanup.policy=compact; any other policy would lose committed offsets", name)
	}
	return nil
}

// DefaultsOf returns the settings for new topics that are set in cfg.
func DefaultsOf(cfg *config.Config) Defaults {
	return Defaults{ReplicationFactor: int(cfg.DefaultReplicationFactor), OffsetsReplicationFactor: int(cfg.OffsetsTopicReplicationFactor)}
}
