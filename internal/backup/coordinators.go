package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/transport"
)

// committing is the state of a transaction whose markers are being written.
const committing = "PrepareCommit"

var commitPolls = transport.Backoff{Base: time.Millisecond, Max: 100 * time.Millisecond}

// awaitCommits returns once every commit that is under way has all its markers.
func awaitCommits(ctx context.Context, admin *client.Admin) error {
	ctx, cancel := context.WithTimeout(ctx, patience/2)
	defer cancel()
	listed, err := listAll(ctx, admin, transactionsTopic, func(ctx context.Context) ([]client.TransactionSummary, error) {
		return admin.ListTransactions(ctx, client.TransactionFilter{States: []string{committing}})
	})
	if err != nil {
		return err
	}
	awaited := map[string]*client.TransactionInfo{} // As each was first described.
	for _, t := range listed {
		awaited[t.TransactionalID] = nil
	}
	for polls := 1; len(awaited) > 0; polls++ {
		infos, err := admin.DescribeTransactions(ctx, slices.Collect(maps.Keys(awaited))...)
		if err != nil {
			return err
		}
		for _, now := range infos {
			first := awaited[now.TransactionalID]
			if now.State != committing || first != nil && (first.ProducerEpoch != now.ProducerEpoch || !first.Started.Equal(now.Started)) {
				delete(awaited, now.TransactionalID)
			} else {
				awaited[now.TransactionalID] = &now
			}
		}
		if len(awaited) > 0 && transport.Sleep(ctx, commitPolls.Delay(polls)) != nil {
			return fmt.Errorf("the commit of %q does not end", slices.Min(slices.Collect(maps.Keys(awaited))))
		}
	}
	return nil
}

// listAll returns every group, or every transaction. Brokers list only those that they coordinate, so a list is
// believed only if every partition of the coordinators' topic had the same leader throughout.
func listAll[T any](ctx context.Context, admin *client.Admin, topic string, list func(context.Context) ([]T, error)) (all []T, _ error) {
	err := persist(ctx, func(ctx context.Context, _ bool) (again bool, _ error) {
		before, err := coordinatorEpochs(ctx, admin, topic)
		if err != nil {
			return true, err
		}
		if all, err = list(ctx); err != nil {
			return ctx.Err() != nil, err
		}
		if after, err := coordinatorEpochs(ctx, admin, topic); err != nil || !slices.Equal(before, after) {
			return true, errors.Join(fmt.Errorf("the coordinators of %s keep moving", topic), err)
		}
		return false, nil
	})
	return all, err
}

func coordinatorEpochs(ctx context.Context, admin *client.Admin, topic string) (epochs []int32, _ error) {
	info, err := admin.DescribeTopic(ctx, topic)
	if errors.Is(err, client.ErrUnknownTopic) || errors.Is(err, client.ErrTopicAuthorization) {
		return nil, nil
	}
	for _, p := range info.Partitions {
		if p.Leader < 0 {
			return nil, fmt.Errorf("partition %d of %s has no coordinator", p.Partition, topic)
		}
		epochs = append(epochs, p.LeaderEpoch)
	}
	return epochs, err
}
