package network

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime/debug"

	"github.com/klamm-io/klamm/internal/pacedlog"
)

// connLog says why the server closed a connection. Peers can cause that at will, so it limits its rate.
type connLog struct {
	logger *slog.Logger
	paced  *pacedlog.Logger
}

func newConnLog(logger *slog.Logger) *connLog {
	return &connLog{logger: logger, paced: pacedlog.New(logger)}
}

func (l *connLog) closing(listener string, remote net.Addr, reason error) {
	attrs := []any{"listener", listener, "remote", remote.String(), "reason", reason.Error()}
	if bug, ok := errors.AsType[*panicError](reason); ok {
		l.logger.Error("closing a connection", append(attrs, "stack", bug.stack)...)
		return
	}
	l.paced.Warn("closing a connection", attrs...)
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
