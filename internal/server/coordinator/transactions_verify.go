package coordinator

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/server/txn"
	"github.com/klamm-io/klamm/internal/wire"
)

var errNotInTransaction = wire.Errorf(kerr.TransactionAbortable,
	"the partition is not in an ongoing transaction of this producer; abort, and begin again")

// Verdict says whether a producer may open its transaction in a partition.
type Verdict struct {
	// VerifiedAt is what to append with, unless there is an error. That is COORDINATOR_NOT_AVAILABLE for
	// every failure to get an answer.
	VerifiedAt int64
	Err        error
}

// WouldOpen reports whether a producer's next batch would open a transaction in a partition, and so needs a [Verdict].
func WouldOpen(p *replica.Partition, producer txn.Producer) bool {
	return errors.Is(p.CheckTransaction(producer.ID, producer.Epoch, storage.Unverified), storage.ErrUnverified)
}

// Verify is Add for the leader of partitions that a producer is about to write to, wherever the coordinator is.
// Without it, a batch that came late could open a transaction that nothing would ever end (KIP-890).
// The replicas, and the verdicts, are in the order of the request's partitions.
func (t *Transactions) Verify(ctx context.Context, in txn.Add, replicas []*replica.Partition) []Verdict {
	verdicts := make([]Verdict, len(replicas))
	// A marker that lands meanwhile voids the answer. Mostly it is the last transaction's, which the coordinator waited for.
	for tries, void := 0, true; void && tries < 2; tries++ {
		for i, p := range replicas {
			verdicts[i] = Verdict{VerifiedAt: p.Offsets().End}
		}
		absent, err := t.addAnywhere(ctx, in)
		for _, i := range absent {
			verdicts[i].Err = errNotInTransaction
		}
		void = false
		for i, p := range replicas {
			if v := &verdicts[i]; err != nil {
				v.Err = err
			} else if errors.Is(p.CheckTransaction(in.Producer.ID, in.Producer.Epoch, v.VerifiedAt), storage.ErrUnverified) {
				void = true
			}
		}
	}
	return verdicts
}

func (t *Transactions) addAnywhere(ctx context.Context, in txn.Add) (absent txn.Absent, err error) {
	if in.VerifyOnly && !t.verifies {
		return nil, nil
	}
	broker, err := t.runtime.owner(in.ID)
	if err == nil {
		absent, err = t.add.Call(ctx, broker, in)
	}
	if kind, ok := errors.AsType[*kerr.Error](err); err != nil && (!ok || kind.Retriable || kind == kerr.ConcurrentTransactions) {
		err = kerr.CoordinatorNotAvailable
	}
	return absent, err
}
