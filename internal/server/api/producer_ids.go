package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/controller"
)

// producerIDs is what is left of this node's block of producer ids. A start begins with none, so no id is
// given out twice.
type producerIDs struct {
	// turn is held to use block. It is no mutex, because its holder may wait for the controller.
	turn  chan struct{}
	block controller.ProducerIDs
}

// initProducerID gives an idempotent producer a new id, even if it asks for a new epoch, as Kafka does.
func (s *Server) initProducerID(c *Call, req *kmsg.InitProducerIDRequest) kmsg.Response {
	resp := kmsg.NewPtrInitProducerIDResponse()
	err := c.permit(auth.Cluster)
	switch {
	case err != nil:
	case req.TransactionalID != nil:
		err = kerr.UnsupportedVersion // There are no transactions, and every client gives up at this code.
	case (req.ProducerID == -1) != (req.ProducerEpoch == -1):
		err = kerr.InvalidRequest
	default:
		resp.ProducerID, err = s.nextProducerID(c)
	}
	if err != nil {
		resp.ErrorCode, resp.ProducerID, resp.ProducerEpoch = c.code(err), -1, -1
	}
	return resp
}

func (s *Server) nextProducerID(c *Call) (int64, error) {
	ids := &s.producerIDs
	const timeoutMillis = 5000 // Far less than a producer waits, so that it tries another broker.
	ctx, cancel := c.within(timeoutMillis)
	defer cancel()
	select {
	case ids.turn <- struct{}{}:
		defer func() { <-ids.turn }()
	case <-ctx.Done():
		return 0, kerr.CoordinatorLoadInProgress
	}
	if ids.block.Count == 0 {
		block, err := s.controller.AllocateProducerIDs(ctx, controller.None{})
		if err != nil {
			return 0, kerr.CoordinatorLoadInProgress // Of the codes that producers expect here, the one they retry.
		}
		ids.block = block
	}
	id := ids.block.First
	ids.block.First++
	ids.block.Count--
	return id, nil
}
