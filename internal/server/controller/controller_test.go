package controller

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

func TestRegistrationIsImmediateAndTakesOneSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, began := memfs.New(), time.Now()
		for _, boot := range []string{"first", "second"} {
			n := mustOpen(t, disk)
			syncs := countSyncs(disk)
			if err := n.register(); err != nil {
				t.Fatal(err)
			}
			if syncs.Load() != 1 || time.Since(began) != 0 {
				t.Errorf("the %s start took %d syncs and %v", boot, syncs.Load(), time.Since(began))
			}
			n.stop()
		}
	})
}

func TestRestartPublishesOneWholeImageWithNewEpochs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		before := start(t, disk)
		before.mustCreate(t, "a", "b")
		before.mustCreate(t, "c")
		before.stop()

		after := start(t, disk)
		if len(after.deltas) != 1 || len(after.deltas[0].Changed) != 3 || !after.deltas[0].BrokerConfigs {
			t.Fatalf("published %+v, want one delta with everything", after.deltas)
		}
		old, image := before.image(), after.image()
		if broker := image.Broker(1); broker.Epoch <= old.Broker(1).Epoch || broker.Directory != [16]byte{1} {
			t.Errorf("registered as %+v after %+v", broker, old.Broker(1))
		}
		for topic := range image.Topics() {
			was := old.Topic(topic.Name)
			if topic.ID != was.ID || topic.CreatedAt != was.CreatedAt || topic.Partitions[1].LeaderEpoch != 1 {
				t.Errorf("%+v became %+v", was, topic)
			}
		}
	})
}

func TestOpeningAloneNeverRaisesTheReplayedIndex(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		first := start(t, disk)
		first.mustCreate(t, "a")
		first.stop()
		for range 2 {
			n := mustOpen(t, disk)
			if got, want := n.ReplayedIndex(), first.image().Topic("a").CreatedAt; got != want || len(n.images) > 0 {
				t.Errorf("replayed to %d and published %d images, want %d and none", got, len(n.images), want)
			}
			n.stop()
		}
	})
}

func TestNothingIsSeenOrAnsweredBeforeItsSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		n := start(t, disk)
		gate, answers := holdSyncs(disk), make(chan error, 3)
		for _, name := range []string{"earlier", "a", "a"} {
			go func() { answers <- n.create(t.Context(), name) }()
			synctest.Wait()
		}
		gate <- struct{}{}
		if err := <-answers; err != nil {
			t.Fatal(err)
		}
		// Both requests for "a" are decided now, and even the refusal rests on a write that may yet be lost.
		synctest.Wait()
		if len(answers) > 0 || n.image().Topic("a") != nil {
			t.Errorf("before the sync there are %d answers and topic %v", len(answers), n.image().Topic("a"))
		}
		close(gate)
		one, other := <-answers, <-answers
		if one != nil && other != nil || !errors.Is(errors.Join(one, other), kerr.TopicAlreadyExists) {
			t.Errorf("got %v and %v, want one success and one refusal", one, other)
		}
	})
}

func TestAnswerWaitsForPublication(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		published := make(chan struct{}, 1)
		published <- struct{}{}
		n := start(t, memfs.New(), func(opts *Options) {
			opts.Publish = func(*metadata.Image, metadata.Delta) { <-published }
		})
		answer := make(chan error, 1)
		go func() { answer <- n.create(t.Context(), "a") }()
		if synctest.Wait(); len(answer) > 0 {
			t.Error("answered while Publish was running")
		}
		close(published)
		if err := <-answer; err != nil {
			t.Error(err)
		}
	})
}

func TestWaitingRequestsShareASyncAndKeepEachOthersChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		n := start(t, disk)
		n.mustCreate(t, "a")
		gate := holdSyncs(disk)
		keys := []string{"retention.ms", "retention.bytes", "segment.ms", "flush.ms", "flush.messages"}
		var callers sync.WaitGroup
		for _, key := range keys {
			callers.Go(func() {
				errs, err := n.AlterConfigs(t.Context(), []ConfigChange{{Topic: "a", Changes: set(key, "7")}}, false)
				if err != nil || errs[0] != nil {
					t.Error(err, errs)
				}
			})
			synctest.Wait()
		}
		gate <- struct{}{} // For the first.
		gate <- struct{}{} // For all the rest.
		callers.Wait()
		close(gate)
		if got := n.image().Topic("a").Configs; len(got) != len(keys) {
			t.Errorf("the topic has %v, want all of %v", got, keys)
		}
	})
}

func TestRequestsThatChangeNothingWriteNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		n := start(t, disk)
		n.mustCreate(t, "a")
		before, syncs, ctx := n.image(), countSyncs(disk), t.Context()
		created, err1 := n.CreateTopics(ctx, []NewTopic{plain("b", 1)}, true)
		grown, err2 := n.CreatePartitions(ctx, []NewPartitions{{Topic: "a", Count: 9}}, true)
		altered, err3 := n.AlterConfigs(ctx, []ConfigChange{{Topic: "a", Changes: set("flush.ms", "1")}}, true)
		emptied, err4 := n.AlterConfigs(ctx, []ConfigChange{{Topic: "a", Replace: true}}, false)
		if err := errors.Join(err1, err2, err3, err4, created[0].Err, grown[0], altered[0], emptied[0]); err != nil {
			t.Fatal(err)
		}
		if n.image() != before || syncs.Load() != 0 {
			t.Errorf("the index went from %d to %d, with %d syncs", before.Index, n.image().Index, syncs.Load())
		}
	})
}

func TestARequestThatTimesOutInTheQueueIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		n := start(t, disk)
		gate := holdSyncs(disk)
		for _, name := range []string{"written", "queued"} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if err := n.create(ctx, name); !errors.Is(err, kerr.RequestTimedOut) {
				t.Errorf("%s: got %v", name, err)
			}
			cancel()
		}
		close(gate)
		if synctest.Wait(); n.image().Topic("written") == nil || n.image().Topic("queued") != nil {
			t.Errorf("topics: %v", metadata.Whole(n.image()).Changed)
		}
	})
}

func TestRequestsAfterCloseFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := start(t, memfs.New())
		n.stop()
		for range 2 * maxWaiting {
			if err := n.create(t.Context(), "a"); !errors.Is(err, kerr.NotController) {
				t.Fatalf("got %v", err)
			}
		}
	})
}

func TestAnOversizeChangeIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := start(t, memfs.New())
		configs := map[string]string{"cleanup.policy": "delete" + strings.Repeat(" ", 32_000)}
		topics := make([]NewTopic, maxEntryBytes/32_000+1)
		for i := range topics {
			topics[i] = plain(fmt.Sprint("t", i), 1)
			topics[i].Configs = configs
		}
		if _, err := n.CreateTopics(t.Context(), topics, false); !errors.Is(err, kerr.PolicyViolation) {
			t.Errorf("got %v", err)
		}
		n.mustCreate(t, "t0")
	})
}

func TestSnapshotsBoundWhatARestartReplays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		n := start(t, disk)
		n.mustCreate(t, "a")
		const blocks = 2*snapshotAfterEntries + 10
		for range blocks {
			if _, err := n.AllocateProducerIDs(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		n.stop()
		n = mustOpen(t, disk)
		if replayed := n.quorum.backlog.entries; replayed > 20 {
			t.Errorf("replayed %d entries", replayed)
		}
		if err := n.register(); err != nil {
			t.Fatal(err)
		}
		if image := n.image(); image.Topic("a") == nil || image.NextProducerID != blocks*producerIDBlockSize {
			t.Errorf("topic %v, next producer id %d", image.Topic("a"), image.NextProducerID)
		}
	})
}
