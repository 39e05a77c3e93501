package wire

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Error is a protocol error together with the text that the peer should see.
// errors.Is matches it to its Kind.
type Error struct {
	Kind    *kerr.Error
	Message string
}

// Errorf returns an [*Error].
func Errorf(kind *kerr.Error, format string, args ...any) error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error { return e.Kind }
