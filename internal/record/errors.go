package record

import (
	"errors"
	"fmt"
)

var (
	// ErrShort means that the bytes end inside a batch.
	ErrShort = errors.New("record batch is cut short")
	// ErrCorrupt means that a batch's CRC, length or magic is wrong, as after damage in transit.
	ErrCorrupt = errors.New("corrupt record batch")
	// ErrInvalid means that a batch arrived intact, but is malformed or breaks a rule.
	ErrInvalid = errors.New("invalid record batch")
	// ErrTooLarge means that a batch is over a size limit, as stored or as expanded.
	ErrTooLarge = errors.New("record batch too large")
	// ErrTimestamp means that a record's time is too far from the broker's.
	ErrTimestamp = errors.New("record timestamp out of range")
	// ErrUnsupportedCodec means that a batch's compression is unknown, or not allowed here.
	ErrUnsupportedCodec = errors.New("unsupported compression")
	// ErrSlow means that a batch cannot be judged under [Rules.Quick].
	ErrSlow = errors.New("record batch takes long to decompress")
)

var errExpandsTooFar = fmt.Errorf("%w: it needs more than %d bytes to decompress; send smaller batches",
	ErrTooLarge, MaxExpandedBytes)

// maxFaults keeps a reply small when a batch has millions of bad records.
const maxFaults = 1000

// FaultsError names the records for which a well-formed batch was refused (KIP-467).
// It wraps [ErrTimestamp] if any of them is out of range, and otherwise [ErrInvalid].
type FaultsError struct {
	Faults []Fault // The first 1,000, in order.
	kind   error
}

// Fault is what is wrong with one record.
type Fault struct {
	Index   int32 // From 0, within the batch.
	Message string
}

func (e *FaultsError) Error() string {
	return fmt.Sprintf("%v: record %d: %s", e.kind, e.Faults[0].Index, e.Faults[0].Message)
}

func (e *FaultsError) Unwrap() error { return e.kind }

// with adds a fault to e, which may be nil.
func (e *FaultsError) with(index int32, kind error, message string) *FaultsError {
	if e == nil {
		e = new(FaultsError)
	}
	if !errors.Is(e.kind, ErrTimestamp) {
		e.kind = kind
	}
	e.Faults = append(e.Faults, Fault{Index: index, Message: message})
	return e
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}
