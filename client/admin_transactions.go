package client

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/transactor"
	"github.com/klamm-io/klamm/internal/transport"
)

// ErrUnknownTransactionalID means that no producer has used a transactional id, or that the id has expired.
var ErrUnknownTransactionalID = refusalOf(kerr.TransactionalIDNotFound)

// TransactionSummary is a transactional id as [Admin.ListTransactions] gives it.
type TransactionSummary struct {
	TransactionalID string
	// State is that of its latest transaction, in Kafka's words: "Empty", "Ongoing", "PrepareCommit", "PrepareAbort",
	// "CompleteCommit" or "CompleteAbort".
	State       string
	ProducerID  int64
	Coordinator int32
}

// TransactionInfo describes a transactional id and its latest transaction.
type TransactionInfo struct {
	TransactionSummary
	ProducerEpoch int16
	Timeout       time.Duration
	// Started is the zero time if there has been no transaction.
	Started time.Time
	// Partitions are those in which the transaction has yet to end, in order.
	Partitions []TopicPartition
}

// TransactionFilter chooses transactional ids that meet all of its fields. The zero value chooses all.
type TransactionFilter struct {
	// States has words of [TransactionSummary.State].
	States      []string
	ProducerIDs []int64
	// OlderThan is the least time since the latest transaction started. It needs Kafka 3.8.
	OlderThan time.Duration
	// Pattern is a regular expression that must match the whole id. It needs Kafka 4.1.
	Pattern string
}

func (f *TransactionFilter) request() kmsg.Request {
	req := kmsg.NewPtrListTransactionsRequest()
	req.StateFilters, req.ProducerIDFilters = f.States, f.ProducerIDs
	bounded := transport.Request{Request: req} // An older version would drop a filter without a word.
	if f.OlderThan > 0 {
		req.DurationFilterMillis, bounded.Min = f.OlderThan.Milliseconds(), 1
	}
	if f.Pattern != "" {
		req.TransactionalIDPattern, bounded.Min = &f.Pattern, 2
	}
	return bounded
}

// ListTransactions returns transactional ids, in order. If some brokers cannot be asked, it returns the ids of the
// others, and an error that names those brokers' addresses. Like the next call, it needs Kafka 3.0.
func (a *Admin) ListTransactions(ctx context.Context, filter TransactionFilter) ([]TransactionSummary, error) {
	if filter.OlderThan < 0 {
		return nil, fmt.Errorf("list transactions: OlderThan is negative: %v", filter.OlderThan)
	}
	ctx, cancel := a.bound(ctx)
	defer cancel()
	return fromEveryBroker(ctx, a, "transactions", func(broker transport.Node) (map[string]TransactionSummary, error) {
		resp, err := ask[*kmsg.ListTransactionsResponse](ctx, a, broker, filter.request())
		switch {
		case err != nil:
			return nil, err
		case resp.ErrorCode != 0:
			return nil, cluster.Refusal(resp.ErrorCode, nil)
		case len(resp.UnknownStateFilters) > 0:
			return nil, fmt.Errorf("it knows no states %q; they are spelled as in \"Ongoing\"", resp.UnknownStateFilters)
		}
		listed := map[string]TransactionSummary{}
		for _, t := range resp.TransactionStates {
			listed[t.TransactionalID] = TransactionSummary{t.TransactionalID, t.TransactionState, t.ProducerID, broker.ID}
		}
		return listed, nil
	})
}

// DescribeTransactions describes transactional ids, in the order given. One that the cluster does not know fails with
// [ErrUnknownTransactionalID].
func (a *Admin) DescribeTransactions(ctx context.Context, ids ...string) ([]TransactionInfo, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	found, failed := eachCoordinatorOf(ctx, a, cluster.TransactionKey, ids, func(to transport.Node, ids []string, out *outcomes[string, TransactionInfo]) error {
		resp, err := ask[*kmsg.DescribeTransactionsResponse](ctx, a, to, &kmsg.DescribeTransactionsRequest{TransactionalIDs: ids})
		if err != nil {
			return err
		}
		for i := range resp.TransactionStates {
			t := &resp.TransactionStates[i]
			out.set(t.TransactionalID, transactionInfo(t, to.ID), cluster.Refusal(t.ErrorCode, nil))
		}
		return nil
	})
	return inOrder(ids, found), partial("describe transactional id", failed)
}

func transactionInfo(t *kmsg.DescribeTransactionsResponseTransactionState, coordinator int32) TransactionInfo {
	info := TransactionInfo{
		TransactionSummary: TransactionSummary{t.TransactionalID, t.State, t.ProducerID, coordinator},
		ProducerEpoch:      t.ProducerEpoch, Timeout: time.Duration(t.TimeoutMillis) * time.Millisecond, Started: timeOrZero(t.StartTimestamp),
	}
	for _, topic := range t.Topics {
		for _, n := range topic.Partitions {
			info.Partitions = append(info.Partitions, TopicPartition{Topic: topic.Topic, Partition: n})
		}
	}
	slices.SortFunc(info.Partitions, TopicPartition.Compare)
	return info
}

func timeOrZero(unixMilli int64) time.Time {
	if unixMilli < 0 {
		return time.Time{}
	}
	return time.UnixMilli(unixMilli)
}

// FenceProducers fences the producers that have these transactional ids, and returns once their open transactions are
// aborted. A commit that was under way still completes. An id that was not in use is created.
func (a *Admin) FenceProducers(ctx context.Context, ids ...string) error {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	out := newOutcomes[string, struct{}]()
	concurrently(distinct(ids), func(id string) {
		// No transaction will run under this timeout, so it need only be one that every broker allows.
		config := transactor.Config{ID: id, Timeout: time.Millisecond, Backoff: a.backoff}
		out.set(id, struct{}{}, transactor.New(a.cluster, config).NewEpoch(ctx))
	})
	return partial("fence transactional id", out.failed)
}
