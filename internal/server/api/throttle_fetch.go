package api

import (
	"context"
	"time"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

// maxFetchTurn bounds a fetch's wait for its turn. It is well within clients' timeouts and share groups' locks.
const maxFetchTurn = 5 * time.Second

// fetchLimit returns the most bytes that a fetch may read, given those that it asks for.
func (c *Call) fetchLimit(maxBytes int32) int {
	return min(int(maxBytes), c.server.config.FetchMaxBytes, c.quota.Portion(metadata.ConsumerByteRate))
}

// refuseFetch reports whether a fetch gets a throttle time in place of records. One that comes back from such a
// pause may instead wait its turn, or the quickest of those who share a quota would get it all.
func (c *Call) refuseFetch(pause time.Duration) bool {
	c.fetchRefused = pause > 0 && (!c.fetchRefused || pause > maxFetchTurn)
	if c.fetchRefused {
		c.owe(metadata.ConsumerByteRate, pause)
	}
	return c.fetchRefused
}

// takeFetched charges records in their turn, and reports whether that came in time.
func (c *Call) takeFetched(recordBytes, keptBytes int) bool {
	if _, taken := c.quota.TryTake(metadata.ConsumerByteRate, float64(recordBytes)); taken {
		return true
	}
	ctx, cancel := context.WithTimeout(c.Context(), maxFetchTurn)
	defer cancel()
	_, err := c.take(ctx, metadata.ConsumerByteRate, float64(recordBytes), keptBytes)
	return err == nil
}

// meter charges what the fetch has read, or else leaves those records for the next. The debt for them throttles
// that one, so as in Kafka a reply has records or this quota's throttle time, and never both.
func (f *fetch) meter() {
	c := f.call
	if f.bytes == 0 || !c.quota.Has(metadata.ConsumerByteRate) {
		return
	}
	if c.refuseFetch(c.quota.Charge(metadata.ConsumerByteRate, 0)) || !c.takeFetched(f.bytes, f.keptBytes()) {
		f.session.releaseRecords()
	}
}

// admitShareFetch reports whether a ShareFetch may acquire records. It must ask first, because records that were
// acquired and then withheld would use up a delivery.
func (c *Call) admitShareFetch() bool {
	return !c.refuseFetch(c.quota.Charge(metadata.ConsumerByteRate, 0))
}

// meterShareFetch charges records that go to the client whatever its debt.
func (c *Call) meterShareFetch(recordBytes int) {
	if recordBytes > 0 && !c.takeFetched(recordBytes, 0) {
		c.quota.Charge(metadata.ConsumerByteRate, float64(recordBytes))
	}
}
