package transport

import (
	"context"
	"slices"
	"time"
)

// NetworkClient sends requests to brokers. It is safe for concurrent use.
type NetworkClient struct {
	selector *Selector
}

// Call is a request that the caller has encoded. It belongs to the NetworkClient from Send until
// Done is called, and may be used again from then on.
type Call struct {
	Key, Version int16
	// Body is what follows the request's header. On plain TCP its parts are not copied.
	Body [][]byte
	// NoReply is for a request that the broker does not answer. It is done once it is written.
	NoReply bool
	// KeepReply gives Decode a buffer of its own. Otherwise the reply is valid until Done returns.
	KeepReply bool
	// Wait is how long the broker may hold the request on purpose. It is added to the timeout.
	Wait time.Duration

	// Decode reads what follows the reply's header, and returns the throttle time that the client
	// must observe. If it fails, the connection is closed and Done gets the error. It may be nil.
	Decode func(reply []byte) (throttle time.Duration, err error)
	// Done gets nil or an *Error. No later reply is read until it returns, so it must not block.
	Done func(err error)
}

// New returns a NetworkClient. It dials nothing until it is asked to.
func New(cfg Config) *NetworkClient {
	return &NetworkClient{selector: newSelector(cfg.WithDefaults())}
}

// Ready reports whether a connection can take a request now, and starts to connect if need be.
//
// If it cannot, wake gets one signal when it is worth asking again. Wake needs a buffer of one, or
// may be nil. The error is then why a recent attempt to connect failed, if one did.
func (c *NetworkClient) Ready(to Target, wake chan<- struct{}) (bool, error) {
	s := c.selector
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false, ErrClosed
	}
	ch := s.open(to)
	if ch.conn != nil && ch.conn.ready() {
		return true, nil
	}
	ch.await(wake)
	return false, ch.recentFailure()
}

// Version returns the highest version of an API, within the given range, that the broker serves.
// It returns ErrNotReady if there is no connection.
func (c *NetworkClient) Version(to Target, key, lowest, highest int16) (int16, error) {
	c.selector.mu.Lock()
	defer c.selector.mu.Unlock()
	conn, err := c.selector.established(to)
	if err != nil {
		return 0, err
	}
	return conn.versions.choose(to.Node, key, lowest, highest)
}

// Send starts a call. If it returns an error, nothing was sent and Done will not be called.
// That error can be ErrNotReady even just after Ready, since a connection may end at any time.
func (c *NetworkClient) Send(to Target, call *Call) error {
	conn, err := c.start(to, call)
	if err == nil {
		conn.write()
	}
	return err
}

func (c *NetworkClient) start(to Target, call *Call) (*connection, error) {
	c.selector.mu.Lock()
	defer c.selector.mu.Unlock()
	conn, err := c.selector.established(to)
	if err != nil {
		return nil, err
	}
	if !conn.ready() {
		return nil, ErrNotReady
	}
	if _, err := conn.versions.choose(to.Node, call.Key, call.Version, call.Version); err != nil {
		return nil, err
	}
	conn.start(call)
	return conn, nil
}

// Connect waits until a connection is established, or one attempt has failed.
func (c *NetworkClient) Connect(ctx context.Context, to Target) error {
	return c.await(ctx, to, (*channel).connected)
}

// await waits until the channel to a target meets a condition, or an attempt to connect has failed.
func (c *NetworkClient) await(ctx context.Context, to Target, condition func(*channel) bool) error {
	s := c.selector
	var (
		wake    chan struct{}
		earlier *Error // The failure that came before this call.
	)
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.closed {
		if ch := s.channels[to]; wake != nil && ch != nil && ch.err != nil && ch.err != earlier {
			return ch.err
		}
		ch := s.open(to)
		if condition(ch) {
			return nil
		}
		if wake == nil {
			wake, earlier = make(chan struct{}, 1), ch.err
		}
		ch.await(wake)
		s.mu.Unlock()
		select {
		case <-wake:
		case <-ctx.Done():
		}
		s.mu.Lock()
		if err := ctx.Err(); err != nil {
			ch.waiters = slices.DeleteFunc(ch.waiters, func(w chan<- struct{}) bool { return w == wake })
			return err
		}
	}
	return ErrClosed
}

// Disconnect closes a connection, and fails its calls with a retriable error.
func (c *NetworkClient) Disconnect(to Target) {
	c.selector.disconnect(func(t Target) bool { return t == to })
}

// DisconnectAll closes every connection.
func (c *NetworkClient) DisconnectAll() {
	c.selector.disconnect(func(Target) bool { return true })
}

// LastError returns a likely cause, or nil, for the message of a call that has timed out. That is
// the latest failure, unless its broker has since been reached, or else an answer that is awaited.
func (c *NetworkClient) LastError() error { return c.selector.lastError() }

// Stats returns the client's totals.
func (c *NetworkClient) Stats() Stats { return c.selector.stats() }

// Close ends all dials and connections, and returns once every call has had its outcome.
// It must not be called from Done.
func (c *NetworkClient) Close() { c.selector.close() }
