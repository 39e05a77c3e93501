package cli_test

import (
	"context"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/klamm-io/klamm/client"
)

// transact is "transact commit|abort|open TOPIC VALUE". It stores the value in a transaction, and ends that so.
func transact(ts *testscript.TestScript, _ bool, args []string) {
	ctx, topic, value := ts.Value(testKey{}).(*testing.T).Context(), args[1], args[2]
	cfg := client.ProducerConfig{Brokers: []string{ts.Getenv("ADDR")}, TransactionalID: value}
	p, err := client.NewTransactionalProducer(cfg)
	ts.Check(err)
	ts.Defer(func() {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		_ = p.Close(ended)
	})
	tx, err := p.Begin(ctx)
	ts.Check(err)
	_, err = tx.Send(ctx, client.Record{Topic: topic, Value: []byte(value)}).Wait(ctx)
	ts.Check(err)
	end := map[string]func(context.Context) error{"commit": tx.Commit, "abort": tx.Abort}[args[0]]
	if end == nil {
		return
	}
	ts.Check(end(ctx))
	// A coordinator gives out no epoch until the markers are written.
	admin, err := client.NewAdmin(client.AdminConfig{Brokers: cfg.Brokers})
	ts.Check(err)
	defer admin.Close()
	ts.Check(admin.FenceProducers(ctx, value))
}
