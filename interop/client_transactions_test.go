package interop

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klamm-io/klamm/client"
)

// TestClientTransactions runs the transactions of klamm's own client: in version 2 of the protocol, and on Kafka 2.8
// in the older one. Each scenario names its topics, its group and its transactional ids after itself.
func TestClientTransactions(t *testing.T) {
	b := startBroker(t)
	for name, scenario := range map[string]func(*testing.T, *broker, string){
		"hides-aborted-records":        hidesAbortedRecords,
		"tells-a-timeout-from-a-fence": tellsATimeoutFromAFence,
		"sets-offsets":                 setsOffsetsInATransaction,
		"transforms-classic":           transformsExactlyOnce(client.ProtocolClassic),
		"transforms-kip-848":           transformsExactlyOnce(client.ProtocolConsumer),
		"administers-transactions":     administersTransactions,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, b, name)
		})
	}
}

func (b *broker) newTransactionalProducer(t *testing.T, id string, timeout time.Duration) *client.TransactionalProducer {
	t.Helper()
	p, err := client.NewTransactionalProducer(client.ProducerConfig{Brokers: []string{b.Addr}, TransactionalID: id, TransactionTimeout: timeout})
	must(t, err)
	closeAtEnd(t, p)
	return p
}

// beginWith returns an open transaction that has stored a value.
func beginWith(t *testing.T, p *client.TransactionalProducer, topic, value string) *client.Transaction {
	t.Helper()
	tx, err := p.Begin(bounded(t))
	must(t, err)
	_, err = tx.Send(t.Context(), client.Record{Topic: topic, Value: []byte(value)}).Wait(bounded(t))
	must(t, err)
	return tx
}

// awaitStable waits until a topic has no open transaction, and returns its ends.
func awaitStable(t *testing.T, admin *client.Admin, topic string) (ends client.Offsets) {
	t.Helper()
	eventually(t, func() error {
		stable, err := admin.StableOffsets(t.Context(), topic)
		must(t, err)
		ends, err = admin.EndOffsets(t.Context(), topic)
		must(t, err)
		return equal("the stable offsets", fmt.Sprint(stable), fmt.Sprint(ends))
	})
	return ends
}

// readStable returns all the values that a consumer gets before its position reaches the end of its one topic.
func (b *broker) readStable(t *testing.T, cfg client.ConsumerConfig) (values []string) {
	t.Helper()
	ends, consumer := awaitStable(t, b.newAdmin(t), cfg.Topics[0]), b.newConsumer(t, cfg)
	stop := inBackground(t, func(ctx context.Context) {
		for m, err := range consumer.Records(ctx) {
			if err == nil {
				values = append(values, string(m.Value))
			}
		}
	})
	eventually(t, func() (err error) {
		for tp, end := range ends {
			err = errors.Join(err, equal("the position", consumer.Stats().Partitions[tp].Finished, end))
		}
		return err
	})
	stop()
	return values
}

func hidesAbortedRecords(t *testing.T, b *broker, name string) {
	b.createTopic(t, name, 1)
	one, other := b.newTransactionalProducer(t, name, 0), b.newTransactionalProducer(t, name+"-other", 0)
	must(t, beginWith(t, one, name, "a").Commit(bounded(t)))
	aborted := beginWith(t, one, name, "b")
	must(t, beginWith(t, other, name, "d").Commit(bounded(t)))
	must(t, aborted.Abort(bounded(t)))
	must(t, beginWith(t, one, name, "c").Commit(bounded(t)))

	for uncommitted, want := range map[bool]string{false: "a d c", true: "a b d c"} {
		for _, fetchBytes := range []int{1, 1 << 20} {
			got := b.readStable(t, client.ConsumerConfig{Topics: []string{name}, ReadUncommitted: uncommitted, FetchPartitionBytes: fetchBytes})
			must(t, equal(fmt.Sprintf("what is read %d bytes at a time", fetchBytes), strings.Join(got, " "), want))
		}
	}
}

func tellsATimeoutFromAFence(t *testing.T, b *broker, name string) {
	b.createTopic(t, name, 1)
	slow := b.newTransactionalProducer(t, name, 3*time.Second)
	tx := beginWith(t, slow, name, "timed out")
	awaitStable(t, b.newAdmin(t), name)
	if err := tx.Commit(bounded(t)); !errors.Is(err, client.ErrTransactionTimedOut) || errors.Is(err, client.ErrProducerFenced) {
		t.Fatalf("the commit after a timeout returned %v", err)
	}

	tx = beginWith(t, slow, name, "fenced")
	successor := beginWith(t, b.newTransactionalProducer(t, name, 0), name, "successor")
	if err := tx.Commit(bounded(t)); !errors.Is(err, client.ErrProducerFenced) || errors.Is(err, client.ErrTransactionAborted) {
		t.Fatalf("the commit of a fenced producer returned %v", err)
	}
	must(t, successor.Commit(bounded(t)))
	must(t, equal("what is read", strings.Join(b.readStable(t, client.ConsumerConfig{Topics: []string{name}}), " "), "successor"))
}

func setsOffsetsInATransaction(t *testing.T, b *broker, name string) {
	b.createTopic(t, name, 1)
	p, admin, tp := b.newTransactionalProducer(t, name, 0), b.newAdmin(t), client.TopicPartition{Topic: name}
	tx := beginWith(t, p, name, "a")
	must(t, tx.SetOffsets(bounded(t), name, client.Offsets{tp: 1}))
	must(t, tx.Commit(bounded(t)))
	tx = beginWith(t, p, name, "b")
	must(t, tx.SetOffsets(bounded(t), name, client.Offsets{tp: 3}))
	must(t, tx.Abort(bounded(t)))
	eventually(t, func() error {
		offsets, err := admin.CommittedOffsets(t.Context(), name)
		return errors.Join(err, equal("the group's offset", offsets[tp], 1))
	})
}

// transformsExactlyOnce has one transformer abort now and then, while a second joins and leaves.
func transformsExactlyOnce(protocol client.GroupProtocol) func(*testing.T, *broker, string) {
	return func(t *testing.T, b *broker, name string) {
		if _, err := b.newAdmin(t).ListTransactions(t.Context(), client.TransactionFilter{}); protocol != client.ProtocolClassic && errors.Is(err, client.ErrUnsupportedVersion) {
			t.Skip("Kafka 2.8 has only the classic protocol")
		}
		in, out := client.NewTopic(name, client.Int64, client.Int64), client.NewTopic(name+"-out", client.Int64, client.String)
		b.createTopic(t, in.Name(), 4)
		b.createTopic(t, out.Name(), 2)
		var want []string
		producer := b.newProducer(t)
		stopFeeding := inBackground(t, func(ctx context.Context) {
			for n := int64(0); ctx.Err() == nil; n++ {
				in.Send(t.Context(), producer, n, n)
				want = append(want, strconv.FormatInt(n, 10))
				time.Sleep(5 * time.Millisecond)
			}
		})

		var calls atomic.Int64
		start := func() (stop func()) {
			transformer, err := client.NewTransformer(client.TransformerConfig{
				Consumer: client.ConsumerConfig{
					Brokers: []string{b.Addr}, Group: name, Topics: []string{name}, Protocol: protocol, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
				},
				MaxRecords: 50, Producer: client.ProducerConfig{TransactionTimeout: time.Minute},
			})
			must(t, err)
			closeAtEnd(t, transformer)
			stopRunning := inBackground(t, func(ctx context.Context) {
				err := in.Transform(ctx, transformer, func(ctx context.Context, tx *client.Transaction, m client.Message[int64, int64]) error {
					sent := out.Send(ctx, tx, m.Key, strconv.FormatInt(m.Value, 10))
					if calls.Add(1)%300 == 20 {
						_, _ = sent.Wait(ctx)
						return client.ErrTransactionAborted
					}
					return nil
				})
				if !errors.Is(err, context.Canceled) {
					t.Errorf("Transform: %v", err)
				}
			})
			eventually(t, func() error {
				stats, _ := transformer.Stats()
				return equal("whether it has committed", stats.Commits > 1, true)
			})
			return func() { stopRunning(); must(t, transformer.Close(bounded(t))) }
		}
		start()
		start()()
		stopFeeding()
		must(t, producer.Flush(bounded(t)))

		admin := b.newAdmin(t)
		ends := awaitStable(t, admin, name)
		eventually(t, func() error {
			committed, err := admin.CommittedOffsets(t.Context(), name)
			for tp, end := range ends {
				err = errors.Join(err, equal("the committed offset", committed[tp], end))
			}
			return err
		})
		got := b.readStable(t, client.ConsumerConfig{Topics: []string{out.Name()}})
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("the output has %d records, which are not the %d of the input", len(got), len(want))
		}
	}
}

func administersTransactions(t *testing.T, b *broker, name string) {
	b.createTopic(t, name, 1)
	admin, tp := b.newAdmin(t), client.TopicPartition{Topic: name}
	tx := beginWith(t, b.newTransactionalProducer(t, name, 2*time.Minute), name, "open")
	producers, err := admin.DescribeProducers(t.Context(), tp)
	must(t, err)
	if len(producers[tp]) != 1 || producers[tp][0].TransactionStart != 0 {
		t.Fatalf("the partition's producers are %+v", producers)
	}

	listed, err := admin.ListTransactions(t.Context(), client.TransactionFilter{States: []string{"Ongoing"}, ProducerIDs: []int64{producers[tp][0].ID}})
	if !errors.Is(err, client.ErrUnsupportedVersion) { // Kafka 2.8.
		must(t, err)
		described, err := admin.DescribeTransactions(t.Context(), name, name+"-absent")
		if !errors.Is(err, client.ErrUnknownTransactionalID) || len(described) != 1 || !slices.Equal(listed, []client.TransactionSummary{described[0].TransactionSummary}) ||
			described[0].Timeout != 2*time.Minute || !slices.Equal(described[0].Partitions, []client.TopicPartition{tp}) {
			t.Fatalf("listed %+v, and described %+v with error %v", listed, described, err)
		}
		mustMention(t, admin.AbortTransaction(t.Context(), tp, 0), "not hung")
	}

	must(t, admin.FenceProducers(t.Context(), name))
	awaitStable(t, admin, name)
	if err := tx.Commit(bounded(t)); !errors.Is(err, client.ErrProducerFenced) {
		t.Errorf("the commit of a fenced producer returned %v", err)
	}
}
