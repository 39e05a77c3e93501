package controller

import (
	"maps"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// A group's settings outlive it, and every node holds them all in memory.
const (
	maxConfiguredGroups       = 50_000
	maxConfiguredGroupIDBytes = 1024
)

// groupEditor makes the changes that one request asks of groups.
type groupEditor struct {
	image    *metadata.Image
	defaults map[string]string
	added    int // The groups that had no settings before.
}

// alter returns no record if the settings would stay as they are.
func (e *groupEditor) alter(change ConfigChange) (metadata.Record, error) {
	current := e.image.GroupConfigs(change.Group)
	configs, err := config.AlterGroup(e.defaults, change.start(current), change.Changes)
	if err != nil || maps.Equal(configs, current) {
		return nil, err
	}
	if topic := strings.TrimSpace(configs[config.DeadLetterTopicKey]); topic != "" {
		if err := metadata.CheckTopicName(topic); err != nil {
			return nil, wire.Errorf(kerr.InvalidConfig, "%s: %v", config.DeadLetterTopicKey, err)
		}
	}
	if len(current) == 0 {
		if err := e.admit(change.Group); err != nil {
			return nil, err
		}
	}
	return &metadata.GroupConfigsRecord{GroupID: change.Group, Configs: configs}, nil
}

func (e *groupEditor) admit(id string) error {
	switch {
	case len(id) > maxConfiguredGroupIDBytes:
		return wire.Errorf(kerr.InvalidRequest, "the group's id is %d bytes long; the limit for one with settings is %d", len(id), maxConfiguredGroupIDBytes)
	case e.image.ConfiguredGroupCount()+e.added >= maxConfiguredGroups:
		return wire.Errorf(kerr.PolicyViolation,
			"%d groups have settings, which is the limit; delete the settings of groups that are gone, or set the brokers' defaults", maxConfiguredGroups)
	}
	e.added++
	return nil
}
