package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"time"
)

// Config holds the settings of a [NetworkClient]. A zero field means the default.
type Config struct {
	ClientID string
	// TLS is nil for plaintext. An empty ServerName means the host that is dialled.
	TLS *tls.Config
	// SASL is nil for no login.
	SASL Credentials
	// Dial replaces the TCP dialer, and with it the socket buffer sizes.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// SendBufferBytes and ReceiveBufferBytes are zero to let the system tune them.
	SendBufferBytes, ReceiveBufferBytes int

	// RequestTimeout limits the wait for a reply, not counting [Call.Wait] and throttling.
	RequestTimeout time.Duration
	// SetupTimeout limits all the steps that make a connection ready.
	SetupTimeout     Backoff
	ReconnectBackoff Backoff
	// MaxIdle is how long an unused connection stays open. It is negative for no limit.
	MaxIdle time.Duration
	// MaxInFlight limits the unanswered requests on one connection.
	MaxInFlight   int
	MaxReplyBytes int

	Logger *slog.Logger
	// OnDisconnect hears once of each failed attempt and each connection that ends, after the
	// outcomes of its calls. It must not block.
	OnDisconnect func(*Error)
	// Doubted gets a signal when a connection comes into doubt. It needs a buffer of one, or may be nil.
	Doubted chan struct{}
}

// WithDefaults returns c with its zero fields filled in.
func (c Config) WithDefaults() Config {
	c.ClientID = cmp.Or(c.ClientID, softwareName)
	c.RequestTimeout = cmp.Or(c.RequestTimeout, 30*time.Second)
	c.SetupTimeout = cmp.Or(c.SetupTimeout, Backoff{10 * time.Second, 30 * time.Second})
	c.ReconnectBackoff = cmp.Or(c.ReconnectBackoff, Backoff{50 * time.Millisecond, time.Second})
	c.MaxIdle = cmp.Or(c.MaxIdle, 9*time.Minute) // A broker waits for ten, so the client closes first.
	c.MaxInFlight = cmp.Or(c.MaxInFlight, 5)
	c.MaxReplyBytes = cmp.Or(c.MaxReplyBytes, 128<<20)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

// Backoff is a delay that starts at Base and doubles up to Max. It is constant, and has no jitter,
// unless Max is above Base.
type Backoff struct {
	Base, Max time.Duration
}

// Delay returns the delay after a number of failures in a row, give or take 20%.
func (b Backoff) Delay(failures int) time.Duration {
	if b.Max <= b.Base {
		return b.Base
	}
	delay := min(math.Ldexp(float64(b.Base), max(failures, 1)-1), float64(b.Max)) * (0.8 + 0.4*rand.Float64())
	if delay >= float64(b.Max) {
		return b.Max
	}
	return time.Duration(delay)
}

// Sleep waits for d, or returns the error of ctx if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
