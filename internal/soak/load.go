package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/checker"
)

// The topics that last.
const (
	aged    = "aged"    // Retention goes by time. A share group and a pipeline read it too.
	sized   = "sized"   // Retention goes by size.
	keyed   = "keyed"   // Compacted.
	copies  = "copies"  // The pipeline's output.
	scratch = "scratch" // For passing clients. Nothing in it is checked.

	partitionCount = 3
	retentionTime  = 2 * time.Minute
	retentionBytes = 256 << 10
	// sizedBytes is the size of a value in its topic, where an offset takes less than twice that.
	sizedBytes = 1 << 10
)

var checkedTopics = []string{aged, sized, keyed}

func topicSpecs() []client.TopicSpec {
	spec := func(name string, configs map[string]string) client.TopicSpec {
		return client.TopicSpec{Name: name, Partitions: partitionCount, ReplicationFactor: 3, Configs: configs}
	}
	const segmentBytes = "internal.segment.bytes"
	return []client.TopicSpec{
		spec(aged, map[string]string{"retention.ms": millis(retentionTime)}),
		spec(copies, map[string]string{"retention.ms": millis(retentionTime)}),
		spec(sized, map[string]string{"retention.bytes": strconv.Itoa(retentionBytes), segmentBytes: strconv.Itoa(retentionBytes / 2)}),
		spec(keyed, map[string]string{"cleanup.policy": "compact", "segment.ms": "3000"}),
		spec(scratch, map[string]string{"retention.ms": millis(expiry)}),
	}
}

// load is all the clients. Those that last as long as it does would show a leak in the client.
type load struct {
	brokers []string
	log     *slog.Logger
	ledger  *ledger
	tally   *tally
	numbers atomic.Int64 // Of clients, transactions and passing names.

	admin       *client.Admin
	producer    *client.Producer
	plain       writer
	transactors []*transactor
	aging       []roundEnd // The rounds whose records in the topic aged must still be there, after one whose need not.

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// startLoad starts the readers and the passing clients. Records are written round by round.
func startLoad(ctx context.Context, brokers []string, log *slog.Logger) (*load, error) {
	l := &load{brokers: brokers, log: log, ledger: newLedger(), tally: newTally()}
	l.ctx, l.stop = context.WithCancel(ctx)
	l.admin = must(client.NewAdmin(client.AdminConfig{Brokers: brokers, Connection: connection(), Logger: log, Timeout: patience}))
	l.producer, l.plain = must(client.NewProducer(l.producerConfig(""))), writer{load: l, id: l.nextNumber()}
	for range 2 {
		l.transactors = append(l.transactors, l.newTransactor())
	}
	err := errors.Join(l.admin.CreateTopics(ctx, topicSpecs()...), l.admin.AlterGroupConfigs(ctx, shareGroup,
		client.SetConfig("share.auto.offset.reset", "earliest"), client.SetConfig("share.isolation.level", "read_committed")))
	if err != nil {
		l.close()
		return nil, err
	}
	l.startReaders()
	l.startChurn()
	return l, nil
}

func (l *load) close() {
	l.stop()
	l.running.Wait()
	for _, t := range l.transactors {
		l.closeClient(t.producer)
	}
	l.closeClient(l.producer)
	l.admin.Close()
}

func (l *load) nextNumber() int { return int(l.numbers.Add(1)) }

func connection() client.Connection { return client.Connection{MetadataMaxIdle: expiry} }

func (l *load) producerConfig(transactionalID string) client.ProducerConfig {
	return client.ProducerConfig{
		Brokers: l.brokers, Connection: connection(), Logger: l.log, TransactionalID: transactionalID,
		DeliveryTimeout: patience, MaxBlock: patience,
	}
}

func (l *load) consumerConfig(group string, topics ...string) client.ConsumerConfig {
	return client.ConsumerConfig{
		Brokers: l.brokers, Connection: connection(), Logger: l.log, Group: group, Topics: topics,
		OnDataLoss: func(_ context.Context, loss *client.DataLossError) error {
			if loss.Truncated || loss.Resume < loss.Offset {
				return loss
			}
			return nil // Whether retention was right to take them, the checker judges.
		},
	}
}

type closer interface{ Close(context.Context) error }

func (l *load) closeClient(c closer) {
	ctx, cancel := context.WithTimeout(l.ctx, patience)
	defer cancel()
	_ = c.Close(ctx) // What it cannot finish, the nodes must.
}

// check makes a finding of an error, unless it comes of the load's own end.
func (l *load) check(err error) {
	if err != nil && l.ctx.Err() == nil {
		l.ledger.note(checker.Error, "%v", err)
	}
}

// nameHeader says which record this is, since a tombstone has no value.
const nameHeader = "name"

func nameOf(r checker.Record) []client.Header {
	return []client.Header{{Key: nameHeader, Value: fmt.Appendf(nil, "%d %d", r.Producer, r.Number)}}
}

func entryOf(m client.RawMessage) checker.Entry {
	e := checker.Entry{Offset: m.Offset}
	name, _ := m.Header(nameHeader)
	if _, err := fmt.Sscan(string(name), &e.Record.Producer, &e.Record.Number); err != nil {
		e.Record.Producer = -1 // A phantom.
	}
	return e
}
