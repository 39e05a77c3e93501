package client

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/klamm-io/klamm/client/internal/fetcher"
	"github.com/klamm-io/klamm/internal/record"
)

// Records yields the records of the assigned partitions, in order within each, and waits for more when there are
// none. An error is the last thing that it yields: that of ctx when it ends, [ErrClosed], a [DataLossError], or a
// failure that retrying would not cure.
//
// A record is finished when the body asks for the next, so leave the loop if handling it fails.
// A rebalance that takes a partition away waits for the body, and then commits.
func (c *Consumer) Records(ctx context.Context) iter.Seq2[RawMessage, error] {
	return func(yield func(RawMessage, error) bool) {
		l, err := c.openLoop()
		if err != nil {
			yield(RawMessage{}, err)
			return
		}
		defer l.reader.Close()
		var m RawMessage
		for err = l.wait(ctx); err == nil; err = l.wait(ctx) {
			for stream := l.reader.Stream(); l.reader.Next(); {
				l.read(ctx, &m)
				if !yield(m, nil) {
					return
				}
				if ctx.Err() != nil {
					break
				}
				stream.Finish(m.Offset + 1)
			}
		}
		yield(RawMessage{}, err)
	}
}

// Batches is like [Consumer.Records], but yields all the records that have arrived, up to
// [ConsumerConfig.MaxBatchRecords]. It never waits to fill a batch, and never yields an empty one. A batch may mix
// partitions and topics, and is in order within each partition. It is finished as a whole.
//
// The slice is reused for the next batch. The messages in it may be kept.
func (c *Consumer) Batches(ctx context.Context) iter.Seq2[[]RawMessage, error] {
	return func(yield func([]RawMessage, error) bool) {
		l, err := c.openLoop()
		if err != nil {
			yield(nil, err)
			return
		}
		defer l.reader.Close()
		for err = l.wait(ctx); err == nil; err = l.wait(ctx) {
			l.gather(ctx)
			for len(l.batch) < c.settings.maxBatchRecords && l.reader.More() {
				l.gather(ctx)
			}
			if len(l.batch) > 0 && !yield(l.batch, nil) {
				return
			}
			if ctx.Err() == nil {
				l.finishBatch()
			}
		}
		yield(nil, err)
	}
}

// loop is the state of the consumer's one loop.
type loop struct {
	consumer *Consumer
	reader   *fetcher.Reader
	headers  headerDecoder
	batch    []RawMessage
	runs     []streamRun
}

// streamRun says how far a batch goes in one stream.
type streamRun struct {
	stream *fetcher.Stream
	next   int64
}

func (c *Consumer) openLoop() (*loop, error) {
	reader, err := c.fetcher.Open()
	if err != nil {
		return nil, err
	}
	c.start()
	return &loop{consumer: c, reader: reader}, nil
}

// wait lets go of the last batch, and blocks until the reader may have records.
func (l *loop) wait(ctx context.Context) error {
	clear(l.batch)
	l.batch, l.runs = l.batch[:0], l.runs[:0]
	l.headers.reset()
	for {
		err := l.reader.Wait(ctx)
		onDataLoss := l.consumer.config.OnDataLoss
		loss, ok := errors.AsType[*DataLossError](err)
		if !ok || onDataLoss == nil {
			return err
		}
		if err := onDataLoss(ctx, loss); err != nil {
			return err
		}
	}
}

// gather adds records of the reader's stream to the batch.
func (l *loop) gather(ctx context.Context) {
	before := len(l.batch)
	for len(l.batch) < l.consumer.settings.maxBatchRecords && l.reader.Next() {
		l.batch = append(l.batch, l.message(ctx))
	}
	if n := len(l.batch); n > before {
		l.runs = append(l.runs, streamRun{l.reader.Stream(), l.batch[n-1].Offset + 1})
	}
}

// finishBatch marks the records of the batch as finished.
func (l *loop) finishBatch() {
	for _, run := range l.runs {
		run.stream.Finish(run.next)
	}
}

// read sets m to the reader's record. It is inlined, so a message on the caller's stack needs no write barriers.
func (l *loop) read(ctx context.Context, m *RawMessage) { *m = l.message(ctx) }

func (l *loop) message(ctx context.Context) (m RawMessage) {
	stream := l.reader.Stream()
	m.Topic, m.Partition = stream.Topic, stream.Partition
	if fillMessage(&m, &l.reader.Record, &l.headers); len(l.consumer.config.Interceptors) > 0 {
		return l.consumer.intercept(ctx, m)
	}
	return m
}

// fillMessage sets the fields that come from the record itself.
func fillMessage(m *RawMessage, r *record.Reader, headers *headerDecoder) {
	m.Offset, m.Key, m.Value = r.Offset, r.Key(), r.Value()
	m.NullKey, m.Tombstone = m.Key == nil, m.Value == nil
	if r.Timestamp != -1 {
		m.Timestamp = time.UnixMilli(r.Timestamp)
	}
	if encoded := r.Headers(); len(encoded) > 0 {
		m.Headers = headers.decode(encoded)
	}
}
