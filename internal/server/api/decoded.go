package api

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

// decoded makes a handler of a method that works on kmsg's types. The method returns nil if it has deferred
// its reply, or to close the connection.
func decoded[R kmsg.Request](method func(*Server, *Call, R) kmsg.Response) handler {
	return func(s *Server, c *Call, body []byte) error {
		req, err := wire.DecodeRequest(c.header, body)
		if err != nil {
			return err
		}
		footprint := wire.FootprintOf(req, len(body))
		c.request.KeptBytes = footprint.Bytes
		reserved, err := c.reserveEntries(footprint.Entries)
		if err != nil {
			return err
		}
		if reserved > 0 {
			defer s.entries.Release(reserved)
		}
		switch resp := method(s, c, req.(R)); {
		case c.deferred:
		case resp == nil:
			return fmt.Errorf("%s v%d cannot be answered", c.api.name(), c.header.Version)
		default:
			c.reply(resp, c.throttle())
		}
		return nil
	}
}

// A handler makes a few hundred bytes of each list entry, and may do so after it has yielded. So all requests
// together may work on only maxOpenEntries, beside those that have no more than freeEntries each.
const (
	freeEntries    = 32
	maxOpenEntries = 200_000
)

// reserveEntries waits until the call may work on so many entries, and returns how many to release afterwards.
func (c *Call) reserveEntries(entries int) (reserved int64, err error) {
	if entries <= freeEntries || c.api.rebalances {
		return 0, nil
	}
	reserved = int64(min(entries, maxOpenEntries))
	if !c.server.entries.TryAcquire(reserved) {
		c.Yield()
		err = c.server.entries.Acquire(c.Context(), reserved)
	}
	return reserved, err
}
