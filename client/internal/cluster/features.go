package cluster

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/transport"
)

// Versions asks a broker for what it supports, and for the cluster's finalized features (KIP-584).
func (c *Cluster) Versions(ctx context.Context) (*kmsg.ApiVersionsResponse, error) {
	req := &kmsg.ApiVersionsRequest{ClientSoftwareName: "klamm", ClientSoftwareVersion: "1"}
	reply, err := Call(ctx, c, AnyBroker(), transport.Request{Request: req, Max: 4}, func(r *kmsg.ApiVersionsResponse) error {
		return Refusal(r.ErrorCode, nil)
	})
	if err != nil {
		return nil, fmt.Errorf("describe the cluster's features: %w", err)
	}
	return reply, nil
}
