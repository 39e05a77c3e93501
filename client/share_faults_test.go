package client_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/brokertest"
	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

func TestAcknowledgementThatIsLostWithItsSessionIsReported(t *testing.T) {
	for name, c := range map[string]struct {
		fault brokertest.Fault
		again string
	}{
		"lost request": {brokertest.Fault{}, "0/2"},
		"lost reply":   {brokertest.Fault{Done: true}, ""},
		"lost session": {brokertest.Fault{Code: kerr.ShareSessionNotFound.Code}, "0/2"},
	} {
		t.Run(name, func(t *testing.T) {
			shareTest(t, 1, func(t *testing.T, w *shareWorld) {
				sendNumbers(t, w.Cluster, 1)
				consumer := w.consumer()
				for m, err := range consumer.Records(t.Context()) {
					c.fault.API = "ShareAcknowledge"
					w.Inject(c.fault)
					consumerMust(t, errors.Join(err, m.Accept()))
					break
				}
				if err := consumer.Flush(t.Context()); !errors.Is(err, client.ErrLockLost) || consumer.Flush(t.Context()) != nil {
					t.Errorf("Flush returned %v", err)
				}
				if got := shareDrain(t, consumer, 2*shareLock, nil); got != c.again {
					t.Errorf("then came %q", got)
				}
			})
		})
	}
}

// relayedShareConsumer returns a member of a group "g" that has one record to read.
func relayedShareConsumer(w *consumerWorld) *client.ShareConsumer {
	w.t.Helper()
	c, err := client.NewShareConsumer(client.ShareConsumerConfig{
		Brokers: []string{w.relay.Addr}, Connection: client.Connection{Dial: w.relay.Dial}, Group: "g", Topics: []string{"t"},
	})
	consumerMust(w.t, err)
	w.t.Cleanup(func() { consumerMust(w.t, c.Close(context.Background())) })
	shareWant(w.t, c, "") // That fixes where the group starts.
	w.fill(0, 0, 1)
	return c
}

func TestAcknowledgementIsRetriedWhileItsLockLasts(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		c := relayedShareConsumer(w)
		for m, err := range c.Records(t.Context()) {
			last := w.relay.Count(kmsg.ShareAcknowledge) + 3
			w.relay.Intercept(func(call *clienttest.Call) {
				if req, ok := call.Request.(*kmsg.ShareAcknowledgeRequest); ok && call.N <= last {
					id := req.Topics[0].TopicID
					req.Topics = nil
					call.Serve().(*kmsg.ShareAcknowledgeResponse).Topics = []kmsg.ShareAcknowledgeResponseTopic{
						{TopicID: id, Partitions: []kmsg.ShareAcknowledgeResponseTopicPartition{{ErrorCode: kerr.CoordinatorNotAvailable.Code}}},
					}
				}
			})
			consumerMust(t, errors.Join(err, m.Accept(), c.Flush(t.Context())))
			if s := c.Stats(); s.Accepted != 1 || w.relay.Count(kmsg.ShareAcknowledge) != last+1 {
				t.Errorf("after Flush the stats are %+v", s)
			}
			break
		}
	})
}

func TestShareConsumerWorksWithABrokerThatCannotRenew(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.relay.Intercept(func(call *clienttest.Call) {
			if r, ok := call.Serve().(*kmsg.ApiVersionsResponse); ok {
				for i, key := range r.ApiKeys {
					if key.ApiKey == kmsg.ShareFetch.Int16() || key.ApiKey == kmsg.ShareAcknowledge.Int16() {
						r.ApiKeys[i].MaxVersion = 1
					}
				}
			}
		})
		c := relayedShareConsumer(w)
		got := shareDrain(t, c, 2*shareLock, func(m client.RawShareMessage) {
			if err := m.Renew(t.Context()); !errors.Is(err, client.ErrUnsupportedVersion) {
				t.Errorf("Renew returned %v", err)
			}
			time.Sleep(shareLock / 2)
		})
		if got != "0/1" {
			t.Errorf("the deliveries were %q", got)
		}
	})
}

func TestShareRecordsSurviveTheLossOfLeadersAndReplies(t *testing.T) {
	const count = 300
	shareTest(t, 3, func(t *testing.T, w *shareWorld) {
		w.configure("share.delivery.count.limit", "10")
		sendNumbers(t, w.Cluster, count)
		var mu sync.Mutex
		var loops sync.WaitGroup
		handled := map[int64]bool{}
		members := []*client.ShareConsumer{w.consumer(), w.consumer()}
		for _, c := range members {
			loops.Go(func() {
				shareDrain(t, c, 90*time.Second, func(m client.RawShareMessage) {
					time.Sleep(100 * time.Millisecond)
					mu.Lock()
					defer mu.Unlock()
					handled[m.Offset] = true
				})
			})
		}
		time.Sleep(2 * time.Second)
		w.Inject(brokertest.Fault{API: "ShareFetch", Done: true, Times: 2})
		w.Inject(brokertest.Fault{API: "ShareGroupHeartbeat", Done: true})
		for _, victim := range []func() int32{func() int32 { return w.Leader("t", 0) }, func() int32 { return w.Coordinator("g") }} {
			time.Sleep(2 * time.Second)
			node := victim()
			w.Kill(node)
			time.Sleep(2 * time.Second)
			w.Restart(node)
			w.WaitHealthy()
		}
		loops.Wait()

		lags, err := w.admin.Lag(t.Context(), "g")
		consumerMust(t, err)
		if len(handled) != count || lags[0].Total != 0 {
			t.Errorf("%d records of %d were handled, and the lag is %+v", len(handled), count, lags[0].Partitions)
		}
		for _, c := range members {
			err, s := c.Close(t.Context()), c.Stats()
			if s.Delivered != s.Accepted+s.Unacknowledged || (err != nil) != (s.Unacknowledged > 0) {
				t.Errorf("Close returned %v, with the stats %+v", err, s)
			}
		}
	})
}

func TestShareConsumerClosesOnTimeAndReportsWhatItCouldNotSend(t *testing.T) {
	shareTest(t, 1, func(t *testing.T, w *shareWorld) {
		sendNumbers(t, w.Cluster, 1)
		c := w.consumer()
		for m, err := range c.Records(t.Context()) {
			w.Pause(1)
			consumerMust(t, errors.Join(err, m.Accept()))
			break
		}
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		start := time.Now()
		err := c.Close(ctx)
		if _, reported := errors.AsType[*client.AckError](err); !reported || time.Since(start) != 2*time.Second {
			t.Errorf("Close returned %v after %v", err, time.Since(start))
		}
		for _, err := range c.Records(t.Context()) {
			if !errors.Is(err, client.ErrClosed) {
				t.Errorf("a later loop got %v", err)
			}
		}
		w.Resume(1)
	})
}

func TestShareConsumerFollowsATopicThatIsCreatedAgain(t *testing.T) {
	shareTest(t, 1, func(t *testing.T, w *shareWorld) {
		sendNumbers(t, w.Cluster, 2)
		c := w.consumer()
		shareWant(t, c, "0/1 1/1")
		consumerMust(t, w.admin.DeleteTopics(t.Context(), "t"))
		w.CreateTopic("t", brokertest.TopicConfig{Partitions: 1})
		sendNumbers(t, w.Cluster, 1)
		shareWant(t, c, "0/1")
	})
}

func TestShareLoopEndsIfShareGroupsAreSwitchedOff(t *testing.T) {
	shareTest(t, 1, func(t *testing.T, w *shareWorld) {
		off := client.FeatureUpdate{Name: "share.version"}
		if err := w.admin.UpdateFeatures(t.Context(), off); !errors.Is(err, kerr.InvalidUpdateVersion) {
			t.Errorf("lowering a level without Downgrade: %v", err)
		}
		off.Downgrade = true
		consumerMust(t, w.admin.UpdateFeatures(t.Context(), off))
		time.Sleep(time.Second)
		for _, err := range w.consumer().Records(t.Context()) {
			if !errors.Is(err, client.ErrUnsupportedVersion) || !strings.Contains(err.Error(), "share.version") {
				t.Errorf("the loop got %v", err)
			}
		}
	})
}
