package txn

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// End commits or aborts a producer's transaction. It is answered once that is decided, which is before readers
// can tell. The reply is the [Producer] for the next transaction.
type End struct {
	ID       string
	Producer Producer
	Commit   bool
	// NewEpoch is set in version 2 of the protocol. No request of this transaction can then be taken for one of the next.
	NewEpoch bool
	UnusedID *int64 // See [ErrNeedProducerID].
}

// The effects that a shard emits, and the input that reports back.
type (
	// Markers asks for a marker to be committed in each partition, or for its topic to be gone.
	Markers struct {
		ID         string
		Producer   Producer
		Commit     bool
		Partitions []Partition
	}
	// Written says that it has been done. It takes no reply.
	Written struct{ *Markers }
	// TimedOut says that a transaction was aborted because it took too long.
	TimedOut struct {
		ID      string
		Timeout time.Duration
	}
)

func (in *End) transactionalID() string { return in.ID }

func (in *End) serve(_ *Shard, t *transaction) (any, error) {
	if in.ID == "" {
		return nil, kerr.InvalidRequest
	}
	if in.NewEpoch && t != nil && in.Producer == t.former && t.former != NoProducer && t.state != Empty {
		return in.repeat(t)
	}
	if err := t.check(in.Producer); err != nil {
		return nil, err
	}
	switch {
	case t.state == Ongoing:
		return in.decide(t)
	case !in.NewEpoch:
		return in.repeat(t)
	case t.prepared():
		return nil, errWait
	case !in.Commit: // The producer cannot know whether any of its batches began a transaction, or still will.
		return in.decide(t)
	}
	return nil, kerr.InvalidTxnState
}

func (in *End) decide(t *transaction) (any, error) {
	next := t.durable
	next.state = PrepareAbort
	if in.Commit {
		next.state = PrepareCommit
	}
	if in.NewEpoch {
		next.producer, next.former = t.producer.next(), t.producer
	}
	next.marked = next.producer
	if err := next.renew(in.UnusedID); err != nil {
		return nil, err
	}
	t.become(next)
	return t.producer, nil
}

// repeat answers a request to end a transaction that has been decided already.
func (in *End) repeat(t *transaction) (any, error) {
	if in.Commit && !t.committed() || !in.Commit && !t.aborted() {
		return nil, kerr.InvalidTxnState
	}
	if t.producer.Epoch == spentEpoch { // A timeout has taken the last epoch.
		next := t.durable
		if err := next.renew(in.UnusedID); err != nil {
			return nil, err
		}
		t.become(next)
	}
	return t.producer, nil
}

func (s *Shard) complete(written *Markers) {
	t := s.transactions[written.ID]
	if t == nil || t.markers != written { // They were an earlier machine's.
		return
	}
	next := t.durable
	next.state, next.marked, next.partitions = CompleteAbort, Producer{}, nil
	if written.Commit {
		next.state = CompleteCommit
	}
	t.markers = nil
	t.become(next)
	t.serveWaiting()
}
