package sharefetcher

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/record"
)

// Package client exports these, and documents them.
var (
	ErrSettled  = errors.New("the record has already been accepted, released or rejected")
	ErrLockLost = errors.New("the consumer no longer holds the record's lock")
)

// Loop takes records, and has one in hand at a time. Any number of Loops may be open.
type Loop struct {
	// Delivery is the record that Next found.
	Delivery

	fetcher *Fetcher

	// The Fetcher's mutex guards the rest.
	lease   *lease // Nil if no record is in hand.
	turn    uint64 // Counts the records that have been.
	takenAt time.Time
}

// Delivery is a record that has been given out.
type Delivery struct {
	Topic     string
	Partition int32
	Count     int16
	Record    record.Reader // It stands at the record, and must not be moved.
	Receipt   Receipt
	// Last says that no more records are left of the reply that this one points into.
	Last bool
}

// Receipt stands for a record for as long as that is in hand. The zero value stands for one that is settled.
type Receipt struct {
	loop *Loop
	turn uint64
}

// Open begins a loop.
func (f *Fetcher) Open() (*Loop, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if cluster.Denied(f.err) {
		f.err = nil
	}
	if f.err != nil {
		return nil, f.err
	}
	l := &Loop{fetcher: f}
	f.loops[l] = true
	return l, nil
}

// Close ends the loop, and releases the record in hand.
func (l *Loop) Close() {
	f, now := l.fetcher, time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	l.letGo(Release, now)
	if delete(f.loops, l); len(f.loops) == 0 {
		f.idleSince, f.pace = now, pace{}
		f.wakeSources()
	}
}

// Next accepts the record in hand, unless ctx has ended, and waits for another.
func (l *Loop) Next(ctx context.Context) error {
	f, now := l.fetcher, time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	if ctx.Err() == nil && l.turn > 0 {
		f.pace.add(now.Sub(l.takenAt))
		l.letGo(Accept, now)
	}
	for {
		switch {
		case f.err != nil:
			return f.err
		case ctx.Err() != nil:
			return f.cluster.Unanswered(ctx, f.lastErr)
		}
		if found, err := l.take(now); found || err != nil {
			return err
		}
		l.Delivery = Delivery{}
		f.demand()
		f.waiting++
		_ = f.await(ctx, func() bool { return f.buffered > 0 || f.err != nil }) // The switch sees why it ended.
		f.waiting--
		now = time.Now()
	}
}

// take puts the oldest record in hand.
func (l *Loop) take(now time.Time) (found bool, _ error) {
	f := l.fetcher
	for ; len(f.ready) > 0; f.ready = slices.Delete(f.ready, 0, 1) {
		from := f.ready[0]
		if from.check(now) != nil {
			continue
		}
		if found, err := from.read(&l.Delivery, now); err != nil {
			return false, err
		} else if !found {
			continue
		}
		l.turn++
		l.lease, l.takenAt, l.Receipt = from, now, Receipt{l, l.turn}
		from.hands, from.progressAt = append(from.hands, l), now
		if f.totals.Delivered++; l.Count > 1 {
			f.totals.Redelivered++
		}
		if 2*f.buffered < f.ahead() || f.buffered == 0 && f.waiting > 0 {
			f.demand()
		}
		return true, nil
	}
	return false, nil
}

// letGo settles the record in hand, if there is one.
func (l *Loop) letGo(as Outcome, now time.Time) {
	from := l.lease
	if from == nil {
		return
	}
	l.lease = nil
	at := slices.Index(from.hands, l)
	from.hands = slices.Delete(from.hands, at, at+1)
	from.acknowledge(l.Record.Offset, l.Record.Offset, as, now)
}

// inHand returns the lease of the record, or nil. The caller holds the Fetcher's mutex.
func (r Receipt) inHand() *lease {
	if r.loop.turn != r.turn {
		return nil
	}
	return r.loop.lease
}

// Settle queues the record's outcome. It fails if that is already known to come too late.
func (r Receipt) Settle(as Outcome) error {
	return r.withLease(func(from *lease, now time.Time) error {
		r.loop.letGo(as, now)
		return from.lost
	})
}

// Renew counts as progress, and waits until the leader has restarted the record's lock.
func (r Receipt) Renew(ctx context.Context) error {
	return r.withLease(func(from *lease, now time.Time) error { return r.renew(ctx, from, now) })
}

// withLease calls use under the Fetcher's mutex, unless the record has been settled.
func (r Receipt) withLease(use func(from *lease, now time.Time) error) error {
	if r.loop == nil {
		return ErrSettled
	}
	f, now := r.loop.fetcher, time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	from := r.inHand()
	if from == nil {
		return ErrSettled
	}
	return use(from, now)
}

func (r Receipt) renew(ctx context.Context, from *lease, now time.Time) error {
	renewals := from.renewals
	from.progressAt, from.renewAt = now, now
	notify.Send(from.source.wake)
	var failure error
	err := r.loop.fetcher.await(ctx, func() bool {
		if failure = from.check(time.Now()); failure == nil {
			failure = from.unrenewable
		}
		if r.inHand() == nil {
			failure = ErrSettled
		}
		return failure != nil || from.renewals > renewals
	})
	return errors.Join(failure, err)
}
