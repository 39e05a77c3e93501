package transport

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// Shares of a session's life. Renewal begins at a random point between the first two, so that connections do not
	// all pause together. What is left after the last is for requests that the broker has yet to read.
	earliestRenewal, latestRenewal, lastRequest = 0.82, 0.88, 0.92
	// minSessionUse lets requests through between logins, however short the sessions.
	minSessionUse = 50 * time.Millisecond
	// minRenewalGap is the least time between two renewals that Kafka accepts.
	minRenewalGap = time.Second
	// maxLifetime keeps a lifetime that means "for ever" from overflowing.
	maxLifetime = 365 * 24 * time.Hour
	// credentialsKeep is how long credentials may wait for a connection to fall quiet before they are fetched afresh.
	credentialsKeep = time.Second
)

// session is the time for which a login is good (KIP-368). The zero value never ends.
//
// A broker closes a connection on which it reads any request but a new login after the end. It finishes a request
// that it has begun, so a long poll may outlast its session.
type session struct {
	renewAt time.Time
	lastUse time.Time // No request starts after it.
}

func newSession(start time.Time, lifetimeMillis int64) session {
	if lifetimeMillis <= 0 {
		return session{}
	}
	lifetime := time.Duration(min(lifetimeMillis, maxLifetime.Milliseconds())) * time.Millisecond
	at := func(share float64) time.Time {
		return start.Add(max(time.Duration(share*float64(lifetime)), time.Since(start)+minSessionUse))
	}
	return session{renewAt: at(earliestRenewal + (latestRenewal-earliestRenewal)*rand.Float64()), lastUse: at(lastRequest)}
}

func (s session) endless() bool { return s.lastUse.IsZero() }

// keepLoggedIn renews each session in turn, until the connection ends. It alone changes c.session.
func (c *connection) keepLoggedIn() {
	var notBefore time.Time
	for !c.session.endless() && Sleep(c.ctx, time.Until(c.session.renewAt)) == nil {
		if err := c.renew(notBefore); err != nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.err == nil && c.ctx.Err() == nil {
				c.err = newError(c.node, StepLogin, err)
			}
			c.cancel()
			return
		}
		notBefore = time.Now().Add(minRenewalGap)
	}
}

// renew logs in again between two requests. So if it fails, no request fails with it.
func (c *connection) renew(notBefore time.Time) error {
	l := c.beginEarly()
	pausedAt := time.Now()
	lastActive, err := c.pause()
	if err == nil {
		err = Sleep(c.ctx, time.Until(notBefore))
	}
	if err == nil && (l == nil || time.Since(pausedAt) > credentialsKeep) {
		ctx, cancel := context.WithTimeout(c.ctx, c.cfg.SetupTimeout.Base)
		defer cancel()
		l, err = c.cfg.SASL.begin(ctx)
	}
	if err != nil {
		return err
	}
	granted, err := c.runLogin(l, c.exchangePaused)
	if err == nil {
		c.resume(granted, lastActive)
	}
	return err
}

// beginEarly tries for credentials while requests go on, so that they do not wait for an issuer that is slow or down.
// It returns nil if it has none by the session's last use.
func (c *connection) beginEarly() *login {
	ctx, cancel := context.WithDeadline(c.ctx, c.session.lastUse)
	defer cancel()
	for failures := 1; ctx.Err() == nil; failures++ {
		l, err := c.cfg.SASL.begin(ctx)
		if err == nil {
			return l
		}
		if failures == 1 && ctx.Err() == nil {
			c.cfg.Logger.Warn("no credentials to renew a login with; still trying", "address", c.node.Address, "error", err)
		}
		_ = Sleep(ctx, renewalBackoff.Delay(failures))
	}
	return nil
}

var renewalBackoff = Backoff{Base: 100 * time.Millisecond, Max: 10 * time.Second}

// pause holds new requests back, and waits until the connection is quiet. It returns when that was last in use.
func (c *connection) pause() (lastActive time.Time, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused = true
	err := c.awaitQuiet()
	return c.lastActive, err
}

// awaitQuiet waits for the calls in flight, and for the end of a throttle. The caller holds mu.
func (c *connection) awaitQuiet() error {
	for c.err == nil && c.ctx.Err() == nil {
		if c.writing.call == nil && c.load() == 0 && c.throttledUntil.IsZero() {
			return nil
		}
		c.mu.Unlock()
		select {
		case <-c.stirred:
		case <-c.ctx.Done():
		}
		c.mu.Lock()
	}
	return errors.New("the connection ended")
}

// resume lets requests through again. A login does not count as use, or no connection would ever be idle.
func (c *connection) resume(granted session, lastActive time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.session, c.paused, c.lastActive = granted, false, lastActive
	if c.cfg.MaxIdle > 0 && c.err == nil {
		c.wakeAt(lastActive.Add(c.cfg.MaxIdle))
	}
	c.wakeIfReady()
}

// exchangePaused is the [exchanger] for a connection that is paused.
func (c *connection) exchangePaused(req kmsg.Request) (body []byte, _ error) {
	done := make(chan error, 1)
	call := &Call{
		Key: req.Key(), Version: req.GetVersion(), Body: [][]byte{req.AppendTo(nil)}, KeepReply: true,
		Decode: func(reply []byte) (time.Duration, error) { body = reply; return 0, nil },
		Done:   func(err error) { done <- err },
	}
	c.mu.Lock()
	err := c.awaitQuiet()
	if err == nil {
		c.start(call)
	}
	c.mu.Unlock()
	if err == nil {
		c.write()
		err = <-done
	}
	return body, err
}
