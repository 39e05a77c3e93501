package client

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/klamm-io/klamm/client/internal/fetcher"
)

// ConsumerInterceptor sees each record on its way to the loop, and each commit. It must be safe for concurrent use.
// If it is also an [io.Closer], closing the consumer closes it. An error or a panic in a hook is logged, and the
// consumer goes on as if that hook had not run.
type ConsumerInterceptor interface {
	// OnConsume runs on the loop's goroutine, with its context, before the record is decoded. It gets the result of the
	// previous interceptor, and may replace the key, value, headers and timestamp, but must not change the bytes that
	// they point to. It runs again for a record that comes again.
	OnConsume(ctx context.Context, m RawMessage) (RawMessage, error)
	// OnCommit runs after each commit, with the offsets from which the group would go on. If err is not nil, some or
	// all of them were not stored.
	OnCommit(offsets map[TopicPartition]int64, err error)
}

func (c *Consumer) intercept(ctx context.Context, m RawMessage) RawMessage {
	for _, interceptor := range c.config.Interceptors {
		c.callInterceptor("OnConsume", interceptor, func() error {
			offered := m
			offered.Headers = slices.Clone(m.Headers) // One that fails must leave no trace.
			next, err := interceptor.OnConsume(ctx, offered)
			if err == nil {
				m.Key, m.Value, m.NullKey, m.Tombstone = next.Key, next.Value, next.Key == nil, next.Value == nil
				m.Headers, m.Timestamp = next.Headers, next.Timestamp
			}
			return err
		})
	}
	return m
}

func (c *Consumer) interceptCommit(progress []fetcher.Progress, outcome error) {
	for _, interceptor := range c.config.Interceptors {
		offsets := make(map[TopicPartition]int64, len(progress))
		for _, p := range progress {
			offsets[TopicPartition(p.Stream.TopicPartition)] = p.Offset.Offset
		}
		c.callInterceptor("OnCommit", interceptor, func() error {
			interceptor.OnCommit(offsets, outcome)
			return nil
		})
	}
}

func (c *Consumer) closeInterceptors() {
	for _, interceptor := range c.config.Interceptors {
		if closer, ok := interceptor.(io.Closer); ok {
			c.callInterceptor("Close", interceptor, closer.Close)
		}
	}
}

func (c *Consumer) callInterceptor(hook string, interceptor ConsumerInterceptor, call func() error) {
	if err := callHook(call); err != nil {
		c.logger.Error("a consumer's hook failed", "hook", hook, "type", fmt.Sprintf("%T", interceptor), "error", err)
	}
}

// callHook runs the user's code, and turns a panic into an error.
func callHook(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = hookPanic(cause)
		}
	}()
	return call()
}
