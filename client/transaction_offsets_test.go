package client_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

func (w *transactionWorld) setOffset(tx *client.Transaction, offset int64) error {
	return tx.SetOffsets(w.t.Context(), "g", client.Offsets{consumerPartition(0): offset})
}

func TestOffsetsStandOrFallWithTheirTransaction(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		p := w.producer("p")
		tx := w.begin(p, "a")
		consumerMust(t, w.setOffset(tx, 1))
		w.wantCommitted(0, -1)
		consumerMust(t, tx.Commit(t.Context()))
		wantOutcome(t, w.setOffset(tx, 2), client.ErrTransactionEnded)

		tx = w.begin(p, "aborted")
		consumerMust(t, w.setOffset(tx, 3))
		consumerMust(t, tx.Abort(t.Context()))
		w.wantVisible("a")
		w.wantCommitted(0, 1)

		consumerMust(t, p.Transact(t.Context(), func(tx *client.Transaction) error { return w.setOffset(tx, 4) }))
		tx = w.begin(p)
		w.begin(w.producer("p"))
		producerWantError(t, w.setOffset(tx, 5), "")
		wantOutcome(t, tx.Commit(t.Context()), client.ErrProducerFenced)
		w.wantCommitted(0, 4)
	})
}

func TestOffsetsThatAreRefusedAbortTheirTransactionAtOnce(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		p, start := w.producer("p"), time.Now()
		for mention, c := range map[string]struct {
			group   string
			offsets client.Offsets
		}{
			"is empty":    {"", client.Offsets{consumerPartition(0): 1}},
			"is negative": {"g", client.Offsets{consumerPartition(0): -1}},
			`"absent"`:    {"g", client.Offsets{consumerPartition(0): 1, {Topic: "absent"}: 1}},
		} {
			tx := w.begin(p, "aborted")
			producerWantError(t, tx.SetOffsets(t.Context(), c.group, c.offsets), mention)
			producerWantError(t, tx.Commit(t.Context()), mention, client.ErrTransactionAborted)
		}
		if took := time.Since(start); took > 10*time.Second {
			t.Errorf("the refusals took %v", took)
		}
		producerWantError(t, w.setOffset(new(client.Transaction), 1), "never begun")
		w.wantVisible("")
		w.wantCommitted(0, -1)
	})
}

func TestCommitWaitsForOffsetsThatAreOnTheirWay(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		w.on(kmsg.TxnOffsetCommit, func(_ int, c *clienttest.Call) {
			c.Sleep(time.Second)
			c.Reply(&kmsg.TxnOffsetCommitResponse{Topics: []kmsg.TxnOffsetCommitResponseTopic{{
				Partitions: []kmsg.TxnOffsetCommitResponseTopicPartition{{ErrorCode: kerr.GroupAuthorizationFailed.Code}},
			}}})
		})
		tx, set := w.begin(w.producer("p"), "aborted"), make(chan error, 1)
		go func() { set <- w.setOffset(tx, 1) }()
		synctest.Wait()
		wantOutcome(t, tx.Commit(t.Context()), client.ErrTransactionAborted, client.ErrGroupAuthorization)
		wantOutcome(t, <-set, client.ErrGroupAuthorization)
		w.wantVisible("")
	})
}
