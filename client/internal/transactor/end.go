package transactor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

var (
	// ErrAborted means that a transaction can never commit.
	ErrAborted = errors.New("the transaction is aborted")
	// ErrTimedOut comes with ErrAborted if it was the coordinator that aborted, because the transaction took too long.
	ErrTimedOut = errors.New("it was open for longer than TransactionTimeout")
	// ErrFenced means that another producer has taken the transactional id.
	ErrFenced = errors.New("fenced by a newer producer")
)

// Commit commits a transaction whose first request was made at began. An error is as from Abort, unless unknown is
// true: then it only says why nobody can tell any more whether the transaction committed.
func (x *Transaction) Commit(ctx context.Context, began time.Time) (unknown bool, _ error) {
	if began.IsZero() {
		return false, nil
	}
	t := x.transactor
	unsure, refusal := t.end(ctx, x, x.Producer, true)
	if refusal == nil {
		if t.strays.Load() { // The older protocol keeps the epoch, so a late copy of the commit would end the next transaction.
			t.breakOn(t.NewEpoch(ctx))
		}
		return false, nil
	}
	err := x.abort(ctx, began, refusal, unsure)
	// A coordinator acknowledges a commit again for as long as the epoch is ours, and the abort has shown that it was.
	disproved := t.broken == nil && (isOverruled(refusal) || errors.Is(refusal, kerr.TransactionAbortable))
	if unsure && !disproved {
		return true, refusal
	}
	return false, err
}

// Abort ends a transaction that has failed for the given cause, and readies the producer for the next.
// It returns the transaction's outcome, which matches either ErrAborted or ErrFenced.
func (x *Transaction) Abort(ctx context.Context, began time.Time, cause error) error {
	if began.IsZero() {
		return fmt.Errorf("%w: %w", ErrAborted, cause)
	}
	return x.abort(ctx, began, cause, false)
}

// abort is told whether a commit may have taken effect.
func (x *Transaction) abort(ctx context.Context, began time.Time, cause error, maybeEnded bool) error {
	t := x.transactor
	unsure, err := t.end(ctx, x, x.Producer, false)
	// Brokers refuse a request in the same words after a timeout as after a fencing, so the clock must allow a timeout.
	// The wall clock counts a suspend too, and the margin is for a coordinator whose clock is ahead of its predecessor's.
	overdue := max(time.Since(began), time.Now().Round(0).Sub(began)) >= t.config.Timeout/10*9
	timedOut := overdue && (isOverruled(cause) || isStaleEpoch(err))
	switch {
	case err == nil && x.Version2:
	case err == nil, errors.Is(err, kerr.InvalidTxnState), errors.Is(err, kerr.InvalidProducerIDMapping):
		err = t.NewEpoch(ctx) // The two errors say that the transaction never opened, and that the id has expired.
	case !isStaleEpoch(err) || !overdue || x.Version2: // In version 2 the abort is acknowledged after a timeout.
	case x.opened.Load() && !unsure && !maybeEnded:
		err = x.succeedTimeout(ctx)
	default:
		err = t.NewEpoch(ctx) // The last resort: if there is a successor, Kafka aborts its open transaction as it refuses.
	}

	if t.breakOn(err); isStaleEpoch(err) {
		return t.broken
	}
	if timedOut {
		return fmt.Errorf("%w: %w (%v): %w", ErrAborted, ErrTimedOut, t.config.Timeout, cause)
	}
	return fmt.Errorf("%w: %w", ErrAborted, cause)
}

// breakOn refuses all later transactions if there was an error in getting ready for the next.
func (t *Transactor) breakOn(err error) {
	switch {
	case isStaleEpoch(err):
		t.broken = fmt.Errorf("%w with TransactionalID %q; give each running producer its own: %w", ErrFenced, t.config.ID, err)
	case err != nil:
		t.broken = fmt.Errorf("an earlier transaction could not be ended; make a new producer: %w", err)
	}
}

// succeedTimeout recovers under the older protocol, in which a coordinator may forget whose epoch timed out. It aborts an
// open transaction under the next epoch, which nobody is given: a successor gets the one after. So if an abort under
// the next epoch is acknowledged, there is no successor. The transaction must be known to have been open, and not to
// have been ended by us: otherwise it is a successor that has the next epoch, and this would abort its transaction.
func (x *Transaction) succeedTimeout(ctx context.Context) error {
	t, next := x.transactor, Producer{x.Producer.ID, x.Producer.Epoch + 1}
	if _, err := t.end(ctx, x, next, false); err == nil {
		t.producer = next
	} else if !errors.Is(err, kerr.InvalidProducerIDMapping) { // The id may have expired meanwhile.
		return err
	}
	return t.NewEpoch(ctx)
}

// end sends EndTxn, and in version 2 takes the next transaction's epoch from the reply.
func (t *Transactor) end(ctx context.Context, x *Transaction, as Producer, commit bool) (unsure bool, err error) {
	req := &kmsg.EndTxnRequest{TransactionalID: t.config.ID, ProducerID: as.ID, ProducerEpoch: as.Epoch, Commit: commit}
	return call(ctx, t, t.route(), x.versioned(req, 0), func(r *kmsg.EndTxnResponse) error {
		if r.ErrorCode == 0 && x.Version2 {
			t.advance(r.ProducerID, r.ProducerEpoch)
		}
		return cluster.Refusal(r.ErrorCode, nil)
	})
}

func isStaleEpoch(err error) bool {
	return errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch)
}

// isOverruled reports whether err is how brokers refuse a transaction that its coordinator has aborted.
func isOverruled(err error) bool { return isStaleEpoch(err) || errors.Is(err, kerr.InvalidTxnState) }
