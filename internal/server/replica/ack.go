package replica

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/wire"
)

var (
	errNotEnoughReplicasAfterAppend = wire.Errorf(kerr.NotEnoughReplicasAfterAppend,
		"fewer replicas are in sync than min.insync.replicas; the batch may or may not be kept")
	errAckTimedOut = wire.Errorf(kerr.RequestTimedOut, "the batch was not synced in time; it may or may not be kept")
	errStranded    = wire.Errorf(kerr.NotLeaderForPartition,
		"this broker has lost touch with the controller and with a follower; the batch may or may not be kept")
)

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
