package client

import (
	"context"
	"iter"

	"github.com/klamm-io/klamm/client/internal/fetcher"
)

// drainFunc stops all work on partitions that are being taken away, and returns when none is running or ctx ends.
type drainFunc = func(ctx context.Context, partitions []TopicPartition, lost bool)

// feed is a loop for a caller that works on records in the background, and itself says which are finished.
type feed struct{ loop *loop }

// feedBatch is records of one stream, in order. The slice is reused.
type feedBatch struct {
	stream   *fetcher.Stream
	messages []RawMessage
}

// openFeed takes the consumer's one loop. Until the feed is closed, drain runs before a partition is given up.
func (c *Consumer) openFeed(drain drainFunc) (*feed, error) {
	l, err := c.openLoop()
	if err != nil {
		return nil, err
	}
	c.drain.Store(&drain)
	return &feed{l}, nil
}

// batches finishes nothing. An error is the last thing that it yields.
func (f *feed) batches(ctx context.Context) iter.Seq2[feedBatch, error] {
	return func(yield func(feedBatch, error) bool) {
		l := f.loop
		err := l.wait(ctx)
		for ; err == nil; err = l.wait(ctx) {
			if l.gather(ctx); len(l.batch) > 0 && !yield(feedBatch{l.reader.Stream(), l.batch}, nil) {
				return
			}
		}
		yield(feedBatch{}, err)
	}
}

// close must come after the last call of Finish. What is then unfinished comes again in the next loop.
func (f *feed) close() {
	f.loop.consumer.drain.Store(nil)
	f.loop.reader.Close()
}
