package clienttest

import (
	"bytes"
	"maps"
	"net/netip"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
)

// answer is what a scripted broker does when no hook steps in.
func (c *Cluster) answer(call *Call) kmsg.Response {
	c.state.Lock()
	defer c.state.Unlock()
	version := call.Request.GetVersion()
	claimed, ok := c.versions[call.Key.Int16()]
	supported := ok && claimed.MinVersion <= version && version <= claimed.MaxVersion
	if call.Key == kmsg.ApiVersions {
		return c.apiVersions(supported)
	}
	if !supported {
		c.t.Errorf("broker %d got %s v%d, which it does not claim", call.Broker, call.Key.Name(), version)
		call.Close()
		return nil
	}
	switch req := call.Request.(type) {
	case *kmsg.MetadataRequest:
		return c.metadata(req)
	case *kmsg.FindCoordinatorRequest:
		return c.findCoordinator(req)
	case *kmsg.SASLHandshakeRequest:
		return &kmsg.SASLHandshakeResponse{ErrorCode: kerr.IllegalSaslState.Code}
	case *kmsg.InitProducerIDRequest:
		c.producerIDs++
		return &kmsg.InitProducerIDResponse{ProducerID: c.producerIDs}
	case *kmsg.ProduceRequest:
		return produceReply(req, func(t *kmsg.ProduceRequestTopic, batch []byte, p *kmsg.ProduceResponseTopicPartition) {
			c.store(call.Broker, t, batch, p)
		})
	}
	c.t.Errorf("broker %d got %s, which no hook dealt with", call.Broker, call.Key.Name())
	call.Close()
	return nil
}

func (c *Cluster) apiVersions(supported bool) kmsg.Response {
	resp := kmsg.NewPtrApiVersionsResponse()
	if !supported {
		resp.ErrorCode = kerr.UnsupportedVersion.Code
		resp.ApiKeys = append(resp.ApiKeys, c.versions[kmsg.ApiVersions.Int16()])
		return resp
	}
	for _, key := range slices.Sorted(maps.Keys(c.versions)) {
		resp.ApiKeys = append(resp.ApiKeys, c.versions[key])
	}
	return resp
}

func (c *Cluster) metadata(req *kmsg.MetadataRequest) kmsg.Response {
	resp := kmsg.NewPtrMetadataResponse()
	resp.ClusterID, resp.ControllerID = new("scripted"), c.controller
	for id, l := range c.listeners {
		if l != nil && !c.fenced[int32(id)] {
			host, port := split(c.Addrs[id])
			resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: int32(id), Host: host, Port: port})
		}
	}
	if req.Topics == nil {
		for _, t := range c.topics {
			resp.Topics = append(resp.Topics, t.describe())
		}
	}
	for _, asked := range req.Topics {
		name, unknown := "", kerr.UnknownTopicID
		if asked.Topic != nil {
			name, unknown = *asked.Topic, kerr.UnknownTopicOrPartition
		}
		described := kmsg.MetadataResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID, ErrorCode: unknown.Code}
		if t := c.find(name, asked.TopicID); t != nil {
			described = t.describe()
		}
		resp.Topics = append(resp.Topics, described)
	}
	return resp
}

func (t *topic) describe() kmsg.MetadataResponseTopic {
	described := kmsg.MetadataResponseTopic{Topic: new(t.name), TopicID: t.id}
	for n, p := range t.partitions {
		partition := kmsg.MetadataResponseTopicPartition{Partition: int32(n), Leader: p.leader, LeaderEpoch: p.epoch}
		switch {
		case p.leader < 0:
			partition.ErrorCode = kerr.LeaderNotAvailable.Code
		case t.replicas != nil:
			partition.Replicas, partition.ISR = t.replicas, t.replicas
		default:
			partition.Replicas, partition.ISR = []int32{p.leader}, []int32{p.leader}
		}
		described.Partitions = append(described.Partitions, partition)
	}
	return described
}

func (c *Cluster) findCoordinator(req *kmsg.FindCoordinatorRequest) kmsg.Response {
	host, port := split(c.Addrs[c.coordinator])
	resp := &kmsg.FindCoordinatorResponse{NodeID: c.coordinator, Host: host, Port: port}
	for _, key := range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators,
			kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: c.coordinator, Host: host, Port: port})
	}
	return resp
}

func (c *Cluster) store(broker int32, to *kmsg.ProduceRequestTopic, records []byte, out *kmsg.ProduceResponseTopicPartition) {
	t := c.find(to.Topic, to.TopicID)
	batch, rest, err := record.Split(bytes.Clone(records))
	switch {
	case t == nil && to.Topic == "":
		out.ErrorCode = kerr.UnknownTopicID.Code
	case t == nil || out.Partition < 0 || int(out.Partition) >= len(t.partitions):
		out.ErrorCode = kerr.UnknownTopicOrPartition.Code
	case t.partitions[out.Partition].leader != broker:
		out.ErrorCode = kerr.NotLeaderForPartition.Code
	case err != nil || len(rest) > 0 || batch.CheckCRC() != nil:
		out.ErrorCode = kerr.CorruptMessage.Code
	default:
		p := &t.partitions[out.Partition]
		out.BaseOffset = p.end
		batch.SetBaseOffset(p.end)
		p.batches, p.end = append(p.batches, batch), batch.LastOffset()+1
	}
}

func split(address string) (host string, port int32) {
	parsed := netip.MustParseAddrPort(address)
	return parsed.Addr().String(), int32(parsed.Port())
}
