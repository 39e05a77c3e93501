package client

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/klamm-io/klamm/client/internal/accumulator"
	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/transactor"
)

// TransactionalProducer sends records in transactions: consumers get all the records of one, in whatever topics and
// partitions, or none. It has no way to send outside a transaction. It is safe for concurrent use, and runs one
// transaction at a time, so for several at once make several producers, each with its own id.
type TransactionalProducer struct {
	producer   *Producer
	transactor *transactor.Transactor // Belongs to whoever holds turn.
	turn       chan struct{}          // Holds a value from Begin until that transaction has its outcome.

	life context.Context // Ends when Close stops waiting for a transaction to end.
	stop context.CancelFunc

	mu     sync.Mutex
	latest *Transaction
	closed bool
}

var errZeroProducer = errors.New("this TransactionalProducer is not set up; make it with NewTransactionalProducer")

// NewTransactionalProducer returns a producer, which must be closed. It needs [ProducerConfig.TransactionalID].
// It does not wait for a broker: it is the first transaction that fences any earlier producer with that id.
func NewTransactionalProducer(cfg ProducerConfig) (*TransactionalProducer, error) {
	checked, err := cfg.check(true)
	if err != nil {
		return nil, err
	}
	p := &TransactionalProducer{producer: startProducer(&cfg, &checked), turn: make(chan struct{}, 1)}
	p.transactor = transactor.New(p.producer.cluster, checked.transactor)
	p.life, p.stop = context.WithCancel(context.Background())
	return p, nil
}

// Transact runs work in a transaction. If work returns nil it commits, and returns what [Transaction.Commit] does.
// If work returns an error or panics, it aborts and passes that on. If the transaction had failed first, as when it
// times out, the error also says so. Work must not call Commit or Abort.
func (p *TransactionalProducer) Transact(ctx context.Context, work func(*Transaction) error) error {
	tx, err := p.Begin(ctx)
	if err != nil {
		return err
	}
	return tx.run(ctx, work)
}

// Begin returns a new transaction, which must be committed or aborted. [TransactionalProducer.Transact] sees to that.
// It waits until the previous transaction has ended, and the first time also for the coordinator, for at most
// DeliveryTimeout. The ctx bounds only that wait.
func (p *TransactionalProducer) Begin(ctx context.Context) (*Transaction, error) {
	if p.producer == nil {
		return nil, errZeroProducer
	}
	if p.producer.acc.InCallback() {
		return nil, ErrInCallback
	}
	ctx, cancel := p.bound(ctx)
	defer cancel()
	defer context.AfterFunc(p.life, cancel)()
	var tx *Transaction
	var err error
	select {
	case p.turn <- struct{}{}:
		if tx, err = p.open(ctx); err != nil {
			<-p.turn
		}
	case <-ctx.Done():
		err = fmt.Errorf("the previous one has not ended: %w", p.expired(ctx))
	}
	switch {
	case err == nil:
		return tx, nil
	case p.life.Err() != nil:
		err = ErrClosed
	}
	return nil, fmt.Errorf("begin a transaction: %w", err)
}

func (p *TransactionalProducer) open(ctx context.Context) (*Transaction, error) {
	if ctx.Err() != nil {
		return nil, cluster.Expired(ctx, nil)
	}
	remote, err := p.transactor.Begin(ctx)
	if err != nil {
		return nil, err
	}
	var enlist accumulator.Enlist
	if !remote.Version2 {
		enlist = remote.AddPartitions
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, ErrClosed
	}
	records := p.producer.acc.Begin(remote.Producer.ID, remote.Producer.Epoch, enlist)
	p.latest = &Transaction{owner: p, remote: remote, records: records, ended: make(chan struct{})}
	return p.latest, nil
}

// bound limits a wait for the coordinator.
func (p *TransactionalProducer) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, p.producer.limits.DeliveryTimeout, errDeliveryTimeout)
}

var errDeliveryTimeout = errors.New("DeliveryTimeout has passed")

func (p *TransactionalProducer) expired(ctx context.Context) error {
	return p.producer.cluster.Expired(ctx)
}

// Partitions is [Producer.Partitions].
func (p *TransactionalProducer) Partitions(ctx context.Context, topic string) (TopicLayout, error) {
	if p.producer == nil {
		return TopicLayout{}, errZeroProducer
	}
	return p.producer.Partitions(ctx, topic)
}

// Stats is [Producer.Stats]. A record counts as sent once it is stored, whatever becomes of its transaction.
func (p *TransactionalProducer) Stats() ProducerStats {
	if p.producer == nil {
		return ProducerStats{}
	}
	return p.producer.Stats()
}

// Close aborts a transaction whose commit has not been sent, waits for it to end, and frees the producer's resources
// as [Producer.Close] does. If ctx ends first, the coordinator ends the transaction, at the latest when it times out.
func (p *TransactionalProducer) Close(ctx context.Context) error {
	if p.producer == nil {
		return errZeroProducer
	}
	p.mu.Lock()
	tx := p.latest
	p.closed = true
	p.mu.Unlock()
	if tx == nil {
		p.stop()
		return p.producer.Close(ctx)
	}
	tx.abandon(ErrClosed)
	patience, cancel, _ := setGraceAside(ctx)
	defer cancel()
	err := tx.await(patience)
	if err != nil {
		err = fmt.Errorf("close: the last transaction has not ended: %w", err)
	}
	p.stop()
	return errors.Join(err, p.producer.Close(ctx))
}
