package client_test

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

// lastSteps are the ways in which a producer finds out that its transaction is no longer open.
var lastSteps = map[string]func(*transactionWorld, *client.Transaction){
	"at the commit": func(*transactionWorld, *client.Transaction) {},
	"at a write":    func(w *transactionWorld, tx *client.Transaction) { w.send(tx, 0, "more") },
	"at a write to another partition": func(w *transactionWorld, tx *client.Transaction) {
		w.send(tx, 1, "more")
	},
}

func TestProducerGoesOnAfterATimeout(t *testing.T) {
	transactionTest(t, 2, func(t *testing.T, w *transactionWorld) {
		p := w.producerWith(client.ProducerConfig{TransactionalID: "p", TransactionTimeout: time.Second})
		for _, step := range lastSteps {
			tx := w.begin(p, "slow")
			time.Sleep(2 * time.Second)
			step(w, tx)
			wantOutcome(t, tx.Commit(t.Context()), client.ErrTransactionTimedOut, client.ErrTransactionAborted)
			w.commit(p, "quick")
		}
		wantOutcome(t, p.Transact(t.Context(), func(tx *client.Transaction) error {
			w.send(tx, 0, "slow")
			time.Sleep(2 * time.Second)
			_, err := w.send(tx, 0, "more").Wait(t.Context())
			return err
		}), client.ErrTransactionTimedOut, client.ErrTransactionAborted)
		w.wantVisible("quick quick quick")
	})
}

func TestFencedProducerStopsAndLeavesItsSuccessorAlone(t *testing.T) {
	transactionTest(t, 2, func(t *testing.T, w *transactionWorld) {
		for _, step := range lastSteps {
			for _, idle := range []time.Duration{0, 2 * time.Second} { // The second has timed out as well.
				p := w.producerWith(client.ProducerConfig{TransactionalID: "p", TransactionTimeout: time.Second})
				tx := w.begin(p, "zombie")
				time.Sleep(idle)
				successor := w.begin(w.producer("p"), "s")
				step(w, tx)
				wantOutcome(t, tx.Commit(t.Context()), client.ErrProducerFenced)
				_, err := p.Begin(t.Context())
				wantOutcome(t, err, client.ErrProducerFenced)
				consumerMust(t, successor.Commit(t.Context()))
			}
		}
		w.wantVisible("s s s s s s")
	})
}

func TestProducerFencedBetweenTransactionsDoesNotTakeItsIDBack(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		p, successor := w.producer("p"), w.producer("p")
		w.commit(p, "a")
		open := w.begin(successor)
		tx := w.begin(p)
		w.send(tx, 0, "zombie")
		wantOutcome(t, tx.Commit(t.Context()), client.ErrProducerFenced)
		w.send(open, 0, "b")
		consumerMust(t, open.Commit(t.Context()))
		w.wantVisible("a b")
	})
}

func TestProducerGoesOnAfterItsIDHasExpired(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		consumerMust(t, w.Stop())
		w.Options.Config.Transactions.IDExpiration = time.Minute
		w.MustBoot()
		p := w.producer("p")
		w.commit(p, "a")
		time.Sleep(2 * time.Minute)
		tx := w.begin(p)
		w.send(tx, 0, "b")
		wantOutcome(t, tx.Commit(t.Context()), client.ErrTransactionAborted, kerr.InvalidProducerIDMapping)
		w.commit(p, "c")
		w.wantVisible("a c")
	})
}

func TestProducerGoesOnIfItsIDExpiresAsItRecoversFromATimeout(t *testing.T) {
	transactionTestOf(t, false, 1, func(t *testing.T, w *transactionWorld) {
		p := w.producerWith(client.ProducerConfig{TransactionalID: "p", TransactionTimeout: time.Second})
		tx := w.begin(p, "slow")
		time.Sleep(2 * time.Second)
		w.on(kmsg.EndTxn, func(n int, c *clienttest.Call) {
			if n == 2 {
				c.Reply(&kmsg.EndTxnResponse{ErrorCode: kerr.InvalidProducerIDMapping.Code})
			}
		})
		consumerMust(t, tx.Abort(t.Context()))
		w.commit(p, "quick")
		w.wantVisible("quick")
	})
}

func TestLostRepliesChangeNothing(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.FindCoordinator, kmsg.InitProducerID, kmsg.AddPartitionsToTxn, kmsg.Produce, kmsg.EndTxn} {
		t.Run(key.Name(), func(t *testing.T) {
			transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
				w.on(key, func(n int, c *clienttest.Call) {
					if n%2 == 1 {
						c.Serve()
						c.Close()
					}
				})
				p := w.producer("p")
				w.commit(p, "a", "b")
				consumerMust(t, w.begin(p, "aborted").Abort(t.Context()))
				w.commit(p, "c")
				w.wantVisible("a b c")
			})
		})
	}
}

func TestCommitWithNoAnswerIsInDoubtUntilItIsResolved(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		p := w.producer("p")
		tx := w.begin(p, "a")
		w.loseReplies(kmsg.EndTxn, math.MaxInt)
		resolve := wantInDoubt(t, tx.Commit(w.within(time.Second)), false)
		wantInDoubt(t, tx.Abort(t.Context()), false)
		wantInDoubt(t, resolve(t.Context()), false) // After DeliveryTimeout.
		_, err := p.Begin(w.within(time.Second))
		wantOutcome(t, err, client.ErrTimeout)

		w.loseReplies(kmsg.EndTxn, 0)
		w.commit(p, "b")
		consumerMust(t, resolve(t.Context()))
		wantOutcome(t, tx.Abort(t.Context()), client.ErrTransactionEnded)
		w.wantVisible("a b")
	})
}

func TestCommitThatNeverArrivedResolvesAsATimeout(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		p := w.producerWith(client.ProducerConfig{TransactionalID: "p", TransactionTimeout: time.Second})
		tx := w.begin(p, "a")
		w.on(kmsg.EndTxn, func(_ int, c *clienttest.Call) { c.Close() })
		resolve := wantInDoubt(t, tx.Commit(w.within(3*time.Second)), false)
		w.loseReplies(kmsg.EndTxn, 0)
		wantOutcome(t, resolve(t.Context()), client.ErrTransactionTimedOut, client.ErrTransactionAborted)
		w.commit(p, "b")
		w.wantVisible("b")
	})
}

func TestCommitStaysInDoubtIfItsProducerIsFencedOrClosed(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		for _, end := range []func(*client.TransactionalProducer){
			func(*client.TransactionalProducer) { consumerMust(t, w.newAdmin().FenceProducers(t.Context(), "p")) },
			func(p *client.TransactionalProducer) {
				producerWantError(t, p.Close(w.within(time.Second)), "has not ended", client.ErrTimeout)
			},
		} {
			p := w.producerWith(client.ProducerConfig{TransactionalID: "p", TransactionTimeout: time.Second})
			tx := w.begin(p, "committed")
			w.loseReplies(kmsg.EndTxn, math.MaxInt)
			resolve := wantInDoubt(t, tx.Commit(w.within(2*time.Second)), false)
			end(p)
			w.loseReplies(kmsg.EndTxn, 0)
			wantInDoubt(t, resolve(t.Context()), true)
			wantInDoubt(t, tx.Abort(t.Context()), true)
		}
		w.wantVisible("committed committed")
	})
}

func TestCommitThatRunsOutOfTimeBeforeItIsSentAborts(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		p := w.producer("p")
		tx := w.begin(p, "a")
		w.on(kmsg.Produce, func(n int, c *clienttest.Call) {
			if c.Serve(); n == 1 {
				c.Sleep(5 * time.Second)
			}
		})
		w.send(tx, 0, "b")
		wantOutcome(t, tx.Commit(w.within(time.Second)), client.ErrTransactionAborted, context.DeadlineExceeded)
		w.commit(p, "c")
		w.wantVisible("c")
	})
}

func TestTransactionSurvivesARestartOfTheBroker(t *testing.T) {
	transactionTest(t, 2, func(t *testing.T, w *transactionWorld) {
		tx := w.begin(w.producer("p"), "x")
		w.Crash(1)
		w.MustBoot()
		w.send(tx, 1, "x")
		consumerMust(t, tx.Commit(t.Context()))
		w.wantVisible("x x")
	})
}

func TestLateCopyOfACommitDoesNotEndTheNextTransaction(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		p, arrive := w.producer("p"), make(chan struct{})
		w.on(kmsg.EndTxn, func(n int, c *clienttest.Call) {
			if n == 1 {
				c.Await(arrive) // Meanwhile the request times out, and is sent again.
			}
		})
		w.commit(p, "a")
		tx := w.begin(p, "aborted")
		close(arrive)
		synctest.Wait()
		consumerMust(t, tx.Abort(t.Context()))
		w.commit(p, "b")
		w.wantVisible("a b")
	})
}

func TestCloseKeepsItsDeadlineThoughACallbackHoldsUpTheAbort(t *testing.T) {
	transactionTestOf(t, true, 1, func(t *testing.T, w *transactionWorld) {
		p, stuck := w.producer("p"), make(chan struct{})
		defer close(stuck)
		w.begin(p).SendFunc(t.Context(), client.Record{Topic: "t"}, func(client.Metadata, error) { <-stuck })
		time.Sleep(time.Second)
		start := time.Now()
		producerWantError(t, p.Close(w.within(time.Second)), "has not ended", client.ErrTimeout)
		if took := time.Since(start); took > time.Second {
			t.Errorf("Close took %v", took)
		}
	})
}
