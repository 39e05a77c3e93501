package api

import (
	"cmp"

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
// whether the member has joined the group. A client that may use the group is told of invalid, unless that is nil.
func (s *Server) serveShareMember(
	c *Call, id, member *string, epoch int32, req *delivery.Request, invalid error,
) (delivery.Reply, error) {
	if id == nil || *id == "" || len(*id) > maxShareGroupIDBytes {
		return delivery.Reply{}, wire.Errorf(kerr.InvalidRequest, "the group id must have 1 to %d bytes", maxShareGroupIDBytes)
	}
	revision := c.aclRevision()
	if err := cmp.Or(s.permitModern(c, group.Share, *id), invalid); err != nil {
		return delivery.Reply{}, err
	}
	if member == nil || *member == "" || len(*member) > maxShareMemberIDBytes {
		return delivery.Reply{}, wire.Errorf(kerr.InvalidRequest, "the member id must have 1 to %d bytes", maxShareMemberIDBytes)
	}
	req.Topic = func(topicID [16]byte) (*replica.Topic, error) {
		if c.aclRevision() != revision { // The client chooses how long its request waits.
			if err := c.permit(*id); err != nil {
				return nil, err
			}
		}
		return c.readableTopic(topicID)
	}
	return s.shareSessions.serve(c, shareSessionKey{c.Principal, *id, *member}, epoch, req)
}

func (c *Call) readableTopic(id [16]byte) (*replica.Topic, error) {
	topic := c.server.replicas.TopicByID(id)
	if topic == nil {
		return nil, kerr.UnknownTopicID
	}
	return topic, c.permitRecords(kmsg.ACLOperationRead, topic)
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
