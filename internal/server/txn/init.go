package txn

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/wire"
)

// Init gives a transactional id to a producer at a new epoch, after aborting any ongoing transaction.
// The reply is a [Producer].
type Init struct {
	ID      string
	Timeout time.Duration
	// Producer is NoProducer for one that is starting, which fences all before it. One that recovers from an error
	// names itself, and is refused if it has been fenced (KIP-360).
	Producer Producer
	UnusedID *int64 // See [ErrNeedProducerID].
}

func (in *Init) transactionalID() string { return in.ID }

func (in *Init) serve(s *Shard, t *transaction) (any, error) {
	if err := in.validate(s, t); err != nil {
		return nil, err
	}
	next := durable{state: Empty, former: in.Producer, timeout: in.Timeout, startedMs: -1}
	switch {
	case t == nil: // Perhaps it has expired.
		next.producer, next.former = Producer{Epoch: spentEpoch}, NoProducer
	case in.Producer != NoProducer && in.Producer != t.former && t.check(in.Producer) != nil:
		return nil, kerr.ProducerFenced
	case t.state == Ongoing:
		t.abortAndFence(in.Producer)
		return nil, errWait
	case t.prepared():
		return nil, errWait
	case in.Producer != NoProducer && in.Producer == t.former, t.producer.Epoch == spentEpoch:
		next.producer = t.producer // Nothing has been written under it.
	default:
		next.producer = t.producer.next()
	}
	if err := next.renew(in.UnusedID); err != nil {
		return nil, err
	}
	if t == nil {
		t = s.newTransaction(in.ID)
	}
	t.become(next)
	return t.producer, nil
}

func (in *Init) validate(s *Shard, t *transaction) error {
	switch {
	case in.ID == "" || len(in.ID) > maxIDBytes:
		return wire.Errorf(kerr.InvalidRequest, "the transactional id has %d bytes; use from 1 to %d", len(in.ID), maxIDBytes)
	case in.Timeout <= 0 || in.Timeout > s.config.MaxTimeout:
		return wire.Errorf(kerr.InvalidTransactionTimeout,
			"the transaction timeout is %v; it must be positive, and at most the broker's transaction.max.timeout.ms, %v",
			in.Timeout, s.config.MaxTimeout)
	case t == nil && len(s.transactions) >= maxIDs:
		return wire.Errorf(kerr.PolicyViolation,
			"the transactional id would share its coordinator partition with %d others, which is the limit; "+
				"reuse ids, or lower transactional.id.expiration.ms", maxIDs)
	case t == nil:
		return s.turn.Memory.Claim(machine.Newcomer, idBytes+len(in.ID), kerr.PolicyViolation)
	}
	return nil
}
