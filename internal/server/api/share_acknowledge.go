package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/delivery"
	"github.com/klamm-io/klamm/internal/server/share"
	"github.com/klamm-io/klamm/internal/wire"
)

var errAcknowledgeOpens = wire.Errorf(kerr.InvalidShareSessionEpoch, "only ShareFetch can open a share session")

func (s *Server) shareAcknowledge(c *Call, req *kmsg.ShareAcknowledgeRequest) kmsg.Response {
	var invalid error
	if req.ShareSessionEpoch == openShareSession {
		invalid = errAcknowledgeOpens
	}
	step := delivery.Request{Named: namedInShareAcknowledge(req), Renews: req.IsRenewAck}
	served, err := s.serveShareMember(c, req.GroupID, req.MemberID, req.ShareSessionEpoch, &step, invalid)
	resp := &kmsg.ShareAcknowledgeResponse{
		ErrorCode: c.code(err), ErrorMessage: messageFor(err), AcquisitionLockTimeoutMillis: int32(served.LockDuration.Milliseconds()),
	}
	hints := c.shareHints()
	for _, o := range served.Outcomes {
		if n := len(resp.Topics); n == 0 || resp.Topics[n-1].TopicID != o.ID.Topic {
			resp.Topics = append(resp.Topics, kmsg.ShareAcknowledgeResponseTopic{TopicID: o.ID.Topic})
		}
		p := kmsg.ShareAcknowledgeResponseTopicPartition{
			Partition: o.ID.Partition, ErrorCode: c.code(o.AcknowledgeErr), ErrorMessage: messageFor(o.AcknowledgeErr),
		}
		leader := hints.shareLeader(o.ID, p.ErrorCode)
		p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = leader.ID, leader.Epoch
		topic := &resp.Topics[len(resp.Topics)-1]
		topic.Partitions = append(topic.Partitions, p)
	}
	for _, e := range hints.endpoints {
		endpoint := kmsg.ShareAcknowledgeResponseNodeEndpoint{NodeID: e.NodeID, Host: e.Host, Port: e.Port}
		if e.Rack != "" {
			endpoint.Rack = &e.Rack
		}
		resp.NodeEndpoints = append(resp.NodeEndpoints, endpoint)
	}
	return resp
}

func namedInShareAcknowledge(req *kmsg.ShareAcknowledgeRequest) (named []delivery.Named) {
	for _, topic := range req.Topics {
		for _, p := range topic.Partitions {
			acks := make([]share.Acknowledgement, len(p.AcknowledgementBatches))
			for i, b := range p.AcknowledgementBatches {
				acks[i] = share.Acknowledgement{First: b.FirstOffset, Last: b.LastOffset, Types: b.AcknowledgeTypes}
			}
			named = append(named, delivery.Named{ID: share.PartitionID{Topic: topic.TopicID, Partition: p.Partition}, Acknowledgements: acks})
		}
	}
	return named
}
