package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/client"
)

// A configOwner is what has settings.
type configOwner struct {
	// source is that of the values that are set on the owner itself, and so also says what it is.
	source client.ConfigSource
	name   string // Of a topic or a group.
	node   int32  // Or else this, which may be client.AllBrokers.
}

func topicOwner(name string) configOwner { return configOwner{source: client.SourceTopic, name: name} }

func nodeOwner(id int32) configOwner { return configOwner{source: client.SourceBroker, node: id} }

func (o configOwner) String() string {
	switch o.source {
	case client.SourceCluster:
		return "the cluster"
	case client.SourceBroker:
		return fmt.Sprint("node ", o.node)
	}
	return fmt.Sprintf("%s %q", o.source, o.name)
}

// addOwnerFlags returns what the flags name, which is the cluster if there are none.
func addOwnerFlags(cmd *cobra.Command) *configOwner {
	owner, named := &configOwner{source: client.SourceCluster, node: client.AllBrokers}, false
	choose := func(o configOwner) error {
		if named && o != *owner { // A completion parses the flags twice.
			return errors.New("give only one of --cluster, --node, --topic and --group")
		}
		*owner, named = o, true
		return nil
	}
	byName := func(source client.ConfigSource) func(string) error {
		return func(name string) error {
			if name == "" {
				return errors.New("give a name")
			}
			return choose(configOwner{source: source, name: name})
		}
	}
	flags := cmd.Flags()
	flags.BoolFunc("cluster", "the defaults for all nodes", func(text string) error {
		if text != "true" {
			return errors.New("it takes no value")
		}
		return choose(configOwner{source: client.SourceCluster, node: client.AllBrokers})
	})
	flags.FuncP("node", "n", "the settings of the broker with this `ID`", func(text string) error {
		id, err := strconv.ParseInt(text, 10, 32)
		if err != nil || id < 0 {
			return fmt.Errorf("give a node's id, from 0 to %d", math.MaxInt32)
		}
		return choose(nodeOwner(int32(id)))
	})
	flags.FuncP("topic", "t", "the settings of this `TOPIC`", byName(client.SourceTopic))
	flags.FuncP("group", "g", "the settings of this `GROUP`, which need not exist yet", byName(client.SourceGroup))
	completeFlag(cmd, "topic", completeTopics)
	completeFlag(cmd, "group", completeGroups)
	return owner
}

// configs returns all of an owner's settings in order of name, wherever their values come from.
func (o configOwner) configs(ctx context.Context, admin *client.Admin) ([]client.Config, error) {
	switch o.source {
	case client.SourceTopic:
		configs, err := admin.TopicConfigs(ctx, o.name)
		return configs[o.name], err
	case client.SourceGroup:
		configs, err := admin.GroupConfigs(ctx, o.name)
		return configs[o.name], err
	case client.SourceBroker:
		configs, err := admin.BrokerConfigs(ctx, o.node)
		if errors.Is(err, client.ErrNoBroker) {
			return nil, withStatus(exitNotFound, err)
		}
		return configs, err
	}
	return clusterConfigs(ctx, admin)
}

// clusterConfigs adds, to the few that are set for all nodes, what one node has for the rest.
func clusterConfigs(ctx context.Context, admin *client.Admin) ([]client.Config, error) {
	set, err := admin.BrokerConfigs(ctx, client.AllBrokers)
	if err != nil {
		return nil, err
	}
	cluster, err := admin.DescribeCluster(ctx)
	if err != nil || len(cluster.Brokers) == 0 {
		return set, err
	}
	rest, err := admin.BrokerConfigs(ctx, cluster.Brokers[0].ID)
	all := append(set, rest...)
	slices.SortStableFunc(all, func(a, b client.Config) int { return cmp.Compare(a.Name, b.Name) })
	return slices.CompactFunc(all, func(a, b client.Config) bool { return a.Name == b.Name }), err
}

// listed returns all settings, or only those that are set on the owner itself.
func (o configOwner) listed(ctx context.Context, admin *client.Admin, all bool) ([]client.Config, error) {
	if !all && o.source == client.SourceCluster {
		return admin.BrokerConfigs(ctx, client.AllBrokers)
	}
	configs, err := o.configs(ctx, admin)
	return slices.DeleteFunc(configs, func(c client.Config) bool { return !all && c.Source != o.source }), err
}
