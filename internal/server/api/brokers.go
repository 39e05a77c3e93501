package api

import (
	"cmp"
	"net"
	"slices"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// A vantage is where a client stands, which decides the addresses that it is given.
type vantage struct {
	nodeID   int32
	listener string
	reached  net.Addr
}

func (c *Call) vantage() vantage {
	return vantage{c.server.config.NodeID, c.Listener.Name, c.LocalAddr}
}

// endpoint says where the client finds a broker: at what that advertises for the listener that the client uses.
func (v vantage) endpoint(broker *metadata.Broker) (_ wire.Endpoint, ok bool) {
	i := slices.IndexFunc(broker.Endpoints, func(e metadata.Endpoint) bool { return e.Listener == v.listener })
	if i < 0 {
		return wire.Endpoint{}, false
	}
	host := broker.Endpoints[i].Host
	if host == "" {
		host = v.hostOf(broker)
	}
	return wire.Endpoint{NodeID: broker.ID, Host: host, Port: broker.Endpoints[i].Port, Rack: broker.Rack}, host != ""
}

// hostOf finds the host of a broker that advertises none. It is empty on failure.
func (v vantage) hostOf(broker *metadata.Broker) string {
	reached, _, _ := net.SplitHostPort(v.reached.String())
	known, _, _ := net.SplitHostPort(broker.ReplicationAddress)
	// A broker that this one reaches over loopback is on the same machine, which a remote client knows by another name.
	if broker.ID == v.nodeID || config.IsLoopback(known) && !config.IsLoopback(reached) {
		return reached
	}
	return known
}

// liveEndpoint is endpoint for a broker, which may be nil, unless that is fenced.
func (v vantage) liveEndpoint(broker *metadata.Broker) (_ wire.Endpoint, ok bool) {
	if broker == nil || broker.Fenced {
		return wire.Endpoint{}, false
	}
	return v.endpoint(broker)
}

// liveBrokers holds the brokers that a client can use, in order of id.
type liveBrokers []wire.Endpoint

func (v vantage) liveBrokers(image *metadata.Image) (live liveBrokers) {
	for broker := range image.Brokers() {
		if endpoint, ok := v.liveEndpoint(broker); ok {
			live = append(live, endpoint)
		}
	}
	return live
}

func (l liveBrokers) has(id int32) bool {
	_, found := slices.BinarySearchFunc(l, id, func(e wire.Endpoint, id int32) int { return cmp.Compare(e.NodeID, id) })
	return found
}

// offline returns those of the replicas that are not live.
func (l liveBrokers) offline(replicas []int32) (offline []int32) {
	for _, id := range replicas {
		if !l.has(id) {
			offline = append(offline, id)
		}
	}
	return offline
}

// online returns those of the replicas that are live.
func (l liveBrokers) online(replicas []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(replicas), func(id int32) bool { return !l.has(id) })
}

// adminBroker is what replies call the controller. Any broker takes admin requests, so it is this one,
// unless that is fenced or stopping.
func (v vantage) adminBroker(image *metadata.Image, live liveBrokers) int32 {
	if !image.Broker(v.nodeID).Active() {
		for _, e := range live {
			if image.Broker(e.NodeID).Active() {
				return e.NodeID
			}
		}
	}
	if live.has(v.nodeID) {
		return v.nodeID
	}
	return -1
}

// nullable returns nil for the empty string.
func nullable(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
