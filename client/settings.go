package client

import (
	"cmp"
	"fmt"
	"time"

	"github.com/klamm-io/klamm/internal/transport"
)

// Off asks for none of something whose zero value means the default, as in Linger: client.Off.
// A field's comment says whether it can be Off.
const Off = -1

// settings checks the fields of a config and fills in their defaults. It keeps the first error.
type settings struct {
	owner string // The name of the config's type.
	err   error
}

func (s *settings) fail(field, format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf("%s.%s: %w", s.owner, field, fmt.Errorf(format, args...))
	}
}

// duration returns a field that must be positive.
func (s *settings) duration(field string, value, byDefault time.Duration) time.Duration {
	switch {
	case value == Off:
		s.fail(field, "cannot be Off; leave it zero for the default of %v", byDefault)
	case value < 0:
		s.fail(field, "must be positive, not %v", value)
	}
	return cmp.Or(max(value, 0), byDefault)
}

// optionalDuration returns zero for a field that is Off.
func (s *settings) optionalDuration(field string, value, byDefault time.Duration) time.Duration {
	if value == Off {
		return 0
	}
	if value < 0 {
		s.fail(field, "must be positive or Off, not %v", value)
	}
	return cmp.Or(max(value, 0), byDefault)
}

// number returns a field that must be within a range.
func (s *settings) number(field string, value, byDefault, lowest, highest int) int {
	if value != 0 && (value < lowest || value > highest) {
		s.fail(field, "must be from %d to %d, not %d", lowest, highest, value)
		return byDefault
	}
	return cmp.Or(value, byDefault)
}

// optionalNumber returns zero for a field that is Off.
func (s *settings) optionalNumber(field string, value, byDefault, highest int) int {
	if value == Off {
		return 0
	}
	return s.number(field, value, byDefault, 1, highest)
}

// backoff returns a field and its cap, which is the field whose name ends in Max.
// A field that is set without its cap is constant.
func (s *settings) backoff(field string, base, limit time.Duration, byDefault transport.Backoff) transport.Backoff {
	b := transport.Backoff{Max: s.duration(field+"Max", limit, cmp.Or(max(base, 0), byDefault.Max))}
	b.Base = s.duration(field, base, min(byDefault.Base, b.Max))
	if b.Max < b.Base {
		s.fail(field+"Max", "must be at least %s, which is %v, not %v", field, b.Base, b.Max)
	}
	return b
}
