package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/quota"
	"github.com/klamm-io/klamm/internal/server/replica"
)

// metering is a connection's standing with its quotas.
//
// The request that goes over a quota is served and answered at once, and then its connection is muted (KIP-219).
// One that comes on another connection meanwhile waits its turn, or a client could gain by opening more.
type metering struct {
	quota quota.Client
	// pause is the throttle time of the present request.
	pause time.Duration
	// timed says that the present request counts towards request_percentage.
	timed bool
	// runningSince is zero unless it is timed and running.
	runningSince time.Time
	// charged is the request time that the present request has paid for, and ran what it has used. It begins by
	// paying what the last one used, so that those who waited are not all let through at once.
	charged float64
	ran     time.Duration
	// fetchRefused says that the last fetch was throttled, so that the next may wait its turn.
	fetchRefused bool
}

// metered puts a handler under the client's quotas.
func metered(serve handler) handler {
	return func(s *Server, c *Call, body []byte) error {
		s.quotas.Identify(&c.quota, c.Principal, c.ClientID)
		if c.quota.Has(metadata.RequestPercentage) && c.timedFromTheStart() {
			if err := c.startClock(len(body)); err != nil {
				return err
			}
		}
		err := serve(s, c, body)
		c.stopClock() // The next request pays for the writing of this one's reply.
		c.pause, c.timed = 0, false
		return err
	}
}

// timedFromTheStart leaves out what Kafka exempts from request_percentage: what precedes a login, and the work
// of brokers. The login itself never comes here.
func (c *Call) timedFromTheStart() bool {
	switch c.api.key {
	case kmsg.ApiVersions:
		return c.Listener.SASL == nil || c.Principal != auth.Anonymous
	case kmsg.WriteTxnMarkers:
		return !c.mayOnCluster(kmsg.ACLOperationClusterAction)
	case kmsg.Produce: // That depends on its acks.
		return false
	}
	return true
}

// startClock waits until the client has request time left.
func (c *Call) startClock(requestBytes int) error {
	if _, err := c.take(c.Context(), metadata.RequestPercentage, c.charged, requestBytes); err != nil {
		return err
	}
	c.timed, c.runningSince, c.ran = true, time.Now(), 0
	return nil
}

// chargeTime brings the charge for a timed request up to date, and returns the pause that is then due.
func (c *Call) chargeTime() time.Duration {
	if !c.runningSince.IsZero() {
		now := time.Now()
		c.ran, c.runningSince = c.ran+now.Sub(c.runningSince), now
	}
	before := c.charged
	c.charged = quota.Percent(c.ran)
	return c.quota.Charge(metadata.RequestPercentage, c.charged-before)
}

// stopClock ends the time that is charged to a request.
func (c *Call) stopClock() {
	if !c.runningSince.IsZero() {
		c.chargeTime()
		c.runningSince = time.Time{}
	}
}

// take charges an amount in its turn, and returns the pause that is then due. keptBytes is the memory that the
// request holds if it must wait.
func (c *Call) take(ctx context.Context, key metadata.QuotaKey, amount float64, keptBytes int) (time.Duration, error) {
	pause, taken := c.quota.TryTake(key, amount)
	if taken {
		return pause, nil
	}
	c.quota.Report(key, pause)
	c.request.KeptBytes = max(c.request.KeptBytes, keptBytes)
	c.Yield()
	return c.quota.Take(ctx, key, amount)
}

// owe makes the request's throttle time at least as long as one quota asks.
func (c *Call) owe(key metadata.QuotaKey, pause time.Duration) {
	if pause > 0 {
		c.pause = max(c.pause, pause)
		c.quota.Report(key, pause)
	}
}

// throttle mutes the connection for as long as its quotas ask, and returns that time for the reply.
func (c *Call) throttle() (millis int32) {
	if c.timed {
		c.owe(metadata.RequestPercentage, c.chargeTime())
	}
	c.request.Mute(c.pause)
	return int32(c.pause.Milliseconds())
}

// admitProduce charges a Produce before its records are stored. One with no acks is exempt from request_percentage,
// as in Kafka, and is stored even if its sender has gone meanwhile.
func (c *Call) admitProduce(acks replica.Acks, requestBytes int) error {
	if c.quota.Has(metadata.ProducerByteRate) {
		ctx := c.Context()
		if acks == replica.AcksNone {
			ctx = c.request.Alive()
		}
		pause, err := c.take(ctx, metadata.ProducerByteRate, float64(requestBytes), requestBytes)
		if err != nil {
			return err
		}
		c.owe(metadata.ProducerByteRate, pause)
	}
	if c.quota.Has(metadata.RequestPercentage) && acks != replica.AcksNone {
		return c.startClock(requestBytes)
	}
	return nil
}
