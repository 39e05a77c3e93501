package transport

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

var (
	// ErrClosed is the outcome of all work after Close.
	ErrClosed = errors.New("client is closed")
	// ErrTimeout marks a time limit that has passed.
	ErrTimeout = errors.New("timed out")
	// ErrAuthentication marks a connection on which one side did not accept the other's identity.
	ErrAuthentication = errors.New("authentication failed")
	// ErrProtocol marks a damaged reply, or a peer that speaks some other protocol.
	ErrProtocol = errors.New("protocol error")
	// ErrNotReady is returned for a request that the connection cannot take just now.
	ErrNotReady = errors.New("connection is not ready")

	errIdle         = errors.New("closed because it was idle")
	errDisconnected = errors.New("closed by the client")
)

// Step is what a connection was doing when it failed.
type Step string

// The steps, in their order.
const (
	StepConnect  Step = "connect"
	StepTLS      Step = "TLS handshake"
	StepVersions Step = "check API versions"
	StepLogin    Step = "log in"
	StepSend     Step = "send request"
	StepReceive  Step = "read reply"
	StepIdle     Step = "idle"
)

// Error says why a connection could not be made, or ended.
type Error struct {
	Node
	Step Step
	Err  error

	permanent bool // Another attempt would fail in the same way.
}

func (e *Error) Error() string { return fmt.Sprintf("%v: %s: %v", e.Node, e.Step, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

// Local reports whether the client chose to close a connection that was in good order.
func (e *Error) Local() bool {
	return errors.Is(e.Err, errIdle) || errors.Is(e.Err, errDisconnected) || errors.Is(e.Err, ErrClosed)
}

// Retriable reports whether a request that failed with err may succeed if it is sent again.
// It knows this package's errors and those of the protocol.
func Retriable(err error) bool {
	if errors.Is(err, ErrClosed) {
		return false
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return !e.permanent
	}
	return errors.Is(err, ErrNotReady) || kerr.IsRetriable(err)
}

// MaybeSent reports whether err is the loss of a connection on which the broker may have
// received the request.
func MaybeSent(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && (e.Step == StepSend || e.Step == StepReceive)
}

// permanentError marks a cause that no retry will cure.
type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

func newError(node Node, step Step, cause error) *Error {
	if p, ok := errors.AsType[permanentError](cause); ok {
		return &Error{Node: node, Step: step, Err: p.error, permanent: true}
	}
	return &Error{Node: node, Step: step, Err: cause}
}

func protocolErrorf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrProtocol, fmt.Errorf(format, args...))
}
