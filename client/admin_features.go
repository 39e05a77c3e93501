package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

// Feature is something that a cluster switches on in levels, such as "group.version" (KIP-584).
type Feature struct {
	Name string
	// Level is the one in force. Zero means off.
	Level int16
	// MinLevel and MaxLevel bound the levels that the broker which answered supports.
	MinLevel, MaxLevel int16
}

// Features returns the cluster's features, in order of name. An old broker has none.
func (a *Admin) Features(ctx context.Context) ([]Feature, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	reply, err := a.cluster.Versions(ctx)
	if err != nil {
		return nil, err
	}
	levels := map[string]int16{}
	for _, f := range reply.FinalizedFeatures {
		levels[f.Name] = f.MaxVersionLevel
	}
	var features []Feature
	for _, f := range reply.SupportedFeatures {
		features = append(features, Feature{Name: f.Name, Level: levels[f.Name], MinLevel: f.MinVersion, MaxLevel: f.MaxVersion})
	}
	slices.SortFunc(features, func(x, y Feature) int { return strings.Compare(x.Name, y.Name) })
	return features, nil
}

// FeatureUpdate gives a feature a level.
type FeatureUpdate struct {
	Name  string
	Level int16
	// Downgrade must be set to lower the level. The cluster still refuses a step that would lose metadata.
	Downgrade bool
}

// Kinds of update, as UpdateFeatures numbers them.
const (
	featureUpgrade       = 1
	featureSafeDowngrade = 2
)

// UpdateFeatures makes all the updates or, from Kafka 4.0 on and in klamm, none. Brokers hear of them a moment after
// it returns, so a read that follows at once may still see the old levels.
func (a *Admin) UpdateFeatures(ctx context.Context, updates ...FeatureUpdate) error {
	if len(updates) == 0 {
		return nil
	}
	req := kmsg.NewPtrUpdateFeaturesRequest()
	for _, u := range updates {
		update := kmsg.UpdateFeaturesRequestFeatureUpdate{Feature: u.Name, MaxVersionLevel: u.Level, AllowDowngrade: u.Downgrade, UpgradeType: featureUpgrade}
		if u.Downgrade {
			update.UpgradeType = featureSafeDowngrade
		}
		req.FeatureUpdates = append(req.FeatureUpdates, update)
	}
	err := changeOnce(ctx, a, req, nil, func(r *kmsg.UpdateFeaturesResponse) error {
		err := cluster.Refusal(r.ErrorCode, r.ErrorMessage)
		for _, result := range r.Results {
			err = cmp.Or(err, cluster.Refusal(result.ErrorCode, result.ErrorMessage))
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("update features: %w", err)
	}
	return nil
}
