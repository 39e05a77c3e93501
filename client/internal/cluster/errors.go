package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/transport"
)

// BrokerError is a broker's refusal of a request, or of part of one.
type BrokerError struct {
	// Code is the error's number in the protocol, and Name is what Kafka calls it.
	Code int16
	Name string
	// Message is the broker's explanation, or a general one if it gave none.
	Message string
}

func (e *BrokerError) Error() string { return e.Name + ": " + e.Message }

// Is matches any BrokerError with the same code.
func (e *BrokerError) Is(target error) bool {
	other, ok := target.(*BrokerError)
	return ok && other.Code == e.Code
}

// Unwrap returns the error that package kerr has for the code.
func (e *BrokerError) Unwrap() error { return kerr.ErrorForCode(e.Code) }

// Refusal returns the *BrokerError for a code and an optional message, or nil for code 0.
func Refusal(code int16, message *string) error {
	kind := kerr.TypedErrorForCode(code)
	if kind == nil {
		return nil
	}
	e := &BrokerError{Code: code, Name: kind.Message, Message: kind.Description}
	if kind.Code != code {
		e.Name, e.Message = fmt.Sprintf("ERROR_%d", code), "This client does not know the error code."
	}
	if message != nil && *message != "" {
		e.Message = *message
	}
	return e
}

// Expired returns the error for a call whose ctx has ended. It wraps the error and the cause of
// ctx, ErrTimeout if that was a deadline, and the last failure, which may be nil.
func Expired(ctx context.Context, last error) error {
	err := ctx.Err()
	if cause := context.Cause(ctx); !errors.Is(err, cause) {
		err = &expiredError{cause.Error(), []error{cause, err}}
	}
	if errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, transport.ErrTimeout) {
		err = &expiredError{err.Error(), []error{err, transport.ErrTimeout}}
	}
	if last == nil || errors.Is(err, last) {
		return err
	}
	return fmt.Errorf("%w; last error: %w", err, last)
}

// expiredError matches several errors that all say the same thing, and says it once.
type expiredError struct {
	text    string
	matches []error
}

func (e *expiredError) Error() string   { return e.text }
func (e *expiredError) Unwrap() []error { return e.matches }

// isAny reports whether err matches one of the kinds.
func isAny(err error, kinds ...error) bool {
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			return true
		}
	}
	return false
}
