package network

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime/debug"
	"sync/atomic"

	"golang.org/x/time/rate"
)

// connLog says why the server closed a connection. Peers can cause that at will, so it limits its rate.
type connLog struct {
	logger  *slog.Logger
	limiter *rate.Limiter
	skipped atomic.Int64
}

func newConnLog(logger *slog.Logger) *connLog {
	const linesPerSecond, burst = 2, 50
	return &connLog{logger: logger, limiter: rate.NewLimiter(linesPerSecond, burst)}
}

func (l *connLog) closing(listener string, remote net.Addr, reason error) {
	attrs := []any{"listener", listener, "remote", remote.String(), "reason", reason.Error()}
	if bug, ok := errors.AsType[*panicError](reason); ok {
		l.logger.Error("closing a connection", append(attrs, "stack", bug.stack)...)
		return
	}
	if !l.limiter.Allow() {
		l.skipped.Add(1)
		return
	}
	if skipped := l.skipped.Swap(0); skipped > 0 {
		attrs = append(attrs, "others_not_logged", skipped)
	}
	l.logger.Warn("closing a connection", attrs...)
}

// panicError is a panic in a handler. It costs only the connection on which it happened.
type panicError struct {
	value any
	stack string
}

func newPanicError(value any) error { return &panicError{value: value, stack: string(debug.Stack())} }

func (e *panicError) Error() string { return fmt.Sprintf("the handler panicked: %v", e.value) }

// catchPanic, when deferred, turns a panic into an error.
func catchPanic(err *error) {
	if value := recover(); value != nil {
		*err = newPanicError(value)
	}
}
