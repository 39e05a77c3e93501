package replica

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/notify"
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
	errNotEnoughReplicasAfterAppend = wire.Errorf(kerr.NotEnoughReplicasAfterAppend,
		"fewer replicas are in sync than min.insync.replicas; the batch may or may not be kept")
	errAckTimedOut  = wire.Errorf(kerr.RequestTimedOut, "the batch was not synced in time; it may or may not be kept")
	errOutOfContact = wire.Errorf(kerr.NotLeaderForPartition,
		"this broker has lost touch with the controller, and may no longer be the leader; the batch was not stored")
	errStranded = wire.Errorf(kerr.NotLeaderForPartition,
		"this broker has lost touch with the controller and with a follower; the batch may or may not be kept")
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

// Ack is the wait for one batch to become safe. It is for one goroutine at a time.
// The zero value is a wait that has succeeded.
type Ack struct {
	partition *Partition
	offset    int64
	acks      Acks
	wake      chan<- struct{} // Set once the partition has been given a waiter.
}

// waiter asks for a send on wake when a batch that ends at offset is safe.
type waiter struct {
	offset int64
	acks   Acks
	wake   chan<- struct{}
}

// Ready reports whether the wait is over, for better or worse. If it is not, wake gets a non-blocking send
// when it may be. Every call must pass the same channel.
func (a *Ack) Ready(wake chan<- struct{}) bool {
	if done, _ := a.outcome(); done || a.wake != nil {
		return done
	}
	p := a.partition
	p.mu.Lock()
	defer p.mu.Unlock()
	if done, _ := a.outcome(); done {
		return true
	}
	a.wake = wake
	p.waiters = append(p.waiters, waiter{a.offset, a.acks, wake})
	return false
}

// Finish ends the wait, and returns nil only if the batch is safe. A wait that was not over has timed out.
func (a *Ack) Finish() error {
	done, err := a.outcome()
	if done && err == nil {
		return nil
	}
	if a.wake != nil {
		a.partition.removeWaiter(waiter{a.offset, a.acks, a.wake})
	}
	if !done {
		return errAckTimedOut
	}
	return err
}

func (a *Ack) outcome() (done bool, err error) {
	p := a.partition
	if p == nil {
		return true, nil
	}
	ended := p.Err() // First, so that a batch that became safe just before the end counts as safe.
	switch {
	case p.reached(a.offset, a.acks):
		return true, nil
	case ended != nil:
		return true, ended
	case a.acks == AcksAll && p.belowMinISR.Load():
		return true, errNotEnoughReplicasAfterAppend
	case a.acks == AcksAll && p.isStranded():
		return true, errStranded
	}
	return false, nil
}

func (p *Partition) isStranded() bool { return p.stranded.Load() && !p.manager.opts.InContact() }

func (p *Partition) reached(offset int64, acks Acks) bool {
	if acks == AcksAll {
		return p.highWatermark.Load() >= offset
	}
	return p.synced.Load() >= offset
}

func (p *Partition) removeWaiter(w waiter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.waiters, w); i >= 0 {
		p.waiters = slices.Delete(p.waiters, i, i+1)
	}
}

// wakeServedWaiters wakes and forgets the waiters whose batches are safe. The caller holds mu.
func (p *Partition) wakeServedWaiters() {
	p.waiters = slices.DeleteFunc(p.waiters, func(w waiter) bool {
		served := p.reached(w.offset, w.acks)
		if served {
			notify.Send(w.wake)
		}
		return served
	})
}

// wakeAllWaiters has every waiter look again. The caller holds mu.
func (p *Partition) wakeAllWaiters() {
	for _, w := range p.waiters {
		notify.Send(w.wake)
	}
}
