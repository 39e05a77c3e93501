package client

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/klamm-io/klamm/client/internal/accumulator"
	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/membership"
	"github.com/klamm-io/klamm/client/internal/transactor"
)

var (
	// ErrTransactionAborted means that a transaction has not committed and never will, so its work may be tried again
	// in a new one. The error wraps the cause, which may be one that comes back, such as [ErrMessageTooLarge].
	ErrTransactionAborted = transactor.ErrAborted
	// ErrTransactionTimedOut means that the coordinator aborted a transaction because it was open for longer than
	// [ProducerConfig.TransactionTimeout]. Such an error also matches [ErrTransactionAborted].
	ErrTransactionTimedOut = transactor.ErrTimedOut
	// ErrProducerFenced means that a newer producer has the same TransactionalID. The transaction has not committed
	// and never will, and this producer can only be closed. A new one would fence that other in its turn.
	ErrProducerFenced = transactor.ErrFenced
	// ErrTransactionEnded is the outcome of a record that is sent to a transaction which has ended or failed, or that
	// is dropped with it. It is also what Abort returns after a commit.
	ErrTransactionEnded = accumulator.ErrTransactionEnded

	errZeroTransaction = errors.New("this Transaction was never begun; get one from a TransactionalProducer")
	errManaged         = errors.New("this transaction ends when the function that it was given to returns; to abort it, return an error")
	errAbortCalled     = errors.New("the program called Abort")
	errPanicked        = errors.New("its function did not return")
)

// InDoubtError means that a commit was sent and no answer has come: the transaction may have committed, or may yet.
// Nothing can abort it any more, and to repeat its work is to risk doing it twice. The error matches
// [ErrOutcomeUnknown], and neither [ErrTransactionAborted] nor [ErrProducerFenced].
type InDoubtError struct {
	// Final means that the outcome can no longer be learned, as when the producer was closed or fenced meanwhile.
	// Otherwise the producer is still asking, and [InDoubtError.Resolve] waits for the answer.
	Final bool
	// Err is why there is no answer.
	Err error

	tx *Transaction
}

func (e *InDoubtError) Error() string {
	return fmt.Sprintf("%v: the transaction may have committed: %v", ErrOutcomeUnknown, e.Err)
}

func (e *InDoubtError) Unwrap() []error { return []error{ErrOutcomeUnknown, e.Err} }

// Resolve waits again for the outcome of the commit, and returns what [Transaction.Commit] does.
func (e *InDoubtError) Resolve(ctx context.Context) error {
	if e.tx == nil {
		return errZeroTransaction
	}
	return e.tx.commit(ctx)
}

// Transaction is one transaction of a [TransactionalProducer]. It is safe for concurrent use, but every send must have
// returned before Commit is called: one that comes during the commit, from a callback too, fails.
type Transaction struct {
	owner   *TransactionalProducer
	remote  *transactor.Transaction
	records *accumulator.Transaction
	managed bool // Transact or a Transformer ends it.

	ending  sync.Once
	ended   chan struct{}
	outcome error // Set before ended is closed.
}

// Send is [Producer.Send] within the transaction. The future says when the record is stored, which is not yet to say
// that it is committed. It may be ignored: any record's failure aborts the transaction, and Commit reports it.
func (tx *Transaction) Send(ctx context.Context, r Record) Future { return tx.send(ctx, &r, nil) }

// SendFunc is Send with a callback, on the terms of [Producer.SendFunc].
func (tx *Transaction) SendFunc(ctx context.Context, r Record, callback func(Metadata, error)) {
	tx.send(ctx, &r, callback)
}

func (tx *Transaction) send(ctx context.Context, r *Record, callback func(Metadata, error)) Future {
	p, records := tx.destination()
	if p == nil {
		return refuse(r.Topic, callback)
	}
	return p.sendBytes(ctx, records, r, callback)
}

func (tx *Transaction) destination() (*Producer, *accumulator.Transaction) {
	if tx == nil || tx.owner == nil {
		return nil, nil
	}
	return tx.owner.producer, tx.records
}

// refuse fails a send that has no producer.
func refuse(topic string, callback func(Metadata, error)) Future {
	err := fmt.Errorf("send to topic %q: there is no producer; pass one, or a Transaction that was begun", topic)
	if callback != nil {
		callback(Metadata{Topic: topic, Partition: -1, Offset: -1}, err)
	}
	return Future{accumulator.Refused(topic, err)}
}

// SetOffsets moves a group to the given offsets if the transaction commits (sendOffsetsToTransaction). Each is that of
// the next record to read. It waits for the group's coordinator, for at most DeliveryTimeout, and a failure aborts the
// transaction as that of a record does.
//
// It does not speak as a member of the group, so only the TransactionalID keeps an earlier process from committing too.
// Use it with a consumer that has fixed [ConsumerConfig.Partitions] and its CommitInterval [Off], and begin a transaction
// before that starts to read. If the group shares out the partitions, use a [Transformer].
func (tx *Transaction) SetOffsets(ctx context.Context, group string, offsets Offsets) error {
	if tx == nil || tx.owner == nil {
		return errZeroTransaction
	}
	if len(offsets) == 0 {
		return nil
	}
	if err := checkGroupOffsets(group, offsets); err != nil {
		tx.records.Fail(err)
		return err
	}
	commits := make(map[cluster.TopicPartition]membership.Offset, len(offsets))
	for tp, offset := range offsets {
		commits[cluster.TopicPartition(tp)] = membership.Offset{Offset: offset, LeaderEpoch: -1}
	}
	ctx, cancel := tx.owner.bound(ctx)
	defer cancel()
	return tx.records.Include(ctx, func(ctx context.Context) error {
		return tx.remote.CommitOffsets(ctx, group, membership.Credentials{Generation: -1}, commits)
	})
}

func checkGroupOffsets(group string, offsets Offsets) error {
	if group == "" {
		return errors.New("set offsets: the group's name is empty")
	}
	return offsets.check(fmt.Sprintf("set the offset of group %q in", group))
}

// Commit sends what is buffered without lingering, waits until every record is stored, and commits. It returns:
//   - nil, if the transaction has committed. Consumers can see its records a moment later.
//   - [ErrTransactionAborted], if a record failed, the transaction timed out, or ctx ended before the commit was sent.
//   - [ErrProducerFenced], if another producer has taken over.
//   - An [*InDoubtError], if the commit was sent, and ctx ended or DeliveryTimeout passed with no answer.
//
// It may be called again, and then waits for the same outcome.
func (tx *Transaction) Commit(ctx context.Context) error {
	if err := tx.checkUnmanaged(); err != nil {
		return err
	}
	return tx.commit(ctx)
}

// Abort drops the records that are unsent, and has the brokers hide those that are stored. It returns nil once the
// transaction has ended without a commit, so it may be deferred. If ctx ends first, the abort goes on in the background.
//
// It never undoes a commit. After one it returns [ErrTransactionEnded], or the [*InDoubtError] if that is in doubt.
func (tx *Transaction) Abort(ctx context.Context) error {
	if err := tx.checkUnmanaged(); err != nil {
		return err
	}
	if tx.abandon(errAbortCalled) {
		if err := tx.await(ctx); err != nil {
			return fmt.Errorf("abort: the transaction will never commit, but the coordinator has yet to end it: %w", err)
		}
	}
	switch outcome := tx.state(errors.New("it is too late to abort")); {
	case outcome == nil:
		return fmt.Errorf("abort: %w: it has committed", ErrTransactionEnded)
	case errors.Is(outcome, ErrTransactionAborted):
		return nil
	default:
		return outcome
	}
}

func (tx *Transaction) checkUnmanaged() error {
	switch {
	case tx == nil || tx.owner == nil:
		return errZeroTransaction
	case tx.managed:
		tx.records.Fail(errManaged) // Whatever the caller meant, it was not that later records be committed too.
		return errManaged
	}
	return nil
}

// run ends the transaction according to how work ends.
func (tx *Transaction) run(ctx context.Context, work func(*Transaction) error) error {
	tx.managed = true
	returned := false
	defer func() {
		if !returned {
			tx.abandon(errPanicked)
			_ = tx.await(ctx) // The process may not live to finish it in the background.
		}
	}()
	err := work(tx)
	if returned = true; err == nil {
		return tx.commit(ctx)
	}
	failedFirst := tx.records.Err() != nil
	tx.abandon(err)
	outcome := tx.state(tx.await(ctx))
	switch {
	case !failedFirst && !errors.Is(outcome, ErrProducerFenced):
		return err
	case errors.Is(outcome, err):
		return outcome
	}
	return fmt.Errorf("%w; %w", err, outcome)
}

func (tx *Transaction) commit(ctx context.Context) error {
	if tx.owner.producer.acc.InCallback() {
		return ErrInCallback
	}
	if ctx.Err() != nil {
		tx.records.Fail(tx.owner.expired(ctx))
	}
	tx.end()
	err := tx.await(ctx)
	if err != nil {
		tx.records.Fail(err) // This settles whether the commit is sent: it fails only once that is decided.
	}
	return tx.state(err)
}

// abandon has the transaction aborted, and reports whether it will be. It is not if its commit has been decided on.
func (tx *Transaction) abandon(cause error) bool {
	tx.records.Fail(cause)
	tx.end()
	return tx.records.Err() != nil
}

// end starts to commit the transaction, or to abort it if it fails before all its records are stored. That goes on in
// the background, because an abort often comes of a context that has ended, and a commit must be seen through.
func (tx *Transaction) end() {
	tx.ending.Do(func() {
		tx.records.Close()
		go func() {
			tx.outcome = tx.conclude(tx.owner.life)
			<-tx.owner.turn
			close(tx.ended)
		}()
	})
}

func (tx *Transaction) conclude(ctx context.Context) error {
	if cause := tx.records.Seal(); cause != nil {
		if !tx.remote.Version2 { // There the abort keeps the epoch, so a record that came after it would open a new transaction.
			tx.records.AwaitRequests()
		}
		return tx.remote.Abort(ctx, tx.records.Began(), cause)
	}
	unknown, err := tx.remote.Commit(ctx, tx.records.Began())
	if !unknown {
		return err
	}
	if ctx.Err() != nil {
		err = ErrClosed
	}
	return &InDoubtError{Final: true, Err: err, tx: tx}
}

// await returns nil once the transaction has its outcome, or else why it has stopped waiting.
func (tx *Transaction) await(ctx context.Context) error {
	if tx.hasEnded() {
		return nil
	}
	if tx.owner.producer.acc.InCallback() {
		return ErrInCallback
	}
	ctx, cancel := tx.owner.bound(ctx)
	defer cancel()
	select {
	case <-tx.ended:
		return nil
	case <-ctx.Done():
		return tx.owner.expired(ctx)
	}
}

func (tx *Transaction) hasEnded() bool {
	select {
	case <-tx.ended:
		return true
	default:
		return false
	}
}

// state returns all that is known of a transaction that has failed, or whose commit has been decided on.
func (tx *Transaction) state(whyUnknown error) error {
	if tx.hasEnded() {
		return tx.outcome
	}
	if cause := tx.records.Err(); cause != nil {
		return fmt.Errorf("%w: %w", ErrTransactionAborted, cause)
	}
	return &InDoubtError{Err: whyUnknown, tx: tx}
}
