package client

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/klamm-io/klamm/internal/explain"
)

// OpenTransaction is a transaction that is open in a partition. It has the methods String and Remedy, and these fields:
//
//	Topic           string
//	Partition       int32
//	FirstOffset     int64
//	ProducerID      int64
//	Standing        Standing      // A string: "ongoing", "ending", "hung", or "unknown" if not every coordinator would say.
//	TransactionalID string        // Empty if no coordinator named it.
//	Since           time.Time     // When it began. If no coordinator has it, the timestamp of its last batch.
//	Timeout         time.Duration // How long after Since its coordinator aborts it, if one has it.
type OpenTransaction = explain.OpenTransaction

// OpenTransactions returns the transactions that are open in the partitions, in order of partition and then of offset.
// So each partition's first is the one that readers of committed records wait for. It needs the right to read the topics.
// Before Kafka 3.0, each standing is unknown.
func (a *Admin) OpenTransactions(ctx context.Context, partitions ...TopicPartition) ([]OpenTransaction, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	open, err := a.openIn(ctx, partitions)
	if len(open) == 0 {
		return nil, err
	}
	a.askCoordinators(ctx, open)
	return a.confirmHung(ctx, open), err
}

func (a *Admin) openIn(ctx context.Context, partitions []TopicPartition) (open []OpenTransaction, _ error) {
	producers, err := a.DescribeProducers(ctx, partitions...)
	for tp, list := range producers {
		for _, p := range list {
			if p.TransactionStart >= 0 {
				open = append(open, OpenTransaction{
					Topic: tp.Topic, Partition: tp.Partition, FirstOffset: p.TransactionStart, ProducerID: p.ID,
					Standing: explain.Unknown, Since: p.LastWrite,
				})
			}
		}
	}
	slices.SortFunc(open, func(x, y OpenTransaction) int {
		return cmp.Or(partitionOf(x).Compare(partitionOf(y)), cmp.Compare(x.FirstOffset, y.FirstOffset))
	})
	return open, err
}

func partitionOf(t OpenTransaction) TopicPartition {
	return TopicPartition{Topic: t.Topic, Partition: t.Partition}
}

// askCoordinators fills in what they know. A failure only leaves the standing unknown.
func (a *Admin) askCoordinators(ctx context.Context, open []OpenTransaction) {
	var producers []int64
	for _, t := range open {
		producers = append(producers, t.ProducerID)
	}
	listed, listErr := a.ListTransactions(ctx, TransactionFilter{ProducerIDs: distinct(producers)})
	ids, infos := map[int64]string{}, map[string]TransactionInfo{}
	for _, t := range listed {
		ids[t.ProducerID] = t.TransactionalID
	}
	described, _ := a.DescribeTransactions(ctx, slices.Collect(maps.Values(ids))...)
	for _, info := range described {
		infos[info.TransactionalID] = info
	}
	// A listing leaves out, without a word, the ids that the caller may not describe and those of a dead coordinator.
	complete := listErr == nil && len(ids) < len(distinct(producers)) && a.seesAllTransactions(ctx)
	for i := range open {
		t := &open[i]
		t.TransactionalID = ids[t.ProducerID]
		info, described := infos[t.TransactionalID]
		if _, has := slices.BinarySearchFunc(info.Partitions, partitionOf(*t), TopicPartition.Compare); has {
			t.Standing, t.Since, t.Timeout = explain.StandingIn(info.State), info.Started, info.Timeout
		} else if described || t.TransactionalID == "" && complete {
			t.Standing = explain.Hung
		}
	}
}

// seesAllTransactions reports whether every coordinator is up, and the caller may describe any transactional id.
func (a *Admin) seesAllTransactions(ctx context.Context) bool {
	if a.checkCoordinatorsUp(ctx) != nil {
		return false
	}
	_, err := a.DescribeTransactions(ctx, "*")
	return err == nil || errors.Is(err, ErrUnknownTransactionalID)
}

// confirmHung leaves out the transactions that looked hung only because they ended while the coordinators were asked.
func (a *Admin) confirmHung(ctx context.Context, open []OpenTransaction) []OpenTransaction {
	var suspects []TopicPartition
	for _, t := range open {
		if t.Standing == explain.Hung {
			suspects = append(suspects, partitionOf(t))
		}
	}
	if len(suspects) == 0 {
		return open
	}
	producers, _ := a.DescribeProducers(ctx, suspects...)
	confirmed := open[:0]
	for _, t := range open {
		now, answered := producers[partitionOf(t)]
		if t.Standing == explain.Hung && !answered {
			t.Standing = explain.Unknown
		}
		if _, still := openFrom(now, t.FirstOffset); still || t.Standing != explain.Hung {
			confirmed = append(confirmed, t)
		}
	}
	return confirmed
}
