package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/checker"
)

const (
	burstInterval       = 100 * time.Millisecond
	stepsPerBurst       = 12
	transactionInterval = 200 * time.Millisecond

	lastingKeys = 100
	// passingKeySteps is how many steps lie between a passing key's record and its tombstone.
	passingKeySteps = 100 * partitionCount
)

// write runs the writers for one round, and returns when every record and transaction has had its outcome.
func (l *load) write(ctx context.Context, length time.Duration) {
	writing, stop := context.WithTimeout(ctx, length)
	defer stop()
	var transactors sync.WaitGroup
	defer transactors.Wait()
	for _, t := range l.transactors {
		transactors.Go(func() {
			for pause(writing, transactionInterval) {
				l.check(t.transact(ctx))
			}
		})
	}
	for pause(writing, burstInterval) {
		for range stepsPerBurst {
			l.plain.step(ctx, l.producer)
			l.plain.passKey(ctx)
		}
	}
	l.check(l.producer.Flush(ctx))
}

// writer numbers the records of one producer.
type writer struct {
	*load
	id, sent, steps int
	transaction     int // Of the records that it now sends, or 0.
}

// sender is a producer or a transaction.
type sender interface {
	SendFunc(context.Context, client.Record, func(client.Metadata, error))
}

// step sends a record to each checked topic. Half of those with a key are tombstones.
func (w *writer) step(ctx context.Context, by sender) {
	w.steps++
	w.send(ctx, by, aged, "", []byte("value"))
	w.send(ctx, by, sized, "", make([]byte, sizedBytes))
	w.send(ctx, by, keyed, fmt.Sprint("lasting-", rand.N(lastingKeys)), [][]byte{nil, []byte("value")}[rand.N(2)])
}

// passKey writes a key that is never used again, and deletes an earlier one. The topic grows unless tombstones go.
func (w *writer) passKey(ctx context.Context) {
	w.send(ctx, w.producer, keyed, fmt.Sprint("passing-", w.steps), []byte("value"))
	w.send(ctx, w.producer, keyed, fmt.Sprint("passing-", w.steps-passingKeySteps), nil)
}

func (w *writer) send(ctx context.Context, by sender, topic, key string, value []byte) {
	w.sent++
	to := client.TopicPartition{Topic: topic, Partition: int32(w.steps % partitionCount)}
	e := checker.Event{
		Kind: checker.Send, Partition: to.String(), Record: checker.Record{Producer: w.id, Number: w.sent},
		Key: key, Tombstone: value == nil, Transaction: w.transaction,
	}
	r := client.Record{Topic: topic, Partition: client.InPartition(to.Partition), Value: value, Headers: nameOf(e.Record)}
	if key != "" {
		r.Key = []byte(key)
	}
	w.ledger.add(e)
	by.SendFunc(ctx, r, func(stored client.Metadata, err error) {
		if err == nil {
			w.tally.add(records)
			w.ledger.add(checker.Event{Kind: checker.Ack, Partition: e.Partition, Record: e.Record, Offset: stored.Offset})
		} else if e.Transaction == 0 { // A commit reports the failure of its records.
			w.check(fmt.Errorf("send %v to %s: %w", e.Record, to, err))
		}
	})
}

type transactor struct {
	writer
	producer *client.TransactionalProducer
}

func (l *load) newTransactor() *transactor {
	id := l.nextNumber()
	config := l.producerConfig(fmt.Sprint("transactor-", id))
	config.Compression = client.Zstd
	return &transactor{writer{load: l, id: id}, must(client.NewTransactionalProducer(config))}
}

// transact runs one transaction, of which one in four aborts.
func (t *transactor) transact(ctx context.Context) error {
	tx, err := t.producer.Begin(ctx)
	if err != nil {
		return fmt.Errorf("begin a transaction: %w", err)
	}
	t.transaction = t.nextNumber()
	note := func(kind checker.Kind) { t.ledger.add(checker.Event{Kind: kind, Transaction: t.transaction}) }
	t.step(ctx, tx)
	t.step(ctx, tx)
	if rand.N(4) == 0 {
		pause(ctx, transactionInterval/4) // An abort would drop the records that are unsent.
		note(checker.Abort)
		t.tally.add(aborts)
		return tx.Abort(ctx)
	}
	note(checker.Conclude)
	switch err := tx.Commit(ctx); {
	case err == nil:
		note(checker.Concluded)
		t.tally.add(commits)
	case errors.Is(err, client.ErrTransactionAborted):
		note(checker.Abort)
		t.tally.fail(commits)
	default:
		return fmt.Errorf("commit transaction %d: %w", t.transaction, err)
	}
	return nil
}
