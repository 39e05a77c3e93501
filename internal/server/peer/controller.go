// Package peer carries calls between nodes: from one broker to another (see [Brokers]), and to the active controller,
// wherever it runs. Invariants of calls to the controller:
//   - A call waits for a leader until its context ends. It is sent again only if it surely did nothing, or if doing
//     it twice does no harm.
//   - When a call returns the controller's answer, this node's image is at least as new as the decision.
//   - An error, even one inside a reply, has the same code and text as it had on the controller.
package peer

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/quorum"
)

// maxClientCalls bounds the links that clients' requests have open to the controller. More calls wait their turn.
const maxClientCalls = 32

// Controller is the way to the cluster's active controller. Each method is that of [controller.Controller].
type Controller struct {
	local       *controller.Controller
	quorum      *quorum.Quorum
	links       *link.Links
	clientCalls *semaphore.Weighted
}

// NewController returns the way to the controller, and takes over control links to serve them from local.
func NewController(local *controller.Controller, q *quorum.Quorum, links *link.Links) *Controller {
	c := &Controller{local: local, quorum: q, links: links, clientCalls: semaphore.NewWeighted(maxClientCalls)}
	links.Handle(link.Control, c.serve)
	return c
}

// A call travels under its name, so a name never changes.
var (
	createTopics        = define("CreateTopics", once, (*controller.Controller).CreateTopics)
	deleteTopics        = define("DeleteTopics", once, (*controller.Controller).DeleteTopics)
	createPartitions    = define("CreatePartitions", once, (*controller.Controller).CreatePartitions)
	alterConfigs        = define("AlterConfigs", once, (*controller.Controller).AlterConfigs)
	alterQuotas         = define("AlterQuotas", once, (*controller.Controller).AlterQuotas)
	alterUsers          = define("AlterUsers", once, (*controller.Controller).AlterUsers)
	addFirstUsers       = define("AddFirstUsers", repeatable, (*controller.Controller).AddFirstUsers)
	updateFeatures      = define("UpdateFeatures", once, (*controller.Controller).UpdateFeatures)
	createACLs          = define("CreateACLs", once, (*controller.Controller).CreateACLs)
	deleteACLs          = define("DeleteACLs", once, (*controller.Controller).DeleteACLs)
	reassign            = define("Reassign", once, (*controller.Controller).Reassign)
	electLeaders        = define("ElectLeaders", once, (*controller.Controller).ElectLeaders)
	unregisterBroker    = define("UnregisterBroker", once, (*controller.Controller).UnregisterBroker)
	addVoter            = define("AddVoter", once, (*controller.Controller).AddVoter)
	removeVoter         = define("RemoveVoter", once, (*controller.Controller).RemoveVoter)
	describeQuorum      = define("DescribeQuorum", repeatable, (*controller.Controller).DescribeQuorum)
	allocateProducerIDs = define("AllocateProducerIDs", repeatable, (*controller.Controller).AllocateProducerIDs)
	register            = define("Register", vital, (*controller.Controller).Register)
	unfence             = define("Unfence", vital, (*controller.Controller).Unfence)
	stop                = define("Stop", vital, (*controller.Controller).Stop)
	updateReplicas      = define("UpdateReplicas", vital, (*controller.Controller).UpdateReplicas)
)

func (c *Controller) CreateTopics(ctx context.Context, req controller.CreateTopicsRequest) (controller.CreateTopicsReply, error) {
	return createTopics.do(ctx, c, req)
}

func (c *Controller) DeleteTopics(ctx context.Context, req controller.DeleteTopicsRequest) (controller.DeleteTopicsReply, error) {
	return deleteTopics.do(ctx, c, req)
}

func (c *Controller) CreatePartitions(ctx context.Context, req controller.CreatePartitionsRequest) (controller.Outcomes, error) {
	return createPartitions.do(ctx, c, req)
}

func (c *Controller) AlterConfigs(ctx context.Context, req controller.AlterConfigsRequest) (controller.Outcomes, error) {
	return alterConfigs.do(ctx, c, req)
}

func (c *Controller) AlterQuotas(ctx context.Context, req controller.AlterQuotasRequest) (controller.Outcomes, error) {
	return alterQuotas.do(ctx, c, req)
}

func (c *Controller) AlterUsers(ctx context.Context, req controller.AlterUsersRequest) (controller.Outcomes, error) {
	return alterUsers.do(ctx, c, req)
}

func (c *Controller) AddFirstUsers(ctx context.Context, req controller.FirstUsersRequest) (controller.None, error) {
	return addFirstUsers.do(ctx, c, req)
}

func (c *Controller) UpdateFeatures(ctx context.Context, req controller.UpdateFeaturesRequest) (controller.None, error) {
	return updateFeatures.do(ctx, c, req)
}

func (c *Controller) CreateACLs(ctx context.Context, req controller.CreateACLsRequest) (controller.Outcomes, error) {
	return createACLs.do(ctx, c, req)
}

func (c *Controller) DeleteACLs(ctx context.Context, req controller.DeleteACLsRequest) (controller.DeleteACLsReply, error) {
	return deleteACLs.do(ctx, c, req)
}

func (c *Controller) Reassign(ctx context.Context, req controller.ReassignRequest) (controller.Outcomes, error) {
	return reassign.do(ctx, c, req)
}

func (c *Controller) ElectLeaders(ctx context.Context, req controller.ElectLeadersRequest) (controller.ElectLeadersReply, error) {
	return electLeaders.do(ctx, c, req)
}

func (c *Controller) UnregisterBroker(ctx context.Context, req controller.NodeRequest) (controller.None, error) {
	return unregisterBroker.do(ctx, c, req)
}

func (c *Controller) AddVoter(ctx context.Context, req controller.VoterRequest) (controller.None, error) {
	return addVoter.do(ctx, c, req)
}

func (c *Controller) RemoveVoter(ctx context.Context, req controller.VoterRequest) (controller.None, error) {
	return removeVoter.do(ctx, c, req)
}

func (c *Controller) DescribeQuorum(ctx context.Context, req controller.None) (quorum.Status, error) {
	return describeQuorum.do(ctx, c, req)
}

func (c *Controller) AllocateProducerIDs(ctx context.Context, req controller.None) (controller.ProducerIDs, error) {
	return allocateProducerIDs.do(ctx, c, req)
}

func (c *Controller) Register(ctx context.Context, req controller.Registration) (controller.Sender, error) {
	return register.do(ctx, c, req)
}

func (c *Controller) Unfence(ctx context.Context, req controller.Sender) (controller.None, error) {
	return unfence.do(ctx, c, req)
}

func (c *Controller) Stop(ctx context.Context, req controller.Sender) (controller.None, error) {
	return stop.do(ctx, c, req)
}

func (c *Controller) UpdateReplicas(ctx context.Context, req controller.ReplicaUpdates) (controller.None, error) {
	return updateReplicas.do(ctx, c, req)
}
