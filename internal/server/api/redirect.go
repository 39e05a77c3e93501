package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	firstFetchFromFollower = 11 // KIP-392.
	firstFetchWithLeaders  = 16 // KIP-951.
)

// leaderHints tells a client that asked the wrong broker where to go, which saves it a Metadata request (KIP-951).
type leaderHints struct {
	vantage vantage
	// image must be that of the replicas. The server's own is older at the moment when an epoch ends.
	image     *metadata.Image
	endpoints []wire.Endpoint // Of the leaders named so far.
}

// leader returns the hint for a partition that failed with code, or nil.
func (h *leaderHints) leader(ref partitionRef, code int16) *wire.Leader {
	if code != kerr.NotLeaderForPartition.Code && code != kerr.FencedLeaderEpoch.Code {
		return nil
	}
	topic := h.image.TopicByID(ref.id)
	if topic == nil {
		topic = h.image.Topic(ref.name)
	}
	if topic == nil || ref.partition < 0 || int(ref.partition) >= len(topic.Partitions) {
		return nil
	}
	p := &topic.Partitions[ref.partition]
	if p.Leader == h.vantage.nodeID && code == kerr.NotLeaderForPartition.Code {
		return nil // This node is out of contact or stopping, and a hint would bring the client back with no pause.
	}
	if !slices.ContainsFunc(h.endpoints, func(e wire.Endpoint) bool { return e.NodeID == p.Leader }) {
		endpoint, ok := h.vantage.liveEndpoint(h.image.Broker(p.Leader))
		if !ok {
			return nil
		}
		h.endpoints = append(h.endpoints, endpoint)
	}
	return &wire.Leader{ID: p.Leader, Epoch: p.LeaderEpoch}
}

// nameLeaders adds hints to the reply. It does so last, since a leader may have been elected during the wait.
func (p *produce) nameLeaders() {
	hints := leaderHints{vantage: p.vantage, image: p.server.replicas.Image()}
	for _, topic := range p.reply.Topics {
		for i := range topic.Partitions {
			outcome := &topic.Partitions[i]
			outcome.CurrentLeader = hints.leader(partitionRef{topicRef{topic.Name, topic.ID}, outcome.Partition}, outcome.ErrorCode)
		}
	}
	p.reply.Endpoints = hints.endpoints
}

// nameLeaders adds hints to what was found, and returns the addresses that go with them.
func (f *fetch) nameLeaders() []wire.Endpoint {
	if f.call.header.Version < firstFetchWithLeaders {
		return nil
	}
	hints := leaderHints{vantage: f.call.vantage(), image: f.call.server.replicas.Image()}
	for _, p := range f.session.pending {
		p.found.CurrentLeader = hints.leader(p.partitionRef, p.found.ErrorCode)
	}
	return hints.endpoints
}

// nearby lists the brokers that are closer to a consumer than this one is (KIP-392).
type nearby []int32

func (c *Call) nearbyBrokers(rack string) (ids nearby) {
	if cfg := c.server.config; rack == "" || rack == cfg.Rack || !cfg.RackAwareFetch {
		return nil
	}
	for broker := range c.server.image().Brokers() {
		if broker.Rack != rack || !broker.Active() {
			continue
		}
		if _, ok := c.vantage().endpoint(broker); ok {
			ids = append(ids, broker.ID)
		}
	}
	return ids
}

// replicaOf returns a nearby follower that can serve the offset, or nil. Only a leader knows of any.
func (n nearby) replicaOf(p *replica.Partition, offset int64) *int32 {
	for i, id := range n {
		if p.Holds(id, offset) {
			return &n[i]
		}
	}
	return nil
}
