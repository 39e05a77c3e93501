package api

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/coordinator"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// The kinds of key that have a coordinator.
const (
	groupKey int8 = iota
	transactionKey
	shareKey
)

const firstBatchedFindCoordinator = 4

func (s *Server) findCoordinator(c *Call, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	keys := req.CoordinatorKeys
	if req.Version < firstBatchedFindCoordinator {
		keys = []string{req.CoordinatorKey}
	}
	keys, _ = distinct(keys, itself)
	resp := kmsg.NewPtrFindCoordinatorResponse()
	triedToCreate := false
	for _, key := range keys {
		found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
		topic, err := coordinatorTopic(c, req.CoordinatorType, key)
		if err == nil {
			if !triedToCreate && s.image().Topic(topic) == nil {
				triedToCreate = true
				s.createCoordinatorTopic(c, topic)
			}
			err = s.locateCoordinator(c, topic, &found)
		}
		found.ErrorCode, found.ErrorMessage = codeFor(err), messageFor(err)
		resp.Coordinators = append(resp.Coordinators, found)
	}
	if req.Version < firstBatchedFindCoordinator {
		only := resp.Coordinators[0]
		resp.ErrorCode, resp.ErrorMessage = only.ErrorCode, only.ErrorMessage
		resp.NodeID, resp.Host, resp.Port = only.NodeID, only.Host, only.Port
	}
	return resp
}

// coordinatorTopic returns the topic that holds a key's state, if the caller may know.
// Its refusals are not retriable, so that an application fails at once instead of hanging.
func coordinatorTopic(c *Call, keyType int8, key string) (string, error) {
	switch keyType {
	case groupKey:
		return metadata.OffsetsTopic, c.permit(key)
	case transactionKey:
		return metadata.TransactionsTopic, c.Authorize(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTransactionalId, key)
	case shareKey:
		return "", cmp.Or(c.permitBroker(),
			wire.Errorf(kerr.UnsupportedVersion, "only brokers talk to a share coordinator, and klamm's have their own way"))
	}
	return "", wire.Errorf(kerr.InvalidRequest, "unknown coordinator key type %d", keyType)
}

// createCoordinatorTopic waits for the topic, which is far quicker than a client's pause before it asks again.
func (s *Server) createCoordinatorTopic(c *Call, name string) {
	errs := []error{nil}
	s.askToCreate(c, autoCreateTimeoutMillis, []controller.NewTopic{defaultTopic(name)}, errs, false)
	if err := errs[0]; err != nil && !errors.Is(err, kerr.TopicAlreadyExists) && c.Context().Err() == nil {
		s.warnNotCreated(name, err)
	}
}

// locateCoordinator fills in the leader of the partition that holds found.Key.
func (s *Server) locateCoordinator(c *Call, name string, found *kmsg.FindCoordinatorResponseCoordinator) error {
	image := s.image()
	topic := image.Topic(name)
	if topic == nil {
		return wire.Errorf(kerr.CoordinatorNotAvailable, "%s does not exist yet; if that lasts, see the broker's log", name)
	}
	partition := coordinator.PartitionFor(found.Key, len(topic.Partitions))
	leader, ok := c.vantage().liveEndpoint(image.Broker(topic.Partitions[partition].Leader))
	if !ok {
		return wire.Errorf(kerr.CoordinatorNotAvailable, "%s-%d has no leader on listener %s", name, partition, c.Listener.Name)
	}
	found.NodeID, found.Host, found.Port = leader.NodeID, leader.Host, leader.Port
	return nil
}
