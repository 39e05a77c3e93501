package client

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// closeGrace is the most time that Close sets aside for the callbacks of the records that it gives up.
const closeGrace = 100 * time.Millisecond

// Close refuses new sends, releases those that are blocked, delivers what is buffered and frees
// the producer's resources. It reports unseen failures as Flush does. Later calls wait in the same
// way, and return [ErrClosed].
//
// It returns by the deadline of ctx. Just before that, the records that are left fail with
// [ErrClosed]. If ctx is cancelled they fail at once, and Close waits at most 100 ms more for their
// callbacks. Called from a callback, it fails them and does not wait.
func (p *Producer) Close(ctx context.Context) error {
	first := p.acc.Close()
	p.beginClosing()
	var err error
	if p.acc.InCallback() {
		p.abort()
	} else {
		err = p.finish(ctx)
	}
	if !first {
		err = errors.Join(ErrClosed, err)
	}
	return errors.Join(err, p.acc.Unseen())
}

// setGraceAside returns a context that ends early enough to leave the grace before the deadline of ctx.
func setGraceAside(ctx context.Context) (_ context.Context, _ context.CancelFunc, grace time.Duration) {
	deadline, ok := ctx.Deadline()
	if !ok || ctx.Err() != nil {
		return ctx, func() {}, closeGrace
	}
	grace = min(closeGrace, time.Until(deadline)/10)
	patience, cancel := context.WithDeadline(ctx, deadline.Add(-grace))
	return patience, cancel, grace
}

// finish waits for a closing producer to stop, and makes it stop when ctx is about to end.
func (p *Producer) finish(ctx context.Context) error {
	patience, cancel, grace := setGraceAside(ctx)
	defer cancel()
	select {
	case <-p.closed:
		return nil
	case <-patience.Done():
		return p.giveUp(grace, p.cluster.Expired(patience))
	}
}

func (p *Producer) abort() {
	p.sender.Abort(fmt.Errorf("%w before the record was acknowledged", ErrClosed))
}

func (p *Producer) giveUp(grace time.Duration, cause error) error {
	p.abort()
	timer := time.NewTimer(grace)
	defer timer.Stop()
	select {
	case <-p.closed:
	case <-timer.C:
		return fmt.Errorf("close: callbacks, interceptors or connections are still running: %w", cause)
	}
	if records := p.acc.Stats().Abandoned; records > 0 {
		return fmt.Errorf("close: gave up on %d records: %w", records, cause)
	}
	return nil
}
