package api

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/wire"
)

// The kinds of endpoint that DescribeCluster can ask for (KIP-919).
const (
	endpointBrokers     = 1
	endpointControllers = 2
)

func (s *Server) describeCluster(c *Call, req *kmsg.DescribeClusterRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeClusterResponse()
	if err := cmp.Or(c.permitEndpoints(), checkEndpointType(req, c.listenerKind)); err != nil {
		resp.ErrorCode, resp.ErrorMessage = codeFor(err), messageFor(err)
		return resp
	}
	resp.ClusterID, resp.EndpointType = s.clusterID, req.EndpointType
	if req.EndpointType == endpointControllers {
		resp.ControllerID, resp.Brokers = s.describeControllers(c)
	} else {
		resp.ControllerID, resp.Brokers = s.describeBrokers(c.vantage(), req.IncludeFencedBrokers)
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = clusterOperations(c)
	}
	return resp
}

// permitEndpoints lets anyone find the brokers, and only an operator the controllers.
func (c *Call) permitEndpoints() error {
	if c.listenerKind == controllerListener {
		return c.Authorize(kmsg.ACLOperationAlter, kmsg.ACLResourceTypeCluster, auth.Cluster)
	}
	return nil
}

func checkEndpointType(req *kmsg.DescribeClusterRequest, listener listenerKind) error {
	mismatch := kerr.MismatchedEndpointType
	if req.Version == 0 {
		mismatch = kerr.InvalidRequest
	}
	switch asked := req.EndpointType; {
	case asked != endpointBrokers && asked != endpointControllers:
		return wire.Errorf(kerr.UnsupportedEndpointType, "unknown endpoint type %d", asked)
	case asked == endpointControllers && listener != controllerListener:
		return wire.Errorf(mismatch, "this is a broker's listener, not a controller's; connect to it as a bootstrap server")
	case asked == endpointBrokers && listener != clientListener:
		return wire.Errorf(mismatch, "this is a controller's listener, not a broker's; connect to it as a bootstrap controller")
	}
	return nil
}

// describeControllers gives -1 for the active one if there is none.
func (s *Server) describeControllers(c *Call) (active int32, controllers []kmsg.DescribeClusterResponseBroker) {
	ctx, cancel := c.within(quorumTimeoutMillis)
	defer cancel()
	active = -1
	if status, err := s.controller.DescribeQuorum(ctx, controller.None{}); err == nil {
		active = status.Leader
	}
	byID := map[int32]kmsg.DescribeClusterResponseBroker{} // While a folder is being replaced, a node is two members.
	for m := range s.image().Members() {
		if host, port := splitAddress(m.Address); m.Controller {
			byID[m.NodeID] = kmsg.DescribeClusterResponseBroker{NodeID: m.NodeID, Host: host, Port: int32(port)}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		controllers = append(controllers, byID[id])
	}
	return active, controllers
}

func (s *Server) describeBrokers(v vantage, withFenced bool) (admin int32, brokers []kmsg.DescribeClusterResponseBroker) {
	image := s.image()
	for broker := range image.Brokers() {
		if e, ok := v.endpoint(broker); ok && (withFenced || !broker.Fenced) {
			brokers = append(brokers, kmsg.DescribeClusterResponseBroker{
				NodeID: e.NodeID, Host: e.Host, Port: e.Port, Rack: nullable(e.Rack), IsFenced: broker.Fenced,
			})
		}
	}
	return v.adminBroker(image, v.liveBrokers(image)), brokers
}

// clusterOperations returns what the caller may do to the cluster, or nothing if it may not describe it.
func clusterOperations(c *Call) int32 {
	if !c.mayOnCluster(kmsg.ACLOperationDescribe) {
		return 0
	}
	return c.AuthorizedOperations(kmsg.ACLResourceTypeCluster, auth.Cluster)
}
