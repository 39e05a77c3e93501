package client_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

func TestConsumerGetsAbortedRecordsOnlyIfItAsks(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		one, other := w.producer("one"), w.producer("other")
		w.commit(one, "a")
		aborted := w.begin(one, "b")
		w.commit(other, "d")
		consumerMust(t, aborted.Abort(t.Context()))
		w.commit(one, "c")
		consumerMust(t, w.begin(one, "e").Abort(t.Context()))
		for uncommitted, want := range map[bool]string{false: "a d c", true: "a b d c e"} {
			for _, fetchBytes := range []int{1, 1 << 20} {
				got := w.read(client.ConsumerConfig{ReadUncommitted: uncommitted, FetchPartitionBytes: fetchBytes})
				if strings.Join(got, " ") != want {
					t.Errorf("with fetches of %d bytes got %q, want %q", fetchBytes, got, want)
				}
			}
		}
		w.read(client.ConsumerConfig{Group: "g"})
		w.wantCommitted(0, 10)
	})
}

func TestConsumerEndsAtTheFirstOpenTransaction(t *testing.T) {
	transactionTestOf(t, true, 1, func(t *testing.T, w *transactionWorld) {
		w.fill(0, 0, 1)
		open := w.begin(w.producer("p"), "open")
		w.fill(0, 2, 3)
		early, late := w.consumer(client.ConsumerConfig{}), w.consumer(client.ConsumerConfig{Start: client.FromLatest()})
		consumerWant(t, early, 0)
		consumerWant(t, late)
		consumerWant(t, w.consumer(client.ConsumerConfig{ReadUncommitted: true}), 0, 1, 2)
		if p := early.Stats().Partitions[consumerPartition(0)]; p.HighWatermark != 3 || p.End != 1 || p.Lag != 0 {
			t.Errorf("the partition's state is %+v", p)
		}
		consumerMust(t, open.Commit(t.Context()))
		consumerWant(t, early, 1, 2)
		consumerWant(t, late, 1, 2)
	})
}

func TestCommitTakesNoLingerAndOnlyTheRequestsOfItsProtocol(t *testing.T) {
	transactionTest(t, 2, func(t *testing.T, w *transactionWorld) {
		p := w.producerWith(client.ProducerConfig{TransactionalID: "p", Linger: time.Minute, Compression: client.Zstd})
		w.commit(p, "warm")
		consumerMust(t, w.begin(p).Commit(t.Context())) // Nothing is sent for these two.
		consumerMust(t, w.begin(p).Abort(t.Context()))
		start, topic := time.Now(), client.NewTopic("t", client.NoKey, client.String)
		for range 5 {
			consumerMust(t, p.Transact(t.Context(), func(tx *client.Transaction) error {
				w.send(tx, 0, "x")
				topic.With(client.SendOptions{Partition: client.InPartition(1)}).Send(t.Context(), tx, nil, "x")
				return nil
			}))
		}
		if took := time.Since(start); took >= 80*time.Millisecond {
			t.Errorf("five transactions took %v, which is time for a backoff", took)
		}
		if ends, adds := w.relay.Count(kmsg.EndTxn), w.relay.Count(kmsg.AddPartitionsToTxn); ends < 6 || (adds == 0) != w.version2 || w.relay.Count(kmsg.InitProducerID) != 1 {
			t.Errorf("sent %d EndTxn, %d AddPartitionsToTxn and %d InitProducerId", ends, adds, w.relay.Count(kmsg.InitProducerID))
		}
		if got := w.read(client.ConsumerConfig{}); len(got) != 11 {
			t.Errorf("a consumer gets %q", got)
		}
	})
}

func TestProducerWaitsOnlyBrieflyForThePreviousMarkers(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		p := w.producer("p")
		w.commit(p, "a")
		for _, key := range []kmsg.Key{kmsg.Produce, kmsg.EndTxn} {
			w.on(key, func(n int, c *clienttest.Call) {
				if n <= 2 && key == kmsg.Produce {
					c.RefuseProduce(kerr.ConcurrentTransactions)
				} else if n <= 2 {
					c.Reply(&kmsg.EndTxnResponse{ErrorCode: kerr.ConcurrentTransactions.Code})
				}
			})
			start := time.Now()
			if w.commit(p, "b"); time.Since(start) >= 80*time.Millisecond {
				t.Errorf("with %s refused twice, the transaction took %v", key.Name(), time.Since(start))
			}
		}
		w.wantVisible("a b b")
	})
}

func TestCommitRefusesIfAnyRecordFailed(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*transactionWorld, *client.Transaction)
		cause error
	}{
		"before it was buffered": {func(w *transactionWorld, tx *client.Transaction) {
			tx.SendFunc(w.t.Context(), client.Record{Topic: "t", Value: make([]byte, 2<<20)}, func(client.Metadata, error) {})
		}, client.ErrMessageTooLarge},
		"at the broker": {func(w *transactionWorld, tx *client.Transaction) {
			w.on(kmsg.Produce, func(n int, c *clienttest.Call) {
				if n == 1 {
					c.RefuseProduce(kerr.OutOfOrderSequenceNumber)
				}
			})
			w.send(tx, 0, "refused")
		}, kerr.OutOfOrderSequenceNumber},
		"for coming from a callback during the commit": {func(w *transactionWorld, tx *client.Transaction) {
			tx.SendFunc(w.t.Context(), client.Record{Topic: "t"}, func(client.Metadata, error) { w.send(tx, 0, "late") })
		}, client.ErrTransactionEnded},
	} {
		t.Run(name, func(t *testing.T) {
			transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
				p := w.producer("p")
				tx := w.begin(p, "stored")
				c.spoil(w, tx)
				wantOutcome(t, tx.Commit(t.Context()), client.ErrTransactionAborted, c.cause)
				consumerMust(t, tx.Abort(t.Context()))
				w.commit(p, "next")
				w.wantVisible("next")
				consumerMust(t, p.Close(t.Context())) // The failure has been reported.
			})
		})
	}
}

func TestBatchThatIsSplitStaysInItsTransaction(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		w.CreateTopic("small", 1, map[string]string{"max.message.bytes": "200"})
		p := w.producer("p")
		for _, outcome := range []error{errors.New("abort"), nil} {
			err := p.Transact(t.Context(), func(tx *client.Transaction) (err error) {
				var last client.Future
				for range 8 {
					last = tx.Send(t.Context(), client.Record{Topic: "small", Value: make([]byte, 100)})
				}
				_, err = last.Wait(t.Context())
				return errors.Join(err, outcome)
			})
			if !errors.Is(err, outcome) {
				t.Fatal(err)
			}
		}
		if got := w.read(client.ConsumerConfig{Topics: []string{"small"}}); len(got) != 8 || p.Stats().Splits == 0 {
			t.Errorf("a consumer gets %d records after %d splits", len(got), p.Stats().Splits)
		}
	})
}

func TestAbortDropsWhatIsUnsentAndOutlivesWhatIsInFlight(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		p := w.producer("p")
		w.commit(p, "first")
		w.on(kmsg.Produce, func(n int, c *clienttest.Call) {
			if n == 1 {
				c.Sleep(time.Second) // Under version 2 it reaches the broker after the abort.
			}
		})
		tx := w.begin(p)
		flying := w.send(tx, 0, "flying")
		time.Sleep(500 * time.Millisecond)
		unsent := w.send(tx, 0, "unsent")
		consumerMust(t, tx.Abort(t.Context()))
		for _, f := range []client.Future{flying, unsent, w.send(tx, 0, "too late")} {
			_, err := f.Wait(t.Context())
			wantOutcome(t, err, client.ErrTransactionEnded)
		}
		w.commit(p, "next")
		w.wantVisible("first next")
		if all := w.read(client.ConsumerConfig{ReadUncommitted: true}); slices.Contains(all, "unsent") {
			t.Errorf("the log has %q", all)
		}
	})
}

func TestAbortFreesASendThatWaitsForMemory(t *testing.T) {
	transactionTestOf(t, true, 1, func(t *testing.T, w *transactionWorld) {
		p := w.producerWith(client.ProducerConfig{TransactionalID: "p", BufferBytes: 8 << 10})
		tx := w.begin(p, "stored")
		w.on(kmsg.Produce, func(_ int, c *clienttest.Call) { c.Sleep(10 * time.Second) })
		var sender sync.WaitGroup
		sender.Go(func() {
			for range 20 {
				w.send(tx, 0, strings.Repeat("x", 900))
			}
		})
		producerPause(time.Second)
		if p.Stats().BufferWaiters != 1 {
			t.Fatal("no send is waiting")
		}
		consumerMust(t, tx.Abort(t.Context()))
		sender.Wait()
		w.wantVisible("")
	})
}

func TestTransactAbortsUnlessItsFunctionSucceeds(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		p, failure := w.producer("p"), errors.New("the work failed")
		transact := func(ctx context.Context, end func(*client.Transaction) error) error {
			return p.Transact(ctx, func(tx *client.Transaction) error {
				_, err := w.send(tx, 0, "aborted").Wait(ctx)
				consumerMust(t, err)
				return end(tx)
			})
		}
		wantOutcome(t, transact(t.Context(), func(*client.Transaction) error { return failure }), failure)
		wantOutcome(t, transact(t.Context(), func(tx *client.Transaction) error {
			producerWantError(t, tx.Abort(t.Context()), "return an error")
			return nil
		}), client.ErrTransactionAborted)
		func() {
			defer func() { wantOutcome(t, recover().(error), failure) }()
			_ = transact(t.Context(), func(*client.Transaction) error { panic(failure) })
		}()
		ctx, cancel := context.WithCancel(t.Context())
		wantOutcome(t, transact(ctx, func(*client.Transaction) error { cancel(); return nil }), client.ErrTransactionAborted, context.Canceled)
		w.wantVisible("") // The last abort has gone on without its context.
	})
}

func TestTransactionThatHasCommittedTakesNothingMore(t *testing.T) {
	transactionTestOf(t, true, 1, func(t *testing.T, w *transactionWorld) {
		p := w.producer("p")
		old := w.begin(p, "a")
		consumerMust(t, old.Commit(t.Context()))
		next := w.begin(p, "b")
		w.send(old, 0, "stray")
		wantOutcome(t, old.Abort(t.Context()), client.ErrTransactionEnded)
		consumerMust(t, old.Commit(t.Context()))
		consumerMust(t, next.Commit(t.Context()))
		w.wantVisible("a b")
		wantOutcome(t, p.Close(t.Context()), client.ErrTransactionEnded) // Nobody had heard of the stray record.
	})
}

func TestTransactionsOfOneProducerTakeTurns(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		p := w.producer("p")
		open := w.begin(p)
		_, err := p.Begin(w.within(time.Second))
		producerWantError(t, err, "the previous one has not ended", client.ErrTimeout)
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() {
				if err := p.Transact(t.Context(), func(tx *client.Transaction) error {
					w.send(tx, 0, "(")
					time.Sleep(10 * time.Millisecond)
					w.send(tx, 0, ")")
					return nil
				}); err != nil {
					t.Error(err)
				}
			})
		}
		consumerMust(t, open.Abort(t.Context()))
		all.Wait()
		w.wantVisible("( ) ( ) ( ) ( )")
	})
}

func TestCloseAbortsAnOpenTransaction(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		p := w.producer("p")
		tx := w.begin(p, "stored")
		w.send(tx, 0, "unsent")
		consumerMust(t, p.Close(t.Context()))
		w.wantVisible("")
		wantOutcome(t, tx.Commit(t.Context()), client.ErrTransactionAborted, client.ErrClosed)
		_, err := p.Begin(t.Context())
		wantOutcome(t, err, client.ErrClosed)
	})
}

func TestCallbackCannotWaitForItsTransaction(t *testing.T) {
	transactionTestOf(t, true, 1, func(t *testing.T, w *transactionWorld) {
		tx := w.begin(w.producer("p"))
		var commit, abort error
		tx.SendFunc(t.Context(), client.Record{Topic: "t"}, func(client.Metadata, error) {
			commit, abort = tx.Commit(t.Context()), tx.Abort(t.Context())
		})
		w.wantVisible("")
		synctest.Wait()
		wantOutcome(t, commit, client.ErrInCallback)
		producerWantError(t, abort, "will never commit", client.ErrInCallback)
	})
}

func TestZeroValuesOfTransactionsDoNoHarm(t *testing.T) {
	ctx, topic := t.Context(), client.NewTopic("t", client.String, client.String)
	wait := func(f client.Future) error { _, err := f.Wait(ctx); return err }
	var tx client.Transaction
	var p client.TransactionalProducer
	var transformer client.Transformer
	for i, err := range []error{
		wait(tx.Send(ctx, client.Record{Topic: "t"})), wait(topic.Send(ctx, &tx, "", "")), wait(topic.Send(ctx, nil, "", "")),
		tx.Commit(ctx), (*client.Transaction)(nil).Abort(ctx), new(client.InDoubtError).Resolve(ctx),
		p.Transact(ctx, nil), p.Close(ctx), topic.Transform(ctx, &transformer, nil), transformer.Close(ctx),
	} {
		if err == nil {
			t.Errorf("call %d succeeded", i)
		}
	}
}

func TestTransactionSettingsAreChecked(t *testing.T) {
	brokers := []string{"localhost:9092"}
	for mention, cfg := range map[string]client.ProducerConfig{
		"ProducerConfig.TransactionalID: is empty":  {},
		"ProducerConfig.TransactionalID: has 40000": {TransactionalID: strings.Repeat("x", 40_000)},
		"ProducerConfig.TransactionTimeout":         {TransactionalID: "p", TransactionTimeout: time.Microsecond},
		"ProducerConfig.Idempotence":                {TransactionalID: "p", Acks: client.AcksLeader},
	} {
		cfg.Brokers = brokers
		_, err := client.NewTransactionalProducer(cfg)
		producerWantError(t, err, mention)
	}
	for _, cfg := range []client.ProducerConfig{{Brokers: brokers, TransactionalID: "p"}, {Brokers: brokers, TransactionTimeout: time.Second}} {
		_, err := client.NewProducer(cfg)
		producerWantError(t, err, "use NewTransactionalProducer")
	}
	transactionTestOf(t, true, 1, func(t *testing.T, w *transactionWorld) {
		_, err := w.producerWith(client.ProducerConfig{TransactionalID: "p", TransactionTimeout: time.Hour}).Begin(t.Context())
		producerWantError(t, err, "transaction.max.timeout.ms", kerr.InvalidTransactionTimeout)
	})
}
