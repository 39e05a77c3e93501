package cluster_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/transport"
)

func TestFirstWaitAsksAndLaterOnesUseTheCache(t *testing.T) {
	inBubble(t, cluster.Config{AutoCreateTopics: true}, func(w *world) {
		w.brokers.SetTopic("other", 1)
		start := time.Now()
		for _, name := range []string{"t", "t", "other", "t"} {
			if topic, err := w.WaitTopic(w.Context(), name, 0); err != nil || topic.Name != name || len(topic.Available) == 0 {
				w.Fatalf("got %+v, %v", topic, err)
			}
		}
		if w.refreshes() != 2 || time.Since(start) != 0 || !w.lastRequest().AllowAutoTopicCreation {
			w.Fatalf("%d refreshes took %v, the last being %+v", w.refreshes(), time.Since(start), w.lastRequest())
		}
	})
}

func TestWaitGoesOnUntilATopicHasGrown(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		_, err := w.WaitTopic(w.within(10*time.Second), "t", 5)
		if !errors.Is(err, transport.ErrTimeout) || !strings.Contains(err.Error(), `"t"`) || !strings.Contains(err.Error(), "no partition 4") {
			w.Fatal(err)
		}
		if got := w.refreshes(); got < 10 || got > 17 {
			w.Fatalf("refreshed %d times in 10 s", got)
		}
		time.AfterFunc(5*time.Second, func() { w.brokers.SetTopic("t", 5) })
		if _, err := w.WaitTopic(w.within(7*time.Second), "t", 5); err != nil {
			w.Fatal(err)
		}
	})
}

func TestWaitThatTimesOutSaysWhy(t *testing.T) {
	for words, c := range map[string]struct {
		arrange func(*world)
		cause   error
	}{
		"UNKNOWN_TOPIC_OR_PARTITION":        {func(w *world) { w.brokers.DeleteTopic("t") }, kerr.UnknownTopicOrPartition},
		"connect: dial":                     {func(w *world) { w.brokers.StopBroker(0) }, syscall.ECONNREFUSED},
		"check API versions: no answer yet": {func(w *world) { w.on(kmsg.ApiVersions, (*clienttest.Call).Hang) }, transport.ErrTimeout},
		"read reply: no answer yet":         {func(w *world) { w.on(kmsg.Metadata, (*clienttest.Call).Hang) }, transport.ErrTimeout},
	} {
		inBubble(t, cluster.Config{}, func(w *world) {
			c.arrange(w)
			_, err := w.WaitTopic(w.within(5*time.Second), "t", 0)
			if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, c.cause) || !strings.Contains(err.Error(), words) {
				w.Errorf("got %q, want %q and %v", err, words, c.cause)
			}
		})
	}
}

func TestRefusedTopicFailsAtOnceAndIsAskedAboutAgainLater(t *testing.T) {
	for _, refusal := range []*kerr.Error{kerr.InvalidTopicException, kerr.TopicAuthorizationFailed} {
		inBubble(t, cluster.Config{}, func(w *world) {
			w.editMetadata(func(r *kmsg.MetadataResponse) { r.Topics[0].ErrorCode = refusal.Code })
			start := time.Now()
			for range 100 {
				if _, err := w.WaitTopic(w.Context(), "t", 0); !errors.Is(err, refusal) || time.Since(start) != 0 {
					w.Fatalf("got %v after %v", err, time.Since(start))
				}
			}
			w.brokers.Intercept(nil)
			time.Sleep(time.Second)
			if _, err := w.WaitTopic(w.Context(), "t", 0); err != nil {
				w.Fatal(err)
			}
		})
	}
}

func TestFailureToCreateATopicThatIsKnownToExistPasses(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		w.fresh("t")
		w.editMetadata(func(r *kmsg.MetadataResponse) {
			r.Topics[0].ErrorCode, r.Topics[0].Partitions = kerr.InvalidReplicationFactor.Code, nil
		})
		s, err := w.Update(w.Context())
		if err != nil || !transport.Retriable(s.Topics["t"].Err) {
			w.Fatalf("got %+v, %v; want a topic whose error may pass", s, err)
		}
	})
}

func TestCloseReleasesWaiters(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		w.brokers.StopBroker(0)
		outcomes := make(chan error)
		waits := []func() error{
			func() error { _, err := w.WaitTopic(w.Context(), "t", 0); return err },
			func() error { _, err := w.Update(w.Context()); return err },
			func() error { _, err := w.Coordinator(w.Context(), "g"); return err },
		}
		for _, wait := range waits {
			go func() { outcomes <- wait() }()
		}
		time.Sleep(time.Minute)
		start := time.Now()
		w.Close()
		for _, wait := range waits {
			if during, after := <-outcomes, wait(); !errors.Is(during, transport.ErrClosed) || !errors.Is(after, transport.ErrClosed) || time.Since(start) != 0 {
				w.Errorf("got %v and %v after %v", during, after, time.Since(start))
			}
		}
	})
}

func TestRefreshComesByAgeAndUnusedTopicsDropOut(t *testing.T) {
	inBubble(t, cluster.Config{MaxAge: time.Minute}, func(w *world) {
		w.brokers.SetTopic("held", 1)
		w.brokers.SetTopic("unused", 1)
		w.fresh("unused")
		release := w.Hold("held")
		same, before := w.fresh("t"), w.refreshes()
		for range 8 {
			time.Sleep(time.Minute)
			if w.Snapshot().Topic("t") != same {
				w.Fatal("a topic that did not change was replaced")
			}
		}
		var asked []string
		for _, topic := range w.lastRequest().Topics {
			asked = append(asked, *topic.Topic)
		}
		if got := w.refreshes() - before; got != 8 || !slices.Equal(asked, []string{"held", "t"}) || w.Snapshot().Topic("unused") != nil {
			w.Fatalf("refreshed %d times, at last for %q", got, asked)
		}
		release()
		time.Sleep(10 * time.Minute)
		before = w.refreshes()
		time.Sleep(time.Hour)
		if w.refreshes() != before || w.lastRequest().Topics == nil {
			w.Fatal("a client that uses no topic goes on refreshing, or asked for all")
		}
	})
}

func TestOnlyOneRefreshIsOutstanding(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		w.on(kmsg.Metadata, func(c *clienttest.Call) { c.Sleep(time.Second / 2) })
		for name := range strings.SplitSeq("abcdefghi", "") {
			w.Refresh(name)
			time.Sleep(time.Second / 20)
		}
		if got := w.refreshes(); got != 1 {
			w.Fatalf("%d refreshes are outstanding", got)
		}
		time.Sleep(time.Minute)
		if w.refreshes() != 2 || len(w.Snapshot().Topics) != 9 {
			w.Fatalf("%d refreshes found %d topics", w.refreshes(), len(w.Snapshot().Topics))
		}
	})
}

func TestDisconnectBringsARefresh(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		w.fresh("t")
		s := w.Snapshot()
		if err := w.Network().Connect(w.Context(), transport.Target{Node: s.Brokers[1].Node, Purpose: transport.Produce}); err != nil {
			w.Fatal(err)
		}
		start := time.Now()
		w.brokers.SetLeader("t", 1, 2, 1)
		w.brokers.StopBroker(1)
		<-s.Changed()
		w.wantLeader(1, 2, 1)
		if got := time.Since(start); got > time.Second {
			w.Fatalf("took %v", got)
		}
	})
}

func TestUselessReplyTakesNoKnowledgeAwayAndBacksOff(t *testing.T) {
	for name, edit := range map[string]func(*kmsg.MetadataResponse){
		"no brokers":         func(r *kmsg.MetadataResponse) { r.Brokers = nil },
		"negative broker":    func(r *kmsg.MetadataResponse) { r.Brokers[0].NodeID = -1 },
		"nameless topic":     func(r *kmsg.MetadataResponse) { r.Topics[0].Topic = nil },
		"partition too high": func(r *kmsg.MetadataResponse) { r.Topics[0].Partitions[0].Partition = 1 << 30 },
		"partition twice":    func(r *kmsg.MetadataResponse) { r.Topics[0].Partitions[0].Partition = 1 },
	} {
		inBubble(t, cluster.Config{}, func(w *world) {
			w.fresh("t")
			w.editMetadata(edit)
			if _, err := w.Update(w.within(10 * time.Second)); !errors.Is(err, transport.ErrTimeout) || !strings.Contains(err.Error(), "its metadata lists") {
				w.Errorf("%s: got %v", name, err)
			}
			w.wantLeader(1, 1, 0)
			if got, age := w.refreshes(), w.Snapshot().Age(); got > 17 || age != 10*time.Second {
				w.Errorf("%s: refreshed %d times in 10 s, and the age is %v", name, got, age)
			}
		})
	}
}

func TestLaggingBrokerDoesNotReplaceNewerKnowledge(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		w.brokers.SetLeader("t", 0, 2, 5)
		w.fresh("t")
		w.editMetadata(func(r *kmsg.MetadataResponse) {
			r.Brokers = slices.DeleteFunc(r.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == 2 })
			r.Topics[0].Partitions = r.Topics[0].Partitions[:2]
		})
		w.brokers.SetLeader("t", 0, 1, 4)
		w.brokers.SetLeader("t", 1, 0, 1)
		w.fresh("t")
		time.Sleep(time.Minute)
		w.wantLeader(0, 2, 5)
		w.wantLeader(1, 0, 1)
		w.wantLeader(2, 2, 0)

		w.brokers.SetLeader("t", 0, 0, 6)
		time.Sleep(2 * time.Second) // It goes on asking by itself.
		w.wantLeader(0, 0, 6)
	})
}

func TestRecreatedTopicStartsItsEpochsAgain(t *testing.T) {
	for name, c := range map[string]struct {
		metadataVersion int16
		seenMissing     bool
		takes           time.Duration
	}{
		"by its id":                 {metadataVersion: 13},
		"by its id, after a gap":    {metadataVersion: 13, seenMissing: true},
		"with no id, after a gap":   {metadataVersion: 9, seenMissing: true},
		"with no id, by low epochs": {metadataVersion: 9, takes: 32 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, cluster.Config{}, func(w *world) {
				w.brokers.SetVersions(kmsg.Metadata, 0, c.metadataVersion)
				w.brokers.SetLeader("t", 0, 2, 5)
				before := w.fresh("t")
				w.brokers.DeleteTopic("t")
				if c.seenMissing && !errors.Is(w.fresh("t").Err, kerr.UnknownTopicOrPartition) {
					w.Fatal("the deleted topic is still known")
				}
				w.brokers.SetTopic("t", 2)
				w.fresh("t")
				time.Sleep(c.takes)
				w.wantLeader(0, 0, 0)
				if after := w.fresh("t"); after.Generation != before.Generation+1 || len(after.Partitions) != 2 {
					w.Fatalf("got %+v after %+v", after, before)
				}
			})
		})
	}
}

func TestBrokerThatStillHasTheDeletedTopicIsIgnored(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		old := w.fresh("t")
		w.brokers.DeleteTopic("t")
		w.brokers.SetTopic("t", 2)
		current := w.fresh("t")
		w.editMetadata(func(r *kmsg.MetadataResponse) { r.Topics[0].TopicID = old.ID })
		if got := w.fresh("t"); got != current {
			w.Fatalf("got %+v, want %+v", got, current)
		}
	})
}

func TestNewerHintMovesALeaderAtOnce(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		before := w.fresh("t")
		w.ApplyHints([]cluster.Hint{
			{Topic: "t", Partition: 0, Leader: 7, LeaderEpoch: 1},
			{Topic: "t", Partition: 1, Leader: 7, LeaderEpoch: 0},
			{Topic: "t", Partition: 2, Leader: 8, LeaderEpoch: 1},
			{Topic: "t", Partition: 3, Leader: 7, LeaderEpoch: 1},
			{Topic: "other", Leader: 7, LeaderEpoch: 1},
		}, []cluster.Broker{cluster.NewBroker(7, "127.0.0.1", 1, nil)})
		for range 2 { // A refresh that is behind does not undo it.
			w.wantLeader(0, 7, 1)
			w.wantLeader(1, 1, 0)
			w.wantLeader(2, 2, 0)
			w.fresh("t")
		}
		if before.Partitions[0].Leader != 0 {
			w.Fatal("an earlier snapshot was changed")
		}
	})
}

func TestHeldTopicIsNoticedSoonAfterItIsCreatedOrGetsALeader(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		defer w.Hold("later")()
		time.Sleep(time.Minute)
		w.brokers.SetTopic("later", 2)
		w.brokers.SetLeader("later", 0, -1, 0)
		for _, want := range [][]int32{{1}, {0, 1}} {
			time.Sleep(time.Second)
			synctest.Wait()
			if got := w.Snapshot().Topic("later").Available; !slices.Equal(got, want) {
				w.Fatalf("partitions %v are available, want %v", got, want)
			}
			w.brokers.SetLeader("later", 0, 0, 1)
		}
	})
}

func TestHoldAllListsEveryTopicUntilItIsReleased(t *testing.T) {
	inBubble(t, cluster.Config{}, func(w *world) {
		w.brokers.SetTopic("a", 1)
		w.brokers.SetTopic("b", 1)
		release := w.HoldAll()
		if missing := w.fresh("missing"); missing.Err == nil || len(w.Snapshot().Topics) != 4 {
			w.Fatalf("got %v", w.Snapshot().Topics)
		}
		w.brokers.DeleteTopic("a")
		if w.fresh("t"); w.Snapshot().Topics["a"] != nil {
			w.Fatal("a deleted topic is still listed")
		}
		release()
		if w.fresh("t"); len(w.lastRequest().Topics) != 2 || len(w.Snapshot().Topics) != 2 {
			w.Fatalf("got %v", w.Snapshot().Topics)
		}
	})
}

func TestRebootstrap(t *testing.T) {
	for name, c := range map[string]struct {
		upset func(old *clienttest.Cluster)
		takes time.Duration
	}{
		"no known broker can be dialled": {func(old *clienttest.Cluster) { old.StopBroker(0) }, 0},
		"a broker asks for it": {func(old *clienttest.Cluster) {
			old.Intercept(func(c *clienttest.Call) {
				if r, ok := c.Serve().(*kmsg.MetadataResponse); ok {
					r.ErrorCode = kerr.RebootstrapRequired.Code
				}
			})
		}, 0},
		"metadata fails for too long": {func(old *clienttest.Cluster) {
			old.Intercept(func(c *clienttest.Call) {
				if c.Key == kmsg.Metadata {
					c.Close()
				}
			})
		}, 5 * time.Minute},
	} {
		for _, limit := range []time.Duration{0, -1} {
			inBubble(t, cluster.Config{RebootstrapAfter: limit}, func(w *world) {
				// At first the bootstrap address leads to a broker that then stops being of use.
				old := clienttest.NewCluster(w, w.net, 1)
				old.SetTopic("t", 1)
				viaOld := func(c *clienttest.Call) {
					resp, err := w.Network().Do(w.Context(), transport.Target{Node: transport.Node{ID: -9, Address: old.Addrs[0]}}, kmsg.NewPtrMetadataRequest())
					if err != nil {
						w.Error(err)
					}
					c.Reply(resp)
				}
				w.on(kmsg.Metadata, viaOld)
				w.fresh("t")
				w.brokers.Intercept(nil)
				c.upset(old)

				start := time.Now()
				s, err := w.Update(w.within(10*time.Minute), "t")
				switch took := time.Since(start); {
				case limit < 0 && !errors.Is(err, transport.ErrTimeout):
					w.Errorf("%s, with rebootstrap off: got %v", name, err)
				case limit == 0 && (err != nil || len(s.Brokers) != 3 || took < c.takes || took > c.takes+3*time.Second):
					w.Errorf("%s: got %v after %v", name, err, took)
				}
			})
		}
	}
}
