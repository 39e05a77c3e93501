package sharefetcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/transport"
)

const (
	// ackLinger is how long an acknowledgement waits for others, or for a fetch to ride on.
	ackLinger = 50 * time.Millisecond
	// logInterval spaces out warnings of failed acknowledgements.
	logInterval = time.Second
)

// Outcome is a type of acknowledgement, as the protocol numbers them.
type Outcome int8

// The outcomes.
const (
	gap Outcome = iota // The offset has no record.
	Accept
	Release
	Reject
	renew
)

// ack is the outcome of a run of offsets.
type ack struct {
	lease       *lease
	first, last int64
	as          Outcome
	serial      uint64 // Of its first offset.
}

// AckError says that records were accepted or rejected in vain, as far as is known.
type AckError struct {
	Records   int64
	Topic     string
	Partition int32
	Offset    int64
	Err       error
}

func (e *AckError) Error() string {
	return fmt.Sprintf("the acknowledgement of %d of the finished records failed, so they may come again: topic %q partition %d offset %d: %v",
		e.Records, e.Topic, e.Partition, e.Offset, e.Err)
}

func (e *AckError) Unwrap() error { return e.Err }

// failures has what is yet to be reported.
type failures struct {
	unreported *AckError
	loggedAt   time.Time
}

func (f *failures) take() error {
	if f.unreported == nil {
		return nil
	}
	err := f.unreported
	f.unreported = nil
	return err
}

// acknowledge queues the outcome of some offsets.
func (l *lease) acknowledge(first, last int64, as Outcome, now time.Time) {
	src, f := l.source, l.source.fetcher
	f.serial++
	a := ack{l, first, last, as, f.serial}
	if err := l.check(now); err != nil {
		f.failed(a, err)
		notify.Send(src.wake)
		return
	}
	if len(src.acks) == 0 {
		src.acksDueAt = now.Add(ackLinger)
		notify.Send(src.wake)
	} else if before := &src.acks[len(src.acks)-1]; before.lease == l && before.as == as && before.last+1 == first {
		before.last = last
		return
	}
	src.acks = append(src.acks, a)
}

// answered takes in the leader's answer to an acknowledgement.
func (src *source) answered(a ack, err error) {
	f, records := src.fetcher, a.last-a.first+1
	switch {
	case transport.Retriable(err) && !moved(err):
		src.acks = append(src.acks, a)
		src.setback(err)
	case errors.Is(err, kerr.InvalidRecordState) || moved(err):
		f.failed(a, fmt.Errorf("%w: %w", ErrLockLost, err))
	case err != nil:
		f.failed(a, err)
	case a.as == Accept:
		f.totals.Accepted += records
	case a.as == Release:
		f.totals.Released += records
	case a.as == Reject:
		f.totals.Rejected += records
	}
}

// moved reports whether err says that the broker no longer has the partition, or the locks that it gave out.
func moved(err error) bool {
	return errors.Is(err, kerr.NotLeaderForPartition) || errors.Is(err, kerr.FencedLeaderEpoch) || errors.Is(err, kerr.FencedStateEpoch) ||
		errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
}

// failed reports an acknowledgement that will not be confirmed. For a release that makes no difference, and a gap
// is found again.
func (f *Fetcher) failed(a ack, err error) {
	if a.as != Accept && a.as != Reject {
		return
	}
	failure := &AckError{Records: a.last - a.first + 1, Topic: a.lease.topic, Partition: a.lease.number, Offset: a.first, Err: err}
	f.totals.Unacknowledged += failure.Records
	if time.Since(f.failures.loggedAt) >= logInterval {
		f.failures.loggedAt = time.Now()
		f.config.Logger.Warn("an acknowledgement failed, so finished records may come again",
			"topic", failure.Topic, "partition", failure.Partition, "offset", failure.Offset, "total", f.totals.Unacknowledged, "error", err)
	}
	if f.failures.unreported == nil {
		f.failures.unreported = failure
	} else {
		f.failures.unreported.Records += failure.Records
	}
}

// Flush waits until all that has been settled is confirmed or has failed, and returns the failures since the last Flush.
func (f *Fetcher) Flush(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	serial := f.serial
	f.flushed = serial
	f.wakeSources()
	err := f.await(ctx, func() bool {
		for _, src := range f.sources {
			if anyThrough(src.acks, serial) || anyThrough(src.sent, serial) {
				return false
			}
		}
		return true
	})
	return errors.Join(f.failures.take(), err)
}

func anyThrough(acks []ack, serial uint64) bool {
	return slices.ContainsFunc(acks, func(a ack) bool { return a.serial <= serial })
}
