package cluster

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/transport"
)

// denialPause keeps a program that tries again at once from flooding a broker that has just denied it.
const denialPause = 500 * time.Millisecond

// Denied reports whether err is a refused login or the lack of a right. No retry cures that, but an administrator may.
func Denied(err error) bool {
	return isAny(err, transport.ErrAuthentication, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed,
		kerr.ClusterAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed)
}

// RunUntilFinal runs work, and passes its error to failed unless ctx has ended. After a denial it waits for a signal on
// again that came once failed was called, and then starts over with fresh metadata. Again needs a buffer of one.
func (c *Cluster) RunUntilFinal(ctx context.Context, again chan struct{}, work func() error, failed func(error)) {
	for {
		err := work()
		if err == nil || ctx.Err() != nil {
			return
		}
		select {
		case <-again:
		default:
		}
		failedAt := time.Now()
		if failed(err); !Denied(err) {
			return
		}
		select {
		case <-again:
		case <-ctx.Done():
		}
		if transport.Sleep(ctx, denialPause-time.Since(failedAt)) != nil {
			return
		}
		limited, cancel := context.WithTimeout(ctx, c.cfg.Transport.RequestTimeout)
		_, _ = c.Update(limited) // Work meets any failure for itself.
		cancel()
	}
}
