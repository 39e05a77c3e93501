package transport

import (
	"fmt"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/wire"
)

// receive reads one reply, and completes the oldest call with it.
func (c *connection) receive() error {
	waitingSince := time.Now()
	size, err := c.frames.size()
	if err != nil {
		return err
	}
	arrivedAt := time.Now()
	f, err := c.oldest()
	if err != nil {
		return err
	}
	if err := c.frames.checkSize(size, c.cfg.MaxReplyBytes, f.header); err != nil {
		return err
	}
	frame, err := c.frames.frame(size, f.call.KeepReply)
	if err != nil {
		return err
	}
	throttle, err := f.decode(frame)
	if err != nil {
		return err
	}

	now := time.Now()
	c.mu.Lock()
	c.unanswered, c.completing, c.lastActive = slices.Delete(c.unanswered, 0, 1), true, now
	c.answered = true
	c.throttle(now, throttle)
	if c.excusedUntil = now; now.Before(c.throttledUntil) {
		c.excusedUntil = c.throttledUntil
	}
	if len(c.unanswered) > 0 {
		c.wakeAt(c.overdueAt(&c.unanswered[0]))
	}
	c.ch.stats.received(sizeBytes+size, now.Sub(f.sentAt))
	c.ch.stats.WaitTime += arrivedAt.Sub(waitingSince)
	c.ch.stats.ReadTime += now.Sub(arrivedAt)
	c.mu.Unlock()

	c.complete(f.call, nil)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.completing = false
	c.wakeIfReady()
	return nil
}

// oldest returns the request that the next reply must answer, once the writer has let go of it.
func (c *connection) oldest() (inFlight, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.unanswered) == 0 {
		return inFlight{}, protocolErrorf("got a reply when no request was waiting for one")
	}
	for c.writing.call != nil && c.writing.correlationID == c.unanswered[0].correlationID {
		c.written.Wait()
	}
	return c.unanswered[0], nil
}

func (f *inFlight) decode(frame []byte) (throttle time.Duration, err error) {
	body, err := f.replyBody(frame)
	if err != nil || f.call.Decode == nil {
		return 0, err
	}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
		if err != nil {
			err = protocolErrorf("damaged %s v%d reply: %w", wire.NameForKey(f.key), f.version, err)
		}
	}()
	return f.call.Decode(body)
}

func (c *connection) complete(call *Call, err error) {
	defer func() {
		if p := recover(); p != nil {
			c.cfg.Logger.Error("a request's completion handler panicked", "address", c.node.Address, "panic", p)
		}
	}()
	call.Done(err)
}
