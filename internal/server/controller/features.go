package controller

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// UpdateFeaturesRequest asks for new levels of features, by name, or with ValidateOnly whether they could be had.
type UpdateFeaturesRequest struct {
	Updates      map[string]FeatureUpdate
	ValidateOnly bool
}

// FeatureUpdate is a feature's new level, which may be below its present one only with AllowDowngrade.
type FeatureUpdate struct {
	Level          int16
	AllowDowngrade bool
}

// UpdateFeatures makes all of the updates or none. No downgrade loses metadata, so none is unsafe.
func (c *Controller) UpdateFeatures(ctx context.Context, req UpdateFeaturesRequest) (None, error) {
	changed, err := answer(ctx, c, func(d *draft) ([]string, error) { return d.updateFeatures(req) })
	for _, name := range changed {
		c.logger.Info("changed the level of a feature", "feature", name, "level", req.Updates[name].Level)
	}
	return None{}, err
}

func (d *draft) updateFeatures(req UpdateFeaturesRequest) (changed []string, _ error) {
	var records []metadata.Record
	for _, name := range slices.Sorted(maps.Keys(req.Updates)) {
		update, current := req.Updates[name], d.image.Feature(name)
		if err := update.check(name, current); err != nil {
			return nil, err
		}
		if update.Level != current && !req.ValidateOnly {
			changed, records = append(changed, name), append(records, &metadata.FeatureRecord{Name: name, Level: update.Level})
		}
	}
	d.enact(records...)
	return changed, nil
}

func (u FeatureUpdate) check(name string, current int16) error {
	refuse := func(format string, args ...any) error {
		return wire.Errorf(kerr.InvalidUpdateVersion, "no feature was changed, because "+format, args...)
	}
	switch feature, known := metadata.FindFeature(name); {
	case !known:
		return refuse("klamm has no feature %.100q; describe the features to see those that it has", name)
	case u.Level < 0 || u.Level > feature.MaxLevel:
		return refuse("%s has the levels 0 to %d, and not %d", name, feature.MaxLevel, u.Level)
	case u.Level < current && !u.AllowDowngrade:
		return refuse("%s is at level %d; to lower it to %d, ask for a downgrade", name, current, u.Level)
	}
	return nil
}
