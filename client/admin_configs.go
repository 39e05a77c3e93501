package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

// AllBrokers, in place of a broker's id, stands for the defaults that are set at run time for every broker.
const AllBrokers int32 = -1

// Config is one setting of a topic, a group or a broker.
type Config struct {
	Name string
	// Value is empty if there is none, or if the setting is Sensitive.
	Value  string
	Source ConfigSource
	// A ReadOnly setting cannot be changed while the broker runs.
	ReadOnly, Sensitive bool
}

// ConfigSource says where a value comes from.
type ConfigSource string

// The sources, from the one that beats all others to the one that beats none.
const (
	SourceTopic   ConfigSource = "topic"   // Set on the topic.
	SourceGroup   ConfigSource = "group"   // Set on the group.
	SourceBroker  ConfigSource = "broker"  // Set at run time on one broker.
	SourceCluster ConfigSource = "cluster" // Set at run time on AllBrokers.
	SourceStatic  ConfigSource = "static"  // Given to the broker when it started.
	SourceDefault ConfigSource = "default"
	SourceUnknown ConfigSource = "unknown"
)

func configSource(source kmsg.ConfigSource) ConfigSource {
	switch source {
	case kmsg.ConfigSourceDynamicTopicConfig:
		return SourceTopic
	case kmsg.ConfigSourceGroupConfig:
		return SourceGroup
	case kmsg.ConfigSourceDynamicBrokerConfig:
		return SourceBroker
	case kmsg.ConfigSourceDynamicDefaultBrokerConfig:
		return SourceCluster
	case kmsg.ConfigSourceStaticBrokerConfig:
		return SourceStatic
	case kmsg.ConfigSourceDefaultConfig:
		return SourceDefault
	}
	return SourceUnknown
}

// ConfigChange changes one setting and leaves the others alone. Making it twice does no harm.
type ConfigChange struct {
	name  string
	op    kmsg.IncrementalAlterConfigOp
	value *string
}

// SetConfig gives a setting a value.
func SetConfig(name, value string) ConfigChange {
	return ConfigChange{name, kmsg.IncrementalAlterConfigOpSet, &value}
}

// ResetConfig removes a value, so that the next source's applies.
func ResetConfig(name string) ConfigChange {
	return ConfigChange{name, kmsg.IncrementalAlterConfigOpDelete, nil}
}

// AppendConfig adds an item to a setting that is a list, such as "cleanup.policy".
func AppendConfig(name, item string) ConfigChange {
	return ConfigChange{name, kmsg.IncrementalAlterConfigOpAppend, &item}
}

// SubtractConfig removes an item from a setting that is a list.
func SubtractConfig(name, item string) ConfigChange {
	return ConfigChange{name, kmsg.IncrementalAlterConfigOpSubtract, &item}
}

// TopicConfigs returns all settings of each topic, in order of name.
func (a *Admin) TopicConfigs(ctx context.Context, topics ...string) (map[string][]Config, error) {
	configs, failed := a.configs(ctx, cluster.AnyBroker(), kmsg.ConfigResourceTypeTopic, topics)
	return configs, partial("read the configs of topic", failed)
}

// GroupConfigs returns all settings of each group, in order of name. A group has settings whether or not it exists.
func (a *Admin) GroupConfigs(ctx context.Context, groups ...string) (map[string][]Config, error) {
	configs, failed := a.configs(ctx, cluster.AnyBroker(), kmsg.ConfigResourceTypeGroupConfig, groups)
	return configs, partial("read the configs of group", failed)
}

// BrokerConfigs returns all settings of a broker, or those that are set on [AllBrokers], in order of name.
func (a *Admin) BrokerConfigs(ctx context.Context, broker int32) ([]Config, error) {
	route, name, label := brokerResource(broker)
	configs, failed := a.configs(ctx, route, kmsg.ConfigResourceTypeBroker, []string{name})
	if err := failed[name]; err != nil {
		return nil, fmt.Errorf("read the configs of %s: %w", label, err)
	}
	return configs[name], nil
}

// AlterTopicConfigs makes all the changes to a topic, or none. Brokers hear of them a moment after
// it returns, so a read that follows at once may still see the old values.
func (a *Admin) AlterTopicConfigs(ctx context.Context, topic string, changes ...ConfigChange) error {
	failed := a.alterConfigs(ctx, cluster.AnyBroker(), kmsg.ConfigResourceTypeTopic, map[string][]ConfigChange{topic: changes})
	if err := failed[topic]; err != nil {
		return fmt.Errorf("alter the configs of topic %q: %w", topic, err)
	}
	return nil
}

// AlterEachTopicConfigs is [Admin.AlterTopicConfigs] for several topics, each with its own changes.
func (a *Admin) AlterEachTopicConfigs(ctx context.Context, changes map[string][]ConfigChange) error {
	return partial("alter the configs of topic", a.alterConfigs(ctx, cluster.AnyBroker(), kmsg.ConfigResourceTypeTopic, changes))
}

// AlterGroupConfigs is [Admin.AlterTopicConfigs] for a group, which need not exist yet. The settings, such as
// "consumer.session.timeout.ms" and "share.auto.offset.reset", do not apply to [ProtocolClassic].
func (a *Admin) AlterGroupConfigs(ctx context.Context, group string, changes ...ConfigChange) error {
	failed := a.alterConfigs(ctx, cluster.AnyBroker(), kmsg.ConfigResourceTypeGroupConfig, map[string][]ConfigChange{group: changes})
	if err := failed[group]; err != nil {
		return fmt.Errorf("alter the configs of group %q: %w", group, err)
	}
	return nil
}

// AlterBrokerConfigs is [Admin.AlterTopicConfigs] for a broker, or for [AllBrokers].
// Kafka needs the broker to be alive, and klamm does not.
func (a *Admin) AlterBrokerConfigs(ctx context.Context, broker int32, changes ...ConfigChange) error {
	route, name, label := brokerResource(broker)
	byName := map[string][]ConfigChange{name: changes}
	err := a.alterConfigs(ctx, route, kmsg.ConfigResourceTypeBroker, byName)[name]
	if errors.Is(err, ErrNoBroker) && a.alterConfigs(ctx, cluster.AnyBroker(), kmsg.ConfigResourceTypeBroker, byName)[name] == nil {
		return nil
	}
	if err != nil {
		return fmt.Errorf("alter the configs of %s: %w", label, err)
	}
	return nil
}

// brokerResource says whom to ask about a broker's settings, and its name on the wire and in errors.
func brokerResource(broker int32) (route cluster.Route, name, label string) {
	if broker == AllBrokers {
		return cluster.AnyBroker(), "", "all brokers"
	}
	name = strconv.Itoa(int(broker))
	return cluster.BrokerID(broker), name, "broker " + name
}

func (a *Admin) configs(ctx context.Context, route cluster.Route, kind kmsg.ConfigResourceType, names []string) (map[string][]Config, map[string]error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	return persist(ctx, a, names, func(open []string, out *outcomes[string, []Config]) {
		req := kmsg.NewPtrDescribeConfigsRequest()
		for _, name := range open {
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kind, ResourceName: name})
		}
		resp, err := cluster.Call[*kmsg.DescribeConfigsResponse](ctx, a.cluster, route, req, nil)
		if err != nil {
			out.fail(err, open...)
			return
		}
		for _, r := range resp.Resources {
			configs := make([]Config, len(r.Configs))
			for i, c := range r.Configs {
				configs[i] = Config{Name: c.Name, Value: orEmpty(c.Value), Source: configSource(c.Source), ReadOnly: c.ReadOnly, Sensitive: c.IsSensitive}
			}
			slices.SortFunc(configs, func(x, y Config) int { return strings.Compare(x.Name, y.Name) })
			out.set(r.ResourceName, configs, cluster.Refusal(r.ErrorCode, r.ErrorMessage))
		}
	})
}

func (a *Admin) alterConfigs(ctx context.Context, route cluster.Route, kind kmsg.ConfigResourceType, changes map[string][]ConfigChange) map[string]error {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	_, failed := persist(ctx, a, slices.Sorted(maps.Keys(changes)), func(open []string, out *outcomes[string, struct{}]) {
		req := kmsg.NewPtrIncrementalAlterConfigsRequest()
		for _, name := range open {
			resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
			for _, c := range changes[name] {
				resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: c.name, Op: c.op, Value: c.value})
			}
			req.Resources = append(req.Resources, resource)
		}
		resp, err := cluster.Call[*kmsg.IncrementalAlterConfigsResponse](ctx, a.cluster, route, req, nil)
		if err != nil {
			out.fail(err, open...)
			return
		}
		for _, r := range resp.Resources {
			out.set(r.ResourceName, struct{}{}, cluster.Refusal(r.ErrorCode, r.ErrorMessage))
		}
	})
	return failed
}
