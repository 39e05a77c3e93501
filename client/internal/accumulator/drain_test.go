package accumulator

import (
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/transport"
)

// A transaction that has made no request leaves its epoch to the next.
func TestTransactionThatFailsJustBeforeItsFirstRequestSpendsNoSequence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logger := slog.New(slog.DiscardHandler)
		brokers := clienttest.NewCluster(t, memnet.New(), 1)
		brokers.SetTopic("t", 1)
		c := cluster.New(cluster.Config{Bootstrap: brokers.Addrs, Transport: transport.Config{Dial: brokers.Dial, Logger: logger}})
		defer c.Close()
		snapshot, err := c.Update(t.Context(), "t")
		if err != nil {
			t.Fatal(err)
		}
		a := New(Config{
			BatchBytes: 1 << 10, BufferBytes: 1 << 20, MaxRequestBytes: 1 << 20, DeliveryTimeout: Never,
			Idempotent: true, MaxInFlight: 1, Logger: logger,
		})
		l := NewBacklog(a, c)
		defer l.Stop()
		layout := a.AddTopic("t").SetLayout(snapshot, snapshot.Topic("t"))
		beginWithRecord := func() *Transaction {
			r := &Record{Transaction: a.Begin(7, 1, nil)}
			r.MaxBytes = r.MaxBatchSize()
			if _, err := r.Transaction.Append(t.Context(), layout, r); err != nil {
				t.Fatal(err)
			}
			l.Update(a.Now())
			return r.Transaction
		}

		first := beginWithRecord()
		first.Fail(errors.New("aborted"))
		if batches := l.Drain(nil, l.Brokers()[0], a.Now()); len(batches) > 0 || !first.Began().IsZero() {
			t.Fatal("a transaction that has failed makes a request")
		}
		l.Update(a.Now())

		beginWithRecord()
		if got, want := l.Drain(nil, l.Brokers()[0], a.Now())[0].stamp, (stamp{id: 7, epoch: 1}); got != want {
			t.Errorf("the next transaction begins with %+v, want %+v", got, want)
		}
	})
}
