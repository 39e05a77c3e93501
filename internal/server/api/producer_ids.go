package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/txn"
)

// producerIDs is what is left of this node's block of producer ids. A start begins with none, so no id is
// given out twice.
type producerIDs struct {
	// turn is held to use block. It is no mutex, because its holder may wait for the controller.
	turn  chan struct{}
	block controller.ProducerIDs
}

func (s *Server) initProducerID(c *Call, req *kmsg.InitProducerIDRequest) kmsg.Response {
	producer, err := s.initProducer(c, req)
	if err != nil {
		producer = txn.NoProducer
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: c.code(err), ProducerID: producer.ID, ProducerEpoch: producer.Epoch}
}

// initProducer gives a producer that is only idempotent a new id, even if it asks for a new epoch, as Kafka does.
func (s *Server) initProducer(c *Call, req *kmsg.InitProducerIDRequest) (producer txn.Producer, err error) {
	if req.TransactionalID == nil {
		err = c.permitIdempotence()
	} else {
		err = c.Authorize(kmsg.ACLOperationWrite, kmsg.ACLResourceTypeTransactionalId, *req.TransactionalID)
	}
	c.Yield()
	switch {
	case err != nil:
	case (req.ProducerID == -1) != (req.ProducerEpoch == -1):
		err = kerr.InvalidRequest
	case req.TransactionalID == nil:
		producer.ID, err = s.nextProducerID(c.Context())
	default:
		producer, err = s.transactions.Init(c.Context(), txn.Init{
			ID: *req.TransactionalID, Timeout: time.Duration(req.TransactionTimeoutMillis) * time.Millisecond,
			Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch},
		}, s.nextProducerID)
	}
	return producer, err
}

func (s *Server) nextProducerID(ctx context.Context) (int64, error) {
	ids := &s.producerIDs
	const timeout = 5 * time.Second // Far less than a producer waits, so that it tries another broker.
	ctx, cancel := context.WithTimeout(ctx, timeout)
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
