// Package peer carries calls from this node to others, and to itself. Handlers reach the controller only
// through it, so they do not know where the controller runs. Requests and outcomes are plain data.
package peer

import (
	"context"

	"github.com/klamm-io/klamm/internal/server/controller"
)

// Controller is the way to the cluster's active controller, which in a cluster of one is in this process.
// When a call that changed something returns, this node's image holds the change.
type Controller struct {
	local *controller.Controller
}

// NewController returns the way to a controller on this node.
func NewController(local *controller.Controller) *Controller { return &Controller{local: local} }

// CreateTopics calls [controller.Controller.CreateTopics].
func (c *Controller) CreateTopics(
	ctx context.Context, topics []controller.NewTopic, validateOnly bool,
) ([]controller.Created, error) {
	return c.local.CreateTopics(ctx, topics, validateOnly)
}

// DeleteTopics calls [controller.Controller.DeleteTopics].
func (c *Controller) DeleteTopics(ctx context.Context, topics []controller.TopicRef) ([]controller.Deleted, error) {
	return c.local.DeleteTopics(ctx, topics)
}

// CreatePartitions calls [controller.Controller.CreatePartitions].
func (c *Controller) CreatePartitions(
	ctx context.Context, topics []controller.NewPartitions, validateOnly bool,
) ([]error, error) {
	return c.local.CreatePartitions(ctx, topics, validateOnly)
}

// AlterConfigs calls [controller.Controller.AlterConfigs].
func (c *Controller) AlterConfigs(
	ctx context.Context, changes []controller.ConfigChange, validateOnly bool,
) ([]error, error) {
	return c.local.AlterConfigs(ctx, changes, validateOnly)
}

// AllocateProducerIDs calls [controller.Controller.AllocateProducerIDs].
func (c *Controller) AllocateProducerIDs(ctx context.Context) (controller.ProducerIDs, error) {
	return c.local.AllocateProducerIDs(ctx)
}
