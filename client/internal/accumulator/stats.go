package accumulator

import (
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/client/internal/bufferpool"
)

// counters move once for each batch, never for each record.
type counters struct {
	sent, retried, failed, abandoned atomic.Int64
	batches, splits                  atomic.Int64
	rawBytes, batchBytes             atomic.Int64
	queueNanos                       atomic.Int64
}

// Stats is an accumulator's counts since it was made.
type Stats struct {
	Sent, Retried, Failed int64 // Records.
	Abandoned             int64 // Those of the failed records that [Backlog.Abort] gave up.
	Batches, Splits       int64
	RawBytes, BatchBytes  int64
	QueueTime             time.Duration
	Pool                  bufferpool.Stats
}

// Stats returns the accumulator's figures.
func (a *RecordAccumulator) Stats() Stats {
	c := &a.counters
	return Stats{
		Sent: c.sent.Load(), Retried: c.retried.Load(), Failed: c.failed.Load(), Abandoned: c.abandoned.Load(),
		Batches: c.batches.Load(), Splits: c.splits.Load(), RawBytes: c.rawBytes.Load(), BatchBytes: c.batchBytes.Load(),
		QueueTime: time.Duration(c.queueNanos.Load()), Pool: a.pool.Stats(),
	}
}
