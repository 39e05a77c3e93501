package client

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

// Close ends the loop with [ErrClosed], commits what is finished, leaves the group and closes all connections.
// It returns when ctx ends at the latest, and reports a commit that failed. Later calls wait for the first, and do not
// repeat its error. With a ctx that has ended it cannot commit, so do not pass the one that stopped the loop.
//
// It does not wait for the body of a loop, whose record is then not finished. To have as few records as possible
// come twice, call it after the loop has ended.
func (c *Consumer) Close(ctx context.Context) error {
	if c.closed.Swap(true) {
		return awaitClose(ctx, c.done)
	}
	defer close(c.done)
	c.starting.Do(func() {})
	c.end()
	c.fetcher.Close()
	defer c.cluster.Close()

	var committed atomic.Bool
	committed.Store(c.settings.commitInterval == 0)
	outcome := make(chan error, 1)
	go func() { // This runs hooks, which may not heed ctx.
		err := c.releaseAll(ctx)
		if err == nil {
			committed.Store(true)
		}
		outcome <- errors.Join(err, c.shutDown(ctx))
	}()
	var err error
	select {
	case err = <-outcome:
	case <-ctx.Done():
		if err = c.cluster.Expired(ctx); !committed.Load() {
			err = fmt.Errorf("the last commit did not complete, so finished records may come again: %w", err)
		}
	}
	if err != nil {
		return fmt.Errorf("close consumer: %w", err)
	}
	return nil
}

// awaitClose keeps a program from exiting while another goroutine's Close is still committing.
func awaitClose(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil
	default:
		return fmt.Errorf("close consumer: %w", cluster.Expired(ctx, nil))
	}
}

func (c *Consumer) shutDown(ctx context.Context) (err error) {
	if c.member != nil {
		err = c.member.Close(ctx)
	}
	c.tasks.Wait()
	c.closeInterceptors()
	return err
}
