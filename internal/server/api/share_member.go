package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/delivery"
	"github.com/klamm-io/klamm/internal/server/metadata"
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
func (s *Server) serveShareMember(c *Call, group, member *string, epoch int32, req *delivery.Request) (delivery.Reply, error) {
	if group == nil || *group == "" || len(*group) > maxShareGroupIDBytes {
		return delivery.Reply{}, wire.Errorf(kerr.InvalidRequest, "the group id must have 1 to %d bytes", maxShareGroupIDBytes)
	}
	if err := c.permitShareGroup(*group); err != nil {
		return delivery.Reply{}, err
	}
	if member == nil || *member == "" || len(*member) > maxShareMemberIDBytes {
		return delivery.Reply{}, wire.Errorf(kerr.InvalidRequest, "the member id must have 1 to %d bytes", maxShareMemberIDBytes)
	}
	req.Topic = c.readableTopic
	return s.shareSessions.serve(c, shareSessionKey{*group, *member}, epoch, req)
}

// permitShareGroup is permit for an API that exists only while the cluster has share groups.
func (c *Call) permitShareGroup(group string) error {
	if c.server.image().Feature(metadata.ShareVersion) == 0 {
		return wire.Errorf(kerr.UnsupportedVersion, "share groups are turned off; raise the feature %s", metadata.ShareVersion)
	}
	return c.permit(group)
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
