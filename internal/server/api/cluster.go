package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/wire"
)

// The kinds of endpoint that DescribeCluster can ask for (KIP-919).
const (
	endpointBrokers     = 1
	endpointControllers = 2
)

func (s *Server) describeCluster(c *Call, req *kmsg.DescribeClusterRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeClusterResponse()
	if err := checkEndpointType(req.EndpointType); err != nil {
		resp.ErrorCode, resp.ErrorMessage = codeFor(err), messageFor(err)
		return resp
	}
	resp.ClusterID = s.clusterID
	resp.ControllerID, resp.Brokers = s.describeBrokers(c.vantage(), req.IncludeFencedBrokers)
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = clusterOperations(c)
	}
	return resp
}

func checkEndpointType(endpointType int8) error {
	switch endpointType {
	case endpointBrokers:
		return nil
	case endpointControllers:
		return wire.Errorf(kerr.MismatchedEndpointType,
			"this is a broker's listener, not a controller's; connect to it as a bootstrap server")
	}
	return wire.Errorf(kerr.UnsupportedEndpointType, "unknown endpoint type %d", endpointType)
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
	if c.Authorize(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeCluster, auth.Cluster) != nil {
		return 0
	}
	return c.AuthorizedOperations(kmsg.ACLResourceTypeCluster, auth.Cluster)
}
