package sender

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

// enlist adds partitions to their transaction in the background, if the backlog has some that wait for it.
func (s *Sender) enlist(ctx context.Context) {
	if s.enlisting {
		return
	}
	if e := s.backlog.TakeEnlistment(); e != nil {
		s.enlisting = true
		s.helpers.Go(func() {
			e.Run(ctx)
			s.post(func(now time.Duration) {
				s.enlisting = false
				s.backlog.Enlisted(e, now)
			})
		})
	}
}

// identify fetches a producer id in the background, if the backlog waits for one.
func (s *Sender) identify(ctx context.Context) {
	if s.identifying || !s.backlog.NeedsProducerID() {
		return
	}
	s.identifying = true
	s.helpers.Go(func() {
		// The limit ends the attempts soon after the last batch that waited has expired.
		ctx, cancel := context.WithTimeout(ctx, s.config.RequestTimeout)
		defer cancel()
		req := kmsg.NewPtrInitProducerIDRequest()
		reply, err := cluster.Call(ctx, s.cluster, cluster.AnyBroker(), req, func(r *kmsg.InitProducerIDResponse) error {
			return cluster.Refusal(r.ErrorCode, nil)
		})
		permanent := ctx.Err() == nil
		s.post(func(time.Duration) {
			s.identifying = false
			if err == nil {
				s.backlog.SetProducerID(reply.ProducerID, reply.ProducerEpoch)
				return
			}
			if errors.Is(err, kerr.ClusterAuthorizationFailed) {
				err = fmt.Errorf("get a producer id, which takes the right to Write some topic: %w", err)
			} else {
				err = fmt.Errorf("get a producer id, which only IdempotenceOff does without: %w", err)
			}
			if s.backlog.LackProducerID(err); permanent {
				s.backlog.FailAll(err)
			}
		})
	})
}
