package controller

import (
	"context"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// ConfigChange asks for changes to the settings of a topic or, if IsBroker is set, of a broker.
type ConfigChange struct {
	Topic    string
	IsBroker bool
	// Broker is an id, or [metadata.AllBrokers] for the cluster's defaults.
	Broker int32
	// Replace drops all the settings that the resource has before Changes are made.
	Replace bool
	Changes []config.Change
}

// AlterConfigs makes all or none of each resource's changes, or with validateOnly only says whether it could.
// They are made to the settings as they stand at that moment, so concurrent callers never undo each other's.
func (c *Controller) AlterConfigs(ctx context.Context, changes []ConfigChange, validateOnly bool) ([]error, error) {
	return commit(ctx, c, func(image *metadata.Image) ([]error, []metadata.Record) {
		outcomes, records := alterConfigs(image, c.opts.Config, changes)
		return outcomes, unless(validateOnly, records)
	})
}

type resource struct {
	topic    string
	isBroker bool
	broker   int32
}

func (c ConfigChange) resource() resource { return resource{c.Topic, c.IsBroker, c.Broker} }

// start returns the settings to which the changes are made.
func (c ConfigChange) start(current map[string]string) map[string]string {
	if c.Replace {
		return nil
	}
	return current
}

func alterConfigs(
	image *metadata.Image, cfg *config.Config, changes []ConfigChange,
) (outcomes []error, records []metadata.Record) {
	mentions := countBy(changes, ConfigChange.resource)
	outcomes = make([]error, len(changes))
	for i, change := range changes {
		var record metadata.Record
		switch {
		case mentions[change.resource()] > 1:
			outcomes[i] = ErrNamedTwice
		case change.IsBroker:
			record, outcomes[i] = alterBroker(image, cfg, change)
		default:
			record, outcomes[i] = alterTopic(image, cfg, change)
		}
		if record != nil {
			records = append(records, record)
		}
	}
	return outcomes, records
}

// alterTopic returns no record if the settings would stay as they are.
func alterTopic(image *metadata.Image, cfg *config.Config, change ConfigChange) (metadata.Record, error) {
	topic, err := TopicRef{Name: change.Topic}.Find(image)
	if err != nil {
		return nil, err
	}
	configs, err := cfg.AlterTopic(image.DynamicConfig(cfg.NodeID), change.start(topic.Configs), change.Changes)
	if err == nil {
		err = checkInternalConfigs(topic.Name, configs)
	}
	if err != nil || maps.Equal(configs, topic.Configs) {
		return nil, err
	}
	return &metadata.TopicConfigsRecord{TopicID: topic.ID, Configs: configs}, nil
}

// alterBroker returns no record if the settings would stay as they are.
func alterBroker(image *metadata.Image, cfg *config.Config, change ConfigChange) (metadata.Record, error) {
	var inherited map[string]string
	if change.Broker != metadata.AllBrokers {
		if image.Broker(change.Broker) == nil {
			return nil, wire.Errorf(kerr.InvalidRequest, "the cluster has no broker %d", change.Broker)
		}
		inherited = image.BrokerConfigs(metadata.AllBrokers)
	}
	current := image.BrokerConfigs(change.Broker)
	configs, err := cfg.AlterBroker(inherited, change.start(current), change.Changes)
	if err != nil || maps.Equal(configs, current) {
		return nil, err
	}
	return &metadata.BrokerConfigsRecord{BrokerID: change.Broker, Configs: configs}, nil
}
