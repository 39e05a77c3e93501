package api

import (
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/metadata"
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
	resp.ClusterID, resp.ControllerID = s.clusterID, s.adminBroker()
	for _, b := range s.reachableBrokers(c, s.image()) {
		resp.Brokers = append(resp.Brokers,
			kmsg.DescribeClusterResponseBroker{NodeID: b.NodeID, Host: b.Host, Port: b.Port, Rack: b.Rack})
	}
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

// adminBroker is what replies call the controller: a broker that takes admin requests, as this one does.
func (s *Server) adminBroker() int32 { return s.config.NodeID }

// clusterOperations returns what the caller may do to the cluster, or nothing if it may not describe it.
func clusterOperations(c *Call) int32 {
	if c.Authorize(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeCluster, auth.Cluster) != nil {
		return 0
	}
	return c.AuthorizedOperations(kmsg.ACLResourceTypeCluster, auth.Cluster)
}

// reachableBrokers lists the brokers that have the caller's listener.
func (s *Server) reachableBrokers(c *Call, image *metadata.Image) (brokers []kmsg.MetadataResponseBroker) {
	for broker := range image.Brokers() {
		host, port, ok := s.brokerAddress(c, image, broker.ID)
		if !ok {
			continue
		}
		reply := kmsg.MetadataResponseBroker{NodeID: broker.ID, Host: host, Port: port}
		if broker.Rack != "" {
			reply.Rack = &broker.Rack
		}
		brokers = append(brokers, reply)
	}
	return brokers
}

// brokerAddress says where the caller finds a broker: at what the broker advertises for the listener that the
// call came in on. Where this node advertises no host, that is the one that the caller has just reached.
func (s *Server) brokerAddress(c *Call, image *metadata.Image, id int32) (host string, port int32, ok bool) {
	broker := image.Broker(id)
	if broker == nil {
		return "", 0, false
	}
	for _, endpoint := range broker.Endpoints {
		if endpoint.Listener != c.Listener.Name {
			continue
		}
		if host = endpoint.Host; host == "" && id == s.config.NodeID {
			host, _, _ = net.SplitHostPort(c.LocalAddr.String()) // On failure the host stays empty.
		}
		return host, endpoint.Port, host != ""
	}
	return "", 0, false
}
