package client_test

import (
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

func TestTopicThatABrokerBrieflyForgetsIsNotReadAgain(t *testing.T) {
	for name, cfg := range map[string]client.ConsumerConfig{"topic": {}, "pattern": {Pattern: regexp.MustCompile("^t$")}} {
		t.Run(name, func(t *testing.T) {
			consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
				var forgetful atomic.Bool
				w.relay.Intercept(func(call *clienttest.Call) {
					if _, ok := call.Request.(*kmsg.MetadataRequest); ok && forgetful.Load() {
						resp := call.Serve().(*kmsg.MetadataResponse)
						resp.Topics = nil
						call.Reply(resp)
					}
				})
				w.fill(0, 0, 2)
				c := w.relayed(cfg)
				consumerWant(t, c, 0, 1)
				forgetful.Store(true)
				consumerWant(t, c)
				forgetful.Store(false)
				w.fill(0, 2, 3)
				consumerWant(t, c, 2)

				_, err := w.admin.DeleteTopic(t.Context(), "t")
				consumerMust(t, err)
				time.Sleep(2 * time.Minute)
				if left := c.Assignment(); len(left) > 0 {
					t.Errorf("a deleted topic is still assigned: %v", left)
				}
			})
		})
	}
}
