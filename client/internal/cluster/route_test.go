package cluster_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/transport"
)

// answerAt makes one broker accept heartbeats, which stand for any request, and the others refuse them.
func (w *world) answerAt(broker int32, refusal *kerr.Error) {
	w.on(kmsg.Heartbeat, func(c *clienttest.Call) {
		resp := kmsg.NewPtrHeartbeatResponse()
		if c.Broker != broker {
			resp.ErrorCode = refusal.Code
		}
		c.Reply(resp)
	})
}

func (w *world) call(route cluster.Route) error {
	_, err := cluster.Call(w.within(10*time.Second), w.Cluster, route, kmsg.NewPtrHeartbeatRequest(),
		func(r *kmsg.HeartbeatResponse) error { return cluster.Refusal(r.ErrorCode, nil) })
	return err
}

func (w *world) mustCall(route cluster.Route) {
	w.Helper()
	if err := w.call(route); err != nil {
		w.Fatal(err)
	}
}

func TestCallFollowsTheController(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		for _, id := range []int32{1, 2} {
			w.brokers.SetController(id)
			w.answerAt(id, kerr.NotController)
			w.mustCall(cluster.Controller())
		}
	})
}

func TestCallFollowsTheCoordinatorAndRemembersIt(t *testing.T) {
	for _, version := range []int16{3, 6} {
		inBubble(t, cluster.Config{}, func(w *world) {
			w.brokers.SetVersions(kmsg.FindCoordinator, 0, version)
			for _, id := range []int32{1, 1, 2, 2, 0} {
				if id == 0 {
					w.brokers.StopBroker(2)
				}
				w.brokers.SetCoordinator(id)
				w.answerAt(id, kerr.NotCoordinator)
				w.mustCall(cluster.GroupCoordinator("g", transport.Heartbeat))
			}
			if got := w.brokers.Count(kmsg.FindCoordinator); got != 3 {
				w.Fatalf("asked %d times for three coordinators", got)
			}
		})
	}
}

func TestSilentCoordinatorIsLookedUpAgain(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		w.on(kmsg.Heartbeat, (*clienttest.Call).Hang)
		route := cluster.GroupCoordinator("g", transport.Heartbeat)
		if err := w.call(route); !errors.Is(err, transport.ErrTimeout) || !strings.Contains(err.Error(), w.brokers.Addrs[0]) {
			w.Fatal(err)
		}
		w.brokers.SetCoordinator(1)
		w.answerAt(1, kerr.NotCoordinator)
		w.mustCall(route)
	})
}

func TestCallToAnyBrokerOutlivesTheBootstrapBroker(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		w.answerAt(0, kerr.NotController)
		w.mustCall(cluster.AnyBroker())
		time.Sleep(time.Minute)
		w.brokers.StopBroker(0)
		w.on(kmsg.Heartbeat, func(c *clienttest.Call) { c.Reply(kmsg.NewPtrHeartbeatResponse()) })
		w.mustCall(cluster.AnyBroker())
	})
}

func TestCallToOneBroker(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		w.answerAt(2, kerr.InvalidRequest)
		w.mustCall(cluster.BrokerID(2))
		if err := w.call(cluster.BrokerID(1)); !errors.Is(err, kerr.InvalidRequest) || w.brokers.Count(kmsg.Heartbeat) != 2 {
			w.Fatalf("a final refusal gave %v, or was retried", err)
		}
		if err := w.call(cluster.BrokerID(9)); err == nil || !strings.Contains(err.Error(), "no live broker with id 9") {
			w.Fatal(err)
		}
	})
}

func TestLostRequestIsRepeatedUnlessTheRouteSaysOnce(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		w.on(kmsg.Heartbeat, func(c *clienttest.Call) {
			if c.N <= 2 {
				c.Close()
			} else {
				c.Reply(kmsg.NewPtrHeartbeatResponse())
			}
		})
		w.brokers.StopBroker(0)
		time.AfterFunc(time.Second, func() { w.brokers.StartBroker(0) })
		if err := w.call(cluster.AnyBroker().Once()); !transport.MaybeSent(err) || w.brokers.Count(kmsg.Heartbeat) != 1 {
			w.Fatalf("got %v after %d requests", err, w.brokers.Count(kmsg.Heartbeat))
		}
		w.mustCall(cluster.AnyBroker())
	})
}

func TestCallThatTimesOutCarriesTheLastConnectionError(t *testing.T) {
	for _, route := range []cluster.Route{cluster.AnyBroker(), cluster.Controller(), cluster.GroupCoordinator("g", transport.Commit)} {
		inBubble(t, cluster.Config{}, func(w *world) {
			w.brokers.StopBroker(0)
			err := w.call(route)
			if !errors.Is(err, transport.ErrTimeout) || !errors.Is(err, syscall.ECONNREFUSED) || !strings.Contains(err.Error(), w.brokers.Addrs[0]) {
				w.Error(err)
			}
		})
	}
}

func TestEachLeaderRetriesOnlyWhatMayPass(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		w.brokers.SetTopic("t", 5)
		w.brokers.SetLeader("t", 4, -1, 0)
		at := func(partition int32) cluster.TopicPartition {
			return cluster.TopicPartition{Topic: "t", Partition: partition}
		}
		missing := cluster.TopicPartition{Topic: "missing"}
		var mu sync.Mutex
		asked := map[int32]int{}
		failed := w.EachLeader(w.within(time.Minute), []cluster.TopicPartition{at(0), at(1), at(2), at(3), at(4), at(9), missing},
			func(_ context.Context, to transport.Target, _ *cluster.Snapshot, partitions []cluster.TopicPartition) (map[cluster.TopicPartition]error, error) {
				mu.Lock()
				defer mu.Unlock()
				for _, tp := range partitions {
					asked[tp.Partition]++
				}
				switch to.ID {
				case 1:
					w.brokers.SetLeader("t", 1, 0, 1)
					return map[cluster.TopicPartition]error{at(1): kerr.NotLeaderForPartition}, nil
				case 2:
					return nil, kerr.InvalidRequest
				}
				return nil, nil
			})
		want := map[cluster.TopicPartition]error{
			at(2): kerr.InvalidRequest, at(4): kerr.LeaderNotAvailable, at(9): kerr.UnknownTopicOrPartition, missing: kerr.UnknownTopicOrPartition,
		}
		for tp, kind := range want {
			if err := failed[tp]; !errors.Is(err, kind) || errors.Is(err, transport.ErrTimeout) != (tp == at(4)) {
				w.Errorf("%v: got %v, want %v", tp, err, kind)
			}
		}
		if len(failed) != len(want) || asked[0] != 1 || asked[1] != 2 || asked[2] != 1 || asked[3] != 1 {
			w.Errorf("asked %v, and got %v", asked, failed)
		}
	})
}

func TestRefusalMatchesByCode(t *testing.T) {
	err := cluster.Refusal(kerr.TopicAlreadyExists.Code, new("It is there."))
	if err.Error() != "TOPIC_ALREADY_EXISTS: It is there." || !errors.Is(err, kerr.TopicAlreadyExists) ||
		!errors.Is(err, cluster.Refusal(kerr.TopicAlreadyExists.Code, nil)) || errors.Is(err, cluster.Refusal(1, nil)) {
		t.Error(err)
	}
	if err := cluster.Refusal(0, nil); err != nil {
		t.Error(err)
	}
	if err := cluster.Refusal(9999, nil); !strings.HasPrefix(err.Error(), "ERROR_9999") || transport.Retriable(err) {
		t.Error(err)
	}
}

func TestExpiredMatchesItsCauses(t *testing.T) {
	cause, last := errors.New("waited for MaxBlock"), errors.New("refused")
	ctx, cancel := context.WithDeadlineCause(t.Context(), time.Time{}, cause)
	defer cancel()
	err := cluster.Expired(ctx, last)
	for _, want := range []error{cause, last, context.DeadlineExceeded, transport.ErrTimeout} {
		if !errors.Is(err, want) || err.Error() != "waited for MaxBlock; last error: refused" {
			t.Errorf("%q does not match %q", err, want)
		}
	}
	ctx, cancel = context.WithCancel(t.Context())
	cancel()
	if err := cluster.Expired(ctx, nil); !errors.Is(err, context.Canceled) || errors.Is(err, transport.ErrTimeout) {
		t.Error(err)
	}
}
