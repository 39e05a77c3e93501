package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
)

const (
	transactionsTopic = "__transaction_state"
	// busyPause follows CONCURRENT_TRANSACTIONS, which only Kafka sends here. Stock clients pause for 20 ms.
	busyPause = time.Millisecond
)

// transactional is the load of transactions. Each has one batch, and each producer a partition of its own.
var transactional = shape{connections: 8, partitions: 8, batchRecords: 10, recordBytes: 110}

// transactor is a transactional producer on a connection of its own.
type transactor struct {
	*conn
	producerID
	name, topic string
	partition   int32
	version2    bool // Of the protocol (KIP-890).
	batch       record.Batch
	sequence    int32
	committed   int64
}

func (t *trial) newTransactor(ctx context.Context, partition int32, version2 bool) (p *transactor, err error) {
	p = &transactor{name: fmt.Sprint(t.topic, "-", partition), topic: t.topic, partition: partition, version2: version2}
	if p.conn, err = t.dial(ctx); err != nil {
		return nil, err
	}
	if p.batch, err = transactional.newBatch(); err != nil {
		return nil, err
	}
	p.batch.SetTransactional()
	return p, retry(ctx, func() error {
		const transactionKey = 1
		found, err := call[*kmsg.FindCoordinatorResponse](p.conn, &kmsg.FindCoordinatorRequest{CoordinatorKey: p.name, CoordinatorType: transactionKey})
		if err := errors.Join(err, codeError(kmsg.FindCoordinator, found.ErrorCode)); err != nil {
			return err
		}
		resp, err := call[*kmsg.InitProducerIDResponse](p.conn, &kmsg.InitProducerIDRequest{TransactionalID: &p.name, TransactionTimeoutMillis: 60_000})
		p.producerID = producerID{resp.ProducerID, resp.ProducerEpoch}
		return errors.Join(err, codeError(kmsg.InitProducerID, resp.ErrorCode))
	})
}

func (p *transactor) transact(m *meter) error {
	steps := []func() error{p.addPartition, p.produce, p.commit}
	if p.version2 {
		steps = steps[1:]
	}
	for m.running() {
		for _, step := range steps {
			err := step()
			for ; errors.Is(err, kerr.ConcurrentTransactions); err = step() {
				time.Sleep(busyPause)
			}
			if err != nil {
				return err
			}
		}
		p.committed++
		m.done.Add(1)
	}
	return nil
}

func (p *transactor) addPartition() error {
	resp, err := call[*kmsg.AddPartitionsToTxnResponse](p.conn, &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.topic, Partitions: []int32{p.partition}}},
	})
	topic, err := only(resp.Topics, err)
	partition, err := only(topic.Partitions, err)
	return errors.Join(err, codeError(kmsg.AddPartitionsToTxn, partition.ErrorCode))
}

func (p *transactor) produce() error {
	p.batch.SetProducer(p.id, p.epoch, p.sequence)
	req := produceRequest(p.topic, []int32{p.partition}, p.batch)
	if req.TransactionID = &p.name; p.version2 {
		req.Version = 12
	}
	resp, err := call[*kmsg.ProduceResponse](p.conn, req)
	topic, err := only(resp.Topics, err)
	partition, err := only(topic.Partitions, err)
	return errors.Join(err, codeError(kmsg.Produce, partition.ErrorCode))
}

func (p *transactor) commit() error {
	req := &kmsg.EndTxnRequest{TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: true}
	if p.version2 {
		req.Version = 5
	}
	resp, err := call[*kmsg.EndTxnResponse](p.conn, req)
	if err := errors.Join(err, codeError(kmsg.EndTxn, resp.ErrorCode)); err != nil {
		return err
	}
	if p.sequence += p.batch.Count(); p.version2 {
		p.producerID, p.sequence = producerID{resp.ProducerID, resp.ProducerEpoch}, 0
	}
	return nil
}

// transactions measures commits, and checks that each left its records and a marker in the log.
func transactions(m metric, version2 bool) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		if err := t.prepareTopic(ctx, transactional.partitions); err != nil {
			return err
		}
		var producers []*transactor
		var workers []worker
		for _, partition := range span(0, transactional.connections) {
			p, err := t.newTransactor(ctx, partition, version2)
			if err != nil {
				return err
			}
			producers, workers = append(producers, p), append(workers, p.transact)
		}
		u, err := t.measureCoordinator(ctx, transactionsTopic, workers)
		if err != nil {
			return err
		}
		var offsets int64
		for _, p := range producers {
			if err := p.awaitMarkers(ctx); err != nil {
				return err
			}
			offsets += p.committed * int64(transactional.batchRecords+1)
		}
		t.record(m, u.reading(1))
		return t.expectRecords(ctx, offsets)
	}
}

// awaitMarkers returns once the last commit has been carried out.
func (p *transactor) awaitMarkers(ctx context.Context) error {
	for {
		resp, err := call[*kmsg.DescribeTransactionsResponse](p.conn, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.name}})
		described, err := only(resp.TransactionStates, err)
		if err := errors.Join(err, codeError(kmsg.DescribeTransactions, described.ErrorCode)); err != nil {
			return err
		}
		if described.State != kmsg.TransactionStatePrepareCommit.String() {
			return nil
		}
		if err := sleep(ctx, busyPause); err != nil {
			return err
		}
	}
}
