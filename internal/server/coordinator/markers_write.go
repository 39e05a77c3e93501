package coordinator

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/server/txn"
)

// markerRequest asks a leader to end a transaction in some of its partitions.
//
// A request that was given up on may still arrive, after the producer's next transaction has begun at the same epoch.
// The leader that took its retry knows it by its Serial, and any later leader by the target's topic id and epoch.
type markerRequest struct {
	Marker  record.Marker
	Serial  int64
	Targets []markerTarget
}

type markerTarget struct {
	txn.Partition
	TopicID     [16]byte
	LeaderEpoch int32
}

// WriteMarker ends a transaction without its coordinator, in partitions that this node leads.
// That is how an operator aborts one that hangs. It returns each partition's outcome.
func (t *Transactions) WriteMarker(ctx context.Context, marker record.Marker, partitions []txn.Partition) []error {
	const none = -1
	req := markerRequest{Marker: marker, Serial: none}
	for _, p := range partitions {
		target := markerTarget{Partition: p, LeaderEpoch: none}
		if topic := t.replicas.Topic(p.Topic); topic != nil {
			target.TopicID = topic.ID
		}
		req.Targets = append(req.Targets, target)
	}
	return t.commitMarkers(ctx, req)
}

// writeMarkers serves a coordinator.
func (t *Transactions) writeMarkers(ctx context.Context, req markerRequest) ([]error, error) {
	ctx, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	errs := t.commitMarkers(ctx, req)
	for i, err := range errs {
		if errors.Is(err, storage.ErrProducerFenced) {
			errs[i] = nil // The partition has seen a later epoch, so it has nothing of this one left to end.
		}
	}
	return errs, nil
}

// find returns the target's partition, if this node leads it in that epoch.
func (t *Transactions) find(target markerTarget) (*replica.Partition, error) {
	topic := t.replicas.Topic(target.Topic)
	if topic == nil || topic.ID != target.TopicID {
		return nil, kerr.UnknownTopicOrPartition
	}
	return topic.PartitionAt(target.Partition.Partition, target.LeaderEpoch)
}

// commitMarkers appends all the markers before it waits for any, so that they share a sync.
func (t *Transactions) commitMarkers(ctx context.Context, req markerRequest) []error {
	errs, acks := make([]error, len(req.Targets)), make([]replica.Ack, len(req.Targets))
	viaShard := make(map[int]future[any])
	for i, target := range req.Targets {
		p, err := t.find(target)
		switch {
		case err != nil:
		case target.Topic == metadata.OffsetsTopic:
			viaShard[i] = newFuture[any]()
			t.groups.submitTo(int(target.Partition.Partition), &endOfTransaction{p, req.Marker, req.Serial}, viaShard[i].answer)
		case metadata.IsInternal(target.Topic):
			err = kerr.InvalidTopicException // Its coordinator is its only writer.
		default:
			_, acks[i], err = p.WriteMarker(req.Marker, req.Serial)
		}
		errs[i] = err
	}
	wake := make(chan struct{}, 1)
	defer context.AfterFunc(ctx, func() { notify.Send(wake) })()
	for i := range acks {
		for !acks[i].Ready(wake) && ctx.Err() == nil {
			<-wake
		}
		if err := acks[i].Finish(); err != nil {
			errs[i] = err
		}
	}
	for i, f := range viaShard {
		_, errs[i] = f.wait(ctx)
	}
	return errs
}
