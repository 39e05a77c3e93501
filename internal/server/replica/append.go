package replica

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/wire"
)

// Acks says which replicas must have synced a batch before it is acknowledged. The values are the protocol's.
type Acks int16

// The values of a producer's acks setting.
const (
	AcksAll    Acks = -1
	AcksNone   Acks = 0
	AcksLeader Acks = 1
)

var (
	errNotEnoughReplicas = wire.Errorf(kerr.NotEnoughReplicas,
		"fewer replicas are in sync than min.insync.replicas; the batch was not stored")
	errOutOfContact = wire.Errorf(kerr.NotLeaderForPartition,
		"this broker has lost touch with the controller, and may no longer be the leader; the batch was not stored")
)

// Append adds a coordinator's batch, if leaderEpoch is still the partition's. It does not wait:
// the batch is committed once the high watermark has reached its EndOffset.
func (p *Partition) Append(b record.Batch, leaderEpoch int32) (storage.AppendResult, error) {
	if leaderEpoch != p.epoch {
		return storage.AppendResult{}, kerr.NotLeaderForPartition
	}
	result, _, err := p.Produce(b, AcksAll)
	return result, err
}

// Produce adds a validated batch, and returns at once with the acknowledgement to wait for.
// A batch that is already there has the acknowledgement of its original.
func (p *Partition) Produce(b record.Batch, acks Acks) (storage.AppendResult, Ack, error) {
	return p.ProduceVerified(b, acks, storage.Unverified)
}

// ProduceVerified is Produce for a batch that may open a transaction. verifiedAt is the partition's End as it was before
// the coordinator was asked about that. If the producer has had a marker since, the batch gets [storage.ErrUnverified].
func (p *Partition) ProduceVerified(b record.Batch, acks Acks, verifiedAt int64) (storage.AppendResult, Ack, error) {
	return p.append(acks, func() (storage.AppendResult, error) { return p.log.AppendVerified(b, p.epoch, verifiedAt) })
}

// CheckTransaction returns what ProduceVerified would say to a transactional batch that is new and in sequence:
// nil, [storage.ErrProducerFenced], [storage.ErrUnverified] or [storage.ErrTooManyProducers].
func (p *Partition) CheckTransaction(producerID int64, epoch int16, verifiedAt int64) error {
	return p.log.CheckTransaction(producerID, epoch, verifiedAt)
}

// Producers lists the idempotent producers that the partition remembers.
func (p *Partition) Producers() ([]storage.Producer, error) { return p.log.Producers(), p.log.Err() }

// HasProducer reports whether the partition remembers a producer, and so can check its sequences.
func (p *Partition) HasProducer(id int64) bool { return p.log.HasProducer(id) }

// WriteMarker ends a producer's transaction as [storage.Log.WriteMarker] does, with [AcksAll].
// A late copy has the acknowledgement of the producer's last marker.
func (p *Partition) WriteMarker(m record.Marker, serial int64) (storage.AppendResult, Ack, error) {
	return p.append(AcksAll, func() (storage.AppendResult, error) { return p.log.WriteMarker(m, serial, p.epoch) })
}

type appendFunc func() (storage.AppendResult, error)

func (p *Partition) append(acks Acks, add appendFunc) (storage.AppendResult, Ack, error) {
	result, err := p.appendInEpoch(acks, add)
	if err != nil {
		return result, Ack{}, err
	}
	if p.hasFollowers.Load() {
		p.mu.Lock()
		p.leading.promptFeeds()
		p.mu.Unlock()
	}
	p.advance(result.Synced) // With write.caching, no sync will.
	return result, Ack{partition: p, offset: result.EndOffset, acks: acks}, nil
}

func (p *Partition) appendInEpoch(acks Acks, add appendFunc) (storage.AppendResult, error) {
	p.appending.RLock()
	defer p.appending.RUnlock()
	switch {
	case p.Err() != nil:
		return storage.AppendResult{}, p.Err()
	case acks == AcksAll && p.belowMinISR.Load():
		return storage.AppendResult{}, errNotEnoughReplicas
	case acks != AcksAll && !p.manager.opts.InContact(), // With AcksAll, the followers would give a deposed leader away.
		p.isStranded():
		return storage.AppendResult{}, errOutOfContact
	}
	return add()
}
