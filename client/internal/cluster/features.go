package cluster

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/transport"
)

// Features asks a broker for the cluster's finalized feature levels (KIP-584), by name. An old one has none.
func (c *Cluster) Features(ctx context.Context) (map[string]int16, error) {
	req := &kmsg.ApiVersionsRequest{ClientSoftwareName: "klamm", ClientSoftwareVersion: "1"}
	reply, err := Call(ctx, c, AnyBroker(), transport.Request{Request: req, Max: 4}, func(r *kmsg.ApiVersionsResponse) error {
		return Refusal(r.ErrorCode, nil)
	})
	if err != nil {
		return nil, fmt.Errorf("ask for the cluster's features: %w", err)
	}
	levels := make(map[string]int16, len(reply.FinalizedFeatures))
	for _, f := range reply.FinalizedFeatures {
		levels[f.Name] = f.MaxVersionLevel
	}
	return levels, nil
}
