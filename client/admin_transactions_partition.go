package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// ProducerInfo is what a partition's leader remembers of an idempotent or transactional producer.
type ProducerInfo struct {
	ID    int64
	Epoch int16
	// LastSequence is that of its last record in this epoch, or -1. LastWrite is the timestamp of its last batch.
	LastSequence int32
	LastWrite    time.Time
	// CoordinatorEpoch is that of the last marker that ended one of its transactions, or -1.
	CoordinatorEpoch int32
	// TransactionStart is the first offset of its open transaction, or -1 if it has none.
	TransactionStart int64
}

// DescribeProducers returns the producers of each partition, in order of ID. The one whose TransactionStart is the
// partition's stable offset is the one that its consumers are waiting for.
func (a *Admin) DescribeProducers(ctx context.Context, partitions ...TopicPartition) (map[TopicPartition][]ProducerInfo, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	failed := map[TopicPartition]error{}
	found := eachLeader(ctx, a, distinct(partitions), failed, a.describeProducers)
	return found, partial("describe the producers of", failed)
}

func (a *Admin) describeProducers(ctx context.Context, leader transport.Node, led []TopicPartition, out *outcomes[TopicPartition, []ProducerInfo]) error {
	req := kmsg.NewPtrDescribeProducersRequest()
	for topic, numbers := range byTopic(led) {
		req.Topics = append(req.Topics, kmsg.DescribeProducersRequestTopic{Topic: topic, Partitions: numbers})
	}
	resp, err := ask[*kmsg.DescribeProducersResponse](ctx, a, leader, req)
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			var producers []ProducerInfo
			for _, active := range p.ActiveProducers {
				producers = append(producers, ProducerInfo{
					ID: active.ProducerID, Epoch: int16(active.ProducerEpoch), LastSequence: active.LastSequence, LastWrite: timeOrZero(active.LastTimestamp),
					CoordinatorEpoch: active.CoordinatorEpoch, TransactionStart: active.CurrentTxnStartOffset,
				})
			}
			slices.SortFunc(producers, func(x, y ProducerInfo) int { return cmp.Compare(x.ID, y.ID) })
			out.set(TopicPartition{Topic: t.Topic, Partition: p.Partition}, producers, cluster.Refusal(p.ErrorCode, p.ErrorMessage))
		}
	}
	return nil
}

// AbortTransaction aborts a hung transaction: one that is open in a partition, from the offset start, and that no
// coordinator is going to end (KIP-664). [Admin.DescribeProducers] gives the offset.
//
// It refuses a transaction that a coordinator still has, since the rest of that might commit. [Admin.FenceProducers]
// aborts such a one as a whole.
func (a *Admin) AbortTransaction(ctx context.Context, partition TopicPartition, start int64) error {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	if err := a.abortHung(ctx, partition, start); err != nil {
		return fmt.Errorf("abort the transaction at offset %d of %q: %w", start, partition, err)
	}
	return nil
}

func (a *Admin) abortHung(ctx context.Context, tp TopicPartition, start int64) error {
	producers, err := a.DescribeProducers(ctx, tp)
	if err != nil {
		return err
	}
	hung, ok := openFrom(producers[tp], start)
	if !ok {
		return errors.New("no transaction is open from there; DescribeProducers shows those that are")
	}
	if err := a.checkHung(ctx, tp, hung.ID); err != nil {
		return err
	}
	failed, marked := map[TopicPartition]error{}, false
	eachLeader(ctx, a, []TopicPartition{tp}, failed, func(ctx context.Context, leader transport.Node, led []TopicPartition, out *outcomes[TopicPartition, []ProducerInfo]) error {
		// Each attempt looks again, since a marker that came after the transaction's end could abort the producer's next.
		if err := a.describeProducers(ctx, leader, led, out); err != nil {
			return err
		}
		current, _ := out.get(tp) // An error stays in out.
		if hung, open := openFrom(current, start); open {
			marked = true
			return a.writeAbortMarker(ctx, leader, tp, hung)
		}
		return nil
	})
	if failed[tp] == nil && !marked {
		return errors.New("it has ended meanwhile, and may have committed")
	}
	return failed[tp]
}

func openFrom(producers []ProducerInfo, start int64) (ProducerInfo, bool) {
	i := slices.IndexFunc(producers, func(p ProducerInfo) bool { return p.TransactionStart == start && start >= 0 })
	if i < 0 {
		return ProducerInfo{}, false
	}
	return producers[i], true
}

// checkCoordinatorsUp fails if a listing of transactions may have left some out, for want of a broker to ask.
func (a *Admin) checkCoordinatorsUp(ctx context.Context) error {
	topic, err := a.DescribeTopic(ctx, "__transaction_state")
	if errors.Is(err, ErrUnknownTopic) {
		return nil
	}
	for _, p := range topic.Partitions {
		if p.Leader < 0 {
			return fmt.Errorf("it may not be hung: partition %d of %s has no leader, and may have it; bring that back first", p.Partition, topic.Name)
		}
	}
	return err
}

// checkHung fails if a coordinator has yet to end the producer's transaction in the partition.
func (a *Admin) checkHung(ctx context.Context, tp TopicPartition, producerID int64) error {
	listed, err := a.ListTransactions(ctx, TransactionFilter{ProducerIDs: []int64{producerID}})
	if err != nil {
		return err
	}
	if len(listed) == 0 {
		return a.checkCoordinatorsUp(ctx)
	}
	described, err := a.DescribeTransactions(ctx, listed[0].TransactionalID)
	if err != nil {
		return err
	}
	if t := described[0]; slices.Contains(t.Partitions, tp) {
		return fmt.Errorf("it is not hung: transactional id %q has it, in state %q; wait for its timeout, or use FenceProducers", t.TransactionalID, t.State)
	}
	return nil
}

func (a *Admin) writeAbortMarker(ctx context.Context, leader transport.Node, tp TopicPartition, p ProducerInfo) error {
	resp, err := ask[*kmsg.WriteTxnMarkersResponse](ctx, a, leader, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: p.ID, ProducerEpoch: p.Epoch, CoordinatorEpoch: max(p.CoordinatorEpoch, 0),
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: tp.Topic, Partitions: []int32{tp.Partition}}},
	}}})
	switch {
	case err != nil:
		return err
	case len(resp.Markers) == 0 || len(resp.Markers[0].Topics) == 0 || len(resp.Markers[0].Topics[0].Partitions) == 0:
		return errLeftOut
	}
	return cluster.Refusal(resp.Markers[0].Topics[0].Partitions[0].ErrorCode, nil)
}
