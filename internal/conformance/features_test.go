package conformance

import (
	"maps"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// latestLevels has the features that clients look for.
var latestLevels = map[string]int16{"transaction.version": 2, "group.version": 1, "share.version": 2}

type featureUpdate = kmsg.UpdateFeaturesRequestFeatureUpdate

func upgrade(feature string, level int16) featureUpdate {
	return featureUpdate{Feature: feature, MaxVersionLevel: level, UpgradeType: 1}
}

func downgrade(feature string, level int16) featureUpdate {
	return featureUpdate{Feature: feature, MaxVersionLevel: level, UpgradeType: 2}
}

func updateFeaturesRequest(updates ...featureUpdate) *kmsg.UpdateFeaturesRequest {
	return &kmsg.UpdateFeaturesRequest{TimeoutMillis: foreverMillis, FeatureUpdates: updates}
}

// finalizedLevels returns those of the features in latestLevels, and their epoch.
func (c *client) finalizedLevels() (map[string]int16, int64) {
	c.Helper()
	reply := call(c, 3, apiVersionsRequest())
	levels := map[string]int16{}
	for _, f := range reply.FinalizedFeatures {
		if _, known := latestLevels[f.Name]; known {
			want(c, "the lowest finalized level of "+f.Name, f.MinVersionLevel, f.MaxVersionLevel)
			levels[f.Name] = f.MaxVersionLevel
		}
	}
	return levels, reply.FinalizedFeaturesEpoch
}

func TestNewClusterHasEachFeatureAtItsLatestLevel(t *testing.T) {
	c := parallel(t)
	levels, epoch := c.finalizedLevels()
	want(c, "finalized", levels, latestLevels)
	want(c, "whether there is an epoch", epoch >= 0, true)

	supported := func(version int16) map[string]int16 {
		highest := map[string]int16{}
		for _, f := range call(c, version, apiVersionsRequest()).SupportedFeatures {
			if _, known := latestLevels[f.Name]; known {
				want(c, "the lowest level of "+f.Name, f.MinVersion, 0)
				highest[f.Name] = f.MaxVersion
			}
		}
		return highest
	}
	want(c, "supported", supported(4), latestLevels)
	want(c, "supported, to a client that cannot read level 0", supported(3), map[string]int16{})
}

func TestFeatureUpdatesAreChecked(t *testing.T) {
	c := parallel(t)
	const feature = "transaction.version"
	for what, test := range map[string]struct {
		update featureUpdate
		code   *kerr.Error
	}{
		"the present level":           {upgrade(feature, 2), none},
		"a safe downgrade":            {downgrade(feature, 1), none},
		"an unsafe downgrade":         {featureUpdate{Feature: feature, UpgradeType: 3}, none},
		"an upgrade to a lower level": {upgrade(feature, 1), kerr.InvalidUpdateVersion},
		"too high a level":            {upgrade(feature, 3), kerr.InvalidUpdateVersion},
		"a negative level":            {downgrade(feature, -1), kerr.InvalidUpdateVersion},
		"an unknown feature":          {upgrade("no.such.version", 1), kerr.InvalidUpdateVersion},
		"an unknown feature, off":     {downgrade("no.such.version", 0), kerr.InvalidUpdateVersion},
		"an unknown type":             {featureUpdate{Feature: feature, MaxVersionLevel: 2, UpgradeType: 9}, kerr.InvalidUpdateVersion},
	} {
		req := updateFeaturesRequest(test.update)
		req.ValidateOnly = true
		reply := call(c, 1, req)
		c.wantCode(what, reply.ErrorCode, test.code)
		want(c, what+": whether it has a result of its own", len(reply.Results) == 1, test.code == none)
	}
	c.wantCode("v0 with no leave to downgrade", call(c, 0, updateFeaturesRequest(upgrade(feature, 1))).ErrorCode, kerr.InvalidUpdateVersion)
	levels, _ := c.finalizedLevels()
	want(c, "finalized", levels, latestLevels)
}

func TestFeaturesChangeTogetherAndStayChanged(t *testing.T) {
	t.Parallel()
	own, err := rig.Start(t.Context(), rig.Options{Dir: t.TempDir()}) // Other tests need the latest levels.
	if err != nil {
		t.Fatal(err)
	}
	defer own.Kill()
	c := dialAddr(t, own.Addr)
	awaitLevels := func(wanted map[string]int16) (epoch int64) {
		c.await("the features to have their levels", func() bool {
			var levels map[string]int16
			levels, epoch = c.finalizedLevels()
			return maps.Equal(levels, wanted)
		})
		return epoch
	}
	first := awaitLevels(latestLevels)

	partly := updateFeaturesRequest(downgrade("share.version", 0), upgrade("transaction.version", 3))
	c.wantCode("a good update and a bad one", call(c, 2, partly).ErrorCode, kerr.InvalidUpdateVersion)
	c.ok("downgrade", call(c, 2, updateFeaturesRequest(downgrade("transaction.version", 1), downgrade("group.version", 0))).ErrorCode)
	lowered := map[string]int16{"transaction.version": 1, "share.version": 2}
	want(c, "whether the epoch rose", awaitLevels(lowered) > first, true)

	own.Kill()
	c.check(own.Restart(t.Context()))
	c = dialAddr(t, own.Addr)
	awaitLevels(lowered)
	c.ok("upgrade", call(c, 2, updateFeaturesRequest(upgrade("transaction.version", 2), upgrade("group.version", 1))).ErrorCode)
	awaitLevels(latestLevels)
}
