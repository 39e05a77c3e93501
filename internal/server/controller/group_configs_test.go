package controller

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

func TestGroupSettingsFollowTheLimitsOfTheBrokerThatWasAsked(t *testing.T) {
	c := newCluster(t, 1)
	change := ConfigChange{Group: "g", Changes: set("consumer.session.timeout.ms", "6000")}
	wantErrors(t, c.alter(change), kerr.InvalidConfig)
	c.run(func(d *draft) {
		outcomes, err := d.alterConfigs(c.config, AlterConfigsRequest{
			Changes: []ConfigChange{change}, GroupDefaults: map[string]string{"group.consumer.min.session.timeout.ms": "6000"},
		})
		c.must(append(outcomes.Errs, err)...)
	})
	if got := c.image.GroupConfigs("g"); len(got) != 1 {
		t.Errorf("the group has %v", got)
	}
}

func TestGroupSettingsAreBounded(t *testing.T) {
	c := newCluster(t, 1)
	configs := map[string]string{"share.delivery.count.limit": "3"}
	var records []metadata.Record
	for i := range maxConfiguredGroups - 1 {
		records = append(records, &metadata.GroupConfigsRecord{GroupID: fmt.Sprint(i), Configs: configs})
	}
	c.apply(records...)
	changes := set("share.delivery.count.limit", "4")
	wantErrors(t, c.alter(
		ConfigChange{Group: strings.Repeat("g", maxConfiguredGroupIDBytes+1), Changes: changes},
		ConfigChange{Group: "bad topic", Changes: set(config.DeadLetterTopicKey, "dlq./")},
		ConfigChange{Group: "last", Changes: changes},
		ConfigChange{Group: "one too many", Changes: changes},
		ConfigChange{Group: "1", Changes: changes},
		ConfigChange{Group: "2", Replace: true},
	), kerr.InvalidRequest, kerr.InvalidConfig, nil, kerr.PolicyViolation, nil, nil)
	wantErrors(t, c.alter(ConfigChange{Group: "there is room again", Changes: changes}), nil)
}
