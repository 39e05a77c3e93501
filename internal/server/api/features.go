package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// The types of an update, from version 1.
const (
	upgrade int8 = iota + 1
	safeDowngrade
	unsafeDowngrade
)

// Clients that send an older ApiVersions fail on a feature whose lowest level is zero.
const firstAPIVersionsWithLevelZero = 4

// describeFeatures adds the features of KIP-584 to an ApiVersions reply. It has no metadata.version or kraft.version,
// which name Kafka's own formats and protocols between nodes.
func describeFeatures(resp *kmsg.ApiVersionsResponse, image *metadata.Image, version int16) {
	resp.FinalizedFeaturesEpoch = int64(image.Index)
	for _, feature := range metadata.Features {
		if version >= firstAPIVersionsWithLevelZero {
			resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{
				Name: feature.Name, MaxVersion: feature.MaxLevel,
			})
		}
		if level := image.Feature(feature.Name); level > 0 {
			resp.FinalizedFeatures = append(resp.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{
				Name: feature.Name, MinVersionLevel: level, MaxVersionLevel: level,
			})
		}
	}
}

// updateFeatures has one outcome for the whole request. Before version 2, a success is repeated for each feature.
func (s *Server) updateFeatures(c *Call, req *kmsg.UpdateFeaturesRequest) kmsg.Response {
	_, err := askAboutCluster(c, req.TimeoutMillis, req, s.askToUpdateFeatures)
	resp := &kmsg.UpdateFeaturesResponse{ErrorCode: c.code(err), ErrorMessage: messageFor(err)}
	if err == nil {
		for _, update := range req.FeatureUpdates {
			resp.Results = append(resp.Results, kmsg.UpdateFeaturesResponseResult{Feature: update.Feature})
		}
	}
	return resp
}

func (s *Server) askToUpdateFeatures(ctx context.Context, req *kmsg.UpdateFeaturesRequest) (controller.None, error) {
	asked := controller.UpdateFeaturesRequest{Updates: map[string]controller.FeatureUpdate{}, ValidateOnly: req.ValidateOnly}
	for _, u := range req.FeatureUpdates { // As in Kafka, the last mention of a feature counts.
		if req.Version > 0 && (u.UpgradeType < upgrade || u.UpgradeType > unsafeDowngrade) {
			return controller.None{}, wire.Errorf(kerr.InvalidUpdateVersion, "no feature was changed, because %d is no type of upgrade", u.UpgradeType)
		}
		asked.Updates[u.Feature] = controller.FeatureUpdate{Level: u.MaxVersionLevel, AllowDowngrade: u.AllowDowngrade || u.UpgradeType >= safeDowngrade}
	}
	return s.controller.UpdateFeatures(ctx, asked)
}
