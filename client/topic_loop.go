package client

import (
	"context"
	"errors"
	"iter"
)

// Records is [Consumer.Records] with keys and values decoded as by [Topic.Decode].
//
// A record that cannot be decoded comes as a [*RecordError]. To skip it, go on with the loop; to have it
// come again, leave. Any other error is the last thing that is yielded. A record of another topic is such an
// error, and stays unfinished: for a consumer of several topics, use Decode.
func (t Topic[K, V]) Records(ctx context.Context, c *Consumer) iter.Seq2[Message[K, V], error] {
	return func(yield func(Message[K, V], error) bool) {
		for raw, err := range c.Records(ctx) {
			if err == nil {
				err = t.owns(&raw)
			}
			if err != nil {
				yield(Message[K, V]{}, err)
				return
			}
			if !yield(t.decode(&raw)) {
				return
			}
		}
	}
}

// Batches is [Consumer.Batches] with keys and values decoded, and with errors as for [Topic.Records].
// A record that cannot be decoded ends its batch early, and its error follows on its own, with no messages.
//
// The slice is reused for the next batch. The messages in it may be kept.
func (t Topic[K, V]) Batches(ctx context.Context, c *Consumer) iter.Seq2[[]Message[K, V], error] {
	return func(yield func([]Message[K, V], error) bool) {
		l, err := c.openLoop()
		if err != nil {
			yield(nil, err)
			return
		}
		defer l.reader.Close()
		typed := typedLoop[K, V]{loop: l, topic: t}
		for err = l.wait(ctx); err == nil; err = l.wait(ctx) {
			if !typed.yieldBatch(ctx, yield) {
				return
			}
		}
		yield(nil, err)
	}
}

// typedLoop decodes as it reads, so that it has taken nothing beyond a record that fails.
type typedLoop[K, V any] struct {
	*loop
	topic    Topic[K, V]
	messages []Message[K, V]
}

// yieldBatch yields the records that have arrived, then the error that cut them short, if there is one.
// It reports whether the loop goes on.
func (l *typedLoop[K, V]) yieldBatch(ctx context.Context, yield func([]Message[K, V], error) bool) bool {
	defer func() {
		clear(l.messages)
		l.messages = l.messages[:0]
	}()
	err := l.decodeVisit(ctx)
	for err == nil && l.hasRoom() && l.reader.More() {
		err = l.decodeVisit(ctx)
	}
	if len(l.messages) > 0 && !yield(l.messages, nil) {
		return false
	}
	if ctx.Err() != nil {
		return true // The next wait reports it.
	}
	l.finishBatch()
	if err == nil {
		return true
	}
	if _, skippable := errors.AsType[*RecordError](err); !yield(nil, err) || !skippable {
		return false
	}
	if ctx.Err() == nil {
		l.reader.Stream().Finish(l.reader.Record.Offset + 1)
	}
	return true
}

func (l *typedLoop[K, V]) hasRoom() bool {
	return len(l.messages) < l.consumer.settings.maxBatchRecords
}

// decodeVisit adds records of the reader's stream to the batch. After an error, the reader is at the record that failed.
func (l *typedLoop[K, V]) decodeVisit(ctx context.Context) error {
	l.runs = append(l.runs, streamRun{stream: l.reader.Stream()})
	run := &l.runs[len(l.runs)-1]
	var raw RawMessage
	for l.hasRoom() && l.reader.Next() {
		l.read(ctx, &raw)
		if err := l.topic.owns(&raw); err != nil {
			return err
		}
		m, err := l.topic.decode(&raw)
		if err != nil {
			return err
		}
		l.messages, run.next = append(l.messages, m), l.reader.Record.Offset+1
	}
	return nil
}
