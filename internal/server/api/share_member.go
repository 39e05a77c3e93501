package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/delivery"
	"github.com/klamm-io/klamm/internal/server/group"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/share"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	maxShareGroupIDBytes  = 1<<15 - 1
	maxShareMemberIDBytes = 36 // A UUID in its longest form.
)

// serveShareMember does what ShareFetch and ShareAcknowledge have in common. As in Kafka, it does not ask
// whether the member has joined the group.
func (s *Server) serveShareMember(c *Call, id, member *string, epoch int32, req *delivery.Request) (delivery.Reply, error) {
	if id == nil || *id == "" || len(*id) > maxShareGroupIDBytes {
		return delivery.Reply{}, wire.Errorf(kerr.InvalidRequest, "the group id must have 1 to %d bytes", maxShareGroupIDBytes)
	}
	if err := s.permitModern(c, group.Share, *id); err != nil {
		return delivery.Reply{}, err
	}
	if member == nil || *member == "" || len(*member) > maxShareMemberIDBytes {
		return delivery.Reply{}, wire.Errorf(kerr.InvalidRequest, "the member id must have 1 to %d bytes", maxShareMemberIDBytes)
	}
	req.Topic = c.readableTopic
	return s.shareSessions.serve(c, shareSessionKey{*id, *member}, epoch, req)
}

func (c *Call) readableTopic(id [16]byte) (*replica.Topic, error) {
	topic := c.server.replicas.TopicByID(id)
	if topic == nil {
		return nil, kerr.UnknownTopicID
	}
	return topic, c.Authorize(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, topic.Name)
}

func (c *Call) shareHints() leaderHints {
	return leaderHints{vantage: c.vantage(), image: c.server.replicas.Image()}
}

// shareLeader is leader for replies that always have the field.
func (h *leaderHints) shareLeader(id share.PartitionID, code int16) wire.Leader {
	if leader := h.leader(partitionRef{topicRef{id: id.Topic}, id.Partition}, code); leader != nil {
		return *leader
	}
	return wire.Leader{ID: -1, Epoch: -1}
}
