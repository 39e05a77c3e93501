package api

import (
	"time"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

const (
	// maxFetchTurn bounds a fetch's wait for its turn. It is well within clients' timeouts and share groups' locks.
	maxFetchTurn = 5 * time.Second
	// Each further refusal ends a fetch's pause earlier by headStartStep, up to maxHeadStart.
	headStartStep, maxHeadStart = 100 * time.Millisecond, maxFetchTurn - turnSlack
)

// fetchLimit returns the most bytes that a fetch may read, given those that it asks for.
func (c *Call) fetchLimit(maxBytes int32) int {
	return min(int(maxBytes), c.server.config.FetchMaxBytes, c.quota.Portion(metadata.ConsumerByteRate))
}

// refuseFetch reports whether a fetch gets a throttle time in place of records. One that comes back from such a
// pause may instead wait its turn, or the quickest of those who share a quota would get it all. If that turn is too
// far off it is refused again, and told to come back ahead of those who have been refused less often.
func (c *Call) refuseFetch() bool {
	pause := c.quota.Charge(metadata.ConsumerByteRate, 0)
	if pause == 0 || c.fetchRefusals > 0 && pause <= maxFetchTurn {
		c.fetchRefusals = 0
		return false
	}
	c.owe(metadata.ConsumerByteRate, pause-min(time.Duration(c.fetchRefusals)*headStartStep, maxHeadStart))
	c.fetchRefusals++
	return true
}

// takeFetched charges records in their turn, and reports whether that came in time.
func (c *Call) takeFetched(recordBytes, keptBytes int) bool {
	_, taken := c.take(c.Context(), metadata.ConsumerByteRate, float64(recordBytes), keptBytes, maxFetchTurn)
	return taken
}

// meter charges what the fetch has read, or else leaves those records for the next. The debt for them throttles
// that one, so as in Kafka a reply has records or this quota's throttle time, and never both.
func (f *fetch) meter() {
	c := f.call
	if f.bytes == 0 || !c.quota.Has(metadata.ConsumerByteRate) {
		return
	}
	if c.refuseFetch() || !c.takeFetched(f.bytes, f.keptBytes()) {
		f.session.releaseRecords()
	}
}

// meterShareFetch charges records that go to the client whatever its debt, because to withhold them now would use up
// a delivery. So a ShareFetch asks refuseFetch before it acquires any.
func (c *Call) meterShareFetch(recordBytes int) {
	if recordBytes > 0 && !c.takeFetched(recordBytes, 0) {
		c.quota.Charge(metadata.ConsumerByteRate, float64(recordBytes))
	}
}
