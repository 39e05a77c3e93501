package controller

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// ConfigChange asks for changes to the settings of a group if Group is set, of a broker if IsBroker is, and otherwise
// of a topic.
type ConfigChange struct {
	Topic    string
	Group    string
	IsBroker bool
	// Broker is an id, or [metadata.AllBrokers] for the cluster's defaults.
	Broker int32
	// Replace drops all the settings that the resource has before Changes are made.
	Replace bool
	Changes []config.Change
}

// AlterConfigs makes all or none of each resource's changes. They are made to the settings as they stand at that
// moment, so concurrent callers never undo each other's.
func (c *Controller) AlterConfigs(ctx context.Context, req AlterConfigsRequest) (Outcomes, error) {
	return answer(ctx, c, func(d *draft) (Outcomes, error) { return d.alterConfigs(c.config, req) })
}

type resource struct {
	topic, group string
	isBroker     bool
	broker       int32
}

func (c ConfigChange) resource() resource { return resource{c.Topic, c.Group, c.IsBroker, c.Broker} }

// start returns the settings to which the changes are made.
func (c ConfigChange) start(current map[string]string) map[string]string {
	if c.Replace {
		return nil
	}
	return current
}

func (d *draft) alterConfigs(cfg *config.Config, req AlterConfigsRequest) (Outcomes, error) {
	mentions := countBy(req.Changes, ConfigChange.resource)
	errs := make([]error, len(req.Changes))
	groups := groupEditor{image: d.image, defaults: req.GroupDefaults}
	var records []metadata.Record
	for i, change := range req.Changes {
		var record metadata.Record
		switch {
		case mentions[change.resource()] > 1:
			errs[i] = ErrNamedTwice
		case change.Group != "":
			record, errs[i] = groups.alter(change)
		case change.IsBroker:
			record, errs[i] = alterBroker(d.image, cfg, change)
		default:
			record, errs[i] = alterTopic(d.image, cfg, change)
		}
		if record != nil && !req.ValidateOnly {
			records = append(records, record)
		}
	}
	before := newDraft(d.image)
	delta := d.enact(records...)
	if err := d.checkSize(); err != nil {
		return Outcomes{}, err
	}
	// MinISR and the right to an unclean election follow from settings.
	if delta.BrokerConfigs {
		delta.Changed = slices.Collect(d.image.Topics())
	}
	for _, topic := range delta.Changed {
		d.editTopic(topic, func(s *state) {
			// By the time that such a broker registers, nothing will show that it went down with a cache.
			for _, broker := range s.Eligible {
				if !d.active(broker) && before.caches(topic.ID, broker) && !d.caches(topic.ID, broker) {
					s.doubt(broker)
				}
			}
		})
	}
	return Outcomes{errs}, nil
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
