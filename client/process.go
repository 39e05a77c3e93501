package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/klamm-io/klamm/client/internal/processor"
)

// Process runs handler on many records at once, until ctx ends or something fails. It is the consumer's one loop.
//
// Records with the same key in the same partition run one at a time, in order. All others, and all that have a null
// key, run in any order. A slow key holds up only itself, until its backlog fills its part of
// [ProcessConfig.BufferBytes].
//
// A record is finished when handler returns nil. The consumer commits a partition only up to its first unfinished
// record, so nothing is skipped, and after a crash everything from there on comes again. Do not pass the message to
// [Consumer.Commit], which would finish those before it as well.
//
// An error or a panic fails the attempt. The record is retried with backoff, ahead of the rest of its key. When its
// retries run out, or the error is [Permanent], it goes to [ProcessConfig.DeadLetterTopic]. If there is none, Process
// stops with a [*ProcessError], and the record stays unfinished.
//
// Before a partition is given up, and before Process returns, the work in hand is drained as described at
// [ProcessConfig.DrainTimeout]. The handler's context has the values of ctx, but ends only if that takes too long or
// the partition is lost. Process returns once every handler has, with the error of ctx, [ErrClosed], or what failed.
// Close the consumer after that, to commit. Pause and Seek do not affect the records that Process has already taken.
func (c *Consumer) Process(ctx context.Context, cfg ProcessConfig, handler func(context.Context, RawMessage) error) error {
	if handler == nil {
		return errNoHandler
	}
	return c.process(ctx, cfg, &processRun{handler: handler, accept: func(*RawMessage) error { return nil }})
}

// Process is [Consumer.Process] with keys and values decoded, anew for each attempt. Order goes by the key's bytes.
//
// A record that cannot be decoded fails with a [*RecordError] and is not retried. A record of another topic stops
// Process, and stays unfinished: for a consumer of several topics, use Consumer.Process and [Topic.Decode].
func (t Topic[K, V]) Process(ctx context.Context, c *Consumer, cfg ProcessConfig, handler func(context.Context, Message[K, V]) error) error {
	switch {
	case handler == nil:
		return errNoHandler
	case t.codec == nil:
		return errZeroTopic
	}
	return c.process(ctx, cfg, &processRun{accept: t.owns, handler: func(ctx context.Context, raw RawMessage) error {
		m, err := t.decode(&raw)
		if err != nil {
			return Permanent(err)
		}
		return handler(ctx, m)
	}})
}

var errNoHandler = errors.New("process: the handler is nil")

// Permanent marks the error of a handler, or of a source of credentials, as one that no retry can cure. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// ProcessError is a record that has failed for good and that no dead-letter topic has taken. It is not finished, so it
// comes again in the next loop.
type ProcessError struct {
	Message  RawMessage
	Attempts int
	// Err is the last attempt's error, joined with that of the dead-letter topic if there is one.
	Err error
}

func (e *ProcessError) Error() string {
	return fmt.Sprintf("process topic %q partition %d offset %d: gave up after attempt %d: %v",
		e.Message.Topic, e.Message.Partition, e.Message.Offset, e.Attempts, e.Err)
}

func (e *ProcessError) Unwrap() error { return e.Err }

// processRun is one call of Process.
type processRun struct {
	handler func(context.Context, RawMessage) error
	accept  func(*RawMessage) error // Its error is not the record's fault, and stops the run.

	consumer    *Consumer
	retries     int
	deadLetters *deadLetters   // Nil if there is no topic for them.
	warnings    rate.Sometimes // Of retries, which come by the thousand when something that the handler needs is down.
}

func (c *Consumer) process(ctx context.Context, cfg ProcessConfig, run *processRun) error {
	checked, retries, err := cfg.check(c)
	if err != nil {
		return err
	}
	run.consumer, run.retries, run.warnings.Interval = c, retries, 10*time.Second
	if cfg.DeadLetterTopic != "" {
		if run.deadLetters, err = newDeadLetters(cfg.DeadLetterTopic, &c.config); err != nil {
			return err
		}
		defer run.deadLetters.close()
	}

	intake, stop := context.WithCancel(ctx)
	defer stop()
	checked.Fail, checked.Suspend = stop, c.suspendIntake
	p := processor.New(ctx, checked)
	f, err := c.openFeed(func(ctx context.Context, partitions []TopicPartition, lost bool) {
		if !p.Drain(ctx, internalPartitions(partitions), lost) {
			c.logger.Warn("giving up partitions whose handlers are still running; they should return when their context ends")
		}
	})
	if err != nil {
		return err
	}
	defer f.close()

	err = run.take(intake, f, p)
	if failure := p.Close(); failure != nil {
		return failure
	}
	return err
}

// suspendIntake makes the loop wait before its next batch. It does not wait for the loop, which may be the caller.
func (c *Consumer) suspendIntake() (resume func()) {
	ended, end := context.WithCancel(context.Background())
	end()
	return c.fetcher.Suspend(ended)
}

// take hands records to the processor until the feed ends, and returns why it did.
func (r *processRun) take(ctx context.Context, f *feed, p *processor.Processor) (err error) {
	var records []processor.Record
	for batch, failure := range f.batches(ctx) {
		if err = failure; err != nil {
			break
		}
		for _, m := range batch.messages {
			records = append(records, r.record(m.Clone())) // A record that waits must not keep its whole reply alive.
		}
		p.Add(batch.stream.TopicPartition, batch.stream, records)
		clear(records)
		records = records[:0]
	}
	return err
}

func (r *processRun) record(m RawMessage) processor.Record {
	const headerOverhead = 40
	size := len(m.Key) + len(m.Value)
	for _, h := range m.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return processor.Record{Offset: m.Offset, Key: m.Key, Bytes: size, Work: func(ctx context.Context, attempt int) error {
		return r.attempt(ctx, &m, attempt)
	}}
}

// attempt is a [processor.Work].
func (r *processRun) attempt(ctx context.Context, m *RawMessage, attempt int) error {
	if err := r.accept(m); err != nil {
		return err
	}
	err := callHook(func() error { return r.handler(ctx, *m) })
	if err == nil || ctx.Err() != nil {
		return err
	}
	warn := func(text string) {
		r.consumer.logger.Warn(text, "topic", m.Topic, "partition", m.Partition, "offset", m.Offset, "attempt", attempt, "error", err)
	}
	if _, permanent := errors.AsType[permanentError](err); !permanent && attempt <= r.retries {
		r.warnings.Do(func() { warn("a handler failed, and its record will be retried") })
		return processor.ErrRetry
	}
	if r.deadLetters != nil {
		refusal := r.deadLetters.send(ctx, m, attempt, err)
		if refusal == nil {
			warn("sent a record to the dead-letter topic")
			return nil
		}
		err = errors.Join(err, refusal)
	}
	return &ProcessError{Message: *m, Attempts: attempt, Err: err}
}
