package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/checker"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/testcluster"
)

func (s *simulation) prepareTransactions() {
	version := choose[int16](s.random, 1, 2)
	s.noteFault("the transaction version is %d", version)
	s.require(s.Admin().UpdateFeatures(s.t.Context(), client.FeatureUpdate{Name: metadata.TransactionVersion, Level: version, Downgrade: version < 2}))
	s.require(s.Admin().FenceProducers(s.t.Context(), "first")) // That creates the topic.
	s.WaitHealthy()
	for partition := range int32(coordinatorPartitions) {
		s.watchCoordinator(client.TopicPartition{Topic: metadata.TransactionsTopic, Partition: partition})
	}
}

// writer is a process with a transactional producer.
type writer struct {
	*process
	id       string
	timeout  time.Duration
	producer *client.TransactionalProducer
	records  int
	// next is a transaction that it has begun, so as to fence its predecessor.
	next *transaction
}

func (p *process) producerConfig(id string) client.ProducerConfig {
	return client.ProducerConfig{
		Brokers: p.Addrs(), Connection: p.connection(), Logger: p.Logger().With("process", p.number),
		TransactionalID: id, TransactionTimeout: choose(p.random, sessionTimeout/2, 2*sessionTimeout), // Offsets may be pending after their member is dropped.
		BatchBytes: choose(p.random, 200, 900), DeliveryTimeout: time.Hour, MaxBlock: time.Hour,
	}
}

func (w *workload) newWriter(id string, random *rand.Rand) *writer {
	p := w.newProcess(random)
	config := p.producerConfig(id)
	return &writer{process: p, id: id, timeout: config.TransactionTimeout, producer: must(client.NewTransactionalProducer(config))}
}

// ending is a way to end a transaction. Its error is nil if the writer can go on.
type ending = func(*transaction) error

var (
	briskEndings = []ending{(*transaction).commit, (*transaction).commit, (*transaction).abort}
	allEndings   = slices.Concat(briskEndings, briskEndings, briskEndings, []ending{
		(*transaction).dawdle, (*transaction).doubt, (*transaction).crash, (*transaction).crashInCommit, (*transaction).giveWay,
	})
)

func (w *workload) transact(random *rand.Rand) error { return w.write(random, allEndings) }

// transactBriskly keeps no reader waiting.
func (w *workload) transactBriskly(random *rand.Rand) error { return w.write(random, briskEndings) }

// write runs the transactions of one transactional id, by one writer after another.
func (w *workload) write(random *rand.Rand, endings []ending) (err error) {
	current := w.newWriter(fmt.Sprint("writer-", w.nextNumber()), random)
	for rhythm := w.newRhythm(random, pace/4); err == nil && rhythm.wait(); {
		current, err = current.transact(choose(random, endings...))
	}
	if random.IntN(2) == 0 {
		current.vanish(current.producer)
	} else {
		w.closeClient(current.producer)
	}
	return err
}

// transact runs one transaction, and returns the writer for the next.
func (w *writer) transact(end ending) (*writer, error) {
	t, err := w.begin()
	if err == nil {
		for range 1 + w.random.IntN(3) {
			t.sendSome()
			sleep(w.working, w.random, stirTime/2)
		}
		err = end(t)
	}
	switch {
	case t != nil && t.successor != nil:
		w.closeClient(w.producer)
		return t.successor, err
	case errors.Is(err, errGone), errors.Is(err, client.ErrProducerFenced): // A predecessor's first request may come late.
		w.vanish(w.producer)
		return w.newWriter(w.id, w.random), nil
	}
	return w, err
}

// errGone says that a writer can do no more.
var errGone = errors.New("the writer has gone")

type transaction struct {
	*writer
	tx        *client.Transaction
	serial    int
	successor *writer
}

func (w *writer) begin() (*transaction, error) {
	if t := w.next; t != nil {
		w.next = nil
		return t, nil
	}
	tx, err := w.producer.Begin(w.waiting)
	if err != nil {
		return nil, err
	}
	return &transaction{writer: w, tx: tx, serial: w.nextNumber()}, nil
}

func (t *transaction) sendSome() {
	for range 1 + t.random.IntN(3) {
		out := chooseSend(t.random, checker.Record{Producer: t.number, Number: t.records})
		out.transaction = t.serial
		t.send(t.tx, out, func(int64, error) {}) // The commit reports a failure.
		t.records++
	}
}

func (t *transaction) noteStep(kind checker.Kind, why string) {
	t.add(checker.Event{Kind: kind, Transaction: t.serial, Note: why})
}

// learn notes what a commit has returned.
func (t *transaction) learn(outcome error) error {
	switch {
	case outcome == nil:
		t.noteStep(checker.Concluded, "")
	case errors.Is(outcome, client.ErrTransactionAborted):
		t.noteStep(checker.Abort, outcome.Error())
	case errors.Is(outcome, client.ErrProducerFenced):
		t.noteStep(checker.Abort, outcome.Error())
		return errGone
	case isInDoubt(outcome, true):
		return errGone
	default:
		return fmt.Errorf("commit transaction %d: %w", t.serial, outcome)
	}
	return nil
}

func isInDoubt(err error, final bool) bool {
	doubt, ok := errors.AsType[*client.InDoubtError](err)
	return ok && doubt.Final == final
}

func (t *transaction) commit() error {
	t.noteStep(checker.Conclude, "")
	return t.learn(t.tx.Commit(t.waiting))
}

func (t *transaction) abort() error {
	t.noteStep(checker.Abort, "by choice")
	return t.tx.Abort(t.waiting)
}

// dawdle races the transaction's timeout.
func (t *transaction) dawdle() error {
	time.Sleep(t.timeout - stirTime)
	if sleep(t.working, t.random, 2*stirTime) && t.random.IntN(2) == 0 {
		t.sendSome()
	}
	return t.commit()
}

// hurry gives a commit about as long as it takes.
func (t *transaction) hurry() error {
	ctx, cancel := context.WithTimeout(t.waiting, time.Duration(t.random.Int64N(int64(stirTime))))
	defer cancel()
	t.noteStep(checker.Conclude, "in a hurry")
	return t.tx.Commit(ctx)
}

// doubt loses the reply to a commit, and asks again. Its successor may ask first.
func (t *transaction) doubt() error {
	outcome := t.hurry()
	if !isInDoubt(outcome, false) {
		return t.learn(outcome)
	}
	t.setOffline(true)
	sleep(t.working, t.random, pace)
	var err error
	if t.random.IntN(3) == 0 {
		err = t.callSuccessor()
	}
	t.setOffline(false)
	return errors.Join(err, t.commitForTheLastTime())
}

// crash leaves the transaction to the successor, or to its timeout.
func (t *transaction) crash() error {
	t.vanish(t.producer)
	sleep(t.working, t.random, 2*t.timeout)
	return errGone
}

func (t *transaction) crashInCommit() error {
	if outcome := t.hurry(); !isInDoubt(outcome, false) {
		return t.learn(outcome)
	}
	return t.crash()
}

// giveWay has a successor begin, and then tries to go on all the same.
func (t *transaction) giveWay() error {
	if err := t.callSuccessor(); err != nil {
		return err
	}
	t.noteStep(checker.Abort, "a successor has begun")
	if t.random.IntN(2) == 0 {
		t.sendSome()
	}
	return t.commitForTheLastTime()
}

// callSuccessor may leave it with a transaction open, which this writer must not be able to end.
func (t *transaction) callSuccessor() (err error) {
	s := t.newWriter(t.id, t.random)
	t.successor = s
	if s.next, err = s.begin(); err == nil && t.random.IntN(2) == 0 {
		s.next.sendSome()
		sleep(t.working, t.random, 2*stirTime)
	}
	return err
}

// commitForTheLastTime is commit for a writer that may have a successor already.
func (t *transaction) commitForTheLastTime() error {
	if err := t.commit(); t.successor == nil || !errors.Is(err, errGone) {
		return err
	}
	return nil
}

// peek also reads what is not committed, which holds those records to their offsets.
func (w *workload) peek(*rand.Rand) error {
	consumer := w.newConsumer(client.ConsumerConfig{ReadUncommitted: true})
	defer w.closeClient(consumer)
	for m, err := range consumer.Records(w.working) {
		if err != nil {
			return fmt.Errorf("read what is not committed: %w", err)
		}
		w.add(checker.Event{Kind: checker.Peek, Partition: nameOf(m.TopicPartition()), Record: recordOf(m), Offset: m.Offset})
	}
	return nil
}

// noteStableOffsets gives each partition's last stable offset time to reach its end, and reports whether all have.
func (w *workload) noteStableOffsets() bool {
	var stable, ends client.Offsets
	var err error
	behind := testcluster.Poll(patience/3, func() error {
		if ends, err = w.admin.EndOffsets(w.waiting, topics...); err == nil {
			stable, err = w.admin.StableOffsets(w.waiting, topics...)
		}
		for p, end := range ends {
			if stable[p] < end {
				return errors.New("behind")
			}
		}
		return err
	})
	if err != nil {
		w.note(checker.Unhealthy, "list offsets: %v", err)
		return false
	}
	for _, p := range partitions {
		w.add(checker.Event{Kind: checker.Stable, Partition: nameOf(p), Offset: stable[p], End: ends[p]})
	}
	return behind == nil
}

// auditTransactions requires that every transactional id can still be taken over.
func (w *workload) auditTransactions(ctx context.Context) error {
	all, err := w.admin.ListTransactions(ctx, client.TransactionFilter{})
	for _, t := range all {
		err = errors.Join(err, w.admin.FenceProducers(ctx, t.TransactionalID))
	}
	return err
}
