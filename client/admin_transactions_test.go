package client_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

func TestAdminListsDescribesAndFencesTransactions(t *testing.T) {
	transactionTestOf(t, true, 1, func(t *testing.T, w *transactionWorld) {
		ctx, admin, tp := t.Context(), w.newAdmin(), consumerPartition(0)
		w.commit(w.producer("done"), "a")
		time.Sleep(20 * time.Second)
		open := w.begin(w.producer("open"), "b")
		described, err := admin.DescribeTransactions(ctx, "absent", "open")
		producerWantError(t, err, `"absent"`, client.ErrUnknownTransactionalID)
		info := described[0]
		if info.State != "Ongoing" || info.Timeout != time.Minute || time.Since(info.Started) > time.Second || !slices.Equal(info.Partitions, []client.TopicPartition{tp}) {
			t.Errorf("described %+v", info)
		}
		for _, c := range []struct {
			filter client.TransactionFilter
			want   []string
		}{
			{client.TransactionFilter{}, []string{"done", "open"}},
			{client.TransactionFilter{States: []string{"Ongoing"}}, []string{"open"}},
			{client.TransactionFilter{ProducerIDs: []int64{info.ProducerID}}, []string{"open"}},
			{client.TransactionFilter{OlderThan: 10 * time.Second}, []string{"done"}},
			{client.TransactionFilter{Pattern: "d.*"}, []string{"done"}},
		} {
			listed, err := admin.ListTransactions(ctx, c.filter)
			if err != nil || !slices.EqualFunc(listed, c.want, func(s client.TransactionSummary, id string) bool { return s.TransactionalID == id }) {
				t.Errorf("%+v lists %+v with error %v, want %q", c.filter, listed, err, c.want)
			}
		}
		_, err = admin.ListTransactions(ctx, client.TransactionFilter{States: []string{"ongoing"}})
		producerWantError(t, err, `"ongoing"`)

		producers, err := admin.DescribeProducers(ctx, tp, consumerPartition(7))
		producerWantError(t, err, "t-7", client.ErrUnknownTopic)
		i := slices.IndexFunc(producers[tp], func(p client.ProducerInfo) bool { return p.TransactionStart >= 0 })
		if len(producers[tp]) != 2 || i < 0 || producers[tp][i].ID != info.ProducerID || producers[tp][i].TransactionStart != 2 {
			t.Errorf("the producers are %+v", producers)
		}

		producerWantError(t, admin.FenceProducers(ctx, "open", ""), `""`, kerr.InvalidRequest)
		w.wantVisible("a")
		wantOutcome(t, open.Commit(ctx), client.ErrProducerFenced)
	})
}

func TestAdminAbortsOnlyATransactionThatIsHung(t *testing.T) {
	transactionTestOf(t, true, 1, func(t *testing.T, w *transactionWorld) {
		ctx, tp := t.Context(), consumerPartition(0)
		admin, err := client.NewAdmin(client.AdminConfig{Brokers: []string{w.relay.Addr}, Connection: client.Connection{Dial: w.relay.Dial}})
		consumerMust(t, err)
		defer admin.Close()
		w.begin(w.producer("p"), "hung")
		w.fill(0, 1, 2)
		producerWantError(t, admin.AbortTransaction(ctx, tp, 0), "use FenceProducers")
		producerWantError(t, admin.AbortTransaction(ctx, tp, -1), "no transaction is open")

		w.relay.Intercept(func(c *clienttest.Call) {
			switch resp := c.Serve().(type) {
			case *kmsg.ListTransactionsResponse:
				resp.TransactionStates = nil // As if the coordinator had forgotten it.
			case *kmsg.WriteTxnMarkersResponse:
				c.Close()
			}
		})
		consumerMust(t, admin.AbortTransaction(ctx, tp, 0))
		if w.wantVisible("1"); w.relay.Count(kmsg.WriteTxnMarkers) != 1 {
			t.Errorf("sent the marker %d times", w.relay.Count(kmsg.WriteTxnMarkers))
		}
	})
}

func TestAdminDoesNotReportAnAbortOfATransactionThatCommitsMeanwhile(t *testing.T) {
	transactionTestOf(t, true, 1, func(t *testing.T, w *transactionWorld) {
		admin, err := client.NewAdmin(client.AdminConfig{Brokers: []string{w.relay.Addr}, Connection: client.Connection{Dial: w.relay.Dial}})
		consumerMust(t, err)
		defer admin.Close()
		tx := w.begin(w.producer("p"), "a")
		w.on(kmsg.ListTransactions, func(_ int, c *clienttest.Call) {
			if err := tx.Commit(t.Context()); err != nil {
				t.Error(err)
			}
			c.Sleep(time.Second) // For its marker.
		})
		producerWantError(t, admin.AbortTransaction(t.Context(), consumerPartition(0), 0), "may have committed")
		w.wantVisible("a")
	})
}
